"""Trainers for code that was sent with a job. One that has imported a bundle trains it alone."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from optbench.bundles.bundle import Bundle
from optbench.service import Service
from optbench.spec.catalog.plugins import Plugins
from optbench.store import bundles
from optbench.store.errors import NotFound
from optbench.worker.messages import Inspect, Setup
from optbench.worker.trainer import Trainer, TrainerDied

# One for the next inspection, and one for a slot that takes a job which was inspected elsewhere.
SPARES = 2
MOST_INSPECTIONS = 4
INSPECTION_SECONDS = 600
# Loaded trainers wait for their job's next slice, as many as this beyond one for each slot.
MOST_IDLE = 3
IDLE_SECONDS = 300

log = logging.getLogger(__name__)


class BundleTrainer(Trainer):
    """It imports torch as a spare, and is then given its own copy of one bundle."""

    def __init__(self) -> None:
        super().__init__()
        self.bundle_id, self.used_at = "", time.monotonic()
        self._copy: TemporaryDirectory[str] | None = None

    def load(self, bundle: Bundle, setup: Setup) -> None:
        self.bundle_id = bundle.id
        self._copy = TemporaryDirectory(prefix="optbench-", ignore_cleanup_errors=True)
        files = bundle.unpack(root := Path(self._copy.name).resolve())
        names = {file.name for file in files}
        files += [file for file in setup.plugin_files if file.name not in names]
        setup = replace(setup, root=root, is_bundle=True, left_behind=bundle.left_behind)
        self.begin(replace(setup, plugin_files=tuple(files)))

    def kill(self) -> None:
        super().kill()
        if self._copy:
            self._copy.cleanup()


class BundleTrainers:
    def __init__(self, service: Service, setups: list[Setup], stopping: threading.Event) -> None:
        self._service, self._setups, self._stopping = service, setups, stopping
        self._lock = threading.Lock()
        self._spares = [BundleTrainer() for _ in range(SPARES)]
        self._idle: list[BundleTrainer] = []
        self._inspections = threading.BoundedSemaphore(MOST_INSPECTIONS)

    def close(self) -> None:
        with self._lock:
            for trainer in self._spares + self._idle:
                trainer.kill()

    @contextmanager
    def lend(
        self, bundle_id: str, setup: Setup, fit: Callable[[Trainer], bool] | None
    ) -> Iterator[Trainer]:
        """One that has the bundle, if possible one that is `fit`. With no `fit`, a new one."""
        trainer = (fit and self._take_idle(bundle_id, setup, fit)) or self._new(bundle_id, setup)
        try:
            yield trainer
        except BaseException:
            trainer.kill()  # it may be in the middle of an answer
            raise
        trainer.used_at = time.monotonic()
        with self._lock:
            self._idle.append(trainer)
        self._retire()

    def unpark(self, run_ids: frozenset[int]) -> None:
        """A trainer is kept for as long as it holds a run that no checkpoint can."""
        with self._lock:
            for trainer in self._idle:
                trainer.parked -= run_ids

    def look_for_inspections(self) -> None:
        """Apart from the slots, so that an import error does not wait for a slice to end."""
        self._retire()
        if not self._inspections.acquire(blocking=False):
            return
        bundle_id = None
        try:
            bundle_id = bundles.take_inspection(
                self._service.db, self._service.settings.lease_seconds
            )
        finally:
            if bundle_id:
                threading.Thread(target=self._inspect, args=[bundle_id], daemon=True).start()
            else:
                self._inspections.release()

    def _inspect(self, bundle_id: str) -> None:
        try:
            plugins = self._load(bundle_id)
            if not self._stopping.is_set():
                bundles.end_inspection(self._service.db, bundle_id, plugins)
        except Exception as error:  # It comes due again, here or on another worker.
            log.warning("Could not inspect the bundle %s: %s", bundle_id, error)
        finally:
            self._inspections.release()

    def _load(self, bundle_id: str) -> Plugins:
        try:
            with self.lend(bundle_id, self._setups[0], fit=None) as trainer:
                plugins = self._description(trainer, bundle_id)
        except (TrainerDied, NotFound) as error:
            return Plugins(broken={bundles.WHOLE_BUNDLE: str(error)})
        for name, why in plugins.broken.items():
            plugins.broken[name] = why.replace(f"{trainer.setup.root}/", "")
        return plugins

    def _description(self, trainer: Trainer, bundle_id: str) -> Plugins:
        lease = self._service.settings.lease_seconds
        began = renewed_at = time.monotonic()

        def keep_waiting() -> bool:
            nonlocal renewed_at
            if time.monotonic() - renewed_at > lease / 4:
                bundles.postpone_inspection(self._service.db, bundle_id, lease)
                renewed_at = time.monotonic()
            return not self._stopping.is_set() and time.monotonic() - began < INSPECTION_SECONDS

        question = Inspect(notice_edits=False)
        plugins: Plugins = trainer.ask(question, INSPECTION_SECONDS, keep_waiting).plugins
        return plugins

    def _take_idle(
        self, bundle_id: str, setup: Setup, fit: Callable[[Trainer], bool]
    ) -> BundleTrainer | None:
        with self._lock:
            loaded = [
                each
                for each in reversed(self._idle)
                if each.is_alive
                and (each.bundle_id, each.setup.device) == (bundle_id, setup.device)
            ]
            if trainer := max(loaded, key=fit, default=None):
                self._idle.remove(trainer)
            return trainer

    def _new(self, bundle_id: str, setup: Setup) -> BundleTrainer:
        bundle = bundles.fetch_bundle(self._service.artifacts, bundle_id)
        with self._lock:
            self._spares = [each for each in self._spares if each.is_alive]
            trainer = self._spares.pop(0) if self._spares else BundleTrainer()
        try:
            trainer.load(bundle, setup)
        except OSError:
            trainer.kill()
            raise
        return trainer

    def _retire(self) -> None:
        """End the trainers that have waited longest, and replace the spares that were taken."""
        with self._lock:
            most = 0 if self._stopping.is_set() else len(self._setups) + MOST_IDLE
            for place, trainer in enumerate(
                each for each in self._idle[::-1] if not (most and each.parked)
            ):
                if place >= most or time.monotonic() - trainer.used_at > IDLE_SECONDS:
                    trainer.kill()
            for dead in [each for each in self._idle if not each.is_alive]:
                dead.kill()
                self._idle.remove(dead)
            if most and len(self._spares) < SPARES:
                self._spares.append(BundleTrainer())
