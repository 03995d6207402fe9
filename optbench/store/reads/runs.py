"""Reading runs and their series."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pydantic import Field, TypeAdapter
from sqlalchemy import ColumnElement, Row, Select, String, case, cast, func, select, tuple_
from sqlalchemy.orm import Session

from optbench.results.inputs import UNSURE
from optbench.results.jobs import LIVE, JobRun, Page, Run, RunState
from optbench.results.progress import Points
from optbench.spec.fields import Strict, Text
from optbench.spec.plan import Phase
from optbench.spec.runs import Workload
from optbench.store import chunks
from optbench.store.database import Database, equal_where_given
from optbench.store.errors import NotFound
from optbench.store.queue.links import linked_run_ids
from optbench.store.reads.jobs import find_job
from optbench.store.tables import IS_OPEN, JobRow, LinkRow, MarkRow, RunRow

RUN_ID = r"^[0-9]{1,18}$"
REMEMBERED_JOBS = 4

# JSON comes as text, so that a row can be recognised before anything is spent on parsing it.
_RUN_COLUMNS: list[Any] = [
    *(RunRow.__table__.c[name] for name in ("id", "state", "stop_reason", "error", "steps")),
    RunRow.weights.is_not(None).label("has_weights"),
    *(
        cast(each, String).label(each.key)
        for each in (RunRow.spec, RunRow.totals, RunRow.environment)
    ),
]
_LINK_COLUMNS = [
    cast(column, String).label("varied") if column.name == "varied" else column
    for column in LinkRow.__table__.c
    if column.name not in ("job_id", "run_id")
]
_WORKLOAD: TypeAdapter[Workload] = TypeAdapter(Workload)


class RunPaging(Strict):
    state: RunState | None = None
    optimizer: Text | None = None
    seed: int | None = Field(None, ge=0, lt=2**53)
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=RUN_ID)


class RunFilter(RunPaging):
    tag: Text | None = Field(None, description="Runs of jobs with this tag.")
    owner: Text | None = Field(None, description="Runs of this user's jobs.")
    workload: Text | None = Field(None, description="The id of a leaderboard.")
    source: Text | None = Field(None, description="The hash of the optimizer's plugin, or `none`.")


class JobRunFilter(RunPaging):
    label: Text | None = None
    phase: Phase | None = None
    workload: int | None = Field(None, ge=0, lt=2**31, description="A `workload_index`.")


def get_run(db: Database, run_id: str) -> Run:
    with db.read() as session:
        row = session.execute(
            select(*_RUN_COLUMNS, RunRow.config).where(RunRow.id == int(run_id))
        ).first()
    if row is None:
        raise NotFound(f"no run has the id {run_id}; list them at /v1/runs")
    return Run.model_validate(_run_fields(row))


def data_hash(db: Database, run_id: str) -> str | None:
    """Of all that its problem's data yielded, where a trainer had time to go through that."""
    with db.read() as session:
        inputs = session.scalar(select(RunRow.inputs).where(RunRow.id == int(run_id))) or {}
    return None if inputs.get("data") == UNSURE else inputs.get("data")


def list_runs(db: Database, wanted: RunFilter) -> Page[Run]:
    """Newest first."""
    query = select(*_RUN_COLUMNS, RunRow.config).order_by(RunRow.id.desc()).limit(wanted.limit + 1)
    query = query.where(
        *equal_where_given(
            (RunRow.state, wanted.state),
            (RunRow.optimizer, wanted.optimizer),
            (RunRow.seed, wanted.seed),
            (RunRow.workload_key, wanted.workload),
            (
                func.coalesce(RunRow.spec["configuration"]["source"].as_string(), "none"),
                wanted.source,
            ),
        )
    )
    linked = select(LinkRow.run_id)
    if wanted.tag:
        tagged = select(MarkRow.job_id).where(MarkRow.kind == "tag", MarkRow.value == wanted.tag)
        query = query.where(RunRow.id.in_(linked.where(LinkRow.job_id.in_(tagged))))
    if wanted.owner:
        query = query.where(RunRow.id.in_(linked.join(JobRow).where(JobRow.owner == wanted.owner)))
    if wanted.cursor:
        query = query.where(RunRow.id <= int(wanted.cursor))
    with db.read() as session:
        rows = session.execute(query).all()
    items = [Run.model_validate(_run_fields(row)) for row in rows[: wanted.limit]]
    return Page[Run](items=items, next=str(rows[-1].id) if len(rows) > wanted.limit else None)


