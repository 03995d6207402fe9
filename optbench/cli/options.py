"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SpecSource = Annotated[
    str, typer.Argument(metavar="SPEC", help="A JSON or YAML file, a study's name, or - for stdin.")
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        exists=True,
        help="A file or a folder of your own optimizers, models or data sets.",
    ),
]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or the start of it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the job, and print the verdict.")]


def duration(text: str) -> float:
    """The parser of an option such as `5m`, which it turns into seconds."""
    from optbench.spec.job import seconds_of

    try:
        return seconds_of(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
