"""The commands that look after a service."""

import sys
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from optbench.cli.options import AsJson, duration

if TYPE_CHECKING:
    from optbench.client.deletions import PendingDeletion

app = typer.Typer()

Yes = Annotated[bool, typer.Option("--yes", help="Delete what is listed without asking.")]
Filter = str | None


@app.command()
def workers(as_json: AsJson = False) -> None:
    """List each live slot, and what it is doing."""
    from optbench.cli import output
    from optbench.cli.connection import connect

    with connect() as client:
        found = client.workers()
    if as_json:
        output.print_json(found)
    elif found:
        output.print_workers(found)
    else:
        output.note("No worker is running. Start one with `optbench worker`.")


@app.command()
def drain(
    worker: Annotated[str, typer.Argument(metavar="WORKER", help="A host, a worker or a slot.")],
    undo: Annotated[bool, typer.Option("--undo", help="Let it take work again.")] = False,
) -> None:
    """Make a worker checkpoint its runs and take no more, and wait until it has."""
    import time

    from optbench.cli import output
    from optbench.cli.connection import connect

    with connect() as client:
        slots = list(client.drain(worker, undo=undo))
        names = {slot.name for slot in slots}
        while any(slot.holding and slot.obstacle for slot in slots):
            time.sleep(0.5)
            slots = [slot for slot in client.workers() if slot.name in names]
    output.print_workers(slots)


@app.command()
def cap(
    user: Annotated[str, typer.Argument(metavar="USER")],
    devices: Annotated[str, typer.Argument(metavar="DEVICES", help="A number, or none.")],
) -> None:
    """Limit the devices that train for a user at once."""
    from optbench.cli.connection import connect

    if devices != "none" and not devices.isdecimal():
        raise typer.BadParameter("give a number of devices, or none to lift the cap")
    with connect() as client:
        client.cap(user, None if devices == "none" else int(devices))


@app.command()
def usage(
    since: Annotated[Filter, typer.Option(help="The first day, in UTC, as 2027-01-31.")] = None,
    until: Annotated[Filter, typer.Option(help="The last day.")] = None,
    by: Annotated[Filter, typer.Option(help="day, week or month.")] = None,
    user: Annotated[Filter, typer.Option(help="Only this user's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show each user's device time, and their cap."""
    from optbench.cli import output
    from optbench.cli.connection import connect

    asked: dict[str, Any] = {"since": since, "until": until, "by": by, "user": user}
    with connect() as client:
        found = client.usage(**asked)
    if as_json:
        output.print_json(found)
        return
    rows = (
        [str(row.period)] * bool(by)
        + [row.user, f"{row.gpu_seconds / 3600:,.2f}", f"{row.cpu_seconds / 3600:,.2f}"]
        + ["" if row.max_devices is None else str(row.max_devices)]
        for row in found
    )
    output.print_table([*([by] if by else []), "user", ">GPU hours", ">CPU hours", ">cap"], rows)


@app.command()
def delete(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[JOB]...")] = None,
    state: Annotated[Filter, typer.Option(help="Only those in this state.")] = None,
    owner: Annotated[Filter, typer.Option(help="Only this user's.")] = None,
    tag: Annotated[Filter, typer.Option(help="Only those with this tag.")] = None,
    name: Annotated[Filter, typer.Option(help="Any part of the name.")] = None,
    before: Annotated[datetime | None, typer.Option(help="Submitted before this.")] = None,
    yes: Yes = False,
) -> None:
    """Delete jobs, by id or by filter. It lists them first."""
    from optbench.cli.connection import connect

    with connect() as client:
        filters = {"state": state, "owner": owner, "tag": tag, "name": name}
        _confirm(client.jobs_to_delete(*ids or (), before=before, **filters), yes)


@app.command()
def prune(
    older_than: Annotated[
        float, typer.Option(parser=duration, metavar="TIME", help="Spare any newer than this.")
    ] = "1d",  # type: ignore[assignment]
    yes: Yes = False,
) -> None:
    """Delete the uploads and bundles that no job uses. It lists them first."""
    from optbench.cli.connection import connect

    with connect() as client:
        _confirm(client.unused_files(timedelta(seconds=older_than)), yes)


def _confirm(pending: "PendingDeletion", yes: bool) -> None:
    from optbench.cli import output
    from optbench.cli.exits import Exit

    if not pending.items:
        output.note("There is nothing to delete.")
        return
    rows = (
        [
            each.kind,
            each.id,
            f"{each.created_at.astimezone():%Y-%m-%d}",
            each.owner,
            each.description,
        ]
        for each in pending.items
    )
    output.print_table(["kind", "id", "from", "owner", "what it is"], rows)
    if pending.runs:
        output.note(f"Runs that go with them, as no other job shares them: {pending.runs:,}.")
    if not yes and not (sys.stdin.isatty() and typer.confirm("Delete these for good?", err=True)):
        output.note("Nothing was deleted. --yes deletes without asking.")
        sys.exit(Exit.FAILED)
    output.note(f"Deleted {len(pending.delete().items):,}.")
    if pending.has_more:
        output.note("More jobs match: run it again.")
