"""Jobs through HTTP, Postgres, Redis and two worker processes."""

from pathlib import Path

import numpy as np
import pytest

from tests.datasets.test_tokens import prose
from tests.servers import Deployment, finished, wait_for

VARIANTS = [
    "backtracking",
    "two_way_backtracking",
    "unbounded_backtracking",
    "uncapped_backtracking",
]
SIGNUM = Path(__file__).parents[1] / "examples" / "plugins" / "signum.py"
QUARTIC = {"function": "quartic", "start": [0.1, 15]}


@pytest.fixture(scope="module")
def http(tmp_path_factory, postgres, redis_server):
    folder = tmp_path_factory.mktemp("team")
    urls = {"database_url": postgres.new_database(), "broker_url": redis_server.url}
    with Deployment(folder, **urls) as deployment:
        for _ in range(2):
            deployment.start("worker", "--device", "cpu", "--slots", 1, "--plugin", SIGNUM)
        deployment.serve()
        with deployment.http(deployment.token("owner")) as client:
            wait_for(lambda: len(client.get("/v1/workers").json()["items"]) == 2)
            yield client


def submit(http, workload, optimizers, **more):
    document = {"workload": workload, "optimizers": optimizers, "seeds": 1} | more
    return http.post("/v1/jobs", json=document).raise_for_status().json()


def runs_of(http, job):
    return http.get(f"/v1/jobs/{job['id']}/runs").json()["items"]


def trained(http, *arguments, **more):
    job = finished(http, submit(http, *arguments, **more))
    assert job["state"] == "succeeded", job["error"]
    return runs_of(http, job)


def series(http, run, name):
    return http.get(f"/v1/runs/{run['id']}/series/{name}").json().get("value", [])


@pytest.mark.parametrize(
    ("workload", "optimizers", "updates", "point", "rate"),
    [
        (
            {"function": "cubic_sine", "start": [4, -5]},
            VARIANTS,
            10,
            ["0.09325947", "-0.09325947"],
            "0.0823543",
        ),
        (
            QUARTIC | {"steps": 10**5},
            ["backtracking"],
            10**5,
            ["0.00111797", "0.00111802"],
            "1.0000000",
        ),
        (
            QUARTIC | {"steps": 89, "grad_tol": 0},
            VARIANTS[2:3],
            89,
            ["0.00025327"] * 2,
            "90544.6344130",
        ),
        (QUARTIC, VARIANTS[2:3], 88, ["0.00025960"] * 2, "90544.6344130"),
    ],
    ids=["cubic_sine", "quartic", "unbounded", "unbounded to convergence"],
)
def test_the_armijo_papers_figures_come_back_digit_for_digit(
    http, workload, optimizers, updates, point, rate
):
    runs = trained(http, workload, optimizers)
    assert len(runs) == len(optimizers)
    for run in runs:
        rates = series(http, run, "lr")
        assert run["steps"] == len(rates) == updates
        assert [f"{value:.8f}" for value in run["summary"]["point"]] == point
        assert f"{rates[-1]:.7f}" == rate


def test_lenet_learns_cifar10_in_stacks_and_can_be_watched(http, real_data):
    workload = {"model": "lenet", "dataset": {"name": "cifar10", "test_size": 1000}, "epochs": 1}
    optimizers = [{"name": name, "lr": [3e-3, 1e-3]} for name in ("autosgm", "adam")]
    job = submit(
        http, workload, [*optimizers, "two_way_backtracking", {"name": "Signum", "lr": 3e-4}]
    )

    def seen_in_training():
        curves = http.get(f"/v1/jobs/{job['id']}/curves?series=lr").json()["curves"]
        return any(0 < len(curve["x"]) < 351 for curve in curves)

    wait_for(seen_in_training)
    assert finished(http, job)["state"] == "succeeded"
    for run in runs_of(http, job):
        assert run["summary"]["test_accuracy"] > 0.3
        assert run["cost"] == {"forward": 351 + sum(series(http, run, "trials")), "backward": 351}
        assert run["environment"]["passes"] == "kernels"
    assert any(max(run["environment"]["stack_widths"]) > 1 for run in runs_of(http, job))


