"""The commands that give a verdict with no spec."""

from pathlib import Path
from typing import Annotated

import typer

from optbench.cli.options import AsJson

app = typer.Typer()


@app.command()
def screen(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", exists=True, help="Your optimizers, as a plugin.")
    ],
    optimizer: Annotated[
        list[str] | None, typer.Option(help="Only this one of the file's; repeatable.")
    ] = None,
    large: Annotated[
        bool,
        typer.Option(
            "--large", help="For a GPU. Downloads Fashion-MNIST, CIFAR-10 and Tiny Shakespeare."
        ),
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="For the report and the spec. By default NAME-screen."),
    ] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.")] = None,
    as_json: AsJson = False,
) -> None:
    """Tune your optimizers and strong baselines equally, on convex, vision and language tasks."""
    from optbench.cli.screen import screen_file

    folder = out or Path(f"{file.resolve().stem}-screen")
    screen_file(file, optimizer or [], large, folder, device, as_json)


@app.command()
def compare(
    job_ids: Annotated[list[str], typer.Argument(metavar="JOB...", help="Finished jobs.")],
    metric: Annotated[str | None, typer.Option(help="Compare this, such as val_loss.")] = None,
    baseline: Annotated[str | None, typer.Option(help="Compare each entry with this.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print one verdict over several jobs."""
    from rich.console import Console

    from optbench.cli.connection import connect
    from optbench.cli.output import print_json
    from optbench.cli.report import print_comparison

    with connect() as client:
        comparison = client.compare(*job_ids, metric=metric, baseline=baseline)
    if as_json:
        print_json(comparison)
    else:
        print_comparison(Console(), comparison)
