"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys

import typer

from optbench.cli.commands import admin, files, jobs, local, papers, tokens, verdicts
from optbench.cli.exits import exit_statuses

# Python's 700 make it look for garbage hundreds of times while the libraries are imported.
YOUNG_OBJECTS = 50_000

app = typer.Typer(
    help="Fast, fair comparisons of optimizers.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    add_completion=False,
    rich_markup_mode=None,
)
app.add_typer(local.app)
app.add_typer(verdicts.app)
app.add_typer(jobs.app)
app.add_typer(files.app)
app.add_typer(papers.app)
app.add_typer(admin.app)
app.add_typer(tokens.app, name="token")


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    # Or numpy's threads spin for a tenth of a second after its import, here and in each trainer.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    atexit.register(gc.freeze)  # collecting every module's objects would delay the exit by 0.2 s
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every encoding has a verdict's ± and −
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_statuses():
        app(prog_name="optbench")
