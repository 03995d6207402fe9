"""The entry point: a server's jobs, runs and catalogue."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, Self

import httpx2

from optbench.client.access import connect
from optbench.client.connection import SLOW, Connection, only_once, route
from optbench.client.deletions import PendingDeletion
from optbench.client.files import (
    FilePath,
    Spec,
    bundle_parts,
    dataset_name,
    spec_bytes,
    upload_format,
)
from optbench.client.jobs import Job
from optbench.client.results import Comparison, Items, Leaderboard, Series
from optbench.results.admin import Period, Usage
from optbench.results.catalog import Listing, SentBundle
from optbench.results.fleet import Queue, Worker
from optbench.results.jobs import JobState, Page, Run, RunState, TrainedWorkload
from optbench.spec.catalog.datasets import DatasetInfo
from optbench.spec.plan import Plan


class Client:
    """A connection to an optbench server.

    `url` and `token` default to OPTBENCH_URL and OPTBENCH_TOKEN, and then to the server that
    `optbench serve` starts on this machine. `timeout` bounds each silence of the server, and a
    request that failed is tried again for `patience` seconds, where that is safe.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 60,
        patience: float = 5,
        transport: httpx2.BaseTransport | None = None,
    ) -> None:
        self._server = Connection(connect(url, token, timeout, transport), patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self.url}>"

    @property
    def url(self) -> str:
        return str(self._server.http.base_url).rstrip("/")

    def close(self) -> None:
        self._server.http.close()

    def submit(
        self, spec: Spec, *, plugins: Sequence[FilePath] = (), idempotency_key: str | None = None
    ) -> Job:
        """Queue a JSON or YAML file, or a dict. A repeat with the same key gives the same job.

        `plugins` are files or folders of your own code, which are sent with it.
        """
        request = self._request(spec, plugins) | {"headers": only_once(idempotency_key)}
        return self._server.post(Job, route("jobs"), repeatable=True, **request)

    def plan(self, spec: Spec, *, plugins: Sequence[FilePath] = ()) -> Plan:
        """Check a spec and say what it would run, without running it."""
        request = self._request(spec, plugins)
        return self._server.post(Plan, route("plans"), repeatable=True, **request)

    def send_code(self, plugins: Sequence[FilePath]) -> SentBundle:
        """Send files or folders, for specs to name as their `bundle`. A worker loads them first."""
        parts = bundle_parts(plugins, self.catalog().limits)
        return self._server.post(
            SentBundle, route("bundles"), repeatable=True, files=parts, timeout=SLOW
        )

    def save_code(self, bundle: str, path: FilePath) -> Path:
        """Write a zip of exactly the files that were sent with a job."""
        return self._server.download(route("bundles", bundle), path)

    def job(self, job_id: str) -> Job:
        """The start of an id will do."""
        return self._server.get(Job, route("jobs", job_id))

    def jobs(
        self,
        *,
        state: JobState | None = None,
        owner: str | None = None,
        tag: str | None = None,
        name: str | None = None,
        limit: int | None = None,
    ) -> Items[Job]:
        """The team's jobs, newest first. `name` is any part of the name."""
        found = self._server.collect(
            Page[Job], route("jobs"), limit, state=state, owner=owner, tag=tag, name=name
        )
        return Items(found)

    def compare(
        self, *job_ids: str, metric: str | None = None, baseline: str | None = None
    ) -> Comparison:
        """One verdict over several finished jobs, as if they had been one."""
        asked = {"job": list(job_ids), "metric": metric, "baseline": baseline}
        return self._server.get(Comparison, route("comparison"), **asked)

    def run(self, run_id: str) -> Run:
        return self._server.get(Run, route("runs", run_id))

    def runs(
        self,
        *,
        tag: str | None = None,
        owner: str | None = None,
        optimizer: str | None = None,
        state: RunState | None = None,
        seed: int | None = None,
        limit: int | None = None,
    ) -> Items[Run]:
        """The team's runs, newest first. `tag` and `owner` are those of a job that holds one."""
        found = self._server.collect(
            Page[Run],
            route("runs"),
            limit,
            tag=tag,
            owner=owner,
            optimizer=optimizer,
            state=state,
            seed=seed,
        )
        return Items(found)

    def series_names(self, run_id: str) -> list[str]:
        return self._server.collect(Page[str], route("runs", run_id, "series"))

    def series(
        self,
        run_id: str,
        name: str,
        *,
        start: int | None = None,
        stop: int | None = None,
        max_points: int | None = None,
    ) -> Series:
        """One run's points from step `start` to step `stop`, exact unless `max_points` is given."""
        path = route("runs", run_id, "series", name)
        return self._server.get(Series, path, start=start, stop=stop, max_points=max_points)

    def save_weights(self, run_id: str, path: FilePath) -> Path:
        """Write one run's trained weights as a safetensors file."""
        return self._server.download(route("runs", run_id, "weights"), path)

    def queue(self) -> Queue:
        return self._server.get(Queue, route("queue"))

    def workers(self) -> Items[Worker]:
        return Items(self._server.collect(Page[Worker], route("workers")))

    def drain(self, worker: str, *, undo: bool = False) -> Items[Worker]:
        """Make a host, a worker or one slot checkpoint its runs and take no more. For admins."""
        method, path = "DELETE" if undo else "PUT", route("workers", worker, "drain")
        body = self._server.persist(lambda: self._server.fetch(method, path))
        return Items(self._server.parse(Page[Worker], body).items)

    def cap(self, user: str, max_devices: int | None) -> None:
        """Limit the devices that train for a user at once; None lifts the cap. For admins."""
        path, cap = route("users", user, "cap"), {"max_devices": max_devices}
        self._server.persist(lambda: self._server.fetch("PUT", path, json=cap))

    def usage(
        self,
        *,
        since: date | str | None = None,
        until: date | str | None = None,
        by: Period | None = None,
        user: str | None = None,
    ) -> Items[Usage]:
        """Each user's device time from the day `since` to the day `until`, both included."""
        asked = {"since": since, "until": until, "by": by, "user": user}
        return Items(self._server.get(Page[Usage], route("usage"), **asked).items)

    def jobs_to_delete(
        self, *ids: str, before: datetime | None = None, **filters: str | None
    ) -> PendingDeletion:
        """Those that meet every condition. The filters are those of `jobs`."""
        moment = before and before.astimezone().isoformat()
        request = {"ids": ids or None, "before": moment, **filters}
        return PendingDeletion.ask(self._server, "jobs", request)

    def unused_files(self, older_than: timedelta = timedelta(days=1)) -> PendingDeletion:
        """The uploads and bundles that no job uses."""
        request = {"older_than_seconds": older_than.total_seconds()}
        return PendingDeletion.ask(self._server, "files", request)

    def catalog(self) -> Listing:
        return self._server.get(Listing, route("catalog"))

    def leaderboards(self) -> Items[TrainedWorkload]:
        """The workloads that have results. An item's `id` names its leaderboard."""
        return Items(self._server.collect(Page[TrainedWorkload], route("leaderboards")))

    def leaderboard(self, workload_id: str) -> Leaderboard:
        return self._server.get(Leaderboard, route("leaderboards", workload_id))

    def upload(self, path: FilePath, name: str | None = None, **options: Any) -> DatasetInfo:
        """Store a file as a data set, by default under its own name without the ending.

        Options: `format`, `task`, `target`, `ignore`, `keep`, `categorical`, `decimal`, `header`,
        `encoding`, `vocabulary`.
        """
        file = Path(path).expanduser()
        params = options | {
            "name": name or dataset_name(file),
            "format": options.get("format") or upload_format(file),
        }

        def send() -> bytes:
            with file.open("rb") as content:
                return self._server.fetch(
                    "POST", route("datasets"), params=params, content=content, timeout=SLOW
                )

        # A name keeps its content, so a repeat changes nothing.
        return self._server.parse(DatasetInfo, self._server.persist(send))

    def _request(self, spec: Spec, plugins: Sequence[FilePath]) -> dict[str, Any]:
        content = spec_bytes(spec)
        return {
            "content": content,
            "params": {"bundle": self.send_code(plugins).id} if plugins else {},
        }
