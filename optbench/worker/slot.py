"""One device's loop: claim a stack, train a slice, and again until nothing is left."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from optbench.broker import announce_work
from optbench.results.fleet import Inventory
from optbench.service import Service
from optbench.spec.runs import ModelWorkload
from optbench.store.database import OUTAGES
from optbench.store.errors import LeaseLost, NotFound
from optbench.store.queue import leases, parking, reuse
from optbench.store.queue.claims import Claim, claim
from optbench.store.queue.stacks import narrow
from optbench.worker.bundle_trainers import BundleTrainers
from optbench.worker.cores import Cores
from optbench.worker.messages import Check, Failed, Inspect, Rest
from optbench.worker.outages import patiently
from optbench.worker.presence import Presence
from optbench.worker.recorder import Recorder
from optbench.worker.slice import DamagedCheckpoints, Slice, position_of
from optbench.worker.trainer import Trainer, TrainerDied

RIVAL_SECONDS = 0.5

log = logging.getLogger(__name__)


def _has_plugins(inventory: Inventory) -> bool:
    return bool(inventory.plugins.names or inventory.plugins.broken)


@dataclass(eq=False)
class Slot:
    service: Service
    presence: Presence
    trainer: Trainer
    cores: Cores
    stopping: threading.Event
    take_seat: Callable[[], AbstractContextManager[bool]]
    bundle_trainers: BundleTrainers | None
    turn: threading.Lock = field(default_factory=threading.Lock)
    clean_trainer: Trainer | None = None
    """For built-in runs, where `trainer` has plugins: those can change torch, and so a baseline."""
    spare: Trainer | None = None
    """It imports torch ahead of time, to become that."""
    last_used: Trainer | None = None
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

    def end_trainers(self) -> None:
        for trainer in filter(None, [self.trainer, self.clean_trainer, self.spare]):
            trainer.kill()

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
                if _has_plugins(inventory) and not self.presence.identity.only_job:
                    self.spare = self.spare or (None if self.clean_trainer else Trainer())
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
        if before := self.parked:
            self.parked = parking.held_by(self.service.db, self.presence.identity.name)
            if self.bundle_trainers:
                self.bundle_trainers.unpark(before - self.parked)
        question, stall_seconds = (
            Inspect(notice_edits, self.parked),
            self.service.settings.stall_seconds,
        )

        while not self.stopping.is_set():
            if not self.trainer.is_alive:
                self.trainer.kill()
                self.trainer = Trainer().begin(self.trainer.setup)
            try:
                inventory: Inventory | None = self.trainer.ask(
                    question, stall_seconds, self._keep_waiting
                )
            except TrainerDied:
                if self.stopping.is_set():
                    break
                raise
            if inventory:
                if inventory.obstacle and self._hand_device_to(self.trainer):
                    continue  # What filled the GPU may have been this slot's other trainer.
                inventory.plugins.accepts_code = self.bundle_trainers is not None
                return inventory
            log.info("A plugin has changed, so the trainer restarts")
            self.trainer.kill()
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
        try:
            if not held.runs[0].spec.plugins:
                return self._attempt_on(self._clean(inventory), held, None, inventory, recorder)
            if (origin := reuse.origin_of(self.service.db, held.fence)) is None:
                return Failed("blameless", "Their job was deleted.")
            # A terminal has nothing else to train, so it waits to see what the other run reads.
            if self.presence.identity.only_job and reuse.has_rival(self.service.db, held.fence):
                self.stopping.wait(RIVAL_SECONDS)
                return Failed("blameless", "An equal run is in its first slice.")
            with self._trainer_for(held, origin.bundle) as trainer:
                return self._attempt_on(trainer, held, origin, inventory, recorder)
        except NotFound as lost_bundle:
            return Failed("error", str(lost_bundle))
        except OSError as error:
            return Failed("storage", f"The artifact store or this disk failed: {error}")

    def _clean(self, inventory: Inventory) -> Trainer:
        if not _has_plugins(inventory):
            return self.trainer
        if not (self.clean_trainer and self.clean_trainer.is_alive):
            spare, self.spare = (
                self.spare if self.spare and self.spare.is_alive else Trainer(),
                None,
            )
            self.clean_trainer = spare.begin(replace(self.trainer.setup, is_clean=True))
        return self.clean_trainer

    def _trainer_for(self, held: Claim, bundle: str | None) -> AbstractContextManager[Trainer]:
        if bundle is None:
            return nullcontext(self.trainer)
        assert self.bundle_trainers, "no other slot claims a job with a bundle"

        def holds_them(trainer: Trainer) -> bool:
            return trainer.in_memory == position_of(held) or held.parked_run in trainer.parked

        return self.bundle_trainers.lend(bundle, self.trainer.setup, holds_them)

    def _attempt_on(
        self,
        trainer: Trainer,
        held: Claim,
        origin: reuse.Origin | None,
        inventory: Inventory,
        recorder: Recorder,
    ) -> Failed | None:
        self._hand_device_to(trainer)
        trainer.parked |= {held.parked_run} if held.parked_run else set()
        threads = partial(self.cores.share, held.leaves_work)
        sent = {"bundle": origin.bundle} if origin and origin.bundle else {}
        # All of a job's runs on a built-in workload are alike, in whichever process they train.
        settings = () if held.runs[0].spec.workload.plugins else inventory.torch_settings
        try:
            ending = self._check(trainer, held, origin, recorder) if origin else False
            if ending is False:
                with TemporaryDirectory(prefix="optbench-", ignore_cleanup_errors=True) as folder:
                    ending = Slice(
                        self.service,
                        held,
                        trainer,
                        recorder,
                        Path(folder),
                        self.stopping,
                        threads,
                        settings,
                        inventory.installation,
                    ).train(inventory.environment | sent)
        except (LeaseLost, DamagedCheckpoints, OSError, *OUTAGES):
            raise
        except Exception:
            trainer.kill()  # it may still be training
            return Failed("error", traceback.format_exc())
        # After an error, a CUDA context cannot be trusted.
        if ending and (ending.kind == "outdated" or (ending.kind == "error" and self._is_gpu)):
            trainer.kill()
        if ending and ending.kind == "upgraded":  # Either of the two may be the older.
            trainer.kill()
            self.trainer.kill()
        return ending

    def _hand_device_to(self, trainer: Trainer) -> bool:
        """Returns whether another trainer has let go of a GPU, where it would be in the way."""
        before, self.last_used = self.last_used, trainer
        if not (self._is_gpu and before and before is not trainer and before.is_alive):
            return False
        before.in_memory = []
        with suppress(TrainerDied):
            before.ask(Rest(), self.service.settings.stall_seconds, self._keep_waiting)
        return True

    @property
    def _is_gpu(self) -> bool:
        return self.trainer.setup.device != "cpu"

    def _keep_waiting(self) -> bool:
        with suppress(*OUTAGES):
            self.presence.keep_alive()
        return not self.stopping.is_set()

    def _check(
        self, trainer: Trainer, held: Claim, origin: reuse.Origin, recorder: Recorder
    ) -> Failed | Literal[False] | None:
        """False if the runs are to be trained; None if earlier ones have taken their place.

        This comes after the claim, so it sees every edit that was made before the job was sent.
        """

        def keep_waiting() -> bool:
            recorder.pulse()
            return recorder.is_wanted and not (recorder.is_lost or self.stopping.is_set())

        job_id = None if self.presence.identity.only_job else origin.job_id
        if not (goes_on := trainer.in_memory == position_of(held)):
            trainer.in_memory = []
        specs = [run.spec for run in held.runs]
        question = Check(specs, origin.inputs, job_id, origin.seconds, goes_on)
        try:
            present = trainer.ask(question, self.service.settings.stall_seconds, keep_waiting)
        except TrainerDied as death:
            return Failed("error" if keep_waiting() else "blameless", str(death))
        if isinstance(present, Failed):
            return present
        return None if reuse.reuse(self.service.db, held.fence, present) else False

    def _give_up(self, held: Claim, failure: Failed) -> None:
        db, workload = self.service.db, held.runs[0].spec.workload
        match failure.kind:
            case "blameless" | "outdated" | "upgraded":
                leases.give_back(db, held.fence)
            case "restart":
                run_ids = [held.runs[row].id for row in failure.rows]
                parking.restart(db, held.fence, run_ids, failure.cause)
            case "storage":
                self.presence.obstruct(failure.cause)
                leases.give_back(db, held.fence)
            case "too wide":
                narrow(db, held.fence, failure.width)
            case "memory":
                leases.out_of_memory(db, held.fence, failure.cause)
            case "data" if isinstance(workload, ModelWorkload):
                self.presence.lack(workload.dataset.name, failure.cause)
                if leases.lacked_data(db, held.fence, workload.dataset.name, failure.cause):
                    # So that the next job that needs it gets its answer at once, too.
                    self.presence.forget_lack(workload.dataset.name)
            case _:
                leases.crashed(db, held.fence, failure.cause)
