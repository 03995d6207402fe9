"""The commands for jobs in a queue: a team's server's, or this machine's."""

from typing import Annotated, Any

import typer

from optbench.cli.options import AsJson, JobId, Plugins, SpecSource, Wait

app = typer.Typer()


@app.command()
def submit(
    spec: SpecSource, plugins: Plugins = None, wait: Wait = False, as_json: AsJson = False
) -> None:
    """Queue a comparison, with your own code if you give any, and print its id."""
    from optbench.cli.connection import connect
    from optbench.cli.specs import read_spec
    from optbench.cli.watch import hand_over, submit_spec
    from optbench.settings import read_settings

    written = read_spec(spec, read_settings())
    with connect() as client:
        hand_over(submit_spec(client, written, plugins or []), wait, as_json)


@app.command()
def jobs(
    state: Annotated[
        str | None, typer.Option(help="queued, running, succeeded, failed or cancelled.")
    ] = None,
    owner: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only those with this tag.")] = None,
    name: Annotated[str | None, typer.Option(help="Any part of the name.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many at most; 0 for all.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    from optbench.cli import output
    from optbench.cli.connection import connect

    filters: dict[str, Any] = {"state": state, "owner": owner, "tag": tag, "name": name}
    with connect() as client:
        found = client.jobs(**filters, limit=limit + 1 if limit else None)
    shown = found[: limit or None]
    if as_json:
        output.print_json(shown)
    elif shown:
        output.print_jobs(shown)
    else:
        hint = (
            "No job matches." if any(filters.values()) else "No jobs yet. See `optbench studies`."
        )
        output.note(hint)
    if len(found) > len(shown):
        output.note("There are more: --limit 0 lists them all.")


@app.command()
def show(
    job_id: JobId,
    metric: Annotated[str | None, typer.Option(help="Compare this, such as val_loss.")] = None,
    baseline: Annotated[str | None, typer.Option(help="Compare each entry with this.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a job's state and its verdict so far."""
    from optbench.cli import output
    from optbench.cli.connection import connect
    from optbench.cli.watch import report_of
    from optbench.terminal import printable

    with connect() as client:
        report = report_of(client.job(job_id), metric=metric, baseline=baseline)
    if not as_json:
        print(output.headline(report.job), *map(printable, output.failures(report)), sep="\n")
    output.print_report(report, as_json)


@app.command()
def watch(job_id: JobId, as_json: AsJson = False) -> None:
    """Follow a job to its end, and print the verdict."""
    from optbench.cli.connection import connect
    from optbench.cli.watch import follow

    with connect() as client:
        follow(client.job(job_id), as_json)


@app.command()
def cancel(job_id: JobId, as_json: AsJson = False) -> None:
    """Stop a job. What has finished is kept."""
    from optbench.cli import output
    from optbench.cli.connection import connect

    with connect() as client:
        job = client.job(job_id).cancel()
    if as_json:
        output.print_json(job)
    else:
        print(output.headline(job))


@app.command()
def retry(job_id: JobId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Queue what failed or was cancelled in a job."""
    from optbench.cli.connection import connect
    from optbench.cli.watch import hand_over

    with connect() as client:
        hand_over(client.job(job_id).retry(), wait, as_json)
