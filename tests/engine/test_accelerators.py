"""Whatever a user's code does, accelerators give the plain loop's result, or say why they stop."""

import gc

import numpy as np
import pytest
import torch

from benchmarks.training.gradients import worst_error
from optbench.engine import accelerators
from optbench.engine.passes import blocks, lanes
from optbench.engine.passes.batches import HeldBatches
from optbench.engine.passes.channels_last import ChannelsLastPasses
from optbench.engine.protocols import Unfit
from tests.engine.recordings import RecordedTrack
from tests.engine.stacks import float64, runs_of, small, stack_of, train, train_with_pauses

RATES = [0.01, 0.02, 0.03]


def habitual(model="none", optimizer="none", seeds=2, filters=False, **entry):
    problem = {"name": "habitual", "habit": model, "filters": filters}
    workload = {"problem": problem, "batch_size": 8, "drop_last": False}
    entry = (
        entry if "name" in entry else {"name": "Habitual", "lr": RATES, "habit": optimizer} | entry
    )
    return runs_of(workload | {"steps": 10, "eval_every": 4}, [entry], seeds)


def assert_same(actual, expected, tolerance=1e-6):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.outcome.state, ours.steps) == (theirs.outcome.state, theirs.steps)
        assert ours.series.keys() == theirs.series.keys()
        for name, points in theirs.series.items():
            assert ours.series[name].step.tolist() == points.step.tolist()
            np.testing.assert_allclose(
                ours.series[name].value, points.value, tolerance, 0, False, name
            )


def notes_of_compared(runs, device="cpu"):
    with float64():
        stack = stack_of(runs, device)
        assert_same(train(stack), train(stack_of(runs, device, accelerated=False)))
    return stack.notes


def assert_outcome(notes, accelerator, reason):
    if reason is None:
        assert (notes["passes"], notes.get("not_accelerated")) == (accelerator, None)
    else:
        assert notes["passes"] != accelerator
        assert f"{accelerator}: {reason}" in notes["not_accelerated"]


MODEL_HABITS = {
    "none": None,
    "dropout": None,
    "late dropout": None,
    "noise in evaluation too": None,
    "a cache": None,
    "logging": None,
    "a counter": "its pass changes Net.calls",
    "a tensor that counts": "its pass changes a tensor",
    "a counter of evaluations": "from step 5, its evaluation changes Net.calls",
    "reading back": "it reads a tensor's value into Python (habits.py, line",
    "late reading back": "from step 7, it reads a tensor's value into Python",
    "a late counter": "from step 7, its pass changes Net.calls",
    "a late unused layer": "from step 7, some of its parameters get no gradient",
    "a view of a weight": "its module holds a view of a parameter",
    # Each accelerator has words of its own for these.
    "a constant that it changes": "",
    "a clamp that bites late": "",
    "a list of its values": "",
    "a slow mean": "",
    "a mask": "",
    "a tensor made of tensors": "",
    "a branch in inference mode": "",
    "a frozen teacher": "",
}
IN_VMAP = MODEL_HABITS | {
    "numpy's numbers": None,
    "its own generator": "it uses its own Generator",
    "a late error that it handles": "from step 5, linalg.cholesky",
}
IN_LANES = MODEL_HABITS | {
    "a constant that it changes": None,
    "a frozen teacher": None,
    "numpy's numbers": "its pass draws random numbers that a replay would not",
    "its own generator": "its pass changes a tensor, array or generator",
    "a clamp that bites late": "its pass changes its own weights",
    "a slow mean": "its pass assigns to a tensor's data; use copy_ (habits.py, line",
}
IN_TRACES = IN_LANES | {
    "a list of its values": "it reads a tensor's value into Python (habits.py, line",
    "a mask": "the shapes that aten.index gives may change",
    "recomputing with dropout": "its pass seeds torch's generator",
    "a late error that it handles": "from step 5, linalg.cholesky",
}
IN_CHANNELS_LAST = {
    habit: MODEL_HABITS[habit]
    for habit in ("dropout", "logging", "a late counter", "a late unused layer")
} | {"reading back": None}


def habit_runs(habit, filters=False):
    # torch's own optimizer skips a parameter without a gradient, and changes the others in place.
    needs_torchs = habit in ("a late unused layer", "a view of a weight")
    entry = {"name": "adamw", "lr": RATES} if needs_torchs else {}
    return habitual(habit, filters=filters, **entry)


@pytest.mark.parametrize(("habit", "reason"), IN_VMAP.items())
def test_vmap_gives_the_plain_loops_result(habit, reason):
    assert_outcome(notes_of_compared(habit_runs(habit)), "vmap", reason)


