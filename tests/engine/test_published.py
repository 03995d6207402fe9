"""Code with the habits of published code trains as it does in its author's loop."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, parametrizations

from optbench.engine.checkpoints.states import Restart
from optbench.engine.optimizers.roles import roles_of
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from tests.engine import published
from tests.engine.stacks import weights_of
from tests.engine.updates.bench import Bench, assert_identical

RATES = [0.05, 0.1, 0.2]
STEPS, EVAL_EVERY = 12, 4


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("published"), Registry.load([Path(published.__file__)]))


def runs_of(bench, habit, name="sgd"):
    workload = {"problem": {"name": "published", "habit": habit}, "batch_size": "full"}
    budget = {"steps": STEPS, "eval_every": EVAL_EVERY}
    return bench.runs(workload | budget, {"name": name, "lr": RATES})


def own_loop(habit, lr):
    published.step = 0
    torch.manual_seed(0)
    problem = published.published(habit)
    torch.manual_seed(0)
    model = problem.model()
    optimizer = torch.optim.SGD(params := [p for p in model.parameters() if p.requires_grad], lr)
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        problem.loss(model, problem.train.tensors).backward()
        optimizer.step()
        if step % EVAL_EVERY == 0:
            with torch.no_grad():
                problem.loss(model.eval(), problem.validation.tensors)
            model.train()
    return parameters_to_vector(params)


@pytest.mark.parametrize(
    "habit",
    [
        "merged in eval",
        "growing table",
        "recomputed",
        "spectral norm",
        "compiled",
        "bfloat16",
    ],
)
def test_a_model_trains_as_in_its_own_loop_also_through_a_checkpoint(bench, habit):
    for trained, lr in zip(bench.train(runs_of(bench, habit), 3), RATES, strict=True):
        assert trained.last.outcome.state == "succeeded", trained.last.outcome.error
        torch.testing.assert_close(trained.weights, own_loop(habit, lr))
        assert trained.series["lr"] == pytest.approx([lr] * STEPS)


@pytest.mark.parametrize("habit", ["annealed loss", "global step", "one backbone", "one start"])
def test_runs_that_would_share_their_problems_state_train_apart(bench, habit):
    runs = runs_of(bench, habit)
    with pytest.raises(Restart, match="share"):
        bench.train(runs)

    for run, lr in zip(runs[:2], RATES, strict=False):
        [*(stack := Stack([run], "cpu", bench.resources, 1, is_parked=True)).train(lambda: False)]
        torch.testing.assert_close(weights_of(stack)[0], own_loop(habit, lr))


def test_a_scheduler_and_an_average_inside_an_optimizer_are_resumed(bench):
    runs = runs_of(bench, "", "AnnealsAndAverages")[:1]
    (straight,), (resumed,) = bench.train(runs), bench.train(runs, 3)

    assert len(straight.series["log/average"]) == STEPS
    assert_identical(straight, resumed)


@pytest.mark.parametrize("name", ["TakesAFlag", "TakesItSecond"])
def test_the_closure_is_not_given_for_another_argument_of_step(bench, name):
    for trained, lr in zip(bench.train(runs_of(bench, "", name)), RATES, strict=True):
        torch.testing.assert_close(trained.weights, own_loop("", lr))


@pytest.mark.parametrize("name", ["sgd", "backtracking"])
def test_what_a_loss_logs_is_of_the_steps_own_pass(bench, name):
    for trained in bench.train(runs_of(bench, "", name)):
        assert trained.series["log/error"] == trained.series["train_loss"]


def test_a_summary_is_of_the_model_in_eval_mode_and_may_hold_arrays(bench):
    trained = bench.train(runs_of(bench, "dropout"))[0]

    outputs = published.X[:2] @ trained.weights[:3] + trained.weights[3]
    assert trained.last.summary["outputs"] == pytest.approx(outputs.tolist(), abs=1e-6)
    assert trained.last.summary["counts"] == [0, 1]


@pytest.mark.parametrize(("habit", "named"), [("array", "'score'"), ("text summary", "'remark'")])
def test_a_result_that_is_no_number_fails_its_run_and_is_named(bench, habit, named):
    assert named in bench.train(runs_of(bench, habit))[0].last.outcome.error


class TestRoles:
    def test_a_tied_head_is_an_embedding_in_either_order(self):
        model = nn.ModuleDict({"head": nn.Linear(2, 5, bias=False), "words": nn.Embedding(5, 2)})
        model.head.weight = model.words.weight
        assert roles_of(model) == {"head.weight": "embedding"}

    def test_a_parametrized_weight_keeps_its_layers_role(self):
        layers = nn.Embedding(5, 2), nn.Linear(2, 2, bias=False), nn.Linear(2, 5, bias=False)
        model = nn.Sequential(*map(parametrizations.spectral_norm, layers))
        assert [*roles_of(model).values()] == ["embedding", "weight", "head"]

    def test_a_matrix_is_no_norm_for_its_layers_name(self):
        class NormedLinear(nn.Linear):
            pass

        model = nn.Sequential(NormedLinear(2, 2), nn.LayerNorm([2, 2]), nn.Linear(2, 2))
        assert [*roles_of(model).values()] == ["weight", "bias", "norm", "norm", "head", "bias"]

    def test_a_compiled_module_has_the_roles_of_the_one_inside(self):
        model = nn.ModuleDict({name: nn.Linear(2, 2, bias=False) for name in ("head", "a", "b")})
        model.parameter_roles = {"a.weight": "embedding"}
        compiled = torch.compile(model, backend="eager")
        assert [*roles_of(compiled).values()] == ["head", "embedding", "weight"]
