"""What 0.3.0 adds."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _keep_weights()
    _park_runs()
    _administer()
    _tell_runs_apart()
    _send_code()
    _keep_specs_as_written()


def _administer() -> None:
    whole = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("users", sa.Column("max_devices", whole))
    op.add_column(
        "slots", sa.Column("is_drained", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column(
        "leases", sa.Column("device_type", sa.Text(), nullable=False, server_default="cpu")
    )
    op.add_column(
        "leases", sa.Column("used_seconds", sa.Double(), nullable=False, server_default="0")
    )
    op.create_table(
        "usage",
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("device_type", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("day", "owner", "device_type", name="usage_pkey"),
        sa.ForeignKeyConstraint(["owner"], ["users.name"], "usage_owner_fkey", ondelete="CASCADE"),
    )
    op.create_table(
        "additions",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=False),
        sa.Column("request_digest", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("job_id", "idempotency_key", name="additions_pkey"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], "additions_job_id_fkey", ondelete="CASCADE"
        ),
    )


def _keep_weights() -> None:
    op.add_column("runs", sa.Column("weights", sa.Text()))
    kept = sa.text("weights IS NOT NULL")
    op.create_index(
        "runs_with_weights", "runs", ["weights"], postgresql_where=kept, sqlite_where=kept
    )


def _park_runs() -> None:
    op.add_column("runs", sa.Column("parked_on", sa.Text()))
    parked = sa.text("parked_on IS NOT NULL")
    op.create_index(
        "runs_parked", "runs", ["parked_on"], postgresql_where=parked, sqlite_where=parked
    )


def _tell_runs_apart() -> None:
    op.add_column("jobs", sa.Column("revisions", sa.JSON()))
    op.add_column("runs", sa.Column("inputs", sa.JSON()))


def _send_code() -> None:
    op.add_column(
        "tokens",
        sa.Column("may_send_code", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.add_column("jobs", sa.Column("bundle", sa.Text()))
    op.add_column("jobs", sa.Column("snapshot", sa.Text()))
    op.create_index("jobs_by_bundle", "jobs", ["bundle"])
    op.create_table(
        "bundles",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=False),
        sa.Column("plugins", sa.JSON()),
        sa.Column("due_at", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="bundles_pkey"),
        sa.ForeignKeyConstraint(["owner"], ["users.name"], name="bundles_owner_fkey"),
    )
    op.create_index("bundles_by_due_at", "bundles", ["due_at"])


def _keep_specs_as_written() -> None:
    op.add_column("jobs", sa.Column("written", sa.Text()))
