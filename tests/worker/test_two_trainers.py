"""A slot with plugins has a second trainer for built-in runs, and the two must get along."""

import signal
import threading
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from optbench.results.fleet import Inventory
from optbench.service import Service
from optbench.settings import Settings
from optbench.spec.catalog.plugins import Plugins
from optbench.store.accounts.users import local_user
from optbench.store.queue.slots import SlotIdentity
from optbench.store.queue.submissions import Submission, submit
from optbench.store.reads.jobs import get_job
from optbench.store.reads.overview import list_workers
from optbench.store.tables import LinkRow, RunRow
from optbench.worker.cores import Cores
from optbench.worker.devices import Device
from optbench.worker.messages import Check, Rest
from optbench.worker.presence import Presence
from optbench.worker.slot import Slot
from optbench.worker.trainer import TrainerDied, start_trainers

PLUGIN = "import torch\nclass Mine(torch.optim.SGD): pass\n"


@pytest.fixture
def service(tmp_path):
    with closing(Service.open(Settings(home=tmp_path / "home"))) as service:
        yield service


def slot_of(service, trainer):
    presence = Presence(service, SlotIdentity("slot", "seat", trainer.setup.device))
    return Slot(
        service, presence, trainer, Cores(1), threading.Event(), lambda: nullcontext(1), None
    )


def test_the_second_is_kept_between_jobs_until_a_library_changes(service, tmp_path, monkeypatch):
    def trainer_of(name):
        spec = {"workload": {"function": "quartic", "steps": 2}, "optimizers": [name]}
        job = submit(service.db, Submission(local_user(service.db).name, spec), service.settings)
        slot.drain()
        assert get_job(service.db, job.id).state == "succeeded"
        return slot.last_used

    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    (library := tmp_path / "site" / "dog.py").parent.mkdir()
    library.write_text("")
    monkeypatch.setenv("PYTHONPATH", str(library.parent), prepend=":")
    (trainer,) = start_trainers(service.settings, [Device("cpu", "seat")], [plugin])
    slot = slot_of(service, trainer)
    try:
        slot.drain()
        spare = slot.spare
        assert (first := trainer_of("sgd")) is spare
        assert slot.spare is None
        assert trainer_of("Mine") is trainer is not first
        assert trainer_of("adam") is first

        library.write_text("upgraded = True")
        trainer.kill()  # Its successor reports the new fingerprint, which `first` does not have.
        slot.drain()
        assert trainer_of("nesterov") is not first
    finally:
        slot.end_trainers()


def test_a_gpu_that_the_second_has_filled_is_freed_and_not_given_up(service):
    filled = True

    def ask(question, *_):
        nonlocal filled
        if isinstance(question, Rest):
            filled = False
            return None
        facts = {"fingerprint": "", "revisions": {}, "environment": {"hardware": "chip"}}
        obstacle = "it is full" if filled else None
        return Inventory(device_type="cuda", plugins=Plugins(), obstacle=obstacle, **facts)

    setup = SimpleNamespace(device="cuda:0")
    first, second = (SimpleNamespace(setup=setup, is_alive=True, ask=ask) for _ in range(2))
    slot = slot_of(service, first)
    slot.last_used = second
    slot.drain()
    assert [each.obstacle for each in list_workers(service.db)] == [None]


def test_one_that_was_stopped_while_idle_is_not_given_the_hour_that_loading_gets(service):
    (trainer,) = start_trainers(service.settings, [Device("cpu", "seat")], [])
    trainer._process.send_signal(signal.SIGSTOP)
    patience = iter(range(50, -1, -1))
    with pytest.raises(TrainerDied, match="made no progress"):
        trainer.ask(Check([], set(), None, 0, False), 0.3, lambda: bool(next(patience)))
    assert not trainer.is_alive


def test_a_file_that_compiled_code_read_at_import_is_read_again_for_a_new_job(service, tmp_path):
    def train(rate):
        knobs.write_text(rate)
        spec = {"workload": {"function": "quartic", "steps": 2}, "optimizers": ["Mine"], "seeds": 1}
        job = submit(service.db, Submission(local_user(service.db).name, spec), service.settings)
        slot.drain()
        assert get_job(service.db, job.id).state == "succeeded"
        with service.db.read() as session:
            run = session.scalars(
                select(RunRow).join(LinkRow).where(LinkRow.job_id == job.id)
            ).one()
            return run.id, run.totals["summary"]["train_loss"]

    (knobs := tmp_path / "knobs").write_text("0.01")
    (plugin := tmp_path / "mine.py").write_text(
        "import pyarrow.fs, torch\n"
        f"RATE = float(pyarrow.fs.LocalFileSystem().open_input_file({str(knobs)!r}).read())\n"
        "class Mine(torch.optim.SGD):\n"
        "    def __init__(self, params): super().__init__(params, RATE)"
    )
    (trainer,) = start_trainers(service.settings, [Device("cpu", "seat")], [plugin])
    slot = slot_of(service, trainer)
    try:
        slot.drain()
        first, edited = train("0.01"), train("0.001")
        assert first[1] != edited[1]
        assert train("0.01") == first
    finally:
        slot.end_trainers()
