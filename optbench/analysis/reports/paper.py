"""What a paper says of a job: its main table, the settings behind it, and the method."""

import math
from collections.abc import Mapping

from optbench.analysis.reports.sections import NOTHING, Section
from optbench.analysis.reports.wording import counted
from optbench.results.comparison import Comparison, Standing, WorkloadComparison
from optbench.results.jobs import JobRun
from optbench.spec.naming import name_of

DIGITS = 4


def results(comparison: Comparison) -> tuple[Section, frozenset[tuple[int, int]]]:
    """Entries by workloads, the best on average first; and the best cells, by row and column."""
    standings = [{row.label: row for row in each.ranking} for each in comparison.workloads]
    labels = sorted(
        standings[0], key=lambda label: sum(own[label].rank or len(own) for own in standings)
    )
    headings = [
        f"{each.label}\n{each.measure.title}{' (%)' if each.measure.is_fraction else ''}"
        for each in comparison.workloads
    ]
    columns = list(zip(comparison.workloads, standings, strict=True))
    rows = [[label, *(_result(own[label], each) for each, own in columns)] for label in labels]
    best = frozenset(
        (row, column)
        for row, label in enumerate(labels)
        for column, own in enumerate(standings, 1)
        if own[label].rank == 1 and own[label].mean is not None
    )
    return Section(["<optimizer", *headings], rows), best


def caption(comparison: Comparison) -> str:
    """Of the main table."""
    rows = [row for each in comparison.workloads for row in each.ranking if row.interval]
    what = "Final results"
    if counts := sorted({len(row.seeds) for row in rows}):
        seeds = counted(counts[-1], "fresh seed" if comparison.tuned else "seed")
        seeds = seeds if len(counts) == 1 else f"{counts[0]} to {seeds}"
        what = f"Mean of {seeds} ± half the 95% interval"
    return f"{what}. The best is in bold. {comparison.verdict.replace('`', '')}"


def settings(compared: WorkloadComparison, runs: Mapping[str, JobRun]) -> Section:
    """Each entry's chosen configuration."""
    rows = [
        [
            row.label,
            name_of(runs[row.run_ids[0]].configuration) if row.run_ids else NOTHING,
            str(row.budget),
            NOTHING if row.passes is None else f"{row.passes:,.0f}",
        ]
        for row in compared.ranking
    ]
    note = "What is not listed has the optimizer's default."
    return Section(["<entry", "<chosen", "tried", "passes"], rows, note)


def _result(row: Standing, compared: WorkloadComparison) -> str:
    if row.mean is None:
        return "diverged" if row.seeds else NOTHING
    half = (row.interval[1] - row.interval[0]) / 2 if row.interval else None
    if compared.measure.is_fraction:
        return " ± ".join(f"{100 * each:.2f}" for each in (row.mean, half) if each is not None)
    # The column's decimals are those that its best value needs.
    best = next(abs(each.mean) for each in compared.ranking if each.mean is not None)
    decimals = max(DIGITS - 1 - math.floor(math.log10(best or 1)), 0)
    is_plain = decimals <= 6 and abs(row.mean) < 10 ** (DIGITS + 1)
    forms = [f".{decimals}f"] * 2 if is_plain else [".2e", ".0e"]
    shown = zip((row.mean, half), forms, strict=True)
    return " ± ".join(format(each, form) for each, form in shown if each is not None)
