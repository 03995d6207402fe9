"""One slice: from a claim to a commit, or to the right way of giving the runs back."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from optbench.results.inputs import Inputs
from optbench.service import Service
from optbench.spec.runs import ModelWorkload
from optbench.store.queue import leases, pins
from optbench.store.queue.claims import Claim
from optbench.store.queue.leases import Checkpoint
from optbench.store.queue.upkeep import weights_key
from optbench.worker.checkpoints import (
    fetch_checkpoint,
    fetch_upload,
    slice_seconds,
    store_checkpoint,
)
from optbench.worker.messages import Failed, Pause, Paused, Report, Train
from optbench.worker.outages import RETRY_SECONDS, patiently
from optbench.worker.recorder import Recorder
from optbench.worker.trainer import Position, Trainer, TrainerDied

# How soon a slot notices that it must stop. Each look takes a little from the cores that train.
LOOK_UP_SECONDS = 0.2

log = logging.getLogger(__name__)


class DamagedCheckpoints(Exception):
    def __init__(self, run_ids: list[int]) -> None:
        self.run_ids = run_ids


def position_of(claim: Claim) -> Position:
    return [(run.id, run.checkpoint) for run in claim.runs]


@dataclass
class Slice:
    service: Service
    claim: Claim
    trainer: Trainer
    recorder: Recorder
    scratch: Path
    stopping: threading.Event
    threads: Callable[[], int]
    """How many the trainer may use just now."""
    torch_settings: Sequence[str] = ()
    installation: str = ""
    _reported_at: float = 0.0
    """When the trainer last told of progress. After a pause, it then writes the checkpoints."""

    def train(self, environment: dict[str, Any]) -> Failed | None:
        """Returns why nothing was committed, if nothing was."""
        in_memory, self.trainer.in_memory = self.trainer.in_memory, []
        self._fetch_data()
        is_warm = in_memory == position_of(self.claim)
        files = None if is_warm else self._fetch_checkpoints()
        threads = self.threads()
        weights: dict[int, str] = {}
        while isinstance(ending := self._watch(files, threads), Paused):
            admit = partial(pins.admit, self.service.db, self.claim.fence, ending.inputs or {})
            if not patiently(admit, self.stopping):
                return Failed("outdated", "Something that a plugin reads has changed.")
            weights |= {
                self.claim.runs[row].id: self._store_weights(self.claim.runs[row].id, file)
                for row, file in ending.weights.items()
            }
            if self._owes_weights() - weights.keys():
                return Failed("error", "The trainer could not write the weights. Is its disk full?")
            checkpoints = self._store(ending)
            # With nowhere to put a checkpoint, letting go would lose the slice: so train on.
            if checkpoints is not None or self._must_stop():
                notes = environment | ending.notes | {"threads": threads}
                self._commit(checkpoints or {}, weights, notes, ending.inputs)
                return None
            files, threads = None, self.threads()
        return ending

    def _fetch_data(self) -> None:
        workload = self.claim.runs[0].spec.workload
        if isinstance(workload, ModelWorkload) and workload.dataset.content:
            fetch_upload(
                self.service.artifacts, workload.dataset.content, self.service.settings.uploads
            )

    def _fetch_checkpoints(self) -> list[Path]:
        saved = {run.id: run.checkpoint for run in self.claim.runs if run.checkpoint}
        files = {run_id: self.scratch / f"{run_id}.pt" for run_id in saved}
        artifacts = self.service.artifacts
        if damaged := [
            each for each in saved if not fetch_checkpoint(artifacts, saved[each], files[each])
        ]:
            raise DamagedCheckpoints(damaged)
        return list(files.values())

    def _watch(self, checkpoints: list[Path] | None, threads: int) -> Paused | Failed:
        settings = self.service.settings
        specs = [run.spec for run in self.claim.runs]
        parked, alike = self.claim.parked_run, (self.torch_settings, self.installation)
        self.trainer.send(Train(specs, threads, checkpoints, self.scratch, parked, *alike))
        began, ends_at, pause_sent = time.monotonic(), None, False
        seconds = slice_seconds(settings.slice_seconds, (run.checkpoint for run in self.claim.runs))
        look_up = min(LOOK_UP_SECONDS, settings.slice_seconds / 20)
        while not self.recorder.is_lost:
            self.recorder.pulse()
            try:
                message = self.trainer.receive(look_up, settings.stall_seconds)
            except TimeoutError:
                message = Report()
            except TrainerDied as death:
                return Failed("blameless" if self.stopping.is_set() else "error", str(death))
            if isinstance(message, Paused | Failed):
                return message
            if message.progress:
                self.recorder.add(message.progress)
                # However slow the loading was, half a slice is left for training.
                self._reported_at = time.monotonic()
                ends_at = ends_at or max(began, self._reported_at - seconds / 2) + seconds
            if self._must_stop() and self.recorder.is_empty:
                break  # nothing would be lost, and it may be in the middle of a download
            is_over = ends_at is not None and time.monotonic() >= ends_at
            if not pause_sent and (is_over or self._must_stop() or self.threads() < threads):
                self.trainer.send(Pause())
                pause_sent = True
        self.trainer.kill()
        return Failed("blameless", "It was told to stop, or lost its lease.")

    def _must_stop(self) -> bool:
        return self.stopping.is_set() or not self.recorder.is_wanted

    def _store(self, paused: Paused) -> dict[int, Checkpoint] | None:
        """Checkpoints for all the runs that have not ended, or None."""
        progress = self.recorder.whole_slice()
        if len(paused.checkpoints) < sum(run.outcome is None for run in progress.values()):
            return None
        stored: dict[int, Checkpoint] = {}
        writing = (time.monotonic() - self._reported_at) / (len(paused.checkpoints) or 1)
        try:
            for row, file in paused.checkpoints.items():
                self.recorder.pulse()
                run_id = self.claim.runs[row].id
                stored[run_id] = store_checkpoint(
                    self.service.artifacts,
                    file,
                    run_id,
                    self.claim.fence,
                    progress[run_id],
                    writing,
                )
        except OSError as error:
            log.warning("Could not store a checkpoint: %s", error)
            self._delete(list(stored.values()))
            return None
        return stored

    def _owes_weights(self) -> set[int]:
        """The runs that may not be committed without them."""
        outcomes = {each: run.outcome for each, run in self.recorder.whole_slice().items()}
        succeeded = {each for each, end in outcomes.items() if end and end.state == "succeeded"}
        return succeeded & {run.id for run in self.claim.runs if "weights" in run.spec.keep}

    def _store_weights(self, run_id: int, file: Path) -> str:
        """Waits for a store that is full or away, since letting go would lose the slice."""
        key = weights_key(run_id, self.claim.fence)
        for attempt in count():
            self.recorder.pulse()
            try:
                self.service.artifacts.put(file, key)
                break
            except OSError as error:
                if self._must_stop() or self.recorder.is_lost or not file.exists():
                    raise
                if not attempt:
                    log.warning("Waiting to store the weights of run %s: %s", run_id, error)
                self.stopping.wait(RETRY_SECONDS)
        return key

    def _commit(
        self,
        checkpoints: dict[int, Checkpoint],
        weights: dict[int, str],
        environment: dict[str, Any],
        inputs: Inputs | None,
    ) -> None:
        progress = self.recorder.whole_slice()
        patiently(
            lambda: leases.commit(
                self.service.db,
                self.claim.fence,
                progress,
                checkpoints,
                environment,
                weights,
                inputs,
            ),
            self.stopping,
        )
        moved_on = [
            run for run in self.claim.runs if run.id in checkpoints or progress[run.id].outcome
        ]
        self._delete([run.checkpoint for run in moved_on if run.checkpoint])
        is_whole = len(checkpoints) == len(self.claim.runs)
        self.trainer.in_memory = [*checkpoints.items()] if is_whole else []

    def _delete(self, checkpoints: list[Checkpoint]) -> None:
        with suppress(OSError):  # the sweep tries again
            self.service.artifacts.delete(checkpoint.key for checkpoint in checkpoints)