def test_vmap_takes_runs_that_each_have_a_seed_of_their_own():
    assert notes_of_compared(habitual(lr=0.01, seeds=5)) == {"passes": "vmap", "update": "lockstep"}


@pytest.mark.parametrize(("habit", "reason"), IN_TRACES.items())
def test_traces_give_the_plain_loops_result(habit, reason):
    assert_outcome(notes_of_compared(habit_runs(habit, True)[2:4]), "traced", reason)


@pytest.mark.parametrize(("habit", "reason"), IN_CHANNELS_LAST.items())
def test_channels_last_gives_the_plain_loops_result(habit, reason, monkeypatch):
    monkeypatch.setattr(accelerators, "PASSES", {"channels last": ChannelsLastPasses})
    assert_outcome(notes_of_compared(habit_runs(habit, True)[2:4]), "channels last", reason)


@pytest.mark.parametrize("filters", [False, True])
def test_an_error_in_a_replay_fails_runs_as_in_the_plain_loop(filters):
    assert (
        "from step 6" in notes_of_compared(habit_runs("a late error", filters))["not_accelerated"]
    )


@pytest.mark.parametrize("filters", [False, True])
def test_a_model_sees_the_attributes_that_its_optimizer_gives_a_weight(filters):
    runs = habitual("reading a weight's attribute", "a late attribute", filters=filters)
    assert "a parameter's temperature" in notes_of_compared(runs)["not_accelerated"]


@pytest.mark.parametrize("filters", [False, True])
def test_an_evaluation_sees_them_too(filters):
    runs = habitual("evaluating with a weight's attribute", "a late attribute", filters=filters)
    assert notes_of_compared(runs)["update"] == "lockstep"


def test_an_evaluation_may_differentiate_a_pooling_twice():
    notes = notes_of_compared(habit_runs("curvature in evaluation", True)[2:4])
    assert_outcome(notes, "traced", None)


def test_a_write_through_a_view_of_images_reaches_them():
    notes = notes_of_compared(habit_runs("a late write through a view", True)[2:4])
    assert_outcome(notes, "traced", "from step 7, its pass writes into a view of its images")


def test_a_batch_that_cannot_be_copied_is_not_held():
    class Named(dict):
        pass

    with pytest.raises(Unfit, match="a class of their own"):
        HeldBatches().load([Named(x=torch.ones(3))])


@pytest.fixture
def recorded_lanes(monkeypatch):
    monkeypatch.setattr(lanes, "Track", RecordedTrack)
    monkeypatch.setattr(lanes, "DEVICE_TYPE", "cpu")


@pytest.mark.usefixtures("recorded_lanes")
@pytest.mark.parametrize(("habit", "reason"), IN_LANES.items())
def test_lanes_of_recorded_kernels_give_the_plain_loops_result(habit, reason):
    assert_outcome(notes_of_compared(habit_runs(habit, True)[2:4]), "lanes", reason)


@pytest.mark.gpu
@pytest.mark.parametrize(("habit", "reason"), IN_LANES.items())
def test_lanes_on_a_gpu_give_the_plain_loops_result(habit, reason):
    assert_outcome(notes_of_compared(habit_runs(habit, True), "cuda:0"), "lanes", reason)


@pytest.mark.gpu
@pytest.mark.parametrize("habit", ["none", "dropout"])
def test_compiled_lanes_on_a_gpu_give_the_plain_loops_result(habit, monkeypatch):
    monkeypatch.setattr(blocks, "COMPILING", 0)
    assert_outcome(notes_of_compared(habitual(habit), "cuda:0"), "compiled lanes", None)


@pytest.mark.usefixtures("recorded_lanes")
def test_lanes_go_on_uncompiled_where_compiling_fails(monkeypatch):
    def fail(_):
        raise RuntimeError("no compiler here")

    monkeypatch.setattr(blocks, "COMPILING", 0)
    monkeypatch.setattr(lanes, "compiled_blocks", fail)
    notes = notes_of_compared(habitual())
    assert (notes["passes"], notes["update"]) == ("lanes", "lockstep")
    assert notes["not_accelerated"] == "compiled lanes: no compiler here"


