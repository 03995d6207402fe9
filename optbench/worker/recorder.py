"""Keeping a lease alive, and a slice's points until it is committed."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Self

from optbench.results.progress import Points, RunProgress
from optbench.store import chunks
from optbench.store.database import Database
from optbench.store.errors import LeaseLost
from optbench.store.queue import leases
from optbench.worker.outages import patiently

# Often enough that a cancel reaches the trainer within two seconds.
HEARTBEAT_SECONDS = 1.0
# Points cost the database several times what a bare heartbeat does.
BEATS_BETWEEN_POINTS = 2

log = logging.getLogger(__name__)


class Recorder:
    """Writes from a thread of its own, so that neither a slow upload nor an outage holds it up."""

    def __init__(
        self,
        db: Database,
        renewal: leases.Renewal,
        run_ids: Sequence[int],
        stall_seconds: float,
        stopping: threading.Event,
    ) -> None:
        self._db, self._renewal, self._run_ids, self._stopping = db, renewal, run_ids, stopping
        self._reports: list[list[RunProgress]] = []
        self._wake = threading.Event()
        self._closed = False
        self._stall_seconds, self._pulse_at = stall_seconds, time.monotonic()
        self.is_wanted = True
        """False once a run has been cancelled, the job's time is up, or the slot is drained."""
        self.is_lost = False

    def __enter__(self) -> Self:
        threading.Thread(target=self._beat, name="recorder", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._wake.set()

    def pulse(self) -> None:
        """A slot that stops calling this, as on a hung file server, loses its lease."""
        self._pulse_at = time.monotonic()

    def add(self, progress: list[RunProgress]) -> None:
        self._reports.append(progress)
        if len(self._reports) == 1 and not all(run.outcome for run in progress):
            self._wake.set()

    @property
    def is_empty(self) -> bool:
        return not self._reports

    def whole_slice(self) -> dict[int, RunProgress]:
        return self._merged(self._reports)

    def _beat(self) -> None:
        written = 0
        for beat in count():
            self._wake.wait(min(HEARTBEAT_SECONDS, self._renewal.seconds / 4))
            self._wake.clear()
            if self._closed:
                return
            if time.monotonic() - self._pulse_at > self._stall_seconds:
                continue
            points_are_due = not written or beat % BEATS_BETWEEN_POINTS == 0
            try:
                written = self._write(written, len(self._reports) if points_are_due else written)
            except LeaseLost:
                self.is_lost = True
                return
            except Exception:
                log.exception("Could not record progress")

    def _write(self, start: int, stop: int) -> int:
        progress = self._merged(self._reports[start:stop])
        self.is_wanted = patiently(
            lambda: leases.report(self._db, self._renewal, stop, progress), self._stopping
        )
        return stop

    def _merged(self, reports: list[list[RunProgress]]) -> dict[int, RunProgress]:
        by_run = zip(self._run_ids, zip(*reports, strict=True), strict=bool(reports))
        return {run_id: replace(own[-1], series=_joined(own)) for run_id, own in by_run}


def _joined(reports: Iterable[RunProgress]) -> dict[str, Points]:
    stretches = defaultdict(list)
    for report in reports:
        for name, points in report.series.items():
            stretches[name].append(points)
    return {name: chunks.join(parts) for name, parts in stretches.items()}
