"""The team's pages: jobs, runs, the queue and the leaderboard."""

from typing import get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from optbench.api.dependencies import TheService
from optbench.api.web.responses import filled_in, render
from optbench.results.jobs import JobState
from optbench.spec.fields import Text
from optbench.store.reads import jobs, overview, results
from optbench.store.reads.runs import RUN_ID, RunFilter, list_runs

WORKLOADS_A_PAGE = 30

router = APIRouter()


class BoardView(BaseModel):
    workload: Text | None = None
    cursor: str | None = Field(None, pattern=RUN_ID)


@router.get("/")
def home() -> Response:
    return RedirectResponse("/jobs")


@router.get("/jobs")
def jobs_page(request: Request, service: TheService) -> Response:
    wanted = filled_in(request, jobs.JobFilter)
    return render(
        request,
        "jobs.html",
        page=jobs.list_jobs(service.db, wanted),
        wanted=wanted.model_dump(exclude_defaults=True),
        states=get_args(JobState),
    )


@router.get("/runs")
def runs_page(request: Request, service: TheService) -> Response:
    wanted = filled_in(request, RunFilter)
    return render(request, "runs.html", page=list_runs(service.db, wanted), wanted=wanted)


@router.get("/queue")
def queue_page(request: Request, service: TheService) -> Response:
    return render(request, "queue.html", queue=overview.read_queue(service.db))


@router.get("/leaderboard")
def leaderboard_page(request: Request, service: TheService) -> Response:
    view = filled_in(request, BoardView)
    workloads = results.list_workloads(service.db, WORKLOADS_A_PAGE, view.cursor)
    shown = view.workload or next((each.id for each in workloads.items), None)
    board = results.read_leaderboard(service.db, shown) if shown else None
    return render(
        request, "leaderboard.html", workloads=workloads, shown=shown, board=board, view=view
    )
