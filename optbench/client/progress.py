"""A job's progress: a bar on a terminal or in a notebook, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from importlib import import_module
from importlib.util import find_spec

from optbench.client.notebook import progress_html
from optbench.results.jobs import Job
from optbench.terminal import printable

Show = Callable[[Job], None]

LOG_EVERY_SECONDS = 30


def showing_progress(wanted: bool = True) -> AbstractContextManager[Show]:
    if not wanted:
        return nullcontext(lambda _: None)
    if sys.modules.get("ipykernel"):
        return nullcontext(_notebook_bar())
    return _terminal_bar() if sys.stderr.isatty() and find_spec("rich") else nullcontext(_log())


def status_of(job: Job) -> str:
    if job.waiting and job.waiting.code != "starting":
        return printable(job.waiting.message)
    progress = job.progress
    parts = [f"{progress.finished}/{progress.runs} runs"]
    parts += [
        f"{count} {kind}"
        for kind in ("cached", "diverged", "failed")
        if (count := getattr(progress, kind))
    ]
    if job.is_live and job.phase != "final":
        parts.append(job.phase)
    if job.estimated_finish:
        left = max((job.estimated_finish - datetime.now(UTC)).total_seconds(), 0)
        parts.append(f"about {timedelta(seconds=round(left))} left")
    return ", ".join(parts)


@contextmanager
def _terminal_bar() -> Iterator[Show]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda job: bar.update(
            task, completed=job.progress.fraction, description=status_of(job)
        )


def _notebook_bar() -> Show:
    output = import_module("IPython.display").display({"text/plain": ""}, raw=True, display_id=True)

    def show(job: Job) -> None:
        status = status_of(job)
        html = progress_html(job.progress.fraction, status)
        output.update({"text/plain": status, "text/html": html}, raw=True)

    return show


def _log() -> Show:
    logged_at = time.monotonic()

    def show(job: Job) -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at > LOG_EVERY_SECONDS:
            logged_at = time.monotonic()
            print(f"{job.progress.fraction:4.0%} {status_of(job)}", file=sys.stderr)

    return show
