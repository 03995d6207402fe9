"""What an owner can do to a job: cancel, retry, add seeds, delete."""

from typing import Any

from sqlalchemy import delete, insert, literal, select, update
from sqlalchemy.orm import Session

from optbench.results.jobs import LIVE, Job
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.errors import SpecError
from optbench.spec.fields import digest
from optbench.spec.limits import Limits
from optbench.spec.plan import Plan, counted, fresh_seeds, make_plan
from optbench.spec.runs import ProblemWorkload
from optbench.store.accounts.users import Caller
from optbench.store.database import Database, now
from optbench.store.errors import Conflict, Forbidden
from optbench.store.queue.job_state import end, settle
from optbench.store.queue.links import let_go, link_runs, linked_run_ids, relink, take_up
from optbench.store.queue.pins import has_changed_input
from optbench.store.queue.slots import live_slots, plugins_of
from optbench.store.queue.submissions import (
    needed_plugins,
    new_job_id,
    plugin_names_of,
    require_room,
    set_plan,
    start,
)
from optbench.store.reads.catalog import catalog_in
from optbench.store.reads.jobs import describe, find_job, plan_of
from optbench.store.reads.runs import job_runs
from optbench.store.tables import IS_LIVE, AdditionRow, JobRow, LinkRow, MarkRow, RunRow
from optbench.tuning.stages import more_seeds


def cancel(db: Database, caller: Caller, job_id: str) -> Job:
    """A job that has ended stays as it is."""
    with db.change_queue() as session:
        job = own_job(session, caller, job_id)
        if job.state in LIVE:
            end(session, job, "cancelled")
        return describe(session, [job])[0]


def delete_job(db: Database, caller: Caller, job_id: str) -> None:
    with db.change_queue() as session:
        job = own_job(session, caller, job_id)
        run_ids = linked_run_ids(session, job)
        session.execute(delete(JobRow).where(JobRow.id == job.id))
        let_go(session, run_ids)


def retry(db: Database, caller: Caller, job_id: str, limits: Limits) -> Job:
    """Train what failed or was cancelled. If its code or an input has changed, start over."""
    with db.change_queue() as session:
        job = _job_to_train(session, caller, job_id)
        outdated = has_changed_input(session, job) or _is_outdated(session, job)
        if job.state == "succeeded" or (job.state in LIVE and not outdated):
            raise Conflict(f"job {job.id} is {job.state}, so there is nothing to retry")
        if outdated:
            start_over(session, job, job.spec, limits, keep=bool(job.finished_steps))
        else:
            _reopen(session, job, job.runs - job.finished_runs + job.failed_runs, limits)
            _go_on(session, job)
        return describe(session, [job])[0]


def add_seeds(
    db: Database,
    caller: Caller,
    job_id: str,
    asked: int | list[int],
    limits: Limits,
    idempotency_key: str | None = None,
) -> Job:
    with db.change_queue() as session:
        job = _job_to_train(session, caller, job_id)
        if idempotency_key and _is_repeat(session, job, idempotency_key, digest(asked)):
            return describe(session, [job])[0]
        if job.state != "succeeded":
            raise Conflict(f"job {job.id} is {job.state}; seeds are added once it has succeeded")
        if _is_outdated(session, job):
            raise Conflict(
                f"no worker has the code that trained job {job.id}; submit it again with more seeds"
            )
        plan = plan_of(job)
        seeds = _new_seeds(asked, plan.seeds + plan.search_seeds, limits)
        every = plan.seeds + seeds
        plan = counted(
            plan.model_copy(
                update={"seeds": every, "spec": plan.spec.model_copy(update={"seeds": every})}
            )
        )
        limits.require("max_runs", plan.runs, "seeds", "add fewer")
        if not (planned := more_seeds(plan, job_runs(session, job), seeds)):
            raise SpecError("seeds", "nothing in this job depends on a seed")
        _reopen(session, job, len(planned), limits)
        set_plan(job, plan)
        job.phase = "final"
        link_runs(session, job, planned)
        settle(session, job)
        return describe(session, [job])[0]


def attend(db: Database, job_id: str, seconds: float) -> None:
    """Say that the terminal which owns this job is still there."""
    with db.write() as session:
        session.execute(
            update(JobRow)
            .where(JobRow.id == job_id, IS_LIVE)
            .values(attended_until=now(session) + seconds)
        )


def own_job(session: Session, caller: Caller, job_id: str) -> JobRow:
    job = find_job(session, job_id)
    if job.owner != caller.name and not caller.is_admin:
        raise Forbidden(f"job {job.id} is {job.owner}'s; ask them, or an admin")
    return job


