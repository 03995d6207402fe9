import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from optbench.kernels import dense, pooled
from optbench.kernels.pooled import pooled_convolution
from optbench.kernels.triton_support import is_sound, whole_numbers

GPU = torch.device("cuda:0")


def one_by_one(x, weight, bias, pool):
    pooling = F.max_pool2d if pool == "max" else F.avg_pool2d
    x = x.repeat_interleave(len(weight) // len(x), dim=0)
    return torch.stack(
        [pooling(F.conv2d(*run).relu(), 2) for run in zip(x, weight, bias, strict=True)]
    )


def with_gradients(function, tensors, *options):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    result = function(*leaves, *options)
    pull = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result)
    return [result, *torch.autograd.grad(result, leaves, pull)]


def operands(groups, runs, examples, inputs, outputs, height, width):
    torch.manual_seed(0)
    shapes = (
        (groups, examples, inputs, height, width),
        (runs, outputs, inputs, 5, 5),
        (runs, outputs),
    )
    return [torch.randn(shape, dtype=torch.float64) for shape in shapes]


@settings(max_examples=100)
@given(
    groups=st.integers(1, 3),
    sharing=st.integers(1, 3),
    sizes=st.tuples(*[st.integers(1, 7)] * 3, *[st.integers(6, 15)] * 2),
    pool=st.sampled_from(["max", "avg"]),
)
def test_pooled_convolution_equals_torchs_layers(groups, sharing, sizes, pool):
    tensors = operands(groups, groups * sharing, *sizes)
    torch.testing.assert_close(
        with_gradients(pooled_convolution, tensors, pool), with_gradients(one_by_one, tensors, pool)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("pool", ["max", "avg"])
@pytest.mark.parametrize(
    "sizes",
    [
        (2, 12, 9, 3, 6, 32, 32),
        (3, 3, 70, 6, 16, 14, 14),
        (1, 1, 3, 1, 6, 17, 19),
        (1, 1, 300, 3, 6, 32, 32),
    ],
)
def test_pooled_convolution_on_a_gpu_equals_torchs_layers(sizes, pool):
    assert pooled.kernel_is_sound((sizes[3], *sizes[5:]), sizes[4], pool, GPU)
    # Small whole numbers are exact in TF32, and make ties, which must go to the same corner.
    tensors = [tensor.mul(2).round() for tensor in operands(*sizes)]
    actual = with_gradients(pooled_convolution, [t.float().cuda() for t in tensors], pool)
    for ours, theirs in zip(actual, with_gradients(one_by_one, tensors, pool), strict=True):
        assert (ours.cpu() - theirs).norm() <= 2e-3 * theirs.norm()


@pytest.mark.parametrize(("runs", "inputs", "outputs"), [(1, 130, 300), (3, 300, 130)])
def test_a_large_linear_layer_equals_a_matrix_product(runs, inputs, outputs):
    assert 64 * inputs * outputs >= dense.LARGE_PRODUCT
    torch.manual_seed(0)
    shapes = (runs, 64, inputs), (runs, outputs, inputs), (runs, outputs)
    tensors = [torch.randn(shape) for shape in shapes]
    expected = with_gradients(lambda x, w, b: x @ w.mT + b[:, None], tensors)
    torch.testing.assert_close(
        with_gradients(dense.affine, tensors), expected, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize(
    ("kernel", "sound"),
    [
        (lambda x: [x * x], True),
        (lambda x: [x * x + 1], False),
        (lambda x: [x * x.detach()], False),
        (lambda x: [x.no_such_operation()], False),
    ],
    ids=["right", "wrong value", "wrong gradient", "broken"],
)
def test_only_a_kernel_that_agrees_with_the_plain_form_is_used(kernel, sound):
    operands = [whole_numbers((5, 3))[0].float()]

    assert is_sound("x²", kernel, lambda x: [x**2], operands, torch.device("cpu")) == sound
