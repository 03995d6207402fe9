import platform
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from optbench.kernels.cpu import compiler
from optbench.kernels.cpu.blocks import empty_blocks, fill_blocks
from optbench.kernels.cpu.compiler import Processor
from optbench.kernels.cpu.compiler import processor as host_processor
from optbench.kernels.cpu.dense import affine_on_blocks
from optbench.kernels.cpu.launch import Launch
from optbench.kernels.cpu.pooled import pooled_convolution_on_blocks
from optbench.kernels.cpu.tape import Node, Tape
from optbench.kernels.triton_support import whole_numbers
from tests.models.test_kernels import one_by_one, with_gradients

HOST = compiler.processor()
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
        patch.setattr(compiler, "processor", lambda: request.param)
        yield


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def as_blocks(examples):
    blocks = empty_blocks(examples)
    fill_blocks(blocks, examples)
    return blocks


def as_examples(blocks, count):
    return blocks.movedim(-1, 2).flatten(1, 2)[:, :count]


def recorded(layer, x, weight, bias, option, pull=None):
    """The result, then the gradients. Inputs that runs share are a model's, and get none."""
    tape, count, blocks = Tape(), x.shape[1], as_blocks(x)
    inputs, *parameters = (Node(t, torch.full_like(t, torch.nan)) for t in (blocks, weight, bias))
    y = layer(tape, inputs if len(x) == len(weight) else Node(blocks), *parameters, option)
    for _ in range(2):  # a replay must not depend on what the last one left
        tape.forward()
        result = as_examples(y.value, count)
        y.grad.copy_(as_blocks(result if pull is None else pull.to(result)))
        tape.backward()
    x_grads = [as_examples(inputs.grad, count)] * (len(x) == len(weight))
    return [result, *x_grads, *(parameter.grad for parameter in parameters)]


def affine(x, weight, bias, relu):
    y = x.repeat_interleave(len(weight) // len(x), 0) @ weight.mT + bias[:, None]
    return y.relu() if relu else y


def assert_same(layer, reference, shapes, dtype, option):
    """Whole numbers make the values exact, and ties in a window common."""
    x, *parameters = tensors = whole_numbers(*shapes)
    if len(x) < len(parameters[0]):
        expected = with_gradients(partial(reference, x), parameters, option)
    else:
        expected = with_gradients(reference, tensors, option)
    pull = torch.randn(expected[0].shape, generator=torch.Generator().manual_seed(1))
    actual = recorded(layer, *(tensor.to(dtype) for tensor in tensors), option, pull)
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
    assert_same(pooled_convolution_on_blocks, one_by_one, shapes, dtype, pool)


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
    assert_same(affine_on_blocks, affine, shapes, dtype, relu)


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
    weight, bias = torch.ones(1, 1, 1, 5, 5), torch.zeros(1, 1)

    y, *_ = recorded(pooled_convolution_on_blocks, x, weight, bias, pool)

    assert y.isnan().flatten().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("layer", "shapes", "option"),
    [
        (pooled_convolution_on_blocks, [(1, 100, 3, 12, 12), (3, 6, 3, 5, 5), (3, 6)], "max"),
        (affine_on_blocks, [(1, 100, 40), (3, 24, 40), (3, 24)], True),
    ],
    ids=["convolution", "linear"],
)
def test_a_runs_bits_depend_on_neither_its_stack_nor_the_threads(layer, shapes, option, threads):
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(shape) for shape in shapes)

    def last_run(width, thread_count):
        threads(thread_count)
        y, *_, weight_grad, bias_grad = recorded(layer, x, weight[-width:], bias[-width:], option)
        return y[-1], weight_grad[-1], bias_grad[-1]

    torch.testing.assert_close(last_run(1, 4), last_run(3, 1), rtol=0, atol=0)


def test_a_kernel_that_could_leave_its_tensor_is_not_compiled():
    def shifted(p, y, x):
        for place in p.loop(y.shape[0]):
            y[place] = x[place + 1]

    y = torch.zeros(1, 1, 4, compiler.lanes(torch.float32))
    Launch(shifted, y, torch.ones(1, 1, 5))()
    assert y.all()
    with pytest.raises(AssertionError):
        Launch(shifted, y, torch.ones(1, 1, 4))


@pytest.mark.skipif(HOST.vector_bytes < 32, reason="needs AVX2")
@pytest.mark.parametrize(("capability", "lanes"), [("AVX2", 8), ("DEFAULT", 4)])
def test_the_kernels_keep_to_the_vectors_that_torch_is_held_to(capability, lanes, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(compiler, "processor", host_processor.__wrapped__)
    shapes = (1, 9, 2, 8, 8), (1, 3, 2, 5, 5), (1, 3)

    assert empty_blocks(torch.zeros(1, 1, 1)).shape[-1] == lanes
    assert_same(pooled_convolution_on_blocks, one_by_one, shapes, torch.float32, "max")


def test_a_kept_kernel_is_not_compiled_again_unless_its_file_was_cut_off(tmp_path, monkeypatch):
    def doubled():
        def kernel(p, x):  # a new function, which no cache in memory knows
            x[0,] = x[0,] * 2

        Launch(kernel, x := torch.full((1, 1, 1), 3.0))()
        return x.item()

    monkeypatch.setattr(compiler, "_folder", tmp_path / "kernels")
    monkeypatch.setattr(compiler, "_machine_code", spy := Mock(wraps=compiler._machine_code))
    assert (doubled(), doubled(), spy.call_count) == (6, 6, 1)
    (kept,) = (tmp_path / "kernels").iterdir()
    kept.write_bytes(kept.read_bytes()[:-40])
    assert (doubled(), doubled(), spy.call_count) == (6, 6, 2)
