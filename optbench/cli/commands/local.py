"""The commands that train or serve on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from optbench.cli.options import AsJson, Plugins, SpecSource, duration

app = typer.Typer()

AcceptCode = Annotated[
    bool,
    typer.Option(
        "--accept-code", help="Train code that is sent with a job. Its senders get a shell here."
    ),
]


@app.command()
def run(
    spec: SpecSource,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the job, its runs and the comparison as JSON.")
    ] = False,
    plugins: Plugins = None,
    against: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="An earlier --json report. Exit with 3 on a regression.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(min=0, help="How much worse is still no regression.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda or cuda:N, in place of the spec's `device`.")
    ] = None,
) -> None:
    """Train a comparison here, with no server, and print the verdict."""
    from optbench.cli.embedded import run_spec

    run_spec(spec, plugins or [], as_json, against, tolerance, device)


@app.command()
def studies(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Print this study's spec, to edit.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the studies that `run` and `submit` take by name."""
    from optbench.cli.commands.studies import print_studies

    print_studies(name, as_json)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    workers: Annotated[
        int | None,
        typer.Option(
            min=0, help="Trainers to start. Embedded, one for each GPU or core; else none."
        ),
    ] = None,
    plugins: Plugins = None,
    accept_code: AcceptCode = False,
) -> None:
    """Serve the API and the web pages."""
    from optbench.cli.servers import serve_api

    serve_api(host, port, workers, plugins or [], accept_code)


@app.command()
def worker(
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", help="cpu, cuda or cuda:N. By default every GPU, else the CPU."),
    ] = None,
    slots: Annotated[
        int | None,
        typer.Option(min=1, help="Trainers on the CPU. By default one for each core, up to 8."),
    ] = None,
    plugins: Plugins = None,
    accept_code: AcceptCode = False,
    until_idle: Annotated[
        float | None,
        typer.Option(
            parser=duration, metavar="TIME", help="Leave after this long with no work, such as 5m."
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only exit with 0 if a worker on this host is alive.")
    ] = False,
) -> None:
    """Train the team's queue, until SIGTERM or Ctrl-C."""
    from optbench.cli import servers

    if check:
        servers.check_worker()
    else:
        servers.work(devices or [], slots, plugins or [], accept_code, until_idle)
