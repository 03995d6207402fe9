"""The tables. Times are seconds since 1970 on the database's clock."""

from datetime import date
from typing import Any, ClassVar, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    CheckConstraint,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    Text,
    UniqueConstraint,
    false,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from optbench.results.jobs import JobState, RunState
from optbench.spec.plan import Phase
from optbench.spec.runs import DeviceType

Json = dict[str, Any]


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "fk": "%(table_name)s_%(column_0_name)s_fkey",
            "uq": "%(table_name)s_%(column_0_N_name)s_key",
            "ix": "%(table_name)s_by_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: BigInteger().with_variant(Integer, "sqlite"),
        float: Double,
        str: Text,
        Literal: Text,
        Json: JSON(none_as_null=True),
    }


def _partial_index(name: str, *columns: Any, where: str) -> Index:
    return Index(name, *columns, postgresql_where=text(where), sqlite_where=text(where))


def _belongs_to(column: str, **options: Any) -> Any:
    return mapped_column(ForeignKey(column, ondelete="CASCADE"), **options)


# An id that was once handed out is never used again.
_NO_REUSE = {"sqlite_autoincrement": True}


class DeploymentRow(Table):
    """One row, which ties this database to its artifact store."""

    __tablename__ = "deployment"

    id: Mapped[str] = mapped_column(primary_key=True)
    has_artifacts: Mapped[bool]


class UserRow(Table):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    device_seconds: Mapped[float] = mapped_column(default=0)
    usage: Mapped[float] = mapped_column(default=0)  # decayed device-seconds, as of `usage_at`
    usage_at: Mapped[float] = mapped_column(default=0)
    max_devices: Mapped[int | None]


class UsageRow(Table):
    """A user's device time on one day. It outlives their jobs."""

    __tablename__ = "usage"

    day: Mapped[date] = mapped_column(primary_key=True)  # in UTC
    owner: Mapped[str] = _belongs_to("users.name", primary_key=True)
    device_type: Mapped[DeviceType] = mapped_column(primary_key=True)
    seconds: Mapped[float]


class TokenRow(Table):
    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    owner: Mapped[str] = _belongs_to("users.name")
    is_admin: Mapped[bool]
    may_send_code: Mapped[bool] = mapped_column(server_default=false())
    created_at: Mapped[float]


class SessionRow(Table):
    """A browser that has signed in."""

    __tablename__ = "sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)  # of its cookie
    token_id: Mapped[str] = _belongs_to("tokens.id")
    form_key: Mapped[str]
    expires_at: Mapped[float]


class JobRow(Table):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("owner", "idempotency_key"),
        Index("jobs_newest", "created_at", "id"),
        _partial_index("jobs_live", "owner", "priority", "created_at", where="finished_at IS NULL"),
        _partial_index(
            "jobs_claimable",
            "fingerprint",
            "owner",
            "priority",
            "created_at",
            where="finished_at IS NULL",
        ),
        _partial_index("jobs_attended", "attended_until", where="attended_until IS NOT NULL"),
        CheckConstraint(
            "(state IN ('queued', 'running')) = (finished_at IS NULL)", name="live_until_finished"
        ),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    owner: Mapped[str] = mapped_column(ForeignKey("users.name"))
    name: Mapped[str]
    spec: Mapped[Json] = mapped_column(deferred=True)
    written: Mapped[str | None] = mapped_column(deferred=True)  # the spec, before any default
    plan: Mapped[Json] = mapped_column(deferred=True)  # without its spec
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str | None]
    priority: Mapped[int]  # the lowest goes first
    cache: Mapped[bool]
    state: Mapped[JobState]
    phase: Mapped[Phase]
    error: Mapped[str | None]
    device: Mapped[DeviceType | None]
    fingerprint: Mapped[str | None]
    revisions: Mapped[Json | None] = mapped_column(deferred=True)  # by part, of that fingerprint
    bundle: Mapped[str | None] = mapped_column(index=True)
    snapshot: Mapped[str | None]  # a bundle that only records the plugins it was run with
    device_seconds: Mapped[float] = mapped_column(default=0)
    allowed_seconds: Mapped[float | None]
    trained_steps: Mapped[int] = mapped_column(default=0)
    revision: Mapped[int] = mapped_column(default=0)
    # Counted whenever a slice ends, so that a list of jobs reads no runs.
    runs: Mapped[int] = mapped_column(default=0)
    finished_runs: Mapped[int] = mapped_column(default=0)
    diverged_runs: Mapped[int] = mapped_column(default=0)
    failed_runs: Mapped[int] = mapped_column(default=0)
    cached_runs: Mapped[int] = mapped_column(default=0)
    steps: Mapped[int] = mapped_column(default=0)
    finished_steps: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[float]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    attended_until: Mapped[float | None]  # set while a terminal owns it; cancelled after


class AdditionRow(Table):
    """Seeds were added to a job under this Idempotency-Key."""

    __tablename__ = "additions"

    job_id: Mapped[str] = _belongs_to("jobs.id", primary_key=True)
    idempotency_key: Mapped[str] = mapped_column(primary_key=True)
    request_digest: Mapped[str]


class MarkRow(Table):
    """What a job is tagged with, what a worker needs for it, and what its plugins have read."""

    __tablename__ = "marks"
    __table_args__ = (Index("marks_by_value", "kind", "value"),)

    job_id: Mapped[str] = _belongs_to("jobs.id", primary_key=True)
    kind: Mapped[Literal["tag", "plugin", "plugin_name", "dataset", "input"]] = mapped_column(
        primary_key=True
    )
    value: Mapped[str] = mapped_column(primary_key=True)


