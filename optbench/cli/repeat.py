"""`optbench repeat`: train the job of a stranger's `paper.zip` again, and compare."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, closing
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile
from zlib import error as BadStream

from pydantic import ValidationError

from optbench.analysis.reports.wording import counted, listed
from optbench.bundles.bundle import Bundle
from optbench.cli import output
from optbench.cli.embedded import train_spec
from optbench.cli.exits import Exit
from optbench.cli.signals import stop_on_signals
from optbench.cli.specs import Spec
from optbench.datasets import stored
from optbench.datasets.files import DataUnavailable
from optbench.results.comparison import Report
from optbench.results.manifest import (
    CODE,
    MANIFEST,
    SPEC,
    DataRecord,
    Manifest,
    RunRecord,
    environment_of,
    records_of,
)
from optbench.service import Service
from optbench.settings import Settings, read_settings
from optbench.spec.documents import read_document
from optbench.spec.errors import SpecError
from optbench.spec.job import require_mapping
from optbench.store.accounts.users import local_user
from optbench.store.reads.catalog import add_upload, read_catalog

MOST_TEXT_BYTES = 2**28  # the manifest and the code together


def repeat_job(
    file: Path,
    run_code: bool,
    plugins: Sequence[Path],
    tolerance: float,
    device: str | None,
    as_json: bool,
) -> None:
    settings = read_settings()
    plugins = [path.absolute() for path in plugins]
    with TemporaryDirectory(prefix="optbench-") as scratch:
        folder = Path(scratch, "code").resolve()
        try:
            with ZipFile(file) as archive:
                manifest, document = _contents(archive, settings)
                if run_code and manifest.code:
                    plugins += _unpacked_code(archive, manifest, folder)
                _require_plugins(manifest, plugins)
                for record in manifest.data:
                    _bring_upload(archive, record, settings, Path(scratch))
        except (BadZipFile, BadStream, KeyError, ValidationError):
            mend = "make one with `optbench export JOB paper.zip`"
            raise SpecError("", f"{file} is damaged, or is no paper.zip; {mend}") from None
        # Runs that this home has already would prove nothing.
        spec = Spec(document | {"cache": False}, Path(scratch))
        # As on a worker, the code's relative paths start at its top.
        with chdir(folder if folder.exists() else "."):
            report = train_spec(settings, spec, plugins, device, stop_on_signals, folder)
    if report is None:
        sys.exit(Exit.INTERRUPTED)
    output.print_report(report, as_json)
    output.print_ways_on(report.job)
    output.exit_unless_succeeded(report)
    _compare(manifest, report, tolerance)


def _contents(archive: ZipFile, settings: Settings) -> tuple[Manifest, dict[str, object]]:
    """Sizes are checked first. No member unpacks to more than it declares."""
    texts = (each for each in archive.infolist() if each.filename.startswith((MANIFEST, CODE)))
    if sum(each.file_size for each in texts) > MOST_TEXT_BYTES:
        raise SpecError("", f"its manifest and code unpack to over {MOST_TEXT_BYTES:,} bytes")
    settings.require("max_spec_bytes", archive.getinfo(SPEC).file_size, SPEC, "shorten it")
    manifest = Manifest.model_validate_json(archive.read(MANIFEST))
    return manifest, require_mapping(read_document(archive.read(SPEC)))


def _require_plugins(manifest: Manifest, plugins: Sequence[Path]) -> None:
    if manifest.code and not plugins:
        names = listed([CODE + name for name in manifest.code])
        mend = f"read what is in {CODE}, then add --run-code"
        raise SpecError("", f"the job needs to run {names}, with all your rights; {mend}")
    if manifest.plugins and not plugins:
        raise SpecError("", "the job used a plugin that is not in it; give it with --plugin")


def _unpacked_code(archive: ZipFile, manifest: Manifest, folder: Path) -> list[Path]:
    names_inside = (
        name for name in archive.namelist() if name.startswith(CODE) and name[-1] != "/"
    )
    files = {name.removeprefix(CODE): archive.read(name) for name in names_inside}
    return Bundle(files, tuple(manifest.code)).unpack(folder)


def _bring_upload(archive: ZipFile, record: DataRecord, settings: Settings, folder: Path) -> None:
    if not (upload := record.upload):
        return
    with closing(Service.open(settings)) as service:
        held = read_catalog(service.db).datasets.get(upload.name)
        if held and held.content == upload.content:
            return
        if held:
            raise SpecError(
                "", f"here {upload.name!r} is other data; set OPTBENCH_HOME to a new folder"
            )
        if record.file not in archive.namelist():
            mend = f"`optbench upload FILE --name {upload.name}`, or ask for an export --with-data"
            raise SpecError("", f"it has only the checksum of the data; run {mend}")
        size = archive.getinfo(record.file).file_size
        settings.require("max_upload_bytes", size, record.file, "raise the limit")
        checked = folder / "checked.npz"
        try:
            content = stored.write(stored.read(Path(archive.extract(record.file, folder))), checked)
        except DataUnavailable:
            content = None
        if not content or content != upload.content:
            raise SpecError(record.file, "its checksum is not the manifest's")
        add_upload(service.db, service.artifacts, local_user(service.db).name, upload, checked)


def _compare(manifest: Manifest, report: Report, tolerance: float) -> None:
    repeated = {record.place: record for record in records_of(report.runs)}
    gaps = {record.place: _gap(record, repeated.get(record.place)) for record in manifest.runs}
    gaps = dict.fromkeys(repeated, math.inf) | gaps
    differing = {place: gap for place, gap in gaps.items() if gap > tolerance}
    if not differing:
        within = f", to within {tolerance:g}" if any(gaps.values()) else ""
        output.note(f"\nThe numbers of {counted(len(gaps), 'run')} are the same{within}.")
        return
    (_, config, _, seed, _), gap = max(differing.items(), key=lambda each: each[1])
    how = f"differs by a relative {gap:.2g}" if gap < math.inf else "ended otherwise, or is missing"
    output.note(
        f"\nThe numbers differ in {counted(len(differing), 'run')} of {len(gaps):,}. "
        f"At worst, {config} with seed {seed} {how}."
    )
    for change in _changes(manifest, report):
        output.note(f"  {change}")
    sys.exit(Exit.REGRESSION)


def _gap(old: RunRecord, new: RunRecord | None) -> float:
    """The greatest relative difference of any metric."""
    if new is None or (old.state, old.steps) != (new.state, new.steps):
        return math.inf
    pairs = [(value, new.metrics.get(name)) for name, value in old.metrics.items()]
    return max(
        (
            math.inf if a is None or b is None else abs(a - b) / max(abs(a), abs(b))
            for a, b in pairs
            if a != b
        ),
        default=0,
    )


def _changes(manifest: Manifest, report: Report) -> Iterator[str]:
    """What may explain a difference."""
    then = manifest.environment | {"optbench": [manifest.optbench]}
    now = environment_of(report.runs) | {"optbench": [version("optbench")]}
    for name in (name for name in then if name in now and set(then[name]) != set(now[name])):
        yield f"{name} was {listed(then[name])}, and is {listed(now[name])}"