def test_only_long_work_on_a_model_with_repeated_blocks_is_compiled():
    def run(model, steps):
        workload = small(model, "letters" if model == "gpt" else "pictures", steps=steps)
        return stack_of(runs_of(workload, ["adam"]), accelerated=False).training.runs[0]

    gpt = run("gpt", 10_000)
    found = blocks.repeated_blocks(gpt.model)
    assert len(found) == gpt.spec.workload.model.options["layers"]
    assert len({type(block) for block in found}) == 1
    assert blocks.repays_compiling(gpt, width=16)
    assert not blocks.repays_compiling(run("gpt", 100), width=16)
    assert not blocks.repays_compiling(run("lenet", 10_000), width=16)


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        ("none", None),
        ("logging", None),
        ("late noise", "lockstep: at step 6, it draws random numbers (habits.py, line"),
        ("a late probe", "lockstep: at step 6, it asks for the loss at other weights"),
        ("freezing late", "vmap: from step 7, its parameters are frozen"),
    ],
)
def test_lockstep_gives_the_plain_loops_result(habit, reason):
    notes = notes_of_compared(habitual(optimizer=habit))
    assert notes.get("not_accelerated", "").startswith(reason or "")
    assert reason or notes == {"passes": "vmap", "update": "lockstep"}


@pytest.mark.parametrize(
    "entry",
    [
        {"schedule": {"name": "cosine", "warmup_fraction": 0.3}, "clip_grad_norm": 0.5},
        {"no_decay": ["bias"], "groups": {"head": {"name": "adamw", "lr": 0.003}}},
    ],
)
def test_lockstep_follows_schedules_clipping_and_groups(entry):
    assert notes_of_compared(habitual(**entry)) == {"passes": "vmap", "update": "lockstep"}


@pytest.mark.parametrize("name", ["rmsprop", "adagrad", "lion", "schedulefree_adamw", "prodigy"])
def test_a_librarys_optimizer_runs_in_lockstep(name):
    workload = small({"name": "mlp", "hidden": [7]}, "numbers", steps=9, eval_every=4)
    runs = runs_of(workload, [{"name": name, "lr": RATES}], seeds=2)
    assert notes_of_compared(runs) == {"passes": "kernels", "update": "lockstep"}


@pytest.mark.parametrize(
    "runs",
    [
        lambda: habitual(optimizer="raising for one rate"),
        lambda: habitual("raising for one seed", seeds=4),
    ],
)
def test_a_run_that_raises_fails_alone(runs):
    for _ in range(2):  # The second stack's use may be known, and so go unchecked.
        notes_of_compared(runs())
    states = [run.outcome.state for run in train(stack_of(runs()))]
    assert {*states} == {"failed", "succeeded"}


def test_a_run_that_diverges_leaves_its_neighbours_on_the_fast_path():
    stack = stack_of(runs := habitual(lr=[*RATES, 1e30]))
    results, expected = train(stack), train(stack_of(runs, accelerated=False))
    assert [run.outcome.state for run in results] == (["succeeded"] * 3 + ["diverged"]) * 2
    assert_same(results[:3] + results[4:7], expected[:3] + expected[4:7], 1e-3)
    assert stack.notes == {"passes": "vmap", "update": "lockstep"}


@pytest.mark.parametrize(("model", "optimizer"), [("dropout", "none"), ("none", "late noise")])
def test_an_accelerated_stack_resumes_from_its_checkpoints(model, optimizer, tmp_path):
    with float64():
        runs = habitual(model, optimizer)
        expected = train(stack_of(runs, accelerated=False))
        assert_same(train_with_pauses(runs, tmp_path, calls=2), expected)
        assert torch.load(tmp_path / "0.pt")["use"]


@pytest.mark.parametrize(("fault", "least", "most"), [(1, 0, 1e-4), (1.01, 5e-3, 1e-2)])
def test_the_gpus_gradient_gate_catches_one_bias_that_is_a_hundredth_off(fault, least, most):
    stack = stack_of(runs_of(small("mlp", steps=9), [{"name": "sgd", "lr": RATES}], seeds=2))
    problem = stack.training.runs[0].problem
    model = problem.model()
    [*model.parameters()][-1].register_hook(lambda grad: grad * fault)
    assert least <= worst_error(stack, model, problem.loss) < most


def test_an_accelerated_stack_holds_no_more_tensors_at_ten_times_the_steps():
    def bytes_held():
        gc.collect()
        tensors = [x for x in gc.get_objects() if type(x) is torch.Tensor]
        plain = [x for x in tensors if not torch._C._functorch.is_batchedtensor(x)]
        return len(tensors), sum(
            {(s := x.untyped_storage()).data_ptr(): s.nbytes() for x in plain}.values()
        )

    workload = {"problem": {"name": "habitual"}, "batch_size": 8, "steps": 1000, "eval_every": 16}
    stack, held = stack_of(runs_of(workload, [{"name": "Habitual", "lr": RATES}], 2)), []
    for steps in (32, 320):
        [*stack.train(lambda steps=steps: stack.done >= steps)]
        held.append(bytes_held())
    assert stack.notes == {"passes": "vmap", "update": "lockstep"}
    assert np.all(np.array(held[1]) <= 1.1 * np.array(held[0]))