class SlotRow(Table):
    """One device of a worker process."""

    __tablename__ = "slots"

    name: Mapped[str] = mapped_column(primary_key=True)
    seat: Mapped[str]  # slots that share a seat take turns on one device
    only_job: Mapped[str | None]
    device: Mapped[str]
    device_type: Mapped[DeviceType]
    fingerprint: Mapped[str]
    inventory: Mapped[Json] = mapped_column(deferred=True)
    obstacle: Mapped[str | None]
    is_drained: Mapped[bool] = mapped_column(server_default=false())
    missing_data: Mapped[Json] = mapped_column(default=dict)  # the cause, by data set
    started_at: Mapped[float]
    seen_at: Mapped[float]
    expires_at: Mapped[float]


class LeaseRow(Table):
    """A slot's hold on some runs for one slice. Its id is the fencing token."""

    __tablename__ = "leases"
    __table_args__ = (_NO_REUSE,)

    id: Mapped[int] = mapped_column(primary_key=True)
    seat: Mapped[str] = mapped_column(unique=True)
    job_id: Mapped[str]  # no foreign key: a lease outlives a deleted job by a moment
    owner: Mapped[str]
    device_type: Mapped[DeviceType] = mapped_column(server_default="cpu")
    charged_seconds: Mapped[float]
    used_seconds: Mapped[float] = mapped_column(server_default="0")  # as of `renewed_at`
    reports: Mapped[int] = mapped_column(default=0)
    started_at: Mapped[float]
    renewed_at: Mapped[float]
    expires_at: Mapped[float]


class RunRow(Table):
    __tablename__ = "runs"
    __table_args__ = (
        _partial_index("runs_held", "lease_id", where="lease_id IS NOT NULL"),
        _partial_index("runs_parked", "parked_on", where="parked_on IS NOT NULL"),
        _partial_index("runs_saved", "released_at", where="checkpoint IS NOT NULL"),
        _partial_index("runs_with_weights", "weights", where="weights IS NOT NULL"),
        CheckConstraint("(state = 'running') = (lease_id IS NOT NULL)", name="held_while_running"),
        _NO_REUSE,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(index=True)  # equal for equal specs on equal revisions
    workload_key: Mapped[str] = mapped_column(index=True)
    stack_key: Mapped[str]
    fingerprint: Mapped[str | None]
    spec: Mapped[Json]
    optimizer: Mapped[str]
    config: Mapped[str]
    seed: Mapped[int]
    budget_steps: Mapped[int]
    state: Mapped[RunState] = mapped_column(default="queued")
    stop_reason: Mapped[str | None]
    error: Mapped[str | None]
    steps: Mapped[int] = mapped_column(default=0)
    totals: Mapped[Json] = mapped_column(default=dict)  # summary, cost and skipped steps
    environment: Mapped[Json] = mapped_column(default=dict)
    inputs: Mapped[Json | None] = mapped_column(deferred=True)  # hashes of what its plugins read
    checkpoint: Mapped[Json | None]
    saved_steps: Mapped[int] = mapped_column(default=0)
    weights: Mapped[str | None]  # their key in the artifact store
    lease_id: Mapped[int | None] = mapped_column(ForeignKey("leases.id"))
    attempts: Mapped[int] = mapped_column(default=0)  # failures since the last checkpoint
    parked_on: Mapped[str | None]  # the slot in whose memory it waits, for want of a checkpoint
    widest: Mapped[int | None]  # a wider stack ran out of memory
    released_at: Mapped[float | None]


class LinkRow(Table):
    """A run's place in a job."""

    __tablename__ = "links"
    __table_args__ = (
        _partial_index("links_open", "job_id", "position", where="closed_in IS NULL"),
    )

    job_id: Mapped[str] = _belongs_to("jobs.id", primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    workload_index: Mapped[int]
    label: Mapped[str]
    config: Mapped[str]
    varied: Mapped[Json]
    phase: Mapped[Phase]
    cached: Mapped[bool]
    closed_in: Mapped[int | None]  # the job's revision when it saw the run end

    run: Mapped[RunRow] = relationship(lazy="raise")


class ChunkRow(Table):
    """A packed stretch of one series, written under one lease."""

    __tablename__ = "chunks"

    run_id: Mapped[int] = _belongs_to("runs.id", primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    fence: Mapped[int] = mapped_column(primary_key=True)
    first_step: Mapped[int] = mapped_column(primary_key=True)
    last_step: Mapped[int]
    value_bytes: Mapped[int] = mapped_column(SmallInteger)
    steps: Mapped[bytes | None]  # little-endian uint32; none where no step is left out
    values: Mapped[bytes]  # little-endian floats; a single one where all are equal


class UploadRow(Table):
    __tablename__ = "uploads"

    name: Mapped[str] = mapped_column(primary_key=True)  # in lower case
    owner: Mapped[str] = mapped_column(ForeignKey("users.name"))
    info: Mapped[Json]
    created_at: Mapped[float]


class BundleRow(Table):
    """Code that was sent with a job. Its files are in the artifact store."""

    __tablename__ = "bundles"

    id: Mapped[str] = mapped_column(primary_key=True)  # the hash of its content
    owner: Mapped[str] = mapped_column(ForeignKey("users.name"))
    size: Mapped[int]
    sent_at: Mapped[float]
    plugins: Mapped[Json | None] = mapped_column(deferred=True)  # what a trainer found in it
    due_at: Mapped[float | None] = mapped_column(index=True)  # when to inspect it; none once done


# Spelled out, not bound as parameters, so that a prepared statement can use the partial indexes.
IS_QUEUED = text("runs.state = 'queued'")
IS_LIVE = JobRow.finished_at.is_(None)
IS_OPEN = LinkRow.closed_in.is_(None)
FINISHED: tuple[RunState, ...] = ("succeeded", "diverged", "failed")
