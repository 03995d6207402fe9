import tracemalloc
from itertools import count

import numpy as np
import pytest
import torch

from benchmarks.language import plain_run
from optbench.engine.updates.modifiers import schedule_factor
from optbench.models import build_model
from optbench.spec.catalog.models import DataShape
from optbench.spec.errors import SpecError
from optbench.spec.schedules import Schedule
from tests.datasets.test_tokens import write_shard
from tests.engine.stacks import comparable, merged, train, weights_of

TINY = {
    "model": {"name": "lm", "layers": 2, "width": 16, "heads": 2},
    "dataset": {"shards": "mine", "vocabulary": 11, "context": 8},
    "batch_size": 6,
    "steps": 8,
    "precision": "float64",
}
ADAMW = {"name": "adamw", "lr": 0.05}


@pytest.fixture(autouse=True)
def _shards(lab):
    steps = np.random.default_rng(0).integers(1, 3, 1000)
    write_shard(lab.folders.data / "mine/train.bin", steps.cumsum()[:900] % 11)
    write_shard(lab.folders.data / "mine/val.bin", steps.cumsum()[900:] % 11)


def test_lm_trains_as_a_plain_script_does(lab):
    (run,) = lab.runs(TINY, [ADAMW])
    (result,) = train(stack := lab.stack([run]))
    losses, val_loss = plain_run(run, lab.resources.problem(run.workload, torch.device("cpu")))
    assert result.series["train_loss"].value == pytest.approx(losses, abs=1e-10)
    assert result.summary["val_loss"] == pytest.approx(val_loss, abs=1e-10)
    assert losses[0] == pytest.approx(np.log(11))
    assert val_loss < 0.7 * losses[0]
    assert run.workload.parameters == weights_of(stack).shape[1]


def test_124m_has_the_tracks_parameters_and_tokens(lab):
    dataset = {"name": "fineweb", "context": 1024}
    workload = {"model": {"name": "lm", "size": "124m"}, "dataset": dataset, "batch_size": 512}
    planned = lab.runs(workload | {"tokens": 3250 * 524_288})[0].workload
    with torch.device("meta"):
        model = build_model(planned.model, DataShape("language", (1024,), 50_304))
    assert sum(p.numel() for p in model.parameters()) == planned.parameters == 162_354_816
    assert (planned.steps, planned.dataset.validation_size * 1024) == (3250, 10_485_760)
    assert (planned.model.options["heads"], planned.needed_data.train_size) == (6, 3250 * 512)


@pytest.mark.parametrize(
    "optimizer", [ADAMW, "two_way_backtracking", {"name": "lbfgs", "max_iter": 3}], ids=str
)
def test_accumulated_and_whole_batches_agree(lab, optimizer):
    sizes, ends = set(), []
    for micro_batch in 4, 6:
        stack = lab.stack(lab.runs(TINY | {"micro_batch": micro_batch, "steps": 3}, [optimizer]))
        model = stack.training.runs[0].model
        model.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
        ends.append((train(stack)[0], weights_of(stack), sorted(sizes)))
        sizes.clear()
    (pieces, weights, seen), (whole, whole_weights, whole_seen) = ends
    assert (seen, whole_seen) == ([2, 4], [6])
    assert (weights - whole_weights).abs().max() < 1e-9
    assert (pieces.forward, pieces.backward) == (whole.forward, whole.backward)


def test_a_checkpoint_resumes_at_its_place_in_the_corpus(lab, tmp_path):
    runs, asked = lab.runs(TINY | {"steps": 30}, [ADAMW]), count()
    first = lab.stack(runs)
    reports = [*first.train(lambda: next(asked) > 10)]
    assert 0 < first.done < 30
    first.save(0, tmp_path / "saved")
    reports += lab.stack(runs, [tmp_path / "saved"]).train(lambda: False)
    assert comparable(*merged(reports)) == comparable(*train(lab.stack(runs)))


def test_memory_does_not_grow_with_the_corpus(lab):
    def peak(name, tokens):
        (path := lab.folders.data / name / "train.bin").parent.mkdir()
        with path.open("wb") as file:
            file.truncate(2 * tokens)
        runs = lab.runs(TINY | {"dataset": TINY["dataset"] | {"shards": name}, "steps": 2})
        tracemalloc.start()
        train(lab.stack(runs))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak("small", 10**4) + 10**6 > peak("large", 10**8)


def test_wsd_warms_up_stays_level_and_falls_in_a_line():
    schedule = Schedule(name="wsd", warmup_steps=2, decay_fraction=0.4)
    factors = [schedule_factor(schedule, 10, done) for done in range(10)]
    assert factors == pytest.approx([0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokens": 100}, "tokens: give one of"),
        ({"model": "mlp", "dataset": "digits", "steps": None, "tokens": 9}, "digits is not text"),
        ({"dataset": "fineweb", "steps": None}, "give a budget"),
        ({"dataset": {"shards": "../mine"}}, "not a path"),
        ({"dataset": {"name": "shards:../data/mine"}}, "no live worker has"),
        ({"dataset": {"shards": "yours"}}, "those at hand: mine"),
        ({"model": {"name": "lm", "size": "1m", "width": 64}}, "not both"),
        ({"model": {"name": "lm", "width": 18}}, "multiple of 4"),
        ({"model": "resnet18", "dataset": "cifar10", "micro_batch": 5}, "micro_batch: .*BatchNorm"),
    ],
)
def test_what_cannot_hold_is_refused_with_the_mend(lab, changes, message):
    with pytest.raises(SpecError, match=message):
        lab.runs(TINY | changes)
