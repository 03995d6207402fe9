"""The shipped studies, through a real server: planned in full, and trained at a reduced size."""

import itertools

import pytest

from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.documents import read_document
from optbench.studies import list_studies
from tests.optim.test_rivals import REFERENCE_POINTS
from tests.servers import Deployment, finished

STUDIES = {study.name: study for study in list_studies()}

RUNS = {
    "airbench": 5,
    "armijo-examples": 2 * 4,
    "autosgm-layer-rates": 2,
    "autosgm-lenet": 90,
    "autosgm-lenet-quick": 2 * 3 * 5,
    "autosgm-resnet50": 40,
    "autosgm-special-cases": 4 * (4 + 16 + 16 + 1 + 16 + 4 + 1),
    "baselines": 3 * len(OPTIMIZERS) * (8 + 3 * 3 + 5),
    "convex": 4 * 8 * 3,
    "lm-124m": 1,
    "mbt-rate-finder": 2 * 9,
}


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("studies")) as deployment:
        deployment.serve("--workers", 1)
        with deployment.http(deployment.token("reader")) as client:
            yield client


def spec_of(name):
    return read_document(STUDIES[name].text.encode())


def on_few_images(name, batch_size=4, **changes):
    """The study for two steps of one seed."""
    spec = spec_of(name) | {"seeds": 1}
    workload = spec["workload"]
    workload.pop("epochs", None)
    workload["dataset"] |= {"train_size": 200, "test_size": 4}
    workload |= {"batch_size": batch_size, "steps": 2, "eval_every": 2} | changes
    return spec


def get(http, path, **query):
    return http.get(f"/v1{path}", params=query).raise_for_status().json()


def train(http, spec):
    job = finished(http, http.post("/v1/jobs", json=spec).raise_for_status().json())
    assert job["state"] == "succeeded", job["error"]
    return f"/jobs/{job['id']}"


def runs_of(http, job):
    return get(http, f"{job}/runs", phase="final", limit=500)["items"]


def rates(http, run, series="lr"):
    return get(http, f"/runs/{run['id']}/series/{series}")["value"]


def test_every_study_is_listed_with_a_sentence_that_sums_it_up():
    assert list(STUDIES) == list(RUNS)
    for study in STUDIES.values():
        assert study.summary[0].isupper()
        assert study.summary.endswith(".")
        assert study.text.splitlines()[1] == "#", "a summary is one line"


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_plans_all_its_runs_under_its_own_name(http, name):
    plan = http.post("/v1/plans", content=STUDIES[name].text).raise_for_status().json()
    assert (plan["spec"]["name"], plan["runs"]) == (name, RUNS[name])


def test_armijo_rates_stay_bounded_in_example_1_and_grow_in_example_2(http):
    spec = spec_of("armijo-examples")
    spec["workload"][1]["steps"] = 100
    highest = {
        (run["workload_index"], run["label"]): max(rates(http, run)[-3:])
        for run in runs_of(http, train(http, spec))
    }
    theorem_bound = 1 / 10.8651007
    assert all(highest[0, label] <= theorem_bound for label in spec["optimizers"])
    assert highest[1, "backtracking"] == highest[1, "two_way_backtracking"] == 1
    assert highest[1, "unbounded_backtracking"] == pytest.approx(90544.63441298596)
    assert highest[1, "uncapped_backtracking"] > highest[1, "unbounded_backtracking"]


def test_momentum_takes_root_kappa_steps_where_plain_descent_takes_kappa(http):
    spec = spec_of("autosgm-special-cases")
    del spec["workload"][2:]
    easy, hard = (
        {row["label"]: row["to_target"]["steps"] for row in workload["ranking"]}
        for workload in get(http, f"{train(http, spec)}/comparison")["workloads"]
    )
    for label, growth in {"sgd": 4, "heavy_ball": 2, "nesterov": 2}.items():
        assert hard[label] / easy[label] == pytest.approx(growth, rel=0.15)