def list_job_runs(db: Database, job_id: str, wanted: JobRunFilter) -> Page[JobRun]:
    """In the order of the job's plan."""
    with db.read() as session:
        job = find_job(session, job_id)
        query = _linked_runs(job).where(
            LinkRow.position >= int(wanted.cursor or 0),
            *equal_where_given(
                (RunRow.optimizer, wanted.optimizer),
                (RunRow.seed, wanted.seed),
                (LinkRow.label, wanted.label),
                (LinkRow.phase, wanted.phase),
                (LinkRow.workload_index, wanted.workload),
            ),
        )
        if wanted.state:
            query = query.where(_state_seen_by(job) == wanted.state)
        rows = session.execute(query.order_by(LinkRow.position).limit(wanted.limit + 1)).all()
    items = [_job_run(row) for row in rows[: wanted.limit]]
    return Page[JobRun](
        items=items, next=str(rows[-1].position) if len(rows) > wanted.limit else None
    )


def job_runs(session: Session, job: JobRow) -> list[JobRun]:
    return [_job_run(row) for row in session.execute(_linked_runs(job).order_by(LinkRow.position))]


def remembered_job_runs(session: Session, job: JobRow) -> list[JobRun]:
    """A page and each of its charts ask in turn. Every row is read; only a changed one is parsed.

    Callers share the runs, and must not change them.
    """
    known = _parsed_rows(job.id)
    rows = session.execute(_linked_runs(job).order_by(LinkRow.position))
    parsed = {row: known.get(row) or _job_run(row) for row in rows}
    known.clear()
    known.update(parsed)
    return list(parsed.values())


@lru_cache(maxsize=REMEMBERED_JOBS)
def _parsed_rows(job_id: str) -> dict[Row[Any], JobRun]:
    return {}


def runs_ended_since(
    db: Database, job_id: str, after: tuple[int, int], limit: int
) -> list[tuple[tuple[int, int], JobRun]]:
    """Runs in the order in which the job saw them end, each with its place in that order."""
    place = (LinkRow.closed_in, LinkRow.position)
    with db.read() as session:
        query = _linked_runs(find_job(session, job_id)).where(tuple_(*place) > after)
        rows = session.execute(query.order_by(*place).limit(limit))
        return [((row.closed_in, row.position), _job_run(row)) for row in rows]


def series_names(db: Database, run_ids: Sequence[str]) -> list[str]:
    with db.read() as session:
        return chunks.names(session, [int(run_id) for run_id in run_ids])


def job_series_names(db: Database, job_id: str) -> list[str]:
    with db.read() as session:
        return chunks.names(session, linked_run_ids(session, find_job(session, job_id)))


def read_series(
    db: Database,
    run_ids: Sequence[str],
    name: str,
    start: int | None = None,
    stop: int | None = None,
) -> dict[str, Points]:
    with db.read() as session:
        found = chunks.read(session, list({int(run_id) for run_id in run_ids}), name, start, stop)
    return {str(run_id): points for run_id, points in found.items()}


def _state_seen_by(job: JobRow) -> ColumnElement[Any]:
    """A run that trains on for someone else is still cancelled for a job that gave it up."""
    if job.state in LIVE:
        return RunRow.state.expression
    return case((IS_OPEN, "cancelled"), else_=RunRow.state)


def _linked_runs(job: JobRow) -> Select[Any]:
    columns = [column for column in _RUN_COLUMNS if column.name != "state"]
    return (
        select(*columns, *_LINK_COLUMNS, _state_seen_by(job).label("state"))
        .join_from(LinkRow, RunRow)
        .where(LinkRow.job_id == job.id)
    )


def _run_fields(row: Any) -> dict[str, Any]:
    untrained = {"summary": {}, "skipped_steps": 0, "cost": {"forward": 0, "backward": 0}}
    spec = json.loads(row.spec)
    return {
        **untrained,
        **row._asdict(),
        **json.loads(row.totals),
        **spec,
        **spec["configuration"],
        "id": str(row.id),
        "environment": json.loads(row.environment),
        "workload": _shared_workload(json.dumps(spec["workload"])),
    }


@lru_cache(maxsize=16)
def _shared_workload(text: str) -> Workload:
    """Its runs share it: a copy for each would add a third to their memory."""
    return _WORKLOAD.validate_python(json.loads(text))


def _job_run(row: Any) -> JobRun:
    return JobRun.model_validate(_run_fields(row) | {"varied": json.loads(row.varied)})
