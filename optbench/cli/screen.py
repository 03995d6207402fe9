"""`optbench screen`: a file's optimizers through the standard suite, here."""

import shlex
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

from rich.console import Console

from optbench.analysis.reports.scorecard import scorecard
from optbench.api.files.specs import plain_yaml
from optbench.cli import output
from optbench.cli.connection import serving_here
from optbench.cli.embedded import train_spec
from optbench.cli.exits import Exit
from optbench.cli.report import print_comparison
from optbench.cli.signals import stop_on_signals
from optbench.cli.specs import Spec
from optbench.settings import Settings, read_settings
from optbench.spec.catalog.plugins import Plugins
from optbench.spec.errors import SpecError, unknown
from optbench.studies.suite import CORPUS, corpus, suite_for
from optbench.worker.devices import choose_devices
from optbench.worker.messages import Inspect
from optbench.worker.trainer import start_trainers


def screen_file(
    file: Path,
    asked: Sequence[str],
    is_large: bool,
    folder: Path,
    device: str | None,
    as_json: bool,
) -> None:
    settings = read_settings()
    names = _optimizers(settings, file, asked)
    spec = Spec(suite_for(names, is_large), folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "spec.yaml").write_text(plain_yaml(spec.document), "utf-8")
    if not is_large:
        (folder / CORPUS).write_text(corpus(), "utf-8")
    if (report := train_spec(settings, spec, [file], device, stop_on_signals)) is None:
        output.note("Stopped. The same command goes on from here.")
        sys.exit(Exit.INTERRUPTED)
    with serving_here() as client:
        page = client.job(report.job.id).export(folder / "report.html")
    if as_json:
        output.print_json(report)
    else:
        cards = [scorecard(report.comparison, name) for name in names]
        print_comparison(Console(), report.comparison, *cards)
    again = shlex.join(["optbench", "run", str(folder / "spec.yaml"), "--plugin", str(file)])
    output.note(f"\n{output.headline(report.job)}\n  report      {page}\n  go further  {again}")
    output.exit_unless_succeeded(report)


def _optimizers(settings: Settings, file: Path, asked: Sequence[str]) -> list[str]:
    offered = _offered(settings, [file])
    installed = _offered(settings, []) if entry_points(group="optbench.plugins") else Plugins()
    if faults := [why for name, why in offered.broken.items() if name not in installed.broken]:
        raise SpecError("", f"{file} did not load:\n{faults[0]}")
    names = [each.name for each in offered.optimizers if each.name not in installed.names]
    if not names:
        raise SpecError("", f"{file} has no optimizer; define a torch.optim.Optimizer subclass")
    if strange := [name for name in asked if name not in names]:
        raise SpecError("--optimizer", unknown("optimizer", strange[0], names))
    return list(dict.fromkeys(asked or names))


def _offered(settings: Settings, files: Sequence[Path]) -> Plugins:
    """Only a trainer imports a plugin."""
    [trainer] = start_trainers(settings, choose_devices(["cpu"], slots=1), files)
    try:
        question = Inspect(notice_edits=False)
        plugins: Plugins = trainer.ask(question, settings.stall_seconds, lambda: True).plugins
        return plugins
    finally:
        trainer.kill()
