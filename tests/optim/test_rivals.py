import copy

import pytest
import torch

from optbench.optim import SLS, SPS, AutoSGM26, PoNoS

SEARCHES = {
    "sls": lambda params, **options: SLS(params, 1, **options),
    "sps": lambda params, **options: SPS(params, 1, **options),
    "ponos": PoNoS,
}
RIVALS = SEARCHES | {"autosgm26": AutoSGM26}
DECAYED = {"gamma": 0.55, "weight_decay": 0.01}
# After 20 steps on Rosenbrock's function from (−1.2, 1), by each method's own authors' code.
REFERENCE_POINTS = [
    ("sls", {}, [-0.9916684281998148, 0.9822333553343938]),
    ("sps", {}, [-1.0210603562227136, 0.8764861066927234]),
    ("ponos", {}, [0.2082108389684018, 0.12589747875418472]),
    ("autosgm26", {}, [-1.0438594610637537, 1.1558687360539563]),
    ("autosgm26", {"mode": 1}, [-1.0442184882418284, 1.1555572588709193]),
    ("autosgm26", {"mode": 2} | DECAYED, [-1.1254753829153654, 1.0749152553595767]),
    (
        "autosgm26",
        {"mode": 3, "decoupled_decay": True} | DECAYED,
        [-1.1997786038105505, 1.0002203848871953],
    ),
]


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def point(*coordinates):
    return torch.tensor(coordinates, dtype=torch.float64, requires_grad=True)


def descend(optimizer, f, steps):
    (x,) = optimizer.param_groups[0]["params"]

    def closure():
        x.grad = None
        (loss := f(x)).backward()
        return loss.detach()

    for _ in range(steps):
        optimizer.step(closure)
    return x.tolist()


@pytest.mark.parametrize(("name", "options", "expected"), REFERENCE_POINTS)
def test_a_rival_ends_where_its_authors_code_does(name, options, expected):
    optimizer = RIVALS[name]([point(-1.2, 1)], **options)
    assert descend(optimizer, rosenbrock, 20) == pytest.approx(expected, rel=0, abs=1e-10)


@pytest.mark.parametrize(("name", "options", "expected"), REFERENCE_POINTS)
def test_a_rival_resumes_from_its_state_dict(name, options, expected):
    first = RIVALS[name]([point(-1.2, 1)], **options)
    second = RIVALS[name]([point(*descend(first, rosenbrock, 9))], **options)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert descend(second, rosenbrock, 11) == pytest.approx(expected, rel=0, abs=1e-10)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_searchs_decay_is_part_of_its_loss(name):
    decayed = descend(SEARCHES[name]([point(-1.2, 1)], weight_decay=3), rosenbrock, 10)
    written = descend(SEARCHES[name]([point(-1.2, 1)]), lambda x: rosenbrock(x) + 1.5 * x @ x, 10)
    assert decayed == pytest.approx(written, rel=1e-9)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_skips_a_step_with_next_to_no_gradient(name):
    optimizer = SEARCHES[name]([point(4e-9)])
    assert descend(optimizer, lambda x: 1 + x @ x, 1) == [4e-9]
    assert (optimizer.last_lr, optimizer.stop_reason) == (0, "converged")


@pytest.mark.parametrize("cls", [SLS, SPS])
def test_a_rate_that_is_free_to_grow_doubles_in_an_epoch(cls):
    optimizer = cls([point(1.0)], steps_per_epoch=5, lr=1e-3)
    descend(optimizer, lambda x: x @ x, 5)
    assert optimizer.last_lr == pytest.approx(2e-3)


@pytest.mark.parametrize("name", ["sls", "ponos"])
def test_after_a_hundred_failures_a_search_takes_a_tiny_step(name):
    optimizer = SEARCHES[name]([point(0.0)])
    assert descend(optimizer, lambda x: (x + 1 + 9 * (x != 0)).sum(), 1) == [-1e-6]
    assert optimizer.last_trials == 100


def test_polyaks_rate_does_not_climb_a_negative_loss():
    optimizer = SPS([point(1.0)], 1)
    assert descend(optimizer, lambda x: x @ x - 5, 1) == [1.0]
    assert optimizer.stop_reason == "non_positive_loss"
