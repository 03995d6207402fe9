import copy
import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.optim import lr_scheduler

from optbench.optim import AutoSGM
from optbench.optim.lowpass import BLOCK
from optbench.optim.special_cases import settings_of
from tests.optim.problems import AUTOSGM_TERMS, VECTORS, descend, flat, network, point, rosenbrock


def literal_autosgm(w, gradient, steps, **given):
    """The paper's equations as they are printed, for one tensor."""
    h = AutoSGM([w], **given).defaults
    bi, be, bd, lr = h["beta_i"], h["beta_e"], h["beta_d"], h["lr"]
    eta = 1 - bi if h["eta_i"] is None else h["eta_i"]
    m = s = m_prev = g_prev = 0
    a, w_hat = torch.full_like(w, lr), w
    for t in range(1, steps + 1):
        g = gradient(w) + (0 if h["decoupled_decay"] else h["weight_decay"] * w)
        m = bi * m + eta * g
        m_hat = m / (1 - bi**t) if h["debias"] else m
        v, d = m_hat + bd * (m_hat - m_prev), g + bd * (g - g_prev)
        m_prev, g_prev = m_hat, g
        s = be * s + (1 - be) * d**2
        v_bar = v / ((s / (1 - be**t)).sqrt() + h["eps"]) if h["normalize"] else v
        a = be * a + (1 - be) * w * v_bar
        rate = {
            "element": a.abs(),
            "layer": a.mean().abs(),
            "constant": torch.tensor(lr, dtype=w.dtype),
        }[h["lr_mode"]]
        restart = (rate < h["restart_threshold"]) & (h["lr_mode"] != "constant")
        a, rate = torch.where(restart, lr, a), torch.where(restart, lr, rate)
        w = w - rate * (v_bar + (h["weight_decay"] * w if h["decoupled_decay"] else 0))
        w_hat = h["beta_o"] * w_hat + (1 - h["beta_o"]) * w
    return w, w_hat, rate.mean().item()


def assert_follows_the_equations(start, steps, **settings):
    def gradient(w):
        return torch.sin(3 * w) + 0.5

    p = nn.Parameter(start.clone())
    optimizer = AutoSGM([p], **settings)
    for _ in range(steps):
        p.grad = gradient(p.detach())
        optimizer.step()
    w, w_hat, rate = literal_autosgm(start, gradient, steps, **settings)
    torch.testing.assert_close(p.detach(), w, rtol=1e-9, atol=1e-11)
    assert optimizer.last_lr == pytest.approx(rate, rel=1e-9)
    optimizer.eval()
    torch.testing.assert_close(p.detach(), w_hat, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("case", VECTORS["autosgm"], ids=lambda case: str(case["hyperparameters"]))
def test_matches_the_reference_trajectories(case):
    w = point(*VECTORS["start"])
    optimizer = AutoSGM([w], **case["hyperparameters"])
    for step in range(1, 51):
        descend(optimizer, lambda: rosenbrock(w), 1)
        if expected := case["after_step"].get(str(step)):
            assert w.tolist() == pytest.approx(expected["w"], rel=1e-11)
            assert optimizer.last_lr == pytest.approx(expected["lr"], rel=1e-11)
            optimizer.eval()
            assert w.tolist() == pytest.approx(expected["w_hat"], rel=1e-11)
            optimizer.train()


@given(
    AUTOSGM_TERMS,
    st.sampled_from([("element", True), ("layer", True), ("constant", True), ("constant", False)]),
)
def test_every_combination_of_options_follows_the_equations(settings, mode):
    start = torch.linspace(-0.4, 0.3, 12, dtype=torch.float64).view(3, 4)
    mode = dict(zip(["lr_mode", "normalize"], mode, strict=True))
    assert_follows_the_equations(start, 8, lr=0.01, restart_threshold=8e-3, **settings, **mode)


@pytest.mark.parametrize("lr_mode", ["element", "layer"])
@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.view(-1)[: 2 * BLOCK + 7],
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x[:2, :3].contiguous(memory_format=torch.channels_last),
        lambda x: x[0, 0, 0, 0],
    ],
    ids=["blocks", "channels_last", "small_channels_last", "scalar"],
)
def test_size_and_memory_layout_change_nothing(layout, lr_mode):
    start = torch.randn(64, 64, 8, 5, dtype=torch.float64, generator=torch.manual_seed(0))
    assert_follows_the_equations(layout(start), 3, lr_mode=lr_mode, beta_o=0.5)


def test_a_parameter_that_is_a_strided_view_is_stepped_in_place():
    whole, dense = torch.ones(4, 6), nn.Parameter(torch.ones(4, 3))
    for p in nn.Parameter(whole[:, :3]), dense:
        p.grad = torch.arange(12.0).view(4, 3)
        AutoSGM([p]).step()
    assert torch.equal(whole, torch.cat([dense, torch.ones(4, 3)], dim=1))


@pytest.mark.parametrize(
    ("name", "options", "reference", "kept"),
    [
        ("sgd", {}, torch.optim.SGD, set()),
        ("sgd", {"momentum": 0.8, "nesterov": True}, torch.optim.SGD, {"m", "m_prev"}),
        ("heavy_ball", {"momentum": 0.9}, torch.optim.SGD, {"m"}),
        (
            "nesterov",
            {},
            lambda p, **h: torch.optim.SGD(p, momentum=0.9, nesterov=True, **h),
            {"m", "m_prev"},
        ),
        ("adam", {"betas": (0.8, 0.99)}, torch.optim.Adam, {"m", "s"}),
        ("adamw", {}, torch.optim.AdamW, {"m", "s"}),
    ],
)
def test_classic_methods_equal_torch_and_keep_no_needless_state(name, options, reference, kept):
    options = options | {"lr": 0.02, "weight_decay": 0.05}
    (ours, our_loss), (theirs, their_loss) = network(), network()
    optimizer = AutoSGM(ours.parameters(), **settings_of(name, options).model_dump())
    descend(optimizer, our_loss, 50)
    descend(reference(theirs.parameters(), **options), their_loss, 50)
    torch.testing.assert_close(flat(ours), flat(theirs), rtol=0, atol=1e-12)
    assert set(optimizer.state[ours[0].weight]) == kept | {"step"}


