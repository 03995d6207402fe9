"""Accepting a job, and pinning it to a device and to the workers' code."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from optbench.results.jobs import Job
from optbench.spec.catalog.plugins import ACCEPTS_CODE
from optbench.spec.fields import digest
from optbench.spec.job import job_spec_of
from optbench.spec.limits import Limits
from optbench.spec.plan import Plan, PlannedRun, make_plan
from optbench.spec.runs import (
    BatchedWorkload,
    Configuration,
    DeviceType,
    Group,
    ModelWorkload,
    RunSpec,
)
from optbench.store.accounts.users import Caller
from optbench.store.bundles import offered_by
from optbench.store.database import Database, now
from optbench.store.errors import Conflict, TooMany
from optbench.store.queue.job_state import settle
from optbench.store.queue.links import link_runs
from optbench.store.queue.slots import best_slot, live_slots
from optbench.store.reads.catalog import catalog_in
from optbench.store.reads.jobs import PRIORITIES, describe, plan_of
from optbench.store.tables import IS_LIVE, JobRow, MarkRow, SlotRow


def new_job_id() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Submission:
    owner: str
    document: Any
    idempotency_key: str | None = None
    job_id: str = field(default_factory=new_job_id)
    attended_for: float | None = None
    """Cancel the job unless `attend` is called within this many seconds."""
    text: str | None = None
    """What `document` was read from."""
    may_send_code: bool = False


def submit(db: Database, submission: Submission, limits: Limits) -> Job:
    """Commit the job and its first runs. Raises SpecError, and then stores nothing."""
    if submission.idempotency_key:
        # Before planning: the answer to a repeat must not depend on which workers are up now.
        with db.read() as session:
            if earlier := _earlier(session, submission):
                return describe(session, [earlier])[0]
    if bundle := job_spec_of(submission.document).bundle:
        Caller(submission.owner, may_send_code=submission.may_send_code).require_code_right()
    with db.read() as session:
        catalog = catalog_in(session, submission.job_id, bundle)
        catalog.withheld.update(plugin_names_of(session, submission.owner))
    plan, planned = make_plan(submission.document, catalog, limits)
    with db.change_queue() as session:
        job = _earlier(session, submission)
        if job is None:
            require_room(session, submission.owner, plan.runs, limits)
            job = _new_job(session, submission, plan)
            start(session, job, plan, planned)
        return describe(session, [job])[0]


def start(session: Session, job: JobRow, plan: Plan, planned: Sequence[PlannedRun]) -> None:
    """Give a job that has no runs its first stage, on the code that workers have now."""
    set_plan(job, plan)
    job.phase = planned[0].phase
    session.add(job)
    session.flush()
    marks = {("tag", tag) for tag in plan.spec.tags}
    if job.bundle:
        offered_by(session, job.bundle)  # under the lock, as it may just have been deleted
        marks |= {("plugin", ACCEPTS_CODE)}
    else:
        marks |= {("plugin", source) for run in planned for source in run.spec.plugins}
    marks |= {("plugin_name", name) for run in planned for name in _plugin_names_in(run.spec)}
    marks |= {("dataset", workload.dataset.name) for workload in plan.model_workloads}
    session.execute(delete(MarkRow).where(MarkRow.job_id == job.id))
    session.add_all(MarkRow(job_id=job.id, kind=kind, value=value) for kind, value in marks)
    if slot := slot_to_pin(session, job, plan):
        pin(job, slot)
    link_runs(session, job, planned)
    settle(session, job)


def set_plan(job: JobRow, plan: Plan) -> None:
    job.plan = plan.model_dump(mode="json")
    job.spec = job.plan.pop("spec")
    job.runs, job.steps = plan.runs, plan.steps


def pin(job: JobRow, slot: SlotRow) -> None:
    job.device, job.fingerprint = slot.device_type, slot.fingerprint
    job.revisions = slot.inventory.get("revisions")


def slot_to_pin(session: Session, job: JobRow, plan: Plan | None = None) -> SlotRow | None:
    """A pinned device stays: a job for a GPU must not slip to the CPU during a reboot."""
    plan = plan or plan_of(job)
    has_model = any(isinstance(each.workload, BatchedWorkload) for each in plan.workloads)
    devices: list[DeviceType] = ["cuda", "cpu"] if has_model else ["cpu", "cuda"]
    slots, plugins = live_slots(session, job.id), needed_plugins(session, job)
    return best_slot(slots, [job.device] if job.device else devices, plugins)


def needed_plugins(session: Session, job: JobRow) -> set[str]:
    return set(
        session.scalars(
            select(MarkRow.value).where(MarkRow.job_id == job.id, MarkRow.kind == "plugin")
        )
    )


def plugin_names_of(session: Session, owner: str) -> Sequence[str]:
    """Whoever has trained their own `Muon` does not mean the built-in when its file is absent."""
    names = select(MarkRow.value).join(JobRow).distinct()
    return session.scalars(names.where(MarkRow.kind == "plugin_name", JobRow.owner == owner)).all()


def require_room(session: Session, owner: str, runs: int, limits: Limits) -> None:
    unfinished = select(func.sum(JobRow.runs - JobRow.finished_runs)).where(
        JobRow.owner == owner, IS_LIVE
    )
    queued = int(session.scalar(unfinished) or 0)
    if queued + runs > limits.max_queued_runs:
        raise TooMany(
            f"{runs:,} more runs beside your {queued:,} queued ones would pass the limit of "
            f"{limits.max_queued_runs:,} (OPTBENCH_MAX_QUEUED_RUNS); wait, or cancel a job"
        )


def _plugin_names_in(run: RunSpec) -> set[str]:
    takers: list[Configuration | Group] = [run.configuration, *run.configuration.groups.values()]
    names = {each.optimizer for each in takers if each.source and each.optimizer}
    model = run.workload.model if isinstance(run.workload, ModelWorkload) else None
    return names | {model.name} if model and model.source else names


def _earlier(session: Session, submission: Submission) -> JobRow | None:
    if submission.idempotency_key is None:
        return None
    job = session.scalar(
        select(JobRow).filter_by(owner=submission.owner, idempotency_key=submission.idempotency_key)
    )
    if job and job.request_digest != digest(submission.document):
        raise Conflict(f"this Idempotency-Key made job {job.id} from another spec; use a new key")
    return job


def _new_job(session: Session, submission: Submission, plan: Plan) -> JobRow:
    return JobRow(
        id=submission.job_id,
        owner=submission.owner,
        name=plan.spec.name,
        written=submission.text or json.dumps(submission.document),
        idempotency_key=submission.idempotency_key,
        request_digest=digest(submission.document),
        priority=PRIORITIES.index(plan.spec.priority),
        cache=plan.spec.cache,
        bundle=plan.spec.bundle,
        state="queued",
        device=None if plan.spec.device == "auto" else plan.spec.device,
        allowed_seconds=plan.spec.time_limit_seconds,
        created_at=now(session),
        attended_until=submission.attended_for and now(session) + submission.attended_for,
    )
