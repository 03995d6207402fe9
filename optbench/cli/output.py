"""Results go to stdout, and everything else to stderr. Users' text is never read as markup."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import TypeAdapter
from rich.console import Console
from rich.table import Table
from rich.text import Text

from optbench.cli.connection import names_a_server
from optbench.cli.exits import Exit
from optbench.client.progress import status_of
from optbench.results.comparison import Report
from optbench.results.fleet import Worker
from optbench.results.jobs import Job
from optbench.terminal import printable

SHORT_ID = 8
MOST_ERRORS = 3


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def print_json(value: Any) -> None:
    print(TypeAdapter(Any).dump_json(value, indent=2, ensure_ascii=True).decode())


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The last column wraps on a terminal. In a pipe, each row is one line."""
    table = Table(box=None, pad_edge=False)
    for place, heading in enumerate(columns, start=1):
        justify: Any = "right" if heading.startswith(">") else "left"
        table.add_column(
            heading.removeprefix(">"),
            justify=justify,
            no_wrap=place < len(columns),
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 1000)
    with console.capture() as captured:
        console.print(table)
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n")


def print_jobs(jobs: Sequence[Job]) -> None:
    rows = (
        [
            job.id[:SHORT_ID],
            f"{job.created_at.astimezone():%Y-%m-%d %H:%M}",
            job.owner,
            f"running {job.progress.fraction:.0%}" if job.state == "running" else job.state,
            f"{job.progress.finished}/{job.progress.runs}",
            job.name,
        ]
        for job in jobs
    )
    print_table(["id", "submitted", "owner", "state", ">runs", "name"], rows)


def print_workers(slots: Sequence[Worker]) -> None:
    def doing(slot: Worker) -> str:
        if held := slot.holding:
            return f"training {held.job_id[:SHORT_ID]} ({held.job_name}) for {held.owner}"
        return slot.obstacle or "idle"

    print_table(["slot", "hardware", "state"], ([s.name, s.hardware, doing(s)] for s in slots))


def headline(job: Job) -> str:
    return printable(f"Job {job.id[:SHORT_ID]} ({job.name}) {job.state}: {status_of(job)}")


def print_report(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(report)
    elif any(run.state in ("succeeded", "diverged") for run in report.runs):
        from optbench.cli.report import print_comparison  # scipy is slow to import

        print_comparison(Console(), report.comparison)


def print_slow_path(report: Report) -> None:
    """The commonest reason for which an accelerator stepped aside. Its user can often mend it."""
    trained = [run for run in report.runs if not run.cached]
    reasons = Counter(filter(None, (run.environment.get("not_accelerated") for run in trained)))
    for reason, count in reasons.most_common(1):
        note(f"\n{count} of {len(trained)} runs left the fast path. {reason}")


def print_ways_on(job: Job) -> None:
    """After `optbench run`, whose results stay here even if the environment names a server."""
    short = job.id[:SHORT_ID]
    here = "OPTBENCH_URL= OPTBENCH_TOKEN= " if names_a_server() else ""
    note(
        f"\n{headline(job)}\n"
        f"  show again  {here}optbench show {short}\n"
        f"  export      {here}optbench export {short} report.html   (or .csv .parquet .tex .pdf)\n"
        f"  browse      optbench serve"
    )


def failures(report: Report) -> list[str]:
    """The job's own error, and then each different error of its runs."""
    causes = {run.error: run.config for run in reversed(report.runs) if run.state == "failed"}
    own = report.job.error or ""
    others = [
        f"{config}: {error}" for error, config in causes.items() if error and error not in own
    ]
    return [own] * bool(own) + others[::-1][:MOST_ERRORS]


def exit_unless_succeeded(report: Report) -> None:
    if report.job.state != "succeeded":
        for failure in failures(report) or [f"the job was {report.job.state}"]:
            note(f"error: {failure}")
        sys.exit(Exit.FAILED)
