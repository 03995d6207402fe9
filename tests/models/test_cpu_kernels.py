import platform
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from optbench.models.kernels.cpu import launching
from optbench.models.kernels.cpu.blocks import as_blocks
from optbench.models.kernels.cpu.dense import BlockAffine
from optbench.models.kernels.cpu.launching import Processor, launch
from optbench.models.kernels.cpu.pooled import BlockConvolution
from optbench.models.kernels.triton_support import whole_numbers
from tests.models.test_kernels import one_by_one, with_gradients

HOST = launching.processor()
# Older machines' code runs here too. The narrowest has an Arm core's vectors.
OLDER = [Processor("x86-64-v3", "", 32, 16), Processor("x86-64-v2", "", 16, 32)]
PROCESSORS = [HOST] + [
    each
    for each in OLDER
    if platform.machine() == "x86_64" and each.vector_bytes < HOST.vector_bytes
]
DTYPES = st.sampled_from([torch.float32, torch.float64])


@pytest.fixture(params=PROCESSORS, ids=lambda each: each.name, scope="module")
def processor(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launching, "processor", lambda: request.param)
        yield


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def in_blocks(layer):
    """The layer on [K, N, ...], by way of torch's own reshaping."""

    def on_examples(x, *arguments):
        count, size = x.shape[1], launching.lanes(x.dtype)
        padded = F.pad(x.movedim(1, -1), (0, -count % size)).movedim(-1, 1)
        blocks = padded.unflatten(1, (-1, size)).movedim(2, -1).contiguous()
        return layer.apply(blocks, *arguments).movedim(-1, 2).flatten(1, 2)[:, :count]

    return on_examples


def affine(x, weight, bias, relu):
    y = x.repeat_interleave(len(weight) // len(x), 0) @ weight.mT + bias[:, None]
    return y.relu() if relu else y


def assert_same(layer, reference, shapes, dtype, option):
    """Whole numbers make the values exact, and ties in a window common."""

    def results(function, dtype):
        x, *parameters = (tensor.to(dtype) for tensor in whole_numbers(*shapes))
        if len(x) < len(parameters[0]):  # only a model's inputs are shared, which need no gradient
            return with_gradients(partial(function, x), parameters, option)
        return with_gradients(function, [x, *parameters], option)

    actual, expected = results(in_blocks(layer), dtype), results(reference, torch.float64)
    assert torch.equal(actual[0].double(), expected[0])
    for ours, theirs in zip(actual[1:], expected[1:], strict=True):
        assert (ours - theirs).norm() <= 100 * torch.finfo(dtype).eps * theirs.norm()


@pytest.mark.usefixtures("processor")
@settings(max_examples=15, deadline=None)
@given(
    stack=st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(1, 40)),
    channels=st.tuples(st.integers(1, 8), st.integers(1, 17)),
    image=st.tuples(st.integers(6, 15), st.integers(6, 15)),
    pool=st.sampled_from(["max", "avg"]),
    dtype=DTYPES,
)
def test_a_convolution_on_blocks_equals_torchs_layers(stack, channels, image, pool, dtype):
    (groups, sharing, count), (inputs, outputs) = stack, channels
    runs = groups * sharing
    shapes = (groups, count, inputs, *image), (runs, outputs, inputs, 5, 5), (runs, outputs)
    assert_same(BlockConvolution, one_by_one, shapes, dtype, pool)


@pytest.mark.usefixtures("processor")
@settings(max_examples=25, deadline=None)
@given(
    stack=st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(1, 70)),
    sizes=st.tuples(st.integers(1, 50), st.integers(1, 50)),
    relu=st.booleans(),
    dtype=DTYPES,
)
def test_a_linear_layer_on_blocks_equals_a_matrix_product(stack, sizes, relu, dtype):
    (groups, sharing, count), (inputs, outputs) = stack, sizes
    runs = groups * sharing
    shapes = (groups, count, inputs), (runs, outputs, inputs), (runs, outputs)
    assert_same(BlockAffine, affine, shapes, dtype, relu)


@pytest.mark.usefixtures("processor")
@settings(max_examples=20, deadline=None)
@given(count=st.integers(1, 40), shape=st.lists(st.integers(1, 7), min_size=1), dtype=DTYPES)
def test_each_lane_of_a_block_is_an_example_or_zero(count, shape, dtype):
    inputs = torch.rand(2, count, *shape[:3], dtype=dtype)

    examples = as_blocks(inputs).movedim(-1, 2).flatten(1, 2)

    assert torch.equal(examples[:, :count], inputs)
    assert not examples[:, count:].any()


@pytest.mark.parametrize("pool", ["max", "avg"])
@pytest.mark.parametrize("place", [(0, 0), (0, 5), (5, 0), (5, 5)])
def test_a_nan_in_any_corner_of_a_window_reaches_the_result_of_its_example_alone(place, pool):
    x = torch.ones(1, 3, 1, 6, 6)
    x[0, 1, 0, *place] = torch.nan

    y = in_blocks(BlockConvolution)(x, torch.ones(1, 1, 1, 5, 5), torch.zeros(1, 1), pool)

    assert y.isnan().flatten().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("layer", "shapes", "option"),
    [
        (BlockConvolution, [(1, 100, 3, 12, 12), (3, 6, 3, 5, 5), (3, 6)], "max"),
        (BlockAffine, [(1, 100, 40), (3, 24, 40), (3, 24)], True),
    ],
    ids=["convolution", "linear"],
)
def test_a_runs_bits_depend_on_neither_its_stack_nor_the_threads(layer, shapes, option, threads):
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(shape) for shape in shapes)

    def last_run(width, thread_count):
        threads(thread_count)
        leaves = [tensor[-width:].clone().requires_grad_() for tensor in (weight, bias)]
        y = in_blocks(layer)(x, *leaves, option)[-1]
        return [y, *(grad[-1] for grad in torch.autograd.grad(y.square().sum(), leaves))]

    torch.testing.assert_close(last_run(1, 4), last_run(3, 1), rtol=0, atol=0)


def test_a_kernel_that_could_leave_its_tensor_is_not_compiled():
    def shifted(p, y, x):
        for place in p.loop(y.shape[0]):
            y[place] = x[place + 1]

    y = torch.zeros(1, 1, 4, launching.lanes(torch.float32))
    launch(shifted, y, torch.ones(1, 1, 5))
    assert y.all()
    with pytest.raises(AssertionError):
        launch(shifted, y, torch.ones(1, 1, 4))
