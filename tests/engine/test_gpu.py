import pytest
import torch

from benchmarks.training.gradients import worst_error
from optbench.engine.environment import device_obstacle, environment, is_out_of_memory
from optbench.engine.passes.replay import Check, Replayed
from optbench.results.progress import Outcome
from tests.engine.stacks import (
    EVERY_FAMILY,
    EVERY_MODEL,
    float64,
    poison,
    runs_of,
    small,
    stack_of,
    train,
    train_with_pauses,
)

pytestmark = pytest.mark.gpu
LONGER = {"steps": 6, "eval_every": 4}


def assert_close(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.outcome, ours.steps) == (theirs.outcome, theirs.steps)
        assert ours.series.keys() == theirs.series.keys()
        for name in ("train_loss", "grad_norm", "lr", "test_loss"):
            assert ours.series[name].value == pytest.approx(
                theirs.series[name].value, rel=tolerance
            )


def assert_graphs_were_used(stack):
    graphs = {note for name, note in stack.notes.items() if name.endswith("_graph")}
    assert graphs == {"used"} or (stack.notes["passes"] == "lanes" and not graphs), stack.notes


@pytest.fixture
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("family", EVERY_FAMILY)
@pytest.mark.parametrize("model", [name for name in EVERY_MODEL if not name.startswith("resnet")])
def test_in_float64_a_gpu_agrees_with_the_cpu(model, family):
    with float64():
        runs = runs_of(EVERY_MODEL[model] | LONGER, EVERY_FAMILY[family], seeds=2)
        stack = stack_of(runs, "cuda:0")
        assert_close(train(stack), train(stack_of(runs)), 1e-5)
    if model != "plugin":
        assert_graphs_were_used(stack)


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [
        ("resnet18", "two_way_backtracking"),
        ("resnet18", "autosgm"),
        ("resnet18", {"name": "adamw", "lr": 1e-5, "schedule": "cosine"}),
        ("resnet50", {"name": "sgd", "lr": 1e-7}),
    ],
)
def test_in_float64_batchnorm_on_a_gpu_agrees_with_the_cpu(model, optimizer):
    with float64():
        runs = runs_of(EVERY_MODEL[model] | {"steps": 4}, [optimizer], seeds=2)
        stack = stack_of(runs, "cuda:0")
        assert_close(train(stack), train(stack_of(runs)), 1e-4)
    assert_graphs_were_used(stack)


@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.01), ("bf16", 0.05)])
@pytest.mark.parametrize("model", ["mlp", "lenet", "lenet-avg", "gpt", "vit"])
def test_at_working_precision_a_gpu_is_close_to_the_cpu(model, precision, tolerance):
    workload, sgd = EVERY_MODEL[model] | LONGER, [{"name": "sgd", "lr": [0.01, 0.003]}]
    stack = stack_of(runs_of(workload | {"precision": precision}, sgd, seeds=2), "cuda:0")

    assert_close(train(stack), train(stack_of(runs_of(workload, sgd, seeds=2))), tolerance)
    assert_graphs_were_used(stack)


@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize(
    "model", [name for name in EVERY_MODEL if name not in ("resnet50", "plugin")]
)
def test_without_tf32_each_tensors_gradient_is_that_of_the_module_on_the_same_gpu(model):
    runs = runs_of(EVERY_MODEL[model] | {"steps": 9}, [{"name": "sgd", "lr": [1e-3, 3e-4]}], 2)
    stack = stack_of(runs, "cuda:0")
    run = stack.training.runs[0]

    assert worst_error(stack, run.problem.model().cuda(), run.problem.loss) < 1e-3
    assert_graphs_were_used(stack)


@pytest.mark.parametrize("model", ["lenet", "gpt"])
def test_lockstep_on_a_gpu_gives_the_plain_loops_result(model):
    entry = {"name": "Habitual", "lr": [0.001, 0.002], "clip_grad_norm": 1, "schedule": "cosine"}
    with float64():
        runs = runs_of(EVERY_MODEL[model] | LONGER, [entry, entry | {"name": "rmsprop"}], seeds=2)
        for name in ("Habitual", "rmsprop"):
            own = [run for run in runs if run.configuration.optimizer == name]
            stack = stack_of(own, "cuda:0")
            assert_close(train(stack), train(stack_of(own, "cuda:0", accelerated=False)), 1e-5)
            assert (stack.notes["update"], stack.notes.get("not_accelerated")) == ("lockstep", None)


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_resuming_on_a_gpu_continues_the_same_run(family, tmp_path):
    workload = small("lenet", batch_size=16, drop_last=False, steps=14, eval_every=5)
    runs = runs_of(workload, EVERY_FAMILY[family], seeds=2)

    resumed = train_with_pauses(runs, tmp_path, "cuda:0", calls=7)

    assert_close(resumed, train(stack_of(runs, "cuda:0")), 1e-5)


@pytest.mark.parametrize("model", ["lenet", "vit"])
def test_a_run_that_diverges_inside_a_graph_leaves_its_neighbours_untouched(model):
    def trained(value):
        entry = {"name": "adam", "lr": [1e-3, 2e-3, 3e-3]}
        stack = stack_of(runs_of(EVERY_MODEL[model] | {"steps": 9}, [entry]), "cuda:0")
        while stack.done < 4:
            [*stack.train(lambda: True)]
        poison(stack, 1, value)
        return train(stack)

    poisoned, healthy = trained(torch.nan), trained(0)

    assert_close(
        poisoned[::2], healthy[::2], 0 if model == "lenet" else 1e-4
    )  # attention adds with atomics
    assert (poisoned[1].outcome, poisoned[1].steps) == (Outcome("diverged", "non_finite_loss"), 5)


def test_replayed_steps_never_wait_for_the_device():
    stack = stack_of(runs_of(small("lenet", steps=9), EVERY_FAMILY["autosgm"]), "cuda:0")
    for _ in range(4):
        stack._advance()
    torch.cuda.set_sync_debug_mode("error")
    try:
        stack._advance()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_graphs_were_used(stack)


@pytest.mark.parametrize("fault", ["freezes a number", "reads the device"])
def test_a_function_that_a_graph_would_get_wrong_stays_eager(fault):
    total, host, notes = torch.zeros(1, device="cuda"), {"step": 0}, {}

    def add_step():
        return total.add_(host["step"] + (total.item() * 0 if fault == "reads the device" else 0))

    def snapshot():
        saved = total.clone()
        return lambda: total.copy_(saved)

    replayed = Replayed("sum", add_step, Check(snapshot, lambda result: [result], 0), notes)
    for host["step"] in range(1, 7):
        replayed()

    assert total.item() == 21
    assert notes["sum_graph"].startswith("not used: ")
    assert torch.randn(3, device="cuda").isfinite().all()


def test_a_gpu_describes_itself_and_its_lack_of_memory():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**50, dtype=torch.uint8, device="cuda:0")

    assert is_out_of_memory(caught.value)
    assert device_obstacle("cuda:0") is None
    assert environment("cuda:0")["hardware"] == torch.cuda.get_device_name(0)
