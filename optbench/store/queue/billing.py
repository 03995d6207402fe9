"""The device time that a lease has used, and who pays for it."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, case, select
from sqlalchemy.orm import Session

from optbench.store.accounts.users import charge
from optbench.store.database import now
from optbench.store.tables import JobRow, LeaseRow, UsageRow

# A holder that trains renews its lease every second. The rest of a longer silence is a laptop's
# sleep, a frozen process or a dead one.
LONGEST_BILLED_SILENCE = 3.0


def used_by(moment: Any) -> ColumnElement[float]:
    """A lease's seconds up to this moment, in SQL."""
    silence = moment - LeaseRow.renewed_at
    billed = case(
        (silence > LONGEST_BILLED_SILENCE, LONGEST_BILLED_SILENCE),
        (silence > 0, silence),
        else_=0.0,
    )
    return LeaseRow.used_seconds + billed


def bill(session: Session, lease: LeaseRow, job: JobRow | None) -> None:
    """As the lease ends, under the queue's lock."""
    seconds = session.scalars(select(used_by(now(session))).where(LeaseRow.id == lease.id)).one()
    charge(session, lease.owner, seconds - lease.charged_seconds).device_seconds += seconds
    if job:
        job.device_seconds += seconds
    day = datetime.fromtimestamp(now(session), UTC).date()
    key = {"day": day, "owner": lease.owner, "device_type": lease.device_type}
    daily = session.get(UsageRow, key) or UsageRow(**key, seconds=0)
    daily.seconds += seconds
    session.add(daily)
