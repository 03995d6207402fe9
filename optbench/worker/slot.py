"""One device's loop: claim a stack, train a slice, and again until nothing is left."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from optbench.broker import announce_work
from optbench.results.fleet import Inventory
from optbench.service import Service
from optbench.spec.runs import ModelWorkload
from optbench.store.database import OUTAGES
from optbench.store.errors import LeaseLost
from optbench.store.queue import leases, parking
from optbench.store.queue.claims import Claim, claim
from optbench.worker.cores import Cores
from optbench.worker.messages import Failed, Inspect
from optbench.worker.outages import patiently
from optbench.worker.presence import Presence
from optbench.worker.recorder import Recorder
from optbench.worker.slice import DamagedCheckpoints, Position, Slice
from optbench.worker.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Slot:
    service: Service
    presence: Presence
    trainer: Trainer
    cores: Cores
    stopping: threading.Event
    take_seat: Callable[[], AbstractContextManager[bool]]
    turn: threading.Lock = field(default_factory=threading.Lock)
    in_memory: Position = field(default_factory=list)
    parked: frozenset[int] = frozenset()
    is_called: bool = False
    left_work: bool = False
    idle: tuple[float, float] | None = None
    """When it first and last looked for work in vain, since it last had any."""

    def drain(self) -> bool:
        """Train until nothing is left. False if another thread is doing so: it will look again."""
        self.is_called, has_drained = True, False
        while self.is_called and self.turn.acquire(blocking=False):
            self.is_called, has_drained = False, True
            try:
                while self._train_next():
                    pass
                self.idle = (self.idle[0] if self.idle else time.monotonic(), time.monotonic())
            finally:
                self.turn.release()
        return has_drained

    def has_idled(self, seconds: float) -> bool:
        return (idle := self.idle) is not None and idle[1] - idle[0] >= seconds

    def _train_next(self) -> bool:
        """Returns whether to look for more at once."""
        if (inventory := self._inspect()) is None or not self.presence.check_in(inventory):
            return False
        with self.take_seat() as is_seated:
            held = claim(self.service.db, self.presence.claimant(inventory)) if is_seated else None
            self._wake_another(inventory, leaves_work=bool(held and held.leaves_work))
            if held is None:
                return False
            self.idle = None
            self.parked |= {held.parked_run} if held.parked_run else set()
            try:
                self._train(held, inventory)
            except LeaseLost:
                name = self.presence.identity.name
                log.warning("%s lost its lease: the runs go on elsewhere", name)
            return True

    def _wake_another(self, inventory: Inventory, leaves_work: bool) -> None:
        """Only as a backlog begins: while it lasts all are busy, and messages would pile up."""
        if leaves_work and not self.left_work:  # from a thread: a frozen broker takes a second
            announce = partial(announce_work, self.service.celery, inventory.device_type)
            threading.Thread(target=announce, daemon=True).start()
        self.left_work = leaves_work

    def _inspect(self) -> Inventory | None:
        """What the trainer can run; None once stopping. A dead or outdated trainer is replaced."""
        # `optbench run` finishes its job with the plugins that it began with.
        notice_edits = self.presence.identity.only_job is None
        if self.parked:
            self.parked = parking.held_by(self.service.db, self.presence.identity.name)
        question = Inspect(notice_edits, self.parked)
        while not self.stopping.is_set():
            if not self.trainer.is_alive:
                self.trainer.kill()
                self.trainer, self.in_memory = Trainer(self.trainer.setup), []
            try:
                if inventory := self.trainer.ask(question, self.service.settings.stall_seconds):
                    return inventory
                log.info("A plugin has changed, so the trainer restarts")
                self.trainer.kill()
            except TimeoutError:
                self.presence.keep_alive()
        return None

    def _train(self, held: Claim, inventory: Inventory) -> None:
        db, settings = self.service.db, self.service.settings
        run_ids = [run.id for run in held.runs]
        renewal = leases.Renewal(held.fence, self.presence.identity.name, settings.lease_seconds)
        recorder = Recorder(db, renewal, run_ids, settings.stall_seconds, self.stopping)
        with recorder, self.cores.using():
            try:
                failure = self._attempt(held, inventory, recorder)
            except DamagedCheckpoints as damage:
                log.warning("Runs %s start again: their checkpoints are damaged", damage.run_ids)
                patiently(partial(leases.give_back, db, held.fence, damage.run_ids), self.stopping)
                return
            if failure:
                log.info("Giving back runs %s. %s", run_ids, failure.cause)
                patiently(partial(self._give_up, held, failure), self.stopping)

    def _attempt(self, held: Claim, inventory: Inventory, recorder: Recorder) -> Failed | None:
        threads = partial(self.cores.share, held.leaves_work)
        in_memory, self.in_memory = self.in_memory, []
        try:
            with TemporaryDirectory(prefix="optbench-", ignore_cleanup_errors=True) as folder:
                ending = Slice(
                    self.service, held, self.trainer, recorder, Path(folder), self.stopping, threads
                ).train(in_memory, inventory.environment)
        except (LeaseLost, DamagedCheckpoints, *OUTAGES):
            raise
        except OSError as error:
            return Failed("storage", f"The artifact store or this disk failed: {error}")
        except Exception:
            self.trainer.kill()  # it may still be training
            return Failed("error", traceback.format_exc())
        if isinstance(ending, Failed):
            return ending
        self.in_memory = ending
        return None

    def _give_up(self, held: Claim, failure: Failed) -> None:
        db, workload = self.service.db, held.runs[0].spec.workload
        match failure.kind:
            case "blameless":
                leases.give_back(db, held.fence)
            case "restart":
                run_ids = [held.runs[row].id for row in failure.rows]
                parking.restart(db, held.fence, run_ids, failure.cause)
            case "storage":
                self.presence.obstruct(failure.cause)
                leases.give_back(db, held.fence)
            case "memory":
                leases.out_of_memory(db, held.fence, failure.cause)
            case "data" if isinstance(workload, ModelWorkload):
                self.presence.lack(workload.dataset.name, failure.cause)
                if leases.lacked_data(db, held.fence, workload.dataset.name, failure.cause):
                    # So that the next job that needs it gets its answer at once, too.
                    self.presence.forget_lack(workload.dataset.name)
            case _:
                if self.trainer.setup.device != "cpu":
                    self.trainer.kill()  # after an error, a CUDA context cannot be trusted
                leases.crashed(db, held.fence, failure.cause)
