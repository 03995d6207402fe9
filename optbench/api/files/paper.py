"""`paper.zip`: a job's tables, figures and method, and all that it takes to repeat it."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from optbench.analysis.reports import latex
from optbench.analysis.reports.documents import paper_tables, to_latex
from optbench.analysis.reports.method import method
from optbench.analysis.reports.wording import listed, slug
from optbench.api.files import tidy, vega
from optbench.api.files.specs import to_yaml
from optbench.api.web.figures import Figure
from optbench.api.web.report import (
    MOST_CHARTED_WORKLOADS,
    DrawnFigure,
    drawn_figures,
    workload_section,
)
from optbench.api.web.responses import templates
from optbench.datasets import builtin, stored
from optbench.datasets.files import Folders
from optbench.datasets.sources import SOURCES
from optbench.results.exports import FITS, ExportQuery
from optbench.results.jobs import Job
from optbench.results.manifest import (
    CODE,
    MANIFEST,
    SPEC,
    DataRecord,
    Manifest,
    environment_of,
    records_of,
)
from optbench.service import Service
from optbench.spec.catalog.datasets import DatasetChoice
from optbench.spec.runs import ProblemWorkload
from optbench.spec.series import series_info
from optbench.store.accounts.users import Caller
from optbench.store.artifacts import upload_key
from optbench.store.bundles import code_of
from optbench.store.errors import Conflict
from optbench.store.reads.catalog import read_catalog
from optbench.store.reads.figures import Draw, JobResults, charts_of, read_job_results
from optbench.store.reads.results import read_results
from optbench.store.reads.runs import data_hash

_PIECE_BYTES = 2**20


def to_zip(service: Service, job: Job, query: ExportQuery, reader: Caller) -> Iterator[bytes]:
    """Made whole before its first piece is sent, so that a fault is an error and no short file."""
    if job.state != "succeeded":
        raise Conflict(f"paper.zip is for a job that has succeeded, and this one is {job.state}")
    query = query.model_copy(update={"fit": query.fit or "column"})
    results = read_job_results(service.db, job.id, query.metric, query.baseline, query.rename)
    manifest = _manifest(service, job)
    code = code_of(service.db, service.artifacts, job.id, reader) if manifest.plugins else None
    manifest.code = list(code.plugins) if code else []
    tables = paper_tables(job.name, results.comparison_on(query.workload), results.runs)
    width = query.fit_points or FITS["column"]
    figures = dict(_figures(service, job, results, query))
    told = method(results.plan, results.comparison, manifest.environment, manifest.optbench)
    files: dict[str, str | bytes] = {
        "README.md": templates()
        .get_template("paper.md")
        .render(manifest=manifest, with_data=query.with_data),
        SPEC: to_yaml(job.spec),
        MANIFEST: manifest.model_dump_json(indent=1),
        "method.tex": latex.escaped(told) + "\n",
        **{f"tables/{kind}.tex": to_latex(own, width) for kind, own in tables.items()},
        **_figure_files(figures),
        **{CODE + name: content for name, content in (code.files if code else {}).items()},
        "paper.tex": _document(
            list(tables), {name: caption for name, (caption, _) in figures.items()}, width
        ),
    }
    file = TemporaryFile()  # noqa: SIM115 (`_pieces` closes it)
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        for record in manifest.data if query.with_data else ():
            _add_upload(service, archive, record)
    return _pieces(file)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, _PIECE_BYTES), b"")


def _manifest(service: Service, job: Job) -> Manifest:
    plan, runs = read_results(service.db, job.id)
    datasets = {each.dataset.name: each.dataset for each in plan.model_workloads}
    problems = {
        plan.workloads[run.workload_index].label: run.id
        for run in runs
        if isinstance(run.workload, ProblemWorkload) and run.phase == "final"
    }
    yielded = [
        DataRecord(name=label, checksums={"examples": found})
        for label, run_id in problems.items()
        if (found := data_hash(service.db, run_id))
    ]
    return Manifest(
        optbench=version("optbench"),
        job=job.id,
        environment=environment_of(runs),
        data=[_data_record(service, each) for each in datasets.values()] + yielded,
        plugins=sorted(
            {
                each
                for run in runs
                for part in (run.workload, run.configuration)
                for each in part.plugins
            }
        ),
        runs=records_of(runs),
    )


def _data_record(service: Service, dataset: DatasetChoice) -> DataRecord:
    name = dataset.name
    if dataset.content:
        upload = read_catalog(service.db).datasets[name]
        return DataRecord(name=name, checksums={"content": dataset.content}, upload=upload)
    if dataset.source:
        return DataRecord(name=name, checksums={"plugin": dataset.source})
    if dataset.vocabulary:  # tokens on a worker's disk
        return DataRecord(name=name, checksums={"shards": dataset.shards} if dataset.shards else {})
    if name in SOURCES:
        return DataRecord(name=name, checksums=SOURCES[name].downloads)
    with TemporaryDirectory(prefix="optbench-") as scratch:  # a small table that scikit-learn has
        raw = builtin.read(name, Folders(None, Path(scratch), Path(scratch)))
        return DataRecord(name=name, checksums={"content": stored.write(raw, Path(scratch, name))})


def _add_upload(service: Service, archive: ZipFile, record: DataRecord) -> None:
    if not record.upload:
        return
    with TemporaryDirectory(prefix="optbench-") as scratch:
        if not service.artifacts.get(
            upload_key(record.checksums["content"]), file := Path(scratch, "data")
        ):
            raise Conflict(f"the artifact store has lost {record.name}; upload it again")
        archive.write(file, record.file)


def _figures(
    service: Service, job: Job, results: JobResults, query: ExportQuery
) -> Iterator[tuple[str, tuple[str, dict[str, Any]]]]:
    """By its file's name, the caption and the spec of each that the job's page shows."""
    draw = charts_of(service.db, job.id, for_print=True)
    places = results.places(query.workload)[:MOST_CHARTED_WORKLOADS]
    shown = [workload_section(service.db, results, place) for place in places]
    for whole in drawn_figures(shown, draw, query):
        first = whole.sections[0]
        for figure, spec in _by_entry(whole, draw, query):
            title, name = figure.title, slug(figure.key)[:60]
            if figure.query["chart"] == "curves":
                title = series_info(title, first.compared.metrics).title.capitalize()
            if "workload" in figure.query:
                title += f", for {listed([each.compared.label for each in whole.sections])}"
                name = f"{first.place}-{slug(first.compared.label)[:60]}-{name}"
            yield name, (f"{title}. {spec['description']}", spec)


def _by_entry(
    whole: DrawnFigure, draw: Draw, query: ExportQuery
) -> Iterator[tuple[Figure, dict[str, Any]]]:
    """A panel for each entry would outgrow the page, so each becomes a figure."""
    panels = whole.spec["vconcat"][0]["concat"]
    if whole.figure.query["chart"] != "transfer" or len(panels) == 1:
        yield whole.figure, whole.spec
        return
    for label in dict.fromkeys(panel["title"]["text"].removesuffix(" ") for panel in panels):
        figure = Figure(f"{whole.figure.title}: {label}", whole.figure.query | {"label": label})
        yield figure, draw(query, **figure.query)


def _figure_files(figures: dict[str, tuple[str, dict[str, Any]]]) -> dict[str, bytes]:
    from optbench.analysis.charts.sheet import rows_of  # Altair is slow to import

    specs = {f"figures/{name}": spec for name, (_, spec) in figures.items()}
    pictures = vega.to_images(list(specs.values()), "pdf")
    files = {f"{name}.pdf": each for name, each in zip(specs, pictures, strict=True)}
    return files | {
        f"{name}.csv": tidy.rows_to_csv(list(rows_of(spec))) for name, spec in specs.items()
    }


def _document(tables: list[str], captions: dict[str, str], width: float) -> str:
    """Shows every part, and how to include it."""
    figures = [
        f"\\begin{{figure}}[htbp]\\centering\n\\includegraphics{{figures/{name}}}\n"
        f"\\caption{{{latex.escaped(caption)}}}\\label{{fig:{name}}}\n\\end{{figure}}"
        for name, caption in captions.items()
    ]
    lines = [
        # Or pdfLaTeX warns, needlessly, of each figure's version and of its transparency.
        r"\ifdefined\pdfminorversion \pdfminorversion=7 \pdfsuppresswarningpagegroup=1 \fi",
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        f"\\setlength{{\\textwidth}}{{{max(width, FITS['page']):g}bp}}",
        r"\setlength{\emergencystretch}{2em}",
        r"\begin{document}",
        r"\input{method}",
        f"\\input{{tables/{tables[0]}}}",
        *latex.in_batches(figures),
        *(f"\\clearpage\\input{{tables/{kind}}}" for kind in tables[1:]),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"