def _job_to_train(session: Session, caller: Caller, job_id: str) -> JobRow:
    if (job := own_job(session, caller, job_id)).bundle:
        caller.require_code_right()
    return job


def _is_repeat(session: Session, job: JobRow, key: str, request: str) -> bool:
    """Notes a new key, which a refusal then forgets with the rest of its transaction."""
    if (earlier := session.get(AdditionRow, (job.id, key))) is None:
        session.add(AdditionRow(job_id=job.id, idempotency_key=key, request_digest=request))
    elif earlier.request_digest != request:
        raise Conflict(f"this Idempotency-Key added other seeds to job {job.id}; use a new key")
    return earlier is not None


def _new_seeds(asked: int | list[int], used: list[int], limits: Limits) -> list[int]:
    if isinstance(asked, int):
        limits.require("max_runs", asked, "seeds", "add fewer")
        return fresh_seeds(asked, used)
    if repeated := set(asked) & set(used):
        raise SpecError(
            "seeds", f"this job has used seed {min(repeated)}; give new ones, or a count"
        )
    return asked


def _is_outdated(session: Session, job: JobRow) -> bool:
    """Workers for its device are running, and none of them has its code."""
    plugins = needed_plugins(session, job)
    slots = [slot for slot in live_slots(session) if job.device in (None, slot.device_type)]
    if job.bundle:  # With none that accepts code, it only has to wait for one.
        slots = [slot for slot in slots if plugins_of(slot).accepts_code]
    return bool(slots) and not any(
        job.fingerprint in (None, slot.fingerprint) and plugins <= plugins_of(slot).sources
        for slot in slots
    )


def _reopen(session: Session, job: JobRow, runs: int, limits: Limits) -> None:
    require_room(session, job.owner, runs, limits)
    if allowance := plan_of(job).spec.time_limit_seconds:
        job.allowed_seconds = job.device_seconds + allowance
    job.state, job.error, job.finished_at = "queued", None, None


def _go_on(session: Session, job: JobRow) -> None:
    has_failed = RunRow.state == "failed"
    phases = (
        select(LinkRow.phase).join_from(LinkRow, RunRow).where(LinkRow.job_id == job.id, has_failed)
    )
    job.phase = session.scalar(phases.order_by(LinkRow.position).limit(1)) or job.phase
    relink(session, job, has_failed)
    take_up(session, linked_run_ids(session, job))
    settle(session, job)


def start_over(session: Session, job: JobRow, document: Any, limits: Limits, keep: bool) -> None:
    """A comparison across two versions of the code would not be fair, so nothing is mixed.

    With `keep`, what the old code produced becomes a job of its own.
    """
    catalog = catalog_in(session, bundle=job.bundle)
    catalog.withheld.update(plugin_names_of(session, job.owner))
    if absent := not_offered(plan_of(job), catalog):
        raise Conflict(
            f"no running worker offers {min(absent)!r}; start one with its plugin, and retry then"
            + catalog.why_broken
        )
    plan, planned = make_plan(document, catalog, limits)
    old_run_ids = linked_run_ids(session, job)
    if job.state in LIVE:
        end(session, job, "cancelled")
    if keep:
        _keep_results(session, job)
    session.execute(delete(LinkRow).where(LinkRow.job_id == job.id))
    _reopen(session, job, plan.runs, limits)
    job.started_at = None
    start(session, job, plan, planned)
    let_go(session, old_run_ids)


def not_offered(plan: Plan, catalog: Catalog) -> set[str]:
    """By their exact names: an absent plugin's `Lion` must not turn into the built-in `lion`."""
    absent = {entry.optimizer for entry in plan.entries} - catalog.optimizers.keys()
    for workload in plan.model_workloads:
        absent |= {workload.model.name} - catalog.models.keys()
        absent |= {workload.dataset.name} - catalog.datasets.keys()
    workloads = (each.workload for each in plan.workloads)
    problems = {each.name for each in workloads if isinstance(each, ProblemWorkload)}
    return absent | (problems - catalog.problems.keys())


def _keep_results(session: Session, job: JobRow) -> None:
    copied = {column.name: getattr(job, column.name) for column in JobRow.__table__.c}
    own = {"id": new_job_id(), "name": f"{job.name[:180]} (earlier code)", "idempotency_key": None}
    session.add(JobRow(**copied | own))
    session.flush()
    session.execute(update(LinkRow).where(LinkRow.job_id == job.id).values(job_id=own["id"]))
    marks = select(literal(own["id"]), MarkRow.kind, MarkRow.value).where(MarkRow.job_id == job.id)
    session.execute(insert(MarkRow).from_select(["job_id", "kind", "value"], marks))
