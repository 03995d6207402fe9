from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from optbench.engine.passes import channels_last
from optbench.engine.passes.channels_last import ChannelsLast
from optbench.engine.passes.traces import trace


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

    assert ("Layers" in pooled.grad_fn.name()) == is_ours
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


def test_what_comes_of_grey_images_is_channels_last_too():
    with ChannelsLast():
        assert nn.Conv2d(1, 4, 3)(torch.randn(2, 1, 5, 5)).stride(1) == 1


class Skip(nn.Module):
    """It uses the norm's result again, after the layers that would be fused with it."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2d(19)

    def forward(self, x):
        y = self.norm(x)
        return F.max_pool2d(y.relu(), 2) + y[..., ::2, ::2]


NORMS = {
    "batch": lambda: nn.BatchNorm2d(19),
    "bare batch": lambda: nn.BatchNorm2d(19, affine=False, track_running_stats=False),
    "frozen batch": lambda: nn.BatchNorm2d(19).eval(),
    "one group": lambda: nn.GroupNorm(1, 19),
    "a group a channel": lambda: nn.GroupNorm(19, 19),
    "none": nn.Identity,
}
AFTER = {
    "nothing": [],
    "relu": [nn.ReLU()],
    "relu, pool": [nn.ReLU(), nn.MaxPool2d(2)],
    "relu in place, pool": [nn.ReLU(inplace=True), nn.MaxPool2d(2)],
    "relu in place": [nn.ReLU(inplace=True), Skip()],
    "pool, relu": [nn.MaxPool2d(2), nn.ReLU()],
    "a skip": [Skip()],
}


@pytest.mark.parametrize("after", AFTER)
@pytest.mark.parametrize("norm", NORMS)
def test_a_replay_of_fused_layers_gives_torchs_values_gradients_and_statistics(
    norm, after, monkeypatch
):
    monkeypatch.setattr(channels_last, "LEAST_NORMALISED", 0)
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(2, 19, 1), NORMS[norm](), *deepcopy(AFTER[after])).double()
    for p in plain.parameters():
        nn.init.normal_(p)
    ours, images = deepcopy(plain), torch.zeros(3, 2, 4, 6, dtype=torch.float64).normal_()

    def results(model):
        y = model(images)
        return [y.detach(), *torch.autograd.grad(y.sin().sum(), model.parameters())]

    with ChannelsLast(fuses=True):
        traced, found = trace(lambda: results(ours))
    results(plain)
    images.normal_(100, 1)  # whose variance a sum of squares would lose
    traced.replay()
    expected = [*results(plain), *plain.buffers()]
    torch.testing.assert_close([*found, *ours.buffers()], expected, rtol=1e-9, atol=1e-9)
