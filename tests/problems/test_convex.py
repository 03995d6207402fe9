import io

import numpy as np
import pytest
import scipy.optimize
from scipy.special import expit, logsumexp
from sklearn.datasets import dump_svmlight_file, load_breast_cancer, load_diabetes, load_iris
from sklearn.linear_model import LogisticRegression

from optbench.problems import optimum
from optbench.spec.errors import SpecError
from tests.engine.stacks import train, weights_of

WHOLE = {"validation": 0, "test_size": 0}
EXACTLY = {"precision": "float64", "batch_size": "full", "steps": 1}


def raw(name):
    return {"name": name, "standardize": False} | WHOLE


def logistic_loss(x, y, w, l2):
    return np.logaddexp(0, -(2 * y - 1) * (x @ w)).mean() + l2 / 2 * w @ w


def scikit_learns_weights(x, y, l2):
    solver = LogisticRegression(
        C=1 / (l2 * len(y)), fit_intercept=False, solver="newton-cholesky", tol=1e-13
    )
    return solver.fit(x, y).coef_


def with_ones(x):
    return np.c_[x, np.ones(len(x))]


def test_descent_on_a_logistic_loss_follows_its_closed_form_toward_the_optimum(lab):
    x, y = load_breast_cancer(return_X_y=True)
    x, l2 = with_ones((x - x.mean(0)) / x.std(0)), 0.01
    workload = {"model": "binary_logistic", "dataset": {"name": "breast_cancer"} | WHOLE, "l2": l2}
    stack = lab.stack(lab.runs(workload | EXACTLY | {"steps": 20}, [{"name": "sgd", "lr": 0.5}]))
    w, losses = weights_of(stack)[0].numpy().copy(), []
    (result,) = train(stack)
    for _ in range(21):
        losses.append(logistic_loss(x, y, w, l2))
        w -= 0.5 * (x.T @ (1 / (1 + np.exp(-x @ w)) - y) / len(y) + l2 * w)
    best = logistic_loss(x, y, scikit_learns_weights(x, y, l2)[0], l2)
    assert result.summary["optimum"] == pytest.approx(best, abs=1e-13)
    assert result.series["train_loss"].value == pytest.approx(losses[:-1], abs=1e-13)
    assert result.series["suboptimality"].value == pytest.approx(
        np.array(losses[1:]) - best, abs=1e-13
    )
    assert result.summary["suboptimality"] == pytest.approx(losses[-1] - best, abs=1e-13)


def test_the_optimum_on_badly_scaled_features_is_scikit_learns(lab):
    x, y = load_breast_cancer(return_X_y=True)
    model = {"name": "binary_logistic", "bias": False}
    (result,) = lab.train({"model": model, "dataset": raw("breast_cancer"), "l2": 1e-4} | EXACTLY)
    best = logistic_loss(x, y, scikit_learns_weights(x, y, 1e-4)[0], 1e-4)
    assert result.summary["optimum"] == pytest.approx(best, abs=1e-12)


def test_the_optimum_of_many_classes_is_scikit_learns(lab):
    x, y = load_iris(return_X_y=True)
    dump_svmlight_file(x, y, file := io.BytesIO())
    lab.upload("iris", file.getvalue(), format="libsvm")
    w = scikit_learns_weights(x := with_ones(x), y, 0.1)
    scores = x @ w.T
    best = (logsumexp(scores, 1) - scores[np.arange(len(y)), y]).mean() + 0.05 * (w**2).sum()
    (result,) = lab.train({"model": "logistic", "dataset": raw("iris"), "l2": 0.1, "steps": 1})
    assert result.summary["optimum"] == pytest.approx(best, abs=1e-12)


def test_the_optimum_of_least_squares_is_numpys(lab):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    residual = np.linalg.lstsq(with_ones(x.astype(np.float32)), y)[1][0]
    (result,) = lab.train({"model": "linear", "dataset": raw("diabetes"), "l2": 0} | EXACTLY)
    assert result.summary["optimum"] == pytest.approx(residual / len(y), rel=1e-12)


def test_separable_classes_without_a_penalty_have_the_infimum_zero(lab):
    lab.upload(
        "apart", "1 1:1 2:1 3:1\n1 1:2 2:2\n-1 1:-1 2:-1 3:1\n-1 1:-3 2:-3\n", format="libsvm"
    )
    (result,) = lab.train({"model": "binary_logistic", "dataset": raw("apart")} | EXACTLY)
    assert 0 <= result.summary["optimum"] < 1e-13


