"""What 0.3.0 adds."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _keep_weights()


def _keep_weights() -> None:
    op.add_column("runs", sa.Column("weights", sa.Text()))
    kept = sa.text("weights IS NOT NULL")
    op.create_index(
        "runs_with_weights", "runs", ["weights"], postgresql_where=kept, sqlite_where=kept
    )
