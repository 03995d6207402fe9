"""Series, packed into rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, delete, insert, select
from sqlalchemy.orm import Session

from optbench.results.progress import Points, RunProgress
from optbench.store.database import batches
from optbench.store.tables import ChunkRow


def append(session: Session, fence: int, progress: Mapping[int, RunProgress]) -> None:
    rows = [
        {"run_id": run_id, "name": name, "fence": fence, **_pack(points)}
        for run_id, run in progress.items()
        for name, points in run.series.items()
        if len(points.step)
    ]
    if rows:
        session.connection().execute(insert(ChunkRow), rows)


def discard(session: Session, run_ids: Sequence[int], fence: int | None = None) -> None:
    """Drop what one lease wrote for these runs, or else all of their points."""
    under = [] if fence is None else [ChunkRow.fence == fence]
    for some in batches(run_ids):
        session.connection().execute(delete(ChunkRow).where(ChunkRow.run_id.in_(some), *under))


def names(session: Session, run_ids: Sequence[int]) -> list[str]:
    query = select(ChunkRow.name).distinct()
    return sorted(
        {
            name
            for some in batches(run_ids)
            for name in session.scalars(query.where(ChunkRow.run_id.in_(some)))
        }
    )


def read(
    session: Session,
    run_ids: Sequence[int],
    name: str,
    start: int | None = None,
    stop: int | None = None,
) -> dict[int, Points]:
    """One series of each run that has it, from step `start` to step `stop`, both included."""
    wanted: list[ColumnElement[bool]] = [ChunkRow.name == name]
    if start is not None:
        wanted.append(ChunkRow.last_step >= start)
    if stop is not None:
        wanted.append(ChunkRow.first_step <= stop)
    stretches = defaultdict(list)
    for some in batches(run_ids):
        query = (
            select(ChunkRow.__table__)
            .where(ChunkRow.run_id.in_(some), *wanted)
            .order_by(ChunkRow.run_id, ChunkRow.fence, ChunkRow.first_step)
        )
        for row in session.execute(query):
            stretches[row.run_id].append(_unpack(row, start, stop))
    return {run_id: join(parts) for run_id, parts in stretches.items()}


def join(stretches: Iterable[Points]) -> Points:
    steps, values = zip(*stretches, strict=True)
    return Points(np.concatenate(steps), np.concatenate(values))


def _pack(points: Points) -> dict[str, Any]:
    first, last, size = int(points.step[0]), int(points.step[-1]), points.value.itemsize
    values = points.value.astype(f"<f{size}").tobytes()
    is_dense = last - first + 1 == len(points.step)
    is_constant = values == values[:size] * len(points.step)
    return {
        "first_step": first,
        "last_step": last,
        "value_bytes": size,
        "steps": None if is_dense else points.step.astype("<u4").tobytes(),
        "values": values[:size] if is_constant else values,
    }


def _unpack(row: Any, start: int | None, stop: int | None) -> Points:
    """Cut before it is spread out: a fast run's slice may hold millions of points."""
    first = max(row.first_step, start or 0)
    last = row.last_step if stop is None else min(row.last_step, stop)
    if row.steps is None:
        steps, skipped = np.arange(first, last + 1), first - row.first_step
    else:
        stored = np.frombuffer(row.steps, "<u4")
        skipped, end = np.searchsorted(stored, first), np.searchsorted(stored, last, side="right")
        steps = stored[skipped:end].astype(np.int64)
    values = np.frombuffer(row.values, f"<f{row.value_bytes}")
    is_constant = len(values) == 1
    return Points(
        steps, values.repeat(len(steps)) if is_constant else values[skipped:][: len(steps)]
    )
