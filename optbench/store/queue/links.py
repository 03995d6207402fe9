"""Giving jobs their runs, through the team's cache, and letting runs go."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, case, delete, exists, func, insert, select, true, update
from sqlalchemy.orm import Session

from optbench.results.inputs import still_hold
from optbench.results.jobs import RunState
from optbench.spec.axes.grids import describe
from optbench.spec.catalog.optimizers import stack_family
from optbench.spec.fields import digest
from optbench.spec.plan import PlannedRun
from optbench.spec.revisions import parts_of
from optbench.spec.runs import RunSpec
from optbench.store import chunks
from optbench.store.database import batches, now
from optbench.store.tables import FINISHED, IS_LIVE, IS_QUEUED, JobRow, LinkRow, RunRow

IS_WANTED = exists().where(LinkRow.run_id == RunRow.id, LinkRow.job_id == JobRow.id, IS_LIVE)


def link_runs(session: Session, job: JobRow, planned: Sequence[PlannedRun]) -> None:
    """Add runs to the end of a job."""
    last = select(func.max(LinkRow.position)).where(LinkRow.job_id == job.id)
    start = (session.scalar(last) or 0) + 1
    _link(session, job, dict(enumerate(planned, start)), {})


def relink(
    session: Session, job: JobRow, *which: Any, present: Mapping[str, str] | None = None
) -> None:
    """Point some of a job's links at runs on its present fingerprint that have not failed.

    A plugin's run is reused only where a worker has seen that what it read is still `present`.
    """
    rows = session.execute(
        select(LinkRow.__table__, RunRow.spec, RunRow.fingerprint)
        .join_from(LinkRow, RunRow)
        .where(LinkRow.job_id == job.id, *which)
    ).all()
    planned = {
        row.position: PlannedRun(
            row.workload_index,
            row.label,
            row.config,
            row.varied,
            row.phase,
            RunSpec.model_validate(row.spec),
        )
        for row in rows
    }
    for positions in batches(list(planned)):
        session.connection().execute(
            delete(LinkRow).where(LinkRow.job_id == job.id, LinkRow.position.in_(positions))
        )
    # A run with no fingerprint is this job's alone, and keeps the id that a client may have seen.
    own = {row.position: row.run_id for row in rows if row.fingerprint is None}
    _link(session, job, planned, own, present)
    let_go(session, [row.run_id for row in rows])


def linked_run_ids(session: Session, job: JobRow) -> list[int]:
    return list(session.scalars(select(LinkRow.run_id).where(LinkRow.job_id == job.id)))


def let_go(session: Session, run_ids: Sequence[int], reason: str = "cancelled") -> None:
    """Delete those that no job links to, and cancel those that no live job does.

    Runs in training are left to their worker, who ends up here when it releases them.
    """
    session.flush()
    for some in batches(run_ids):
        is_linked = exists().where(LinkRow.run_id == RunRow.id)
        session.connection().execute(
            delete(RunRow).where(RunRow.id.in_(some), RunRow.lease_id.is_(None), ~is_linked)
        )
        session.connection().execute(
            update(RunRow)
            .where(RunRow.id.in_(some), IS_QUEUED, ~IS_WANTED)
            .values(state="cancelled", stop_reason=reason, released_at=now(session))
        )


def take_up(session: Session, run_ids: Sequence[int]) -> None:
    """Queue again those that were cancelled. They go on from their checkpoints."""
    is_cancelled = RunRow.state == "cancelled"
    for some in batches(run_ids):
        # These kept their points for reading, but not their checkpoints.
        expired = select(RunRow).where(
            RunRow.id.in_(some), is_cancelled, RunRow.steps > RunRow.saved_steps
        )
        forget_progress(session, session.scalars(expired).all())
    _update(session, run_ids, is_cancelled, state="queued", stop_reason=None, attempts=0)


def forget_progress(session: Session, runs: Collection[RunRow]) -> None:
    chunks.discard(session, [run.id for run in runs])
    for run in runs:
        run.checkpoint, run.steps, run.saved_steps, run.totals, run.environment = None, 0, 0, {}, {}
        run.parked_on = None
        run.inputs = None
    session.flush()


def stands_in(run: Any, fingerprint: Any) -> Any:
    """Whether a job may take this run. One that has yet to end needs the code that began it."""
    is_whole = run.state.in_(("succeeded", "diverged"))
    return is_whole | ((run.state != "failed") & (run.fingerprint == fingerprint))


def _link(
    session: Session,
    job: JobRow,
    planned: dict[int, PlannedRun],
    own: dict[int, int],
    present: Mapping[str, str] | None = None,
) -> None:
    specs = {position: run.spec.model_dump(mode="json") for position, run in planned.items()}
    keys = {position: _key(job, run.spec, specs[position]) for position, run in planned.items()}
    asked = {keys[at] for at, run in planned.items() if present is not None or not run.spec.plugins}
    found = _in_cache(session, job, asked, present)
    kept = {
        keys[position]: run_id for position, run_id in own.items() if keys[position] not in found
    }
    if kept:
        session.connection().execute(
            update(RunRow).where(RunRow.id == bindparam("run")).values(fingerprint=job.fingerprint),
            [{"run": run_id, "key": key} for key, run_id in kept.items()],
        )
    ids = kept | {key: run_id for key, (run_id, _) in found.items()}
    take_up(session, list(ids.values()))
    new = {
        key: _new_run(key, planned[position], specs[position], job)
        for position, key in keys.items()
        if key not in ids
    }
    ids |= _insert_runs(session, list(new.values()))
    cached = {key for key, (_, state) in found.items() if state != "cancelled"}
    links = [
        {
            "job_id": job.id,
            "position": position,
            "run_id": ids[keys[position]],
            "cached": keys[position] in cached,
            **{name: value for name, value in run._asdict().items() if name != "spec"},
        }
        for position, run in planned.items()
    ]
    if links:
        session.connection().execute(insert(LinkRow), links)


def _insert_runs(session: Session, rows: list[dict[str, Any]]) -> dict[str, int]:
    """Their ids, by key. Only the holder of the queue's lock adds runs; RETURNING is far slower."""
    if not rows:
        return {}
    newest = session.scalar(select(func.max(RunRow.id))) or 0
    session.connection().execute(insert(RunRow), rows)
    return dict(session.execute(select(RunRow.key, RunRow.id).where(RunRow.id > newest)).all())


