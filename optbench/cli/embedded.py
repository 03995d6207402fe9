"""`optbench run`: the same service and worker as a team's, for one job, in this process.

Trainers spend seconds importing torch. So they start first, and the rest is imported meanwhile.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.metadata import entry_points
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from optbench.cli.exits import Exit
from optbench.cli.signals import stop_on_signals
from optbench.cli.specs import Spec, read_spec
from optbench.settings import Settings, read_settings
from optbench.spec.errors import SpecError
from optbench.worker.devices import choose_devices
from optbench.worker.trainer import Trainer, start_trainers

if TYPE_CHECKING:
    from optbench.results.comparison import Report
    from optbench.service import Service


def run_spec(
    source: str,
    plugins: Sequence[Path],
    as_json: bool,
    against: Path | None,
    tolerance: float | None,
    device: str | None,
) -> None:
    settings = read_settings()
    spec = read_spec(source, settings)
    if tolerance is not None and against is None:
        raise SpecError("--tolerance", "it needs --against OLD.json")
    old = _read_report(against) if against else None
    if (report := train_spec(settings, spec, plugins, device, stop_on_signals)) is None:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(Exit.INTERRUPTED)
    _conclude(report, as_json, old, tolerance)


def train_spec(
    settings: Settings,
    spec: Spec,
    plugins: Sequence[Path],
    device: str | None,
    stop_signal: Callable[[], Event],
    root: Path | None = None,
) -> "Report | None":
    """None when it was stopped. `stop_signal` is called once there is something to lose.

    `root` is a temporary folder that holds some of the plugins.
    """
    asked = spec.document.get("device") if isinstance(spec.document, dict) else None
    devices = choose_devices([device] if device else [asked] if asked in ("cpu", "cuda") else [])
    if device and asked in ("cpu", "cuda"):
        spec.document["device"] = device.partition(":")[0]
    trainers = start_trainers(settings, devices, plugins, root)
    try:
        return _train(settings, spec, trainers, stop_signal)
    finally:
        for trainer in trainers:
            trainer.kill()


def _train(
    settings: Settings, spec: Spec, trainers: Sequence[Trainer], stop_signal: Callable[[], Event]
) -> "Report | None":
    from optbench.spec.job import job_spec_of

    job_spec_of(spec.document)
    # What plugins offer is known only once the trainers are up.
    is_checked = bool(trainers[0].setup.plugin_files or entry_points(group="optbench.plugins"))
    is_checked = is_checked or _needs_only_built_ins(spec.document, settings)

    from optbench.cli.foreground import train_here
    from optbench.datasets.shards import list_folders
    from optbench.service import Service
    from optbench.spec.plan import make_plan
    from optbench.store.reads.catalog import read_catalog

    with closing(Service.open(settings)) as service:
        document = _with_uploads(service, spec)
        if not is_checked:
            catalog = read_catalog(service.db)  # No worker has listed its folders yet.
            catalog.datasets.update({each.name: each for each in list_folders(settings.data_dir)})
            make_plan(document, catalog, settings)
        return train_here(service, document, trainers, stop_signal())


def _needs_only_built_ins(document: Any, settings: Settings) -> bool:
    """Refuses a bad spec at once, unless its fault may be a data set that the database has."""
    from optbench.cli.data_files import may_lie_in_data
    from optbench.spec.catalog.lookup import Catalog
    from optbench.spec.plan import make_plan

    try:
        make_plan(document, Catalog(), settings)
    except SpecError as error:
        if not may_lie_in_data(fault.field for fault in error.faults):
            raise
        return False
    return True


def _with_uploads(service: "Service", spec: Spec) -> Any:
    from optbench.cli.data_files import Uploader
    from optbench.store.accounts.users import local_user
    from optbench.store.reads.catalog import read_catalog

    return Uploader(
        look=lambda: (list(read_catalog(service.db).datasets), service.settings),
        add=lambda file, upload: service.add_dataset(local_user(service.db).name, file, upload),
    ).resolve(spec)


def _conclude(
    report: "Report", as_json: bool, old: "Report | None", tolerance: float | None
) -> None:
    from optbench.analysis.verdict.regression import regressions
    from optbench.cli import output

    output.print_report(report, as_json)
    output.print_slow_path(report)
    output.print_ways_on(report.job)
    output.exit_unless_succeeded(report)
    if old and (found := regressions(old, report, tolerance)):
        for each in found:
            output.note(f"regression: {each.message}")
        sys.exit(Exit.REGRESSION)


def _read_report(file: Path) -> "Report":
    import json

    from optbench.results.comparison import Report

    try:
        return Report.model_validate(json.loads(file.read_bytes()))
    except (ValueError, RecursionError):
        raise SpecError(
            "--against", f"{file} is not a report; write one with `optbench run SPEC --json`"
        ) from None
