"""What the analysis makes of stored runs."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from sqlalchemy import exists, func, select

from optbench.analysis import curves, leaderboard
from optbench.analysis.series import nullable, thin, windows
from optbench.analysis.verdict import comparison
from optbench.results.comparison import Comparison
from optbench.results.curves import CurveQuery, Curves
from optbench.results.jobs import LIVE, JobRun, Page, Series, TrainedWorkload
from optbench.results.leaderboard import Leaderboard
from optbench.results.progress import Points
from optbench.spec.errors import unknown
from optbench.spec.plan import Plan
from optbench.spec.runs import Configuration, RunSpec
from optbench.store.chunks import join
from optbench.store.database import Database
from optbench.store.errors import Conflict, NotFound
from optbench.store.reads.jobs import find_job, plan_of
from optbench.store.reads.runs import get_run, read_series, remembered_job_runs, series_names
from optbench.store.tables import LinkRow, RunRow

_HAS_RESULT = RunRow.state.in_(("succeeded", "diverged")) & (RunRow.budget_steps > 0)
_IS_FINAL = exists().where(LinkRow.run_id == RunRow.id, LinkRow.phase == "final")


def read_plan(db: Database, job_id: str) -> Plan:
    with db.read() as session:
        return plan_of(find_job(session, job_id))


def read_results(db: Database, job_id: str) -> tuple[Plan, list[JobRun]]:
    with db.read() as session:
        job = find_job(session, job_id)
        return plan_of(job), remembered_job_runs(session, job)


def read_comparison(
    db: Database, job_id: str, metric: str | None = None, baseline: str | None = None
) -> Comparison:
    return comparison.compare(*read_results(db, job_id), partial(read_series, db), metric, baseline)


def read_joint_comparison(
    db: Database, job_ids: Sequence[str], metric: str | None, baseline: str | None
) -> Comparison:
    with db.read() as session:
        found = [find_job(session, job_id) for job_id in job_ids]
        if live := next((job for job in found if job.state in LIVE), None):
            raise Conflict(f"job {live.id} is {live.state}; compare it once it has ended")
        jobs = {job.id: (plan_of(job), remembered_job_runs(session, job)) for job in found}
    return comparison.compare_jobs(jobs, partial(read_series, db), metric, baseline)


def read_curves(db: Database, job_id: str, query: CurveQuery) -> Curves:
    plan, runs = read_results(db, job_id)
    found = curves.curves(plan, runs, partial(read_series, db), query)
    # While a job trains, a series that is missing may yet appear.
    if not found.curves and not any(run.state in LIVE for run in runs):
        names = series_names(db, [run.id for run in runs])
        if names and query.series not in names:
            raise NotFound(unknown("series", query.series, names))
    return found


def read_stretches(
    db: Database,
    run_id: str,
    name: str,
    start: int | None,
    stop: int | None,
    max_points: int | None,
) -> tuple[Iterable[Points], bool]:
    """One series, read as it is consumed, and whether it was thinned. A bad name raises here."""
    run = get_run(db, run_id)
    if name not in (names := series_names(db, [run.id])):
        raise NotFound(
            unknown("series", name, names) if names else f"run {run.id} has no series yet"
        )

    def exact() -> Iterator[Points]:
        for window in windows(run.steps, start, stop):
            yield from read_series(db, [run.id], name, *window).values()
        get_run(db, run.id)  # a run deleted meanwhile breaks the answer, not just shortens it

    if max_points is None or (max_points > run.steps and run.state not in LIVE):
        return exact(), False
    parts = [(thin(points, max_points), len(points.step)) for points in exact()]
    if not parts:
        return [], False
    kept = thin(join(points for points, _ in parts), max_points)
    return [kept], len(kept.step) < sum(size for _, size in parts)


def read_one_series(
    db: Database, run_id: str, name: str, start: int | None, stop: int | None, max_points: int
) -> Series:
    stretches, is_thinned = read_stretches(db, run_id, name, start, stop, max_points)
    series = Series(name=name, step=[], value=[], downsampled=is_thinned)
    for step, value in stretches:
        series.step += step.tolist()
        series.value += nullable(value)
    return series


def list_workloads(db: Database, limit: int, cursor: str | None) -> Page[TrainedWorkload]:
    """Those that have a leaderboard, the most recently trained first."""
    newest = func.max(RunRow.id).label("newest")
    groups = (
        select(newest, func.count().label("runs"))
        .where(_HAS_RESULT)
        .group_by(RunRow.workload_key)
        .having(func.count().filter(_IS_FINAL) > 0)
    )
    if cursor:
        groups = groups.having(newest <= int(cursor))
    page = groups.order_by(newest.desc()).limit(limit + 1).subquery()
    query = select(RunRow.id, RunRow.workload_key, RunRow.spec, page.c.runs).join(
        page, RunRow.id == page.c.newest
    )
    with db.read() as session:
        rows = session.execute(query.order_by(RunRow.id.desc())).all()
    items = [
        TrainedWorkload(id=key, workload=spec["workload"], runs=runs)
        for _, key, spec, runs in rows[:limit]
    ]
    return Page[TrainedWorkload](items=items, next=str(rows[-1].id) if len(rows) > limit else None)


def read_leaderboard(db: Database, workload_id: str) -> Leaderboard:
    """Where a run was repeated, as on newer code, its latest result counts."""
    configuration, hardware = (
        RunRow.spec["configuration"],
        RunRow.environment["hardware"].as_string(),
    )
    of_workload = (RunRow.workload_key == workload_id) & _HAS_RESULT
    query = select(
        configuration,
        _IS_FINAL,
        RunRow.seed,
        RunRow.state,
        RunRow.totals["summary"],
        hardware,
        RunRow.id,
    ).where(of_workload)
    with db.read() as session:
        spec = session.scalar(select(RunRow.spec).where(of_workload).limit(1))
        if spec is None:
            raise NotFound("no run of this workload has finished; list those at /v1/leaderboards")
        runs = [
            leaderboard.FinishedRun._make(
                (Configuration.model_validate(chosen), *outcome, str(run_id))
            )
            for chosen, *outcome, run_id in session.execute(query.order_by(RunRow.id.desc()))
        ]
    return leaderboard.leaderboard(RunSpec.model_validate(spec).workload, runs)