def _key(job: JobRow, run: RunSpec, written: dict[str, Any]) -> str:
    revisions = [(job.revisions or {}).get(part, "1") for part in parts_of(run)]
    # One file of a bundle can change what another computes, so its runs are its sender's alone.
    sender = job.owner if job.bundle and run.plugins else None
    return digest([written, revisions, sender])


def _in_cache(
    session: Session, job: JobRow, keys: Collection[str], present: Mapping[str, str] | None
) -> dict[str, tuple[int, RunState]]:
    """For each key, the newest equal run that has finished, or else the one furthest along."""
    if not job.cache or job.fingerprint is None:
        return {}
    query = (
        select(RunRow.key, RunRow.id, RunRow.state, RunRow.inputs)
        .where(stands_in(RunRow, job.fingerprint))
        .where(true() if present is None else RunRow.inputs.is_not(None))
        .order_by(case((RunRow.state.in_(FINISHED), None), else_=RunRow.steps).nulls_last())
        .order_by(RunRow.id)
    )
    return {
        key: (run_id, state)
        for some in batches(list(keys))
        for key, run_id, state, inputs in session.execute(query.where(RunRow.key.in_(some)))
        if still_hold(inputs or {}, present or {})
    }


def _new_run(key: str, run: PlannedRun, spec: dict[str, Any], job: JobRow) -> dict[str, Any]:
    configuration = run.spec.configuration
    workload_key = digest(spec["workload"])
    rate = {name: value for name, value in configuration.hyperparameters.items() if name == "lr"}
    code = [job.bundle, *sorted(run.spec.plugins)] if run.spec.plugins else None
    return {
        "key": key,
        "workload_key": workload_key,
        "stack_key": digest([workload_key, stack_family(configuration), run.spec.timing, code]),
        "fingerprint": job.fingerprint,
        "spec": spec,
        "optimizer": configuration.optimizer,
        "config": describe(configuration.optimizer, rate | run.varied),
        "seed": run.spec.seed,
        # Timing takes a moment whatever the budget, so it adds nothing to a job's progress.
        "budget_steps": 0 if run.spec.timing else run.spec.workload.steps,
    }


def _update(session: Session, run_ids: Sequence[int], *which: Any, **values: Any) -> None:
    for some in batches(run_ids):
        session.connection().execute(
            update(RunRow).where(RunRow.id.in_(some), *which).values(values)
        )