@pytest.mark.parametrize(
    "schedule",
    [
        lambda o: lr_scheduler.CosineAnnealingLR(o, 20),
        lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=21, cycle_momentum=False),
    ],
)
def test_torch_schedulers_drive_it_as_they_drive_adamw(schedule):
    def train(make):
        model, loss = network()
        scheduler = schedule(optimizer := make(model.parameters(), lr=0.01, weight_decay=0.1))
        for _ in range(20):
            descend(optimizer, loss, 1)
            scheduler.step()
        return flat(model)

    ours = train(lambda p, **h: AutoSGM(p, lr_mode="constant", decoupled_decay=True, **h))
    torch.testing.assert_close(ours, train(torch.optim.AdamW), rtol=0, atol=1e-12)


def test_a_schedule_scales_the_automatic_rate_and_leaves_the_restart_value():
    w = point(-1.0)
    optimizer = AutoSGM([w], lr=1e-3)
    optimizer.param_groups[0]["lr"] = 1e-4
    w.grad = torch.ones_like(w)  # so a = 0.999e-3 − 1e-3, which restarts
    optimizer.step()
    assert optimizer.last_lr == pytest.approx(1e-4)
    assert optimizer.state[w]["a"].item() == 1e-3


def test_parameter_groups_act_as_separate_optimizers():
    (grouped, grouped_loss), (apart, apart_loss) = network(), network()
    options = {"lr": 0.01, "lr_mode": "layer", "weight_decay": 0.1}
    optimizer = AutoSGM([{"params": grouped[0].parameters()}])
    optimizer.add_param_group({"params": grouped[2].parameters(), **options})
    descend(optimizer, grouped_loss, 10)
    pair = AutoSGM(apart[0].parameters()), AutoSGM(apart[2].parameters(), **options)
    for _ in range(10):
        apart.zero_grad()
        apart_loss().backward()
        for each in pair:
            each.step()
    assert torch.equal(flat(grouped), flat(apart))


def test_a_parameter_counts_only_the_steps_in_which_it_has_a_gradient():
    always, late, alone = point(1.0, 2.0), point(1.0, 2.0), point(1.0, 2.0)
    optimizer = AutoSGM([always, late])
    descend(optimizer, lambda: rosenbrock(always), 3)
    descend(optimizer, lambda: rosenbrock(always) + rosenbrock(late), 4)
    descend(optimizer, lambda: rosenbrock(always), 2)
    descend(AutoSGM([alone]), lambda: rosenbrock(alone), 4)
    assert late.tolist() == pytest.approx(alone.tolist(), rel=1e-14)


@pytest.mark.parametrize("lr_mode", ["element", "layer", "constant"])
def test_a_state_dict_resumes_bit_for_bit_even_if_saved_during_evaluation(lr_mode):
    (model, loss), (resumed, resumed_loss) = network(), network()
    optimizer = AutoSGM(model.parameters(), lr=0.01, beta_d=0.3, beta_o=0.5, lr_mode=lr_mode)
    descend(optimizer, loss, 5)
    optimizer.eval()
    torch.save([model.state_dict(), optimizer.state_dict()], file := io.BytesIO())
    fresh = AutoSGM(resumed.parameters())
    descend(fresh, resumed_loss, 1)
    weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    resumed.load_state_dict(weights)
    fresh.load_state_dict(state)
    for each, each_loss in (optimizer, loss), (fresh, resumed_loss):
        each.train()
        descend(each, each_loss, 5)
    assert torch.equal(flat(model), flat(resumed))


def test_a_deep_copy_goes_on_as_the_original_does():
    w = point(-1.2, 1.0)
    descend(optimizer := AutoSGM([w]), lambda: rosenbrock(w), 3)
    twin, twin_optimizer = copy.deepcopy((w, optimizer))
    descend(optimizer, lambda: rosenbrock(w), 3)
    descend(twin_optimizer, lambda: rosenbrock(twin), 3)
    assert torch.equal(w, twin)


def test_it_leaves_gradients_as_they_were():
    w = point(1.0, 2.0)
    w.grad = torch.ones_like(w)
    AutoSGM([w], weight_decay=0.1, beta_d=0.5).step()
    assert w.grad.tolist() == [1, 1]


def test_stepping_on_the_averaged_weights_is_refused():
    optimizer = AutoSGM([point(1.0)], beta_o=0.5)
    optimizer.eval()
    with pytest.raises(RuntimeError, match=r"call train\(\)"):
        optimizer.step()


@pytest.mark.parametrize(
    ("options", "mend"),
    [
        ({"lr": 1e-5}, "raise lr or lower restart_threshold"),
        ({"normalize": False}, "lr_mode: constant"),
        ({"beta_i": 1}, "less than 1"),
        ({"lr": float("nan")}, "finite"),
        ({"lr_mode": "tensor"}, "'element', 'layer' or 'constant'"),
    ],
)
def test_impossible_settings_are_refused_with_the_mend(options, mend):
    with pytest.raises(ValueError, match=mend):
        AutoSGM([point(1.0)], **options)
    with pytest.raises(ValueError, match=mend):
        AutoSGM([{"params": [point(1.0)], **options}])
