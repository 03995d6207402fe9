"""Runs, series, curves, verdicts and leaderboards."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import Field

from optbench.api.dependencies import TheService
from optbench.api.files.series import to_series_json
from optbench.api.turns import paced
from optbench.results.comparison import Comparison
from optbench.results.curves import CurveQuery, Curves
from optbench.results.jobs import JobRun, Page, Run, Series, TrainedWorkload
from optbench.results.leaderboard import Leaderboard
from optbench.spec.fields import Strict, Text, Whole
from optbench.store.reads import results, runs

router = APIRouter(tags=["results"])

MOST_COMPARED_JOBS = 20

RunId = Annotated[str, Path(pattern=runs.RUN_ID)]


class ComparisonQuery(Strict):
    metric: Text | None = None
    baseline: Text | None = None


class JobsQuery(ComparisonQuery):
    job: Annotated[list[Text], Field(min_length=1, max_length=MOST_COMPARED_JOBS)]


class SeriesQuery(Strict):
    start: Whole | None = None
    stop: Whole | None = None
    max_points: int | None = Field(None, ge=2, lt=2**31)


@router.get("/jobs/{job_id}/runs")
def list_job_runs(
    job_id: str, wanted: Annotated[runs.JobRunFilter, Query()], service: TheService
) -> Page[JobRun]:
    """A job's runs, in the order of its plan."""
    return runs.list_job_runs(service.db, job_id, wanted)


@router.get("/jobs/{job_id}/series")
def list_job_series(job_id: str, service: TheService) -> Page[str]:
    """The names of the series that any of a job's runs has."""
    return Page[str](items=runs.job_series_names(service.db, job_id), next=None)


@router.get("/jobs/{job_id}/curves")
def get_curves(job_id: str, query: Annotated[CurveQuery, Query()], service: TheService) -> Curves:
    """One series of each configuration, with its mean and range over seeds."""
    return results.read_curves(service.db, job_id, query)


@router.get("/jobs/{job_id}/comparison")
def get_comparison(
    job_id: str, query: Annotated[ComparisonQuery, Query()], service: TheService
) -> Comparison:
    """The ranking, the paired differences, the verdict and what weakens it."""
    return results.read_comparison(service.db, job_id, query.metric, query.baseline)


@router.get("/comparison")
def compare_jobs(query: Annotated[JobsQuery, Query()], service: TheService) -> Comparison:
    """The verdict over several finished jobs, as if they had been one."""
    return results.read_joint_comparison(service.db, query.job, query.metric, query.baseline)


@router.get("/runs")
def list_runs(wanted: Annotated[runs.RunFilter, Query()], service: TheService) -> Page[Run]:
    """The team's runs, newest first."""
    return runs.list_runs(service.db, wanted)


@router.get("/runs/{run_id}")
def get_run(run_id: RunId, service: TheService) -> Run:
    """A run's configuration, summary, cost and environment."""
    return runs.get_run(service.db, run_id)


@router.get("/runs/{run_id}/series")
def list_series(run_id: RunId, service: TheService) -> Page[str]:
    """The names of a run's series."""
    return Page[str](
        items=runs.series_names(service.db, [runs.get_run(service.db, run_id).id]), next=None
    )


@router.get("/runs/{run_id}/series/{name:path}", response_model=Series)
def get_series(
    run_id: RunId,
    name: Text,
    query: Annotated[SeriesQuery, Query()],
    service: TheService,
    request: Request,
) -> StreamingResponse:
    """Every point from step `start` to step `stop`, unless `max_points` thins them."""
    stretches, is_thinned = results.read_stretches(
        service.db, run_id, name, query.start, query.stop, query.max_points
    )
    pieces = paced(request, to_series_json(name, stretches, is_thinned))
    return StreamingResponse(pieces, media_type="application/json")


@router.get("/leaderboards")
def list_leaderboards(
    service: TheService,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    cursor: Annotated[str | None, Query(pattern=runs.RUN_ID)] = None,
) -> Page[TrainedWorkload]:
    """The workloads that have results, the most recently trained first."""
    return results.list_workloads(service.db, limit, cursor)


@router.get("/leaderboards/{workload_id}")
def get_leaderboard(workload_id: Text, service: TheService) -> Leaderboard:
    """Each optimizer's best on one workload over all jobs, with the tuning budget behind it."""
    return results.read_leaderboard(service.db, workload_id)
