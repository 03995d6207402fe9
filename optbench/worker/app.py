"""A worker: its slots, the Celery task that wakes them, and a poll in case it does not."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

from celery.signals import before_task_publish

from optbench.broker import TRAIN_TASK
from optbench.service import Service
from optbench.store.database import OUTAGES
from optbench.store.errors import Refusal
from optbench.store.queue.edits import follow_edits
from optbench.store.queue.parking import unpark_stranded
from optbench.store.queue.slots import SlotIdentity, check_out, names_of
from optbench.store.queue.upkeep import end_frozen_transactions, end_lapsed, repin_jobs, sweep
from optbench.worker.bundle_trainers import BundleTrainers
from optbench.worker.cores import Cores
from optbench.worker.devices import take_seat
from optbench.worker.presence import Presence
from optbench.worker.slot import Slot
from optbench.worker.trainer import Trainer, TrainerDied

POLL_SECONDS = 1.0
INSPECTION_POLL_SECONDS = 0.2
LISTEN_AGAIN_SECONDS = 0.1
LAPSE_CHECKS_PER_LEASE = 6
# Long enough for a living holder to find that the database is back, and renew its lease.
GRACE_SECONDS = 2.0

log = logging.getLogger(__name__)


def is_on_this_host(slot_name: str) -> bool:
    return socket.gethostname() in names_of(slot_name)


class Worker:
    """Trains from entry to exit. On exit, it checkpoints first."""

    def __init__(
        self,
        service: Service,
        trainers: Sequence[Trainer],
        only_job: str | None = None,
        accepts_code: bool = False,
    ) -> None:
        self._service, self._only_job = service, only_job
        self._name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._stopping = threading.Event()
        self._cores = Cores(len(trainers))
        setups = [trainer.setup for trainer in trainers]
        self._sent = BundleTrainers(service, setups, self._stopping) if accepts_code else None
        self._slots = [self._make_slot(index, trainer) for index, trainer in enumerate(trainers)]
        self._bells = [threading.Event() for _ in trainers]
        self._failure: TrainerDied | None = None

    def __enter__(self) -> Self:
        db, settings = self._service.db, self._service.settings
        # Plain threads, because Celery's own timer stops while the broker is down.
        for slot, bell in zip(self._slots, self._bells, strict=True):
            self._repeat(slot.drain, POLL_SECONDS, bell)
        before_task_publish.connect(self._ring)
        lease = settings.lease_seconds
        self._repeat(partial(end_lapsed, db, GRACE_SECONDS), lease / LAPSE_CHECKS_PER_LEASE)
        self._repeat(partial(unpark_stranded, db), lease / LAPSE_CHECKS_PER_LEASE)
        self._repeat(partial(end_frozen_transactions, db), lease / 2)
        self._repeat(partial(repin_jobs, db), lease / 2)
        self._repeat(partial(follow_edits, db, settings), lease / LAPSE_CHECKS_PER_LEASE)
        if self._sent:
            self._repeat(self._sent.look_for_inspections, INSPECTION_POLL_SECONDS)
        keep_seconds = settings.keep_checkpoint_days * 86_400
        self._repeat(
            partial(sweep, db, self._service.artifacts, keep_seconds), 2 * settings.slice_seconds
        )
        if not self._only_job:  # Its news comes from this process, and a consumer never ends.
            threading.Thread(target=self._consume, name="celery", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        before_task_publish.disconnect(self._ring)
        for slot in self._slots:
            with slot.turn, suppress(*OUTAGES):
                slot.end_trainers()
                check_out(self._service.db, slot.presence.identity.name)
        if self._sent:
            self._sent.close()

    @property
    def slot_names(self) -> list[str]:
        return [slot.presence.identity.name for slot in self._slots]

    def wait_until_ready(self) -> None:
        """Until every slot has said what it can run. Raises TrainerDied if one cannot start."""
        for slot in self._slots:
            while not slot.presence.has_checked_in.wait(0.1):
                if self._failure:
                    raise self._failure

    def has_idled(self, seconds: float) -> bool:
        """Whether no slot has found work for so long. Raises TrainerDied if one cannot start."""
        if self._failure and not all(slot.presence.has_checked_in.is_set() for slot in self._slots):
            raise self._failure
        return all(slot.has_idled(seconds) for slot in self._slots)

    def _make_slot(self, index: int, trainer: Trainer) -> Slot:
        settings, device = self._service.settings, trainer.setup.device
        place = f"cpu-{index}" if device == "cpu" else device.replace(":", "-")
        name = f"{self._name}/{place}"
        identity = SlotIdentity(
            name, trainer.setup.seat if settings.is_embedded else name, device, self._only_job
        )
        presence = Presence(self._service, identity)
        seat = partial(take_seat, settings, trainer.setup.seat)
        return Slot(self._service, presence, trainer, self._cores, self._stopping, seat, self._sent)

    def _consume(self) -> None:
        celery = self._service.celery
        queues = {slot: slot.trainer.setup.device.partition(":")[0] for slot in self._slots}

        def train(device: str) -> None:
            for slot in self._slots:
                if queues[slot] == device and self._guarded(slot.drain):
                    return

        celery.task(name=TRAIN_TASK, shared=False)(train)
        celery.set_default()  # where the pool's threads look for the task
        controller = celery.WorkController(
            hostname=self._name,
            queues=sorted(set(queues.values())),
            pool_cls="threads",
            concurrency=len(self._slots),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        if controller.use_eventloop:
            # With every slot busy it stops listening, and resumes only at its loop's next turn.
            controller.timer.call_repeatedly(LISTEN_AGAIN_SECONDS, lambda: None)
        controller.start()

    def _ring(self, **_: object) -> None:
        """Work that this very process announces need not wait for the broker to hand it back."""
        for bell in self._bells:
            bell.set()

    def _repeat(
        self, chore: Callable[[], object], seconds: float, bell: threading.Event | None = None
    ) -> None:
        def loop() -> None:
            while not self._stopping.is_set():
                if bell:
                    bell.clear()
                self._guarded(chore)
                (bell or self._stopping).wait(seconds)

        threading.Thread(target=loop, daemon=True).start()

    def _guarded(self, chore: Callable[[], object]) -> object:
        """No failure ends a worker: the next poll tries again."""
        try:
            return chore()
        except OUTAGES as error:
            log.warning("Waiting for the database: %s", str(error).splitlines()[0])
        except TrainerDied as error:
            self._failure = error
            log.error("%s", error)
        except Refusal as error:
            log.error("%s", error)
        except OSError as error:
            log.warning("The artifact store or this disk failed: %s", error)
        except Exception:
            log.exception("Unexpected error; carrying on")
        return None
