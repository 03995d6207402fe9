"""A job's series as one tidy table, read a part at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from optbench.analysis.curves import require_known
from optbench.analysis.series import packs, windows
from optbench.results.exports import ExportQuery
from optbench.results.jobs import JobRun
from optbench.results.progress import Points
from optbench.spec.errors import SpecError, unknown
from optbench.spec.plan import Plan
from optbench.store.chunks import join
from optbench.store.database import Database
from optbench.store.reads.jobs import get_job
from optbench.store.reads.results import read_results
from optbench.store.reads.runs import read_series, series_names

_TEXT = pa.dictionary(pa.int32(), pa.string())
_OF_A_RUN = pa.schema(
    {
        "run_id": _TEXT,
        "workload": _TEXT,
        "label": _TEXT,
        "config": _TEXT,
        "seed": pa.int64(),
        "phase": _TEXT,
        "series": _TEXT,
    }
)
# Widening float32 is exact, and gives the very numbers that the JSON routes send.
SCHEMA = pa.schema([*_OF_A_RUN, ("step", pa.int64()), ("value", pa.float64())])


def read_points(db: Database, job_id: str, query: ExportQuery) -> Iterator[pa.RecordBatch]:
    """By series, then run, then step. A bad query raises here, before any part is asked for."""
    plan, runs = read_results(db, job_id)
    require_known(plan, query.workload, *query.label)
    runs = [
        run
        for run in runs
        if query.workload in (None, run.workload_index)
        and run.label in (query.label or [run.label])
    ]
    names = series_names(db, [run.id for run in runs])
    if query.series and names and query.series not in names:
        raise SpecError("series", unknown("series", query.series, names))

    def batches() -> Iterator[pa.RecordBatch]:
        for name in [query.series] if query.series else names:
            for some in packs(runs):
                for window in windows(max(run.steps for run in some)):
                    if found := read_series(db, [run.id for run in some], name, *window):
                        yield _batch(plan, [run for run in some if run.id in found], name, found)
        get_job(db, job_id)  # a job deleted meanwhile breaks the download, not just shortens it

    return batches()


def _batch(plan: Plan, runs: list[JobRun], name: str, found: dict[str, Points]) -> pa.RecordBatch:
    described = [
        {
            "run_id": run.id,
            "workload": plan.workloads[run.workload_index].label,
            "label": run.label,
            "config": run.config,
            "seed": run.seed,
            "phase": run.phase,
            "series": name,
        }
        for run in runs
    ]
    owners = np.arange(len(runs), dtype=np.int32).repeat([len(found[run.id].step) for run in runs])
    step, value = join(found[run.id] for run in runs)
    of_runs = pa.RecordBatch.from_pylist(described, _OF_A_RUN).take(owners)
    return pa.record_batch([*of_runs.columns, step, value.astype(np.float64)], schema=SCHEMA)
