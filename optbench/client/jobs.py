"""A job, with everything that can be asked of it."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import httpx2
from pydantic import PrivateAttr

from optbench.client.connection import Backoff, Connection, only_once, route
from optbench.client.errors import JobFailed, NotFound, OptbenchError, StillRunning, Unreachable
from optbench.client.files import FilePath, as_json, export_format, weights_name
from optbench.client.progress import showing_progress, status_of
from optbench.client.results import Comparison, Curves, Items
from optbench.client.series import JobSeries
from optbench.results import jobs as results
from optbench.results.curves import XAxis
from optbench.results.exports import Format
from optbench.results.jobs import JobRun, Page
from optbench.spec.errors import unknown

# A job outlives a restart of its server, and so should whoever follows it.
OUTAGE_SECONDS = 300


@dataclass(frozen=True)
class Event:
    id: str
    """Pass it to `Job.events` to go on from here."""
    kind: Literal["job", "run"]
    data: "Job | JobRun"


class Job(results.Job):
    """Its fields are as last seen. A method that returns the job has brought them up to date."""

    _server: Connection = PrivateAttr()

    def model_post_init(self, context: Any, /) -> None:
        self._server = context

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.name!r}: {self.state}, {status_of(self)}>"

    __str__ = __repr__

    def refresh(self) -> Self:
        return self._become(self._server.get(results.Job, self._route()))

    def wait(
        self, timeout: float | None = None, *, progress: bool = True, check: bool = True
    ) -> Self:
        """Until the job has ended. With `check`, raises JobFailed unless it succeeded."""
        started = time.monotonic()
        deadline = math.inf if timeout is None else started + timeout
        with showing_progress(progress) as show:
            while True:
                patience = min(OUTAGE_SECONDS, deadline - time.monotonic())
                server = replace(self._server, patience=patience)
                show(self._become(server.get(results.Job, self._route())))
                if not self.is_live:
                    break
                if (now := time.monotonic()) >= deadline:
                    raise StillRunning(f"job {self.id} is {self.state}: {status_of(self)}")
                # The end is noticed within 2% of the time waited.
                time.sleep(min(max((now - started) / 50, 0.05), 2, deadline - now))
        if check and self.state != "succeeded":
            raise JobFailed(f"job {self.id}: {self.error or self.state}", self)
        return self

    def events(self, after: str | None = None) -> Iterator[Event]:
        """Each run once as it ends, and the job at each change, until the job has ended."""
        backoff = Backoff(OUTAGE_SECONDS)
        while True:
            try:
                for event in self._events_until_cut(after):
                    after, backoff = event.id, Backoff(OUTAGE_SECONDS)
                    has_ended = isinstance(event.data, Job) and not self._become(event.data).is_live
                    yield event
                    if has_ended:
                        return
                raise Unreachable(f"the events of job {self.id} broke off")
            except OptbenchError as error:
                backoff.pause_or_raise(error)

    def cancel(self) -> Self:
        return self._post("cancel", repeatable=True)

    def retry(self) -> Self:
        """Train what failed or was cancelled."""
        return self._post("retry", repeatable=False)

    def add_seeds(self, seeds: int | Iterable[int], *, idempotency_key: str | None = None) -> Self:
        """This many more seeds, or these ones, without tuning again."""
        body, headers = as_json({"seeds": seeds}), only_once(idempotency_key)
        return self._post("seeds", repeatable=True, content=body, headers=headers)

    def delete(self) -> None:
        """The job, and those of its runs that no other job shares."""
        self._server.persist(lambda: self._server.fetch("DELETE", self._route()), repeatable=False)

    def runs(
        self,
        *,
        label: str | None = None,
        optimizer: str | None = None,
        state: results.RunState | None = None,
        seed: int | None = None,
        phase: str | None = None,
        workload: int | None = None,
    ) -> Items[JobRun]:
        """In the order of the plan. `workload` is a place among the job's, counted from 0."""
        found = self._server.collect(
            Page[JobRun],
            self._route("runs"),
            label=label,
            optimizer=optimizer,
            state=state,
            seed=seed,
            phase=phase,
            workload=workload,
        )
        return Items(found)

    def series_names(self) -> list[str]:
        return self._server.collect(Page[str], self._route("series"))

    def series(
        self, name: str, *, label: str | None = None, workload: int | None = None
    ) -> JobSeries:
        """Every point of each run that has this series."""
        if name not in (names := self.series_names()):
            why = unknown("series", name, names) if names else f"job {self.id} has no series yet"
            raise NotFound(why, 404)
        return JobSeries(self._server, self.id, name, label, workload)

    def curves(self, series: str = "train_loss", *, x: XAxis = "steps", **options: Any) -> Curves:
        """Means and ranges over seeds. Options: `workload`, `label`, `configs`, `max_points`."""
        query = {"series": series, "x": x, **options}
        curves = self._server.get(Curves, self._route("curves"), **query)
        drawn = {"configs": "all"} | query | {"format": "svg", "max_points": None}
        curves._chart = self._server, self._route("export"), drawn
        return curves

    def comparison(self, *, metric: str | None = None, baseline: str | None = None) -> Comparison:
        path = self._route("comparison")
        return self._server.get(Comparison, path, metric=metric, baseline=baseline)

    def export(self, path: FilePath, *, format: Format | None = None, **options: Any) -> Path:
        """Write the format that the name's ending stands for. The file appears whole, or not."""
        chosen = format or export_format(Path(path))
        return self._server.download(self._route("export"), path, format=chosen, **options)

    def save_weights(self, folder: FilePath, **which: Any) -> list[Path]:
        """A safetensors file for each run that kept its weights. `which` is as for `runs`."""
        kept = [run for run in self.runs(**which) if run.has_weights]
        if not kept:
            raise NotFound(
                f"job {self.id} has no such run with weights; "
                "they are kept by runs that succeed, where the spec says `keep: [weights]`",
                404,
            )
        return [
            self._server.download(route("runs", run.id, "weights"), Path(folder, weights_name(run)))
            for run in kept
        ]

    def _route(self, *parts: str) -> str:
        return route("jobs", self.id, *parts)

    def _post(self, action: str, **options: Any) -> Self:
        return self._become(self._server.post(results.Job, self._route(action), **options))

    def _become(self, newer: results.Job) -> Self:
        vars(self).update(vars(newer))
        return self

    def _events_until_cut(self, after: str | None) -> Iterator[Event]:
        headers = {"Last-Event-ID": after} if after else {}
        with self._server.stream("GET", self._route("events"), headers=headers) as response:
            for sent in httpx2.EventSource(response, max_event_size=None):
                if sent.event == "run":
                    yield Event(sent.id, "run", self._server.parse(JobRun, sent.data))
                elif sent.event == "job":
                    yield Event(sent.id, "job", self._server.parse(Job, sent.data))
