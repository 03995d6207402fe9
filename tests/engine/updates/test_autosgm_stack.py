from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from optbench.engine.protocols import Layer
from optbench.engine.updates.autosgm import AutoSGMUpdate
from optbench.engine.updates.bands import bands_of
from optbench.optim import AutoSGM
from optbench.optim.lowpass import BLOCK
from optbench.spec.runs import Configuration
from tests.engine.stacks import float64
from tests.engine.updates.bench import FULL_BATCH
from tests.optim.problems import AUTOSGM_TERMS


def configured(optimizer, schedule=None, clip_grad_norm=None, no_decay=(), **hyperparameters):
    return Configuration(
        optimizer=optimizer,
        hyperparameters=hyperparameters,
        schedule=schedule,
        clip_grad_norm=clip_grad_norm,
        no_decay=no_decay,
    )


CONFIGURATIONS = [
    configured("autosgm", lr=0.01),
    configured("autosgm", lr=0.02, weight_decay=0.1, no_decay=["bias"], schedule="cosine"),
    configured("autosgm", lr_mode="layer", beta_d=0.3, beta_o=0.5),
    configured("autosgm", lr_mode="layer", beta_d=0.6, beta_o=0.2, beta_i=0.7),
    configured("adam", lr=0.01),
    configured("adam", betas=[0.3, 0.4], weight_decay=0.1, schedule="step"),
    configured("adamw", clip_grad_norm=0.5),
    configured("sgd", lr=0.1),
    configured("nesterov", clip_grad_norm=2.0),
]


def stack_of(configurations, size, device="cpu"):
    weights = torch.linspace(-1, 1, size, device=device).repeat(len(configurations), 1)
    layers = (
        Layer("w", (size - 3,), 0, size - 3, "weight"),
        Layer("b", (3,), size - 3, size, "bias"),
    )
    objective = SimpleNamespace(weights=weights, grads=torch.empty_like(weights), layers=layers)
    return objective, AutoSGMUpdate(configurations, objective, 5)


def stepped(configurations, size, poisoned=None):
    objective, update = stack_of(configurations, size)
    rates = []
    for _ in range(4):
        objective.grads.copy_(objective.weights.square() - 0.3)
        if poisoned is not None:
            objective.grads[poisoned] = torch.nan
        rates.append(update.step(torch.zeros(len(configurations))).lr.clone())
    return objective.weights, torch.stack(rates, dim=1)


@given(
    st.lists(st.sampled_from(CONFIGURATIONS), min_size=1, max_size=4),
    st.integers(1, 3),
    st.sampled_from([4, 37, 4810, BLOCK + 11]),
)
def test_a_run_is_the_same_to_the_bit_in_any_row_beside_any_mates_even_nan(pattern, seeds, size):
    configurations = pattern * seeds
    weights, rates = stepped(configurations, size, poisoned=0)
    assert weights[0].isnan().all()
    for row in range(1, len(configurations)):
        alone, alone_rates = stepped([configurations[row]], size)
        assert torch.equal(weights[row], alone[0])
        assert torch.equal(rates[row], alone_rates[0])


def test_blocks_of_a_large_model_add_up_to_the_plain_optimizer():
    weights, rates = stepped(CONFIGURATIONS[:1], 2 * BLOCK + 11)
    w = torch.linspace(-1, 1, 2 * BLOCK + 11)
    optimizer = AutoSGM([w], lr=0.01)
    for _ in range(4):
        w.grad = w.square() - 0.3
        optimizer.step()
    torch.testing.assert_close(weights[0], w)
    assert rates[0, -1].item() == pytest.approx(optimizer.last_lr, rel=1e-5)


@settings(max_examples=40, deadline=None)
@given(
    AUTOSGM_TERMS,
    st.sampled_from([0, 0.005]),
    st.sampled_from([{}, {"lr_mode": "constant"}, {"lr_mode": "constant", "normalize": False}]),
)
def test_the_traced_kernel_steps_as_the_plain_optimizer_with_any_terms(terms, threshold, mode):
    terms = terms | {"restart_threshold": threshold}
    with float64():
        weights, rates = stepped([configured("autosgm", lr=0.01, **terms, **mode)], 37)
        w = torch.linspace(-1, 1, 37)
    optimizer = AutoSGM([w], lr=0.01, **terms, **mode)
    for _ in range(4):
        w.grad = w.square() - 0.3
        optimizer.step()
    torch.testing.assert_close(weights[0], w, rtol=1e-12, atol=1e-12)
    assert rates[0, -1].item() == pytest.approx(optimizer.last_lr, rel=1e-9)


def test_a_step_reads_nothing_back_from_the_device():
    """Tensors on the meta device hold no values, so any read would raise."""
    objective, update = stack_of(CONFIGURATIONS, 5000, device="meta")
    assert update.step(objective.weights[:, 0]).lr.shape == (len(CONFIGURATIONS),)


@given(st.lists(st.integers(0, 2), min_size=1, max_size=6), st.integers(1, 4), st.integers(1, 7))
def test_bands_cover_each_row_once_with_its_own_kind(pattern, repeats, most):
    kinds = pattern * repeats
    bands = [part for band in bands_of(kinds) for part in band.split(most)]
    assert sorted(row for band in bands for row in band.rows) == list(range(len(kinds)))
    for band in bands:
        assert band.of(torch.arange(len(kinds))[:, None]).flatten().tolist() == band.rows
        assert len({kinds[row] for row in band.rows}) == 1
        assert len(band.rows) <= most


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("lr_mode", ["element", "layer"])
def test_layer_rates_are_recorded_for_automatic_rates_only(bench, lr_mode):
    entry = {"name": "autosgm", "lr_mode": lr_mode}
    runs = bench.runs(FULL_BATCH | {"steps": 10}, entry, {"name": "adam"})
    automatic, constant = bench.train(runs)
    model, loss = bench.plain(runs[0])
    optimizer = AutoSGM(model.parameters(), lr_mode=lr_mode)
    for _ in range(10):
        model.zero_grad()
        loss().backward()
        optimizer.step()
    expected = optimizer.state[model[1].bias]["a"].abs().mean().item()
    assert automatic.series["lr/fc1.bias"] == pytest.approx([expected])
    assert automatic.series["lr"][-1] == pytest.approx(optimizer.last_lr)
    assert not any(name.startswith("lr/") for name in constant.series)