@pytest.mark.parametrize("optimizer", ["adam", "two_way_backtracking"])
def test_a_sparse_set_trains_as_its_dense_twin(lab, monkeypatch, optimizer):
    random = np.random.default_rng(0)
    lines = "".join(
        f"{row % 2} {row % 7 + 1}:{random.normal()} {random.integers(8, 1200)}:1 1200:0.5\n"
        for row in range(40)
    )
    lab.upload("sparse", lines, format="libsvm")
    monkeypatch.setattr("optbench.datasets.uploads.libsvm.MOST_DENSE_FEATURES", 2000)
    lab.upload("dense", lines, format="libsvm")
    workload = {"model": "binary_logistic", "l2": 0.01} | EXACTLY | {"batch_size": 8, "steps": 6}
    sparse, dense = (
        lab.train(workload | {"dataset": {"name": name, "standardize": False}}, [optimizer])[0]
        for name in ("sparse", "dense")
    )
    assert sparse.summary == pytest.approx(dense.summary, abs=1e-12)
    assert sparse.summary["suboptimality"] < sparse.series["suboptimality"].value[0]


def test_an_optimum_is_solved_once_for_each_loss(lab, monkeypatch):
    solved, solve = [], optimum.solve
    monkeypatch.setattr(optimum, "solve", lambda f, *rest: solved.append(f.l2) or solve(f, *rest))
    for l2, optimizer in (0.1, "sgd"), (0.1, "adam"), (0.2, "sgd"):
        workload = {"model": "binary_logistic", "dataset": "breast_cancer", "l2": l2, "steps": 1}
        lab.train(workload, [optimizer])
    assert solved == [0.1, 0.2]


def test_l2_steps_as_coupled_weight_decay_does_and_stays_out_of_the_test_loss(lab):
    workload = {"model": "mlp", "dataset": "digits", "precision": "float64", "steps": 5}
    (penalised,) = lab.train(workload | {"l2": 0.1}, [{"name": "sgd", "lr": 0.1}])
    (decayed,) = lab.train(workload, [{"name": "sgd", "lr": 0.1, "weight_decay": 0.1}])
    assert penalised.summary["test_loss"] == pytest.approx(decayed.summary["test_loss"], abs=1e-12)
    assert penalised.summary["train_loss"] > decayed.summary["train_loss"] + 1


@pytest.mark.parametrize(
    ("content", "format", "place"),
    [
        ("1 1:1\n-1 1:2\n\n0 1:5\n1 1:3\n-1 1:1\n", "libsvm", "line 4"),
        ("x,label\n.1,a\n.2,b\n.5,a\n.7,c\n.9,b\n", "csv", "row 5"),
    ],
)
def test_a_third_label_is_refused_with_the_file_and_the_place(lab, content, format, place):
    lab.upload("mine", content, format=format, task="classification")
    with pytest.raises(SpecError, match=f"two values, but mine has 3, .* in {place};"):
        lab.runs({"model": "binary_logistic", "dataset": raw("mine")})


NOISY = {"name": "quadratic", "dimension": 4000, "condition": 4, "noise": 0.5}


def test_sgd_on_a_noisy_quadratic_settles_where_theory_says(lab):
    (result,) = lab.train({"function": NOISY, "steps": 100}, [{"name": "sgd", "lr": 0.2}])
    curvatures = np.geomspace(1, 4, 4000)
    # x ← (1 − lr·λ)·x + lr·noise·√λ·ξ has the stationary variance lr·noise² / (2 − lr·λ).
    expected = (curvatures * 0.2 * 0.25 / (2 - 0.2 * curvatures)).sum() / 2
    assert result.series["suboptimality"].value[50:].mean() == pytest.approx(expected, rel=0.02)


def test_a_seed_gives_every_optimizer_the_same_noise(lab):
    workload = {"function": NOISY | {"dimension": 3}, "steps": 3}
    runs = lab.runs(workload, ["sgd", "two_way_backtracking"], seeds=2)
    first = [(run.seed, train(lab.stack([run]))[0].series["train_loss"].value[0]) for run in runs]
    assert (len(first), len(set(first)), len({loss for _, loss in first})) == (4, 2, 2)


def test_the_sharpness_of_a_sparse_problem_is_that_of_its_formula(lab):
    columns = [1, 1, 1, 1200] * 5
    lines = "".join(f"{row % 2} {column}:2\n" for row, column in enumerate(columns))
    lab.upload("sparse", lines, format="libsvm")
    workload = EXACTLY | {"model": {"name": "binary_logistic", "bias": False}, "l2": 0.01}
    dataset = {"name": "sparse", "standardize": False, "validation": 0, "test_size": 0}
    workload |= {"dataset": dataset, "batch_size": "full", "steps": 40, "measure": ["sharpness"]}

    (trained,) = lab.train(workload, [{"name": "sgd", "lr": 1}])

    # Feature 1 is in three quarters of the rows, and a third of those are positive.
    weight = scipy.optimize.brentq(lambda w: 1.5 * (expit(2 * w) - 1 / 3) + 0.01 * w, -5, 5)
    curvature = 3 * expit(2 * weight) * expit(-2 * weight) + 0.01
    assert trained.series["sharpness"].value[-1] == pytest.approx(curvature, rel=1e-5)