@pytest.mark.parametrize("method", ["heavy_ball", "nesterov", "adam"])
def test_a_classic_method_ends_where_its_setting_of_autosgm_does(http, method):
    spec = spec_of("autosgm-special-cases")
    del spec["workload"][1:]
    runs = runs_of(http, train(http, spec))
    classic, twins = (
        [run["summary"]["train_loss"] for run in runs if run["label"] == label]
        for label in (method, f"autosgm as {method}")
    )
    assert twins
    for loss in twins:
        assert pytest.approx(loss, rel=1e-9, abs=0) in classic


def test_the_rivals_reach_their_authors_points_through_the_service(http):
    entries = [
        {"name": name, "label": str(place)} | options
        for place, (name, options, _) in enumerate(REFERENCE_POINTS)
    ]
    spec = {"workload": {"function": "rosenbrock", "steps": 20}, "optimizers": entries}
    points = {run["label"]: run["summary"]["point"] for run in runs_of(http, train(http, spec))}
    for place, (*_, expected) in enumerate(REFERENCE_POINTS):
        assert points[str(place)] == pytest.approx(expected, rel=0, abs=1e-8)


def test_on_a_convex_problem_a_search_that_may_grow_beats_one_that_is_capped(http):
    spec = spec_of("convex") | {"seeds": 1}
    spec["workload"] = spec["workload"][0] | {"l2": 1e-2, "steps": 60, "measure": ["sharpness"]}
    runs = {run["label"]: run for run in runs_of(http, train(http, spec))}
    gaps = {label: run["summary"]["suboptimality"] for label, run in runs.items()}
    assert max(gaps["uncapped_backtracking"], gaps["lbfgs"]) < 1e-8 < gaps["backtracking"]
    # The Hessian is at least l2, and at most l2 + ¼·Σx² on 30 standardised features.
    assert all(1e-2 < each < 7.51 for each in rates(http, runs["sls"], "sharpness"))


def test_baselines_tunes_and_ranks_every_built_in_optimizer(http):
    spec = spec_of("baselines") | {"tune": {"budget": 2}, "seeds": 1}
    for workload in spec["workload"]:
        workload |= {"epochs": 1, "dataset": {"name": workload["dataset"], "train_size": 160}}
    workloads = get(http, f"{train(http, spec)}/comparison")["workloads"]
    ranked = [{row["label"] for row in workload["ranking"]} for workload in workloads]
    assert ranked == 3 * [set(OPTIMIZERS)]


@pytest.mark.usefixtures("real_data")
class TestOnCifar:
    @pytest.mark.parametrize("name", ["autosgm-lenet", "autosgm-lenet-quick"])
    def test_both_optimizers_train_lenet_from_each_of_the_papers_rates(self, http, name):
        runs = runs_of(http, train(http, on_few_images(name)))
        trained = {
            (run["optimizer"], run["hyperparameters"]["lr"])
            for run in runs
            if run["state"] == "succeeded" and "test_accuracy" in run["summary"]
        }
        assert trained == set(itertools.product(["autosgm", "adam"], [3e-3, 1e-3, 1e-4]))

    def test_both_optimizers_train_resnet50(self, http):
        spec = on_few_images("autosgm-resnet50")
        for entry in spec["optimizers"]:
            del entry["lr"][1:]
        runs = runs_of(http, train(http, spec))
        ends = [(run["optimizer"], run["state"], run["steps"]) for run in runs]
        assert ends == [("autosgm", "succeeded", 2), ("adam", "succeeded", 2)]

    def test_a_layers_rate_falls_and_restarts(self, http):
        spec = on_few_images("autosgm-layer-rates", steps=300, eval_every=300)
        spec["optimizers"][0]["restart_threshold"] = 8e-4  # near `lr`, for a short cycle
        [run] = runs_of(http, train(http, spec))
        changes = itertools.pairwise(rates(http, run, "lr/fc1.weight"))
        assert any(before < 8.5e-4 and after > 9.5e-4 for before, after in changes)

    def test_mbt_finds_like_rates_from_starts_eight_decades_apart(self, http):
        spec = on_few_images("mbt-rate-finder", batch_size=10, model="lenet")
        spec["optimizers"][0]["lr"] = [1e-6, 100]
        found = [run["summary"]["lr"] for run in runs_of(http, train(http, spec))]
        assert len(found) == 2
        assert max(found) / min(found) < 10
