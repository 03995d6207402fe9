"""The commands that take results away, and bring data."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from optbench.cli.options import AsJson, JobId
from optbench.terminal import printable

app = typer.Typer()


def _option(help: str) -> Any:
    return typer.Option(help=help)


@app.command()
def export(
    context: typer.Context,
    job_id: JobId,
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE",
            help="Ends in .csv .parquet .tex .md .html .svg .png .pdf .yaml or .zip; else stdout.",
        ),
    ] = None,
    format: Annotated[
        str | None, _option("csv, parquet, latex, markdown, html, svg, png, pdf, spec or paper.")
    ] = None,
    series: Annotated[str | None, _option("Such as val_loss or lr.")] = None,
    workload: Annotated[int | None, _option("Only this workload, counted from 0.")] = None,
    label: Annotated[list[str] | None, _option("Only this entry; repeatable.")] = None,
    hide: Annotated[list[str] | None, _option("A line to leave out; repeatable.")] = None,
    rename: Annotated[list[str] | None, _option("Such as adamw=AdamW; repeatable.")] = None,
    metric: Annotated[str | None, _option("What is compared.")] = None,
    baseline: Annotated[str | None, _option("What tables compare each entry with.")] = None,
    chart: Annotated[
        str | None,
        _option("curves, layers, sensitivity, tuning, boxes, paths, profiles, transfer or gaps."),
    ] = None,
    x: Annotated[str | None, _option("steps, epochs, tokens, passes or seconds.")] = None,
    configs: Annotated[str | None, _option("In a chart: best or all.")] = None,
    config: Annotated[str | None, _option("In a chart: those named so, as lr=0.003.")] = None,
    scale: Annotated[str | None, _option("Of the vertical axis: auto, linear or log.")] = None,
    x_scale: Annotated[str | None, _option("Of the horizontal axis, likewise.")] = None,
    x_min: Annotated[float | None, _option("Where the horizontal axis starts.")] = None,
    x_max: Annotated[float | None, _option("Where it ends.")] = None,
    y_min: Annotated[float | None, _option("Where the vertical axis starts.")] = None,
    y_max: Annotated[float | None, _option("Where it ends.")] = None,
    smooth: Annotated[bool | None, typer.Option("--smooth", help="Average a noisy curve.")] = None,
    hyperparameter: Annotated[str | None, _option("What sensitivity runs along.")] = None,
    cost: Annotated[str | None, _option("What profiles counts: passes or seconds.")] = None,
    width: Annotated[int | None, _option("Of one panel, in points.")] = None,
    height: Annotated[int | None, _option("Of one panel, in points.")] = None,
    fit: Annotated[str | None, _option("The whole width: column, page, or as 8.5cm.")] = None,
    font: Annotated[str | None, _option("serif, sans, or a family's name.")] = None,
    with_data: Annotated[
        bool | None, typer.Option("--with-data", help="Put uploaded data into a paper.zip.")
    ] = None,
) -> None:
    """Write a job's series, tables, charts, spec or paper.zip to a file."""
    from optbench.cli.connection import connect
    from optbench.spec.errors import SpecError

    if not file and not format:
        raise SpecError("", "name a file such as curves.csv, or give --format to write to stdout")
    if not file and format in ("parquet", "png", "pdf", "paper") and sys.stdout.isatty():
        raise SpecError("", f"{format} is not text; name a file to write")
    query = {key: value for key, value in context.params.items() if key not in ("job_id", "file")}
    with connect() as client, TemporaryDirectory(prefix="optbench-") as scratch:
        written = client.job(job_id).export(file or Path(scratch) / "export", **query)
        if not file:
            _copy_to_stdout(written)


def _copy_to_stdout(file: Path) -> None:
    if sys.stdout.isatty():
        with file.open(encoding="utf-8") as lines:
            sys.stdout.writelines(map(printable, lines))
    else:
        with file.open("rb") as content:
            shutil.copyfileobj(content, sys.stdout.buffer)


@app.command()
def weights(
    job_id: JobId,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", file_okay=False)] = Path(),
    label: Annotated[str | None, _option("Only this entry.")] = None,
    seed: Annotated[int | None, _option("Only this seed.")] = None,
    workload: Annotated[int | None, _option("Only this workload, counted from 0.")] = None,
) -> None:
    """Save the weights of a job that said `keep: [weights]`, and print the files' names."""
    from optbench.cli.connection import connect

    with connect() as client:
        files = client.job(job_id).save_weights(folder, label=label, seed=seed, workload=workload)
    print(*files, sep="\n")


@app.command()
def upload(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", exists=True, dir_okay=False, help="CSV, Parquet, npz, LIBSVM or text."
        ),
    ],
    name: Annotated[str | None, _option("What specs will call it. By default, the file's.")] = None,
    format: Annotated[str | None, _option("csv, parquet, npz, libsvm or text.")] = None,
    task: Annotated[str | None, _option("classification, regression or language.")] = None,
    target: Annotated[str | None, _option("The column to predict.")] = None,
    ignore: Annotated[list[str] | None, _option("A column to leave out; repeatable.")] = None,
    keep: Annotated[
        list[str] | None, _option("A feature that looks like an identifier; repeatable.")
    ] = None,
    categorical: Annotated[
        list[str] | None, _option("A column of names that look like numbers; repeatable.")
    ] = None,
    decimal: Annotated[str | None, _option("The decimal mark: . or ,")] = None,
    header: Annotated[bool | None, _option("Without one, columns are called 1, 2, 3.")] = None,
    encoding: Annotated[str | None, _option("If not UTF-8: cp1252, utf-16 and so on.")] = None,
    vocabulary: Annotated[int | None, _option("For text, how many subwords to fit.")] = None,
    as_json: AsJson = False,
) -> None:
    """Store a file as a data set that specs can name."""
    from optbench.cli.connection import connect
    from optbench.cli.output import print_json

    query = {key: value for key, value in context.params.items() if key not in ("file", "as_json")}
    with connect() as client:
        info = client.upload(file, **query)
    if as_json:
        print_json(info)
        return
    unit = "tokens" if info.task == "language" else "examples"
    sizes = f"{info.train_size:,} training and {info.test_size:,} test {unit}"
    print(printable(f"{info.name}: {info.task}, {sizes}"))
    if info.target:
        print(printable(f"predicts {info.target} from {', '.join(info.features)}"))
