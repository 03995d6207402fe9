"""The command that repeats a paper's job."""

from pathlib import Path
from typing import Annotated

import typer

from optbench.cli.options import AsJson, Plugins

app = typer.Typer()


@app.command()
def repeat(
    archive: Annotated[
        Path, typer.Argument(metavar="ZIP", exists=True, dir_okay=False, help="A paper.zip.")
    ],
    run_code: Annotated[
        bool, typer.Option("--run-code", help="Run the Python that it holds. Read that first.")
    ] = False,
    plugins: Plugins = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="The relative difference that still counts as the same.")
    ] = 0,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda or cuda:N, in place of the spec's `device`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a paper.zip's job again, here. Exit with 3 if its numbers differ."""
    from optbench.cli.repeat import repeat_job

    repeat_job(archive, run_code, plugins or [], tolerance, device, as_json)
