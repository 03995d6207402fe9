"""docs/plugins.md and docs/optimizers.md, followed as written."""

import json
import re
from pathlib import Path

from optbench.plugins import Registry
from tests.servers import Deployment, finished, wait_for

ROOT = Path(__file__).parents[2]
SIGNUM = (ROOT / "examples" / "plugins" / "signum.py").read_text()
CLIMBING = SIGNUM.replace("p.sub_(", "p.add_(")


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


def test_an_edit_retrains_the_plugins_runs_and_reuses_the_baselines(write, tmp_path):
    spec = write("signum.yaml", block("plugins.md", "yaml").replace("epochs: 20", "epochs: 2"))

    def run(code):
        done = Deployment(tmp_path).run("run", spec, "--plugin", write("signum.py", code), "--json")
        assert done.returncode == 0, done.stderr
        result = json.loads(done.stdout)
        (comparison,) = result["comparison"]["workloads"]
        (pair,) = [pair for pair in comparison["pairs"] if pair["a"] == "Signum"]
        return {(run["label"], run["cached"]) for run in result["runs"]}, pair

    cached, pair = run(SIGNUM)
    assert cached == {("Signum", False), ("adamw", False), ("nesterov", False)}
    assert abs(pair["mean"]) < 0.1
    cached, pair = run(CLIMBING)
    assert cached == {("Signum", False), ("adamw", True), ("nesterov", True)}
    assert (pair["verdict"], pair["mean"] < -0.5) == ("b", True)


def test_a_file_that_a_constructor_reads_does_not_fool_the_gate(write, tmp_path):
    code = """
    import pathlib, torch
    class Mine(torch.optim.SGD):
        def __init__(self, params):
            super().__init__(params, float(pathlib.Path(__file__).with_name("rate").read_text()))
    """
    workload = "{function: quartic, start: [1], steps: 1}"
    spec = write("spec.yaml", f"{{workload: {workload}, optimizers: [Mine, sgd]}}")
    plugin, old = write("mine.py", code), tmp_path / "old.json"

    def run(rate, *more):
        write("rate", rate)
        done = Deployment(tmp_path).run("run", spec, "--plugin", plugin, "--json", *more)
        mine, _ = json.loads(done.stdout)["runs"]
        if not more:
            old.write_text(done.stdout)
        return done.returncode, mine["cached"], mine["summary"]["point"]

    assert run("0.125") == (0, False, [0.5])
    assert run("0.0625", "--against", old) == (3, False, [0.75])
    assert run("0.125", "--against", old) == (0, True, [0.5])


def test_a_running_server_follows_edits_and_outlives_a_broken_plugin(write, tmp_path):
    plugin = write("signum.py", SIGNUM)
    workload = {"function": "quartic", "start": [1], "steps": 1}
    spec = {"workload": workload, "optimizers": [{"name": "Signum", "lr": 0.5}, "sgd"]}
    with Deployment(tmp_path) as deployment:
        deployment.serve("--workers", 1, "--plugin", plugin)
        with deployment.http(deployment.token("ada")) as http:

            def plan():
                return http.post("/v1/plans", json=spec)

            def runs():
                job = finished(http, http.post("/v1/jobs", json=spec).raise_for_status().json())
                items = http.get(f"/v1/jobs/{job['id']}/runs").json()["items"]
                return {run["label"]: run for run in items}

            wait_for(lambda: plan().is_success)
            assert runs()["Signum"]["summary"]["point"] == [0.5]

            for rate in 2, 3:  # each job is sent before the worker has seen the edit
                write(
                    "signum.py", SIGNUM.replace('alpha=group["lr"]', f'alpha={rate} * group["lr"]')
                )
                assert runs()["Signum"]["summary"]["point"] == [1 - rate * 0.5]

            write("signum.py", SIGNUM + "x = (")
            wait_for(lambda: "SyntaxError" in plan().text)
            assert plan().status_code == 422

            write("signum.py", SIGNUM.replace("p.sub_(", "p.no_such_method_("))
            wait_for(lambda: plan().is_success)
            after = runs()
            assert (after["Signum"]["state"], after["sgd"]["state"]) == ("failed", "succeeded")
            assert "no_such_method_" in after["Signum"]["error"]
            assert after["sgd"]["cached"]


def test_the_marked_function_is_offered_with_its_signature(write):
    (entry,) = (
        Registry.load([write("mine.py", block("plugins.md", "python"))]).describe().optimizers
    )
    assert (entry.name, list(entry.options["properties"])) == ("amsgrad", ["lr", "betas"])


def test_the_loop_of_ones_own_fits_its_data():
    exec(block("optimizers.md", "python"), namespace := {})
    assert namespace["loss"]().item() < 1e-6


def test_the_problem_of_the_docs_is_judged_by_its_own_metric(write, tmp_path):
    spec, plugin = (
        write(f"sine.{end}", block("problems.md", kind))
        for end, kind in [("yaml", "yaml"), ("py", "python")]
    )

    done = Deployment(tmp_path).run("run", spec, "--plugin", plugin)

    assert done.returncode == 0, done.stderr
    assert "adam beats sgd in test worst" in " ".join(done.stdout.split())
