"""Submitting a job to the queue, and following it there."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from optbench.analysis.reports.wording import counted, listed
from optbench.cli import output
from optbench.cli.connection import names_a_server
from optbench.cli.data_files import Uploader, may_lie_in_data
from optbench.cli.specs import Spec
from optbench.client import Client, Invalid, Job
from optbench.results.catalog import Upload
from optbench.results.comparison import Report
from optbench.spec.errors import Fault, SpecError
from optbench.spec.job import require_mapping
from optbench.spec.limits import Limits


def submit_spec(client: Client, spec: Spec, plugins: Sequence[Path]) -> Job:
    if plugins:  # first, as the spec is checked with them before any data is uploaded
        sent = client.send_code(plugins)
        output.note(f"Sent {counted(len(sent.files), 'file')}: {listed(sent.files)}.")
        spec = spec._replace(document=require_mapping(spec.document) | {"bundle": sent.id})
    document = Uploader(partial(_look, client, spec.document), partial(_add, client)).resolve(spec)
    return client.submit(require_mapping(document))  # the client would take text for a path


def report_of(job: Job, **compared: Any) -> Report:
    return Report(job=job, runs=job.runs(), comparison=job.comparison(**compared))


def hand_over(job: Job, wait: bool, as_json: bool) -> None:
    """Once a job has been given work: follow it, or print its id and leave."""
    if wait:
        follow(job, as_json)
        return
    _announce(job)
    if as_json:
        output.print_json(job)
    else:
        print(job.id)


def follow(job: Job, as_json: bool) -> None:
    if job.is_live:
        _announce(job)
    try:
        job.wait(check=False)
    except KeyboardInterrupt:
        output.note(f"The job goes on. `optbench cancel {job.id[: output.SHORT_ID]}` stops it.")
        raise
    report = report_of(job)
    output.print_report(report, as_json)
    output.note(f"\n{output.headline(job)}")
    output.exit_unless_succeeded(report)


def _announce(job: Job) -> None:
    output.note(output.headline(job))
    if job.waiting and job.waiting.code == "no_worker" and not names_a_server():
        output.note(
            "Nothing will train it until then. `optbench serve` starts workers too, "
            "and `optbench run SPEC` trains with no server."
        )


def _look(client: Client, document: Any) -> tuple[list[str], Limits]:
    """An upload stays, so a fault that does not lie in the data is refused first."""
    try:
        client.plan(document)
    except Invalid as error:
        if not may_lie_in_data(fault.field for fault in error.faults):
            raise
    catalog = client.catalog()
    return [dataset.name for dataset in catalog.datasets], catalog.limits


def _add(client: Client, file: Path, upload: Upload) -> None:
    try:
        client.upload(file, **upload.model_dump(exclude_defaults=True))
    except Invalid as error:  # as a SpecError, it gains its place in the spec
        faults = [Fault(each.field, each.message) for each in error.faults]
        first, *others = faults or [Fault("", error.detail)]
        raise SpecError(*first, *others) from None
