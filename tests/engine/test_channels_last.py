import pytest
import torch
import torch.nn.functional as F
from torch import nn

from optbench.engine.passes.channels_last import ChannelsLast


@pytest.mark.parametrize(
    ("shape", "pool", "is_ours"),
    [
        ((3, 32, 4, 6), nn.MaxPool2d(2), True),
        ((1, 16, 2, 4), nn.MaxPool2d((2, 2), 2, ceil_mode=True), True),
        ((2, 3, 4, 6), nn.MaxPool2d(2), False),
        ((2, 16, 5, 6), nn.MaxPool2d(2), False),
        ((2, 16, 4, 6), nn.MaxPool2d(2, 1), False),
        ((2, 16, 4, 6), nn.MaxPool2d(2, padding=1), False),
    ],
)
def test_pooling_is_exactly_torchs_with_ties_and_nan(shape, pool, is_ours):
    torch.manual_seed(0)
    images = torch.randint(3, shape).float()
    images[torch.rand(shape) < 0.1] = torch.nan
    expected = pool(images.requires_grad_())
    with ChannelsLast():
        pooled = pool(images.contiguous(memory_format=torch.channels_last))
    grad = torch.randn_like(expected)

    assert ("Quads" in pooled.grad_fn.name()) == is_ours
    torch.testing.assert_close(pooled, expected, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(*(torch.autograd.grad(y, images, grad) for y in (pooled, expected)))


@pytest.mark.parametrize(
    "draw",
    [F.dropout, F.dropout2d, torch.randn_like, lambda x: (F.dropout(x, inplace=True), x)[1]],
)
def test_each_pixel_gets_the_random_number_that_it_would_get_in_the_usual_layout(draw):
    def drawn():
        torch.manual_seed(0)
        return draw(nn.Conv2d(3, 4, 1)(torch.randn(2, 3, 5, 5))).view(2, -1)

    expected = drawn()
    with ChannelsLast():
        torch.testing.assert_close(drawn(), expected)
