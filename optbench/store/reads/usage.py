"""Who has used the devices, and when."""

from datetime import date, timedelta

from sqlalchemy import select

from optbench.results.admin import Period, Usage, UsageQuery
from optbench.store.accounts.users import find_user
from optbench.store.database import Database
from optbench.store.tables import UsageRow, UserRow


def read_usage(db: Database, asked: UsageQuery) -> list[Usage]:
    """By period, then user. With no periods, also those who have used nothing."""
    days = select(UsageRow).where(
        UsageRow.day.between(asked.since or date.min, asked.until or date.max)
    )
    with db.read() as session:
        users = [find_user(session, asked.user)] if asked.user else session.scalars(select(UserRow))
        caps = {user.name: user.max_devices for user in users}
        rows = session.scalars(days.where(UsageRow.owner.in_(caps))).all()
    totals: dict[tuple[date | None, str], dict[str, float]] = {
        (None, user): {} for user in caps if asked.by is None
    }
    for row in rows:
        seconds = totals.setdefault((_start(row.day, asked.by), row.owner), {})
        seconds[row.device_type] = seconds.get(row.device_type, 0) + row.seconds
    return [
        Usage(
            period=period,
            user=user,
            gpu_seconds=seconds.get("cuda", 0),
            cpu_seconds=seconds.get("cpu", 0),
            max_devices=caps[user],
        )
        for (period, user), seconds in sorted(totals.items())
    ]


def _start(day: date, period: Period | None) -> date | None:
    starts = {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1)}
    return starts[period] if period else None
