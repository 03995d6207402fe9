"""The words and figures in each table of a report: in a terminal, a page or a paper."""

import json
import re
import textwrap
from typing import NamedTuple

from optbench.analysis.reports.wording import counted, ratio_text, size_text, value_text
from optbench.results.comparison import (
    Comparison,
    LineSearchLimit,
    Pair,
    Profile,
    Standing,
    Transfer,
    WorkloadComparison,
)

MOST_PAIRS = 10
MOST_BUDGETS = 6
MOST_VALUES = 12
HEADING_WIDTH = 12
MOST_COORDINATES = 3
NOTHING = "–"


class Section(NamedTuple):
    headings: list[str]
    """One that starts with `<` is of a column of words."""
    rows: list[list[str]]
    note: str | None = None


def unwrapped(cell: str) -> str:
    """On one line. A further line that starts with a figure is a fact of its own."""
    return " ".join(re.sub(r"\n(?=\d)", ", ", cell).split())


def facts(compared: WorkloadComparison, tuned: bool) -> str:
    """What a reader needs beside the workload's name."""
    seeds = max(len(row.seeds) for row in compared.ranking)
    known = [counted(compared.workload.steps, "step")]
    if compared.workload.is_exact:
        known[0] = f"up to {known[0]}"
    elif seeds:
        known.append(counted(seeds, "fresh seed" if tuned else "seed"))
    if any(row.budget > 1 for row in compared.ranking):
        known.append(f"chosen on {compared.metrics[compared.selected_on].title}")
    return ", ".join(known)


