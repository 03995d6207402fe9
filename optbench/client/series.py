"""One series of every run of a job."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from optbench.client.connection import SLOW, Connection, route
from optbench.client.errors import NotFound
from optbench.client.results import Series
from optbench.results.jobs import JobRun, Page

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class JobSeries:
    """It holds no points: they are fetched, all of them, each time they are asked for."""

    _server: Connection = field(repr=False)
    job_id: str
    name: str
    label: str | None
    workload: int | None

    def __iter__(self) -> Iterator[tuple[JobRun, Series]]:
        """Each run that has the series, with its points. This needs no pandas."""
        path = route("jobs", self.job_id, "runs")
        for run in self._server.collect(
            Page[JobRun], path, label=self.label, workload=self.workload
        ):
            with suppress(NotFound):  # only a line search has `trials`, for one
                yield run, self._server.get(Series, route("runs", run.id, "series", self.name))

    def to_pandas(self) -> "DataFrame":
        """One row for each point: the table of the Parquet export."""
        import pandas

        path = route("jobs", self.job_id, "export")
        query = {"series": self.name, "label": self.label, "workload": self.workload}
        body = self._server.persist(
            lambda: self._server.fetch(
                "GET", path, params=query | {"format": "parquet"}, timeout=SLOW
            )
        )
        return pandas.read_parquet(io.BytesIO(body), engine="pyarrow")
