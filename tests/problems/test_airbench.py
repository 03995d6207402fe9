import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.engine.stacks import train

WORKLOAD = {"model": "airbench", "dataset": {"name": "noise", "validation": 0}, "batch_size": 4}


@pytest.fixture(autouse=True)
def _images(lab):
    images = np.random.default_rng(0).integers(256, size=(10, 3, 9, 9), dtype=np.uint8)
    np.savez(buffer := io.BytesIO(), x=images, y=np.arange(10) % 2)
    lab.upload("noise", buffer.getvalue(), format="npz")


def test_the_network_has_the_layers_of_its_description_and_whitens_the_training_images(lab):
    on_cifar = lab.runs({"model": "airbench", "dataset": "cifar10"})[0].workload
    assert (
        on_cifar.parameters == 24 + 9 * (24 * 64 + 64**2 + 64 * 256 + 3 * 256**2) + 2 * 576 + 2560
    )
    run = lab.stack(runs := lab.runs(WORKLOAD)).training.runs[0]
    assert sum(p.numel() for p in run.params) == runs[0].workload.parameters
    outputs = run.model.whitening(run.problem.train.take(slice(None)).inputs).detach()
    first, second = outputs.movedim(1, 0).flatten(1).chunk(2)
    assert torch.allclose(first @ first.T / first.shape[1], torch.eye(12), atol=2e-3)
    assert torch.allclose(first, -second)


def test_the_whitening_bias_trains_for_three_epochs_and_then_stays(lab):
    def bias_after(epochs):
        entry = {"name": "nesterov", "lr": 1, "weight_decay": 0.01}
        train(stack := lab.stack(lab.runs(WORKLOAD | {"epochs": epochs}, [entry])))
        return stack.training.runs[0].model.eval().whitening(torch.zeros(1, 3, 2, 2))

    assert not torch.equal(bias_after(2), bias_after(3))
    assert torch.equal(bias_after(3), bias_after(4))


def test_evaluation_averages_over_the_mirror_image_and_two_shifts(lab):
    averaging, single = (
        lab.stack(lab.runs(WORKLOAD | {"model": {"name": "airbench", "average_views": views}}))
        .training.runs[0]
        .model.eval()
        for views in (True, False)
    )
    images = torch.randn(2, 3, 9, 9, generator=torch.Generator().manual_seed(0))
    padded = F.pad(images, [1] * 4, "reflect")
    views = [images, images, padded[..., :9, :9], padded[..., 2:, 2:]]
    expected = sum(single(view) + single(view.flip(3)) for view in views) / 8
    assert torch.allclose(averaging(images), expected, atol=1e-6)


def test_muon_can_hold_each_filter_bank_at_the_norm_of_its_rows(lab):
    entry = {"name": "muon", "lr": 1e-9, "renormalize": True, "ns_steps": 1}
    train(stack := lab.stack(lab.runs(WORKLOAD | {"steps": 1}, [entry])))
    banks = [p for p in stack.training.runs[0].params if p.dim() == 4]
    assert [p.norm().item() for p in banks] == pytest.approx([8, 8, 16, 16, 16, 16], rel=1e-4)