def test_resnet50_learns_with_autosgm_and_with_a_line_search(http, real_data):
    workload = {
        "model": {"name": "resnet50", "first_stride": 2},
        "dataset": {
            "name": "cifar10",
            "train_size": 8,
            "test_size": 8,
            "validation": 0,
            "augment": False,
        },
        "batch_size": "full",
        "steps": 6,
        "eval_every": 6,
    }
    optimizers = [{"name": "autosgm", "lr": 1e-4}, {"name": "two_way_backtracking", "lr": 0.01}]
    for run in trained(http, workload, optimizers):
        losses = series(http, run, "train_loss")
        assert losses[-1] < 0.9 * losses[0], (run["config"], losses)


def test_an_upload_reaches_the_workers_and_is_tuned_on(http):
    inputs = np.random.default_rng(0).normal(size=(400, 2))
    rows = "".join(f"{a:.4f};{b:.4f};{'up' if a > b else 'down'}\r\n" for a, b in inputs)
    table = "\ufeffa;b;label\r\n" + rows.replace(".", ",")
    http.post("/v1/datasets?name=halves&format=csv", content=table.encode()).raise_for_status()
    workload = {
        "model": "logistic",
        "dataset": "halves",
        "batch_size": 16,
        "target": {"val_accuracy": 0.8},
    }
    runs = trained(http, workload, ["adam", "autosgm"], tune={"budget": 8}, seeds=2)
    assert [run["phase"] for run in runs] == ["search"] * 22 + ["final"] * 4 + ["timing"] * 2
    assert all(run["summary"]["test_accuracy"] > 0.85 for run in runs[22:26])
    assert all(run["summary"]["seconds_per_pass"] > 0 for run in runs[26:])


@pytest.mark.parametrize(
    ("name", "optima"),
    [
        ("a9a", [0.32450692471375703, 0.3727237468639262]),
        ("w8a", [0.14239859065450983, 0.2613739279566349]),
        ("mushrooms", [0.012653620497609163, 0.14903034362655487]),
    ],
)
def test_the_optima_of_libsvms_problems_come_back(http, real_data, name, optima):
    """The values are from Newton's method in a program of its own."""
    if not (file := real_data / "libsvm" / name).exists():
        pytest.skip(f"put libsvm/{name} in OPTBENCH_DATA_DIR")
    query = {"name": name, "format": "libsvm"}
    http.post("/v1/datasets", params=query, content=file.read_bytes()).raise_for_status()
    workload = {
        "model": {"name": "binary_logistic", "bias": False},
        "dataset": {"name": name, "standardize": False, "validation": 0, "test_size": 0},
        "l2": [1e-4, 1e-2],
        "precision": "float64",
        "batch_size": "full",
        "steps": 2,
    }
    runs = trained(http, workload, ["lbfgs"])
    assert [run["summary"]["optimum"] for run in runs] == pytest.approx(optima, abs=1e-10)
    assert 0 < runs[1]["summary"]["suboptimality"] < 1e-6


def test_a_text_becomes_subwords_and_is_charted_along_its_tokens(http):
    query = {"name": "prose", "format": "text", "vocabulary": 512}
    http.post("/v1/datasets", params=query, content=prose("abcdefgh", 600)).raise_for_status()
    workload = {
        "model": {"name": "lm", "layers": 1, "width": 16},
        "dataset": {"name": "prose", "context": 16},
        "batch_size": 25,
        "tokens": 3900,
    }
    job = finished(http, submit(http, workload, ["adamw"]))
    (curve,) = http.get(f"/v1/jobs/{job['id']}/curves?x=tokens").json()["curves"]
    assert curve["x"] == [400 * step for step in range(1, 11)]
    (compared,) = http.get(f"/v1/jobs/{job['id']}/comparison").json()["workloads"]
    assert "repeated_data" in [finding["code"] for finding in compared["findings"]]


def test_a_noisy_quadratic_is_judged_on_paired_seeds(http):
    workload = {"function": {"name": "quadratic", "dimension": 50, "noise": 1}, "steps": 200}
    entries = [{"name": "sgd", "lr": lr, "label": str(lr)} for lr in (0.02, 0.15)]
    job = finished(http, submit(http, workload, entries, seeds=5))
    (compared,) = http.get(f"/v1/jobs/{job['id']}/comparison").json()["workloads"]
    assert (compared["metric"], compared["pairs"][0]["verdict"]) == ("suboptimality", "a")
