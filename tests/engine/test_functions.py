import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der, rosen_hess

from optbench.problems.functions import Function, build_function
from optbench.results.progress import Outcome
from optbench.spec.fields import Named
from tests.engine.stacks import comparable, runs_of, stack_of, train, train_with_pauses

VARIANTS = [
    "backtracking",
    "two_way_backtracking",
    "unbounded_backtracking",
    "uncapped_backtracking",
]
points = st.lists(st.floats(-3, 3).filter(lambda x: abs(x) > 1e-3), min_size=3, max_size=3)


def test_every_variant_reproduces_the_papers_first_example():
    for run in train(stack_of(runs_of({"function": "cubic_sine"}, VARIANTS))):
        assert (run.steps, run.outcome) == (10, Outcome("succeeded", "precision_limit"))
        assert run.summary["point"] == pytest.approx([0.09325947, -0.09325947], abs=1e-8)
        assert run.summary["lr"] == pytest.approx(0.0823543, abs=1e-7)
        assert run.summary["hessian_eigenvalues"] == pytest.approx([10.8651007] * 2, abs=1e-6)
        assert (run.series["point/0"].value[0], run.series["point/1"].value[0]) == (4, -5)


@pytest.mark.parametrize(
    ("grad_tol", "steps", "reason", "coordinate"),
    [(0, 89, "budget", 0.00025327), (1e-10, 88, "converged", 0.00025960)],
)
def test_unbounded_backtracking_reproduces_the_papers_second_example(
    grad_tol, steps, reason, coordinate
):
    workload = {"function": "quartic", "steps": 89, "grad_tol": grad_tol}
    _, run = train(stack_of(runs_of(workload, ["backtracking", "unbounded_backtracking"])))

    assert (run.steps, run.outcome.stop_reason) == (steps, reason)
    assert run.summary["point"] == pytest.approx([coordinate] * 2, abs=1e-8)
    assert run.summary["lr"] == pytest.approx(90544.634413, abs=1e-6)
    assert run.summary["train_loss"] == pytest.approx(2 * coordinate**4, rel=1e-3)


def test_gradient_descent_on_a_quadratic_follows_its_closed_form():
    workload = {"function": {"name": "quadratic", "dimension": 3, "condition": 100}, "steps": 400}
    stable, unstable = train(stack_of(runs_of(workload, [{"name": "sgd", "lr": [0.01, 1]}])))

    curvatures = np.array([1, 10, 100])
    assert stable.summary["point"] == pytest.approx((1 - 0.01 * curvatures) ** 400, abs=1e-12)
    assert stable.summary["hessian_eigenvalues"] == pytest.approx(curvatures)
    assert unstable.outcome == Outcome("diverged", "non_finite_loss")


def test_a_start_at_the_minimum_has_converged_without_a_step():
    (run,) = train(stack_of(runs_of({"function": "cubic_sine", "start": [0, 0]}, ["adam"])))

    assert (run.steps, run.outcome.stop_reason, run.series) == (0, "converged", {})
    assert (run.summary["train_loss"], run.summary["point"]) == (0, [0, 0])


def test_a_formula_trains_as_the_built_in_function_that_it_spells():
    formula, built_in = (
        train(stack_of(runs_of({"function": f, "start": [0.1, 15], "steps": 30}, ["backtracking"])))
        for f in ({"expression": "x**4 + y**4"}, "quartic")
    )

    assert formula[0].summary["point"] == pytest.approx(built_in[0].summary["point"], rel=1e-12)


def test_runs_that_stop_at_different_steps_survive_resuming(tmp_path):
    runs = runs_of({"function": "quartic", "steps": 100}, VARIANTS)

    resumed = train_with_pauses(runs, tmp_path, calls=7)

    assert len({run.steps for run in resumed}) > 1
    assert [*map(comparable, resumed)] == [*map(comparable, train(stack_of(runs)))]


@given(point=points, name=st.sampled_from(["cubic_sine", "quartic", "rosenbrock", "quadratic"]))
def test_a_written_out_gradient_equals_autograds(point, name):
    function = build_function(Named(name=name, **{"dimension": 3} if name == "quadratic" else {}))
    x = np.array([point])

    np.testing.assert_allclose(function.gradient(x), Function.gradient(function, x), atol=1e-9)
    np.testing.assert_allclose(function.value(x), function.value(torch.tensor(x), torch))


@given(point=points)
def test_rosenbrock_is_scipys(point):
    function, x = build_function(Named(name="rosenbrock")), np.array(point)

    np.testing.assert_allclose(function.value(x[None]), [rosen(x)])
    np.testing.assert_allclose(function.gradient(x[None]), [rosen_der(x)], atol=1e-9)
    np.testing.assert_allclose(function.hessian(x), rosen_hess(x), atol=1e-9)