def ranking(compared: WorkloadComparison) -> Section:
    rows = compared.ranking
    margin = "\n± 95%" if any(row.interval for row in rows) else ""
    columns = {
        "#": [str(row.rank or NOTHING) for row in rows],
        "<entry": [row.config or row.label for row in rows],
        compared.measure.title + margin: [_mean(row, compared) for row in rows],
    }
    if compared.workload.is_exact:
        columns["steps"] = [_number(row.steps, ",.0f") for row in rows]
    columns["passes"] = [_number(row.passes, ",.0f") for row in rows]
    if any(row.budget > 1 for row in rows):
        columns["tried"] = [str(row.budget) for row in rows]
        if any(row.search_passes for row in rows):
            columns["passes in\nthe search"] = [f"{row.search_passes:,}" for row in rows]
        columns["spread over\nthose tried"] = [_spread(row, compared) for row in rows]
    return Section(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def pairs(compared: WorkloadComparison, most: int = MOST_PAIRS) -> Section:
    """Empty for a test function, whose ranking is exact."""
    judged = [] if compared.workload.is_exact else compared.pairs
    rows = [
        [f"{pair.a} − {pair.b}", _gap(pair, compared), _p(pair), _verdict(pair)]
        for pair in judged[:most]
    ]
    unit = "points" if compared.measure.is_fraction else "gap"
    more = len(judged) - len(rows)
    note = f"and {counted(more, 'more pair')}" if more else None
    return Section(["<a − b", f"{unit} ± 95%", "Holm p", "verdict"], rows, note)


def sensitivity(compared: WorkloadComparison) -> Section:
    rows = [
        [
            f"{entry.label} {axis.hyperparameter}",
            "   ".join(
                f"{json.dumps(value, separators=(',', ':'))}→{_brief(mean, compared)}"
                for value, mean in zip(axis.values, axis.means, strict=True)
            ),
        ]
        for entry in compared.robustness
        for axis in entry.sensitivity
        if 1 < len(axis.values) <= MOST_VALUES
    ]
    return Section(["<grid", f"<{compared.measure.title} at each value"], rows)


def expected_best(compared: WorkloadComparison) -> Section:
    curves = {
        entry.label: {point.budget: point.mean for point in entry.expected_best}
        for entry in compared.robustness
        if len(entry.expected_best) > 1
    }
    known = sorted({budget for curve in curves.values() for budget in curve})
    doublings = [budget for budget in known[:-1] if budget.bit_count() == 1]
    budgets = doublings[: MOST_BUDGETS - 1] + known[-1:]
    rows = [
        [label, *(_brief(curve[each], compared) if each in curve else NOTHING for each in budgets)]
        for label, curve in curves.items()
    ]
    return Section(["<expected best, at a budget of", *map(str, budgets)], rows)


def costs(compared: WorkloadComparison) -> Section:
    targets = [(compared.metrics[name], value) for name, value in (compared.target or {}).items()]
    goal = "".join(f"{metric.title} of {value_text(value, metric)}" for metric, value in targets)
    rows = [
        [
            row.label,
            f"{cost.reached} of {len(row.seeds)}",
            _number(cost.steps, ",.0f"),
            _number(cost.passes, ",.0f"),
            _number(cost.seconds, ".3g" if (cost.seconds or 0) < 100 else ",.0f"),
        ]
        for row in compared.ranking
        if (cost := row.to_target)
    ]
    return Section([f"<to a {goal} (median)", "reached", "steps", "passes", "seconds"], rows)


def line_searches(compared: WorkloadComparison) -> Section:
    rows = [
        [
            limit.label + _place(limit),
            limit.stop_reason or NOTHING,
            _range(*(f"{end(limit.hessian_eigenvalues):.4g}" for end in (min, max))),
            "degenerate" if limit.degenerate else _number(limit.rate_bound, ".6g"),
            _number(limit.last_rates[-1] if limit.last_rates else None, ".6g"),
        ]
        for limit in compared.line_searches
    ]
    headings = ["<line search", "stopped by", "Hessian's\neigenvalues", "rate\nbound", "last\nrate"]
    return Section(headings, rows)


def speedups(compared: WorkloadComparison) -> Section:
    if not (found := compared.speedups):
        return Section([], [])
    steps, passes, seconds = (
        [ratio_text(getattr(each, cost)).replace(" (", "\n(") for each in found]
        for cost in ("steps", "passes", "seconds")
    )
    work = {"steps and\npasses": steps} if steps == passes else {"steps": steps, "passes": passes}
    over, labels = found[0].over, [each.label for each in found]
    return Section(
        [f"<speed-up over {over}", *work, "seconds"],
        [list(row) for row in zip(labels, *work.values(), seconds, strict=True)],
        f"What {over} needs to reach an entry's result, over what the entry took; 95% intervals.",
    )


def across(comparison: Comparison) -> dict[str, Section]:
    """The tables over all workloads that have rows, by title."""
    if len(comparison.workloads) == 1:
        return {}
    tables = {"Entries by workloads": _overall(comparison)}
    for transfer in comparison.transfers:
        first = comparison.workloads[transfer.workloads[0]]
        tables[f"As {transfer.varies} grows, from {first.label}"] = _transfer(transfer, first)
    tables["Performance profiles"] = scores(comparison.profiles)
    return {title: table for title, table in tables.items() if table.rows}


def _overall(comparison: Comparison) -> Section:
    """The longer side runs down the page."""
    entries = comparison.overall
    lines = [["", *(entry.label for entry in entries)]]
    for compared in comparison.workloads:
        cells = {
            row.label: _brief(row.mean, compared) + " *" * (row.label == compared.winner)
            for row in compared.ranking
            if row.seeds
        }
        lines.append([compared.label, *(cells.get(entry.label, NOTHING) for entry in entries)])
    lines.append(["mean rank", *(f"{entry.mean_rank:.3g}" for entry in entries)])
    lines.append(
        ["could be", *(_range(*(f"{end:.3g}" for end in each.interval)) for each in entries)]
    )
    if len(entries) > len(comparison.workloads):
        lines = [list(line) for line in zip(*lines, strict=True)]
    (_, *headings), *rows = lines
    wrapped = (textwrap.fill(each, HEADING_WIDTH, break_long_words=False) for each in headings)
    has_winner = any(each.winner for each in comparison.workloads)
    return Section(
        ["<overall", *wrapped], rows, "* beats every other entry" if has_winner else None
    )


def _transfer(transfer: Transfer, first: WorkloadComparison) -> Section:
    rows = []
    for entry in transfer.entries:
        if any(entry.best_rates):
            rows.append(
                [f"{entry.label}: best lr", *(_number(lr, ".2g") for lr in entry.best_rates)]
            )
        if any(gap is not None for gap in entry.gaps):
            gaps = (_signed(gap, first) for gap in entry.gaps)
            rows.append([f"{entry.label} − {transfer.reference}", *gaps])
    return Section([f"<{transfer.varies}", *(size_text(each) for each in transfer.values)], rows)


def scores(profiles: list[Profile]) -> Section:
    units = list(dict.fromkeys(profile.cost for profile in profiles))
    score = {(profile.label, profile.cost): f"{profile.score:.3f}" for profile in profiles}
    labels = dict.fromkeys(profile.label for profile in profiles)
    return Section(
        ["<performance profile's area", *(f"by {unit}" for unit in units)],
        [[label, *(score[label, unit] for unit in units)] for label in labels],
    )


def _number(value: float | None, form: str) -> str:
    return NOTHING if value is None else format(value, form)


def _range(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def _brief(mean: float | None, compared: WorkloadComparison) -> str:
    if mean is None:
        return "diverged"
    return f"{mean:.1%}" if compared.measure.is_fraction else f"{mean:.3g}"


def _margin(of: Standing | Pair, compared: WorkloadComparison) -> str:
    if of.interval is None:
        return ""
    half = (of.interval[1] - of.interval[0]) / 2
    return f" ± {100 * half:.2f}" if compared.measure.is_fraction else f" ± {half:.2g}"


def _mean(row: Standing, compared: WorkloadComparison) -> str:
    if row.mean is not None:
        return value_text(row.mean, compared.measure) + _margin(row, compared)
    if not row.seeds:
        return "no result"
    return f"{row.diverged} of {len(row.seeds)} diverged" if len(row.seeds) > 1 else "diverged"


def _spread(row: Standing, compared: WorkloadComparison) -> str:
    if row.budget < 2:
        return NOTHING
    low, high, lines = row.spread.low, row.spread.high, []
    if low is not None:
        lines.append(_range(_brief(low, compared), _brief(high, compared)).replace("% ", " "))
    if row.spread.diverged:
        lines.append(f"{row.spread.diverged} diverged")
    return "\n".join(lines) or NOTHING


def _signed(gap: float | None, compared: WorkloadComparison) -> str:
    if gap is None:
        return NOTHING
    return f"{100 * gap:+z.2f}" if compared.measure.is_fraction else f"{gap:+.3g}"


def _gap(pair: Pair, compared: WorkloadComparison) -> str:
    return _signed(pair.mean, compared) + _margin(pair, compared)


def _p(pair: Pair) -> str:
    return "<0.001" if pair.p is not None and pair.p < 0.001 else _number(pair.p, ".3f")


def _verdict(pair: Pair) -> str:
    if pair.obstacle == "search":
        return f"needs budget ~{pair.budget_needed}" if pair.budget_needed else "search luck"
    if pair.obstacle == "noise":
        return f"needs ~{pair.seeds_needed} seeds" if pair.seeds_needed else "within noise"
    if pair.obstacle:
        return pair.obstacle.replace("_", " ")
    if pair.verdict == "identical":
        return "identical"
    return f"{pair.a if pair.verdict == 'a' else pair.b} wins"


def _place(limit: LineSearchLimit) -> str:
    if not limit.point or len(limit.point) > MOST_COORDINATES:
        return ""
    return f"\n at ({', '.join(_number(each, '.4g') for each in limit.point)})"
