"""Times, values and workloads in words, for the templates."""

from datetime import UTC, datetime
from typing import Any

from optbench.analysis.reports.wording import counted
from optbench.spec.runs import FunctionWorkload, ModelWorkload, Workload
from optbench.spec.series import series_info

MOST_ITEMS = 8


def duration(seconds: float) -> str:
    for unit, size, below in (("s", 1, 90), ("min", 60, 90), ("h", 3600, 48)):
        if (amount := seconds / size) < below:
            return f"{amount:.{1 if amount < 10 and unit != 'min' else 0}f} {unit}"
    return f"{seconds / 86_400:,.0f} days"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if seconds > 7 * 86_400:
        return f"{moment.day} {moment:%b %Y}"
    return "just now" if seconds < 90 else f"{duration(seconds)} ago"


def until(moment: datetime) -> str:
    return f"about {duration(max((moment - datetime.now(UTC)).total_seconds(), 10))} left"


def sentence(message: str) -> str:
    """An API message, which starts in lower case, as a page says it."""
    return message[:1].upper() + message[1:] + ("" if message.endswith((".", "?")) else ".")


def series_name(series: str, workload: Workload) -> str:
    title = series_info(series, workload.metrics).title
    return title[0].upper() + title[1:]


def plain(value: Any) -> str:
    """JSON data, briefly."""
    match value:
        case None:
            return "–"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.6g}"
        case list() | tuple():
            more = ", …" if len(value) > MOST_ITEMS else ""
            return f"[{', '.join(map(plain, value[:MOST_ITEMS]))}{more}]"
        case dict():
            return ", ".join(
                plain(each) if key == "name" else f"{key} {plain(each)}"
                for key, each in value.items()
                if each is not None
            )
    return str(value)


def _data_facts(workload: ModelWorkload) -> list[str]:
    return [
        "augmented" if workload.dataset.augment else "",
        "" if workload.dataset.standardize else "unscaled",
        f"l2 {workload.l2:g}" if workload.l2 else "",
    ]


def workload_facts(workload: Workload) -> str:
    """What tells it from another of the same name."""
    if isinstance(workload, FunctionWorkload):
        options = {k: v for k, v in workload.function.options.items() if k != "expression"}
        facts = [plain(options), f"from {plain(workload.start)}"]
    else:
        chosen = workload.model if isinstance(workload, ModelWorkload) else workload.problem
        facts = [
            plain(chosen.options),
            f"{workload.train_size:,} examples",
            *(_data_facts(workload) if isinstance(workload, ModelWorkload) else []),
            f"batch {workload.batch_size}",
            "" if workload.precision == "float32" else workload.precision,
        ]
    facts.append(counted(workload.steps, "step").replace(" ", "\N{NO-BREAK SPACE}"))
    return " · ".join(filter(None, facts))
