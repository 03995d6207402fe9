"""A comparison as LaTeX or Markdown. Whatever a user named stays text in both."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from optbench.analysis.reports import latex, paper, sections
from optbench.analysis.reports.sections import Section
from optbench.analysis.reports.wording import slug
from optbench.results.comparison import Comparison, Finding, WorkloadComparison
from optbench.results.jobs import JobRun

MOST_PAIRS = 200

_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARK = re.compile(r"^(\d*)([-+.)=])(?=\s|$|[-=])")


def tables_of(compared: WorkloadComparison) -> dict[str, Section]:
    """A workload's tables that have rows, by title."""
    tables = {
        "Ranking": sections.ranking(compared),
        "Paired differences": sections.pairs(compared, MOST_PAIRS),
        "Speed-up": sections.speedups(compared),
        "Cost to the target": sections.costs(compared),
        "Line searches": sections.line_searches(compared),
    }
    return {title: table for title, table in tables.items() if table.rows}


def to_markdown(name: str, comparison: Comparison) -> str:
    blocks = [f"# {_markdown(name)}", _markdown(comparison.verdict)]
    for compared in comparison.workloads:
        facts = sections.facts(compared, comparison.tuned)
        blocks += [f"## {_markdown(compared.label)}", f"{facts}."]
        if len(comparison.workloads) > 1:
            blocks.append(_markdown(compared.verdict))
        blocks += map(_markdown_table, tables_of(compared).values())
        blocks.append("\n".join(map(_markdown_finding, compared.findings)))
    for title, table in sections.across(comparison).items():
        blocks += [f"## {_markdown(title)}", _markdown_table(table)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def to_latex(tables: Iterable[latex.Table], width: float) -> str:
    """Floats to `\\input`, at most `width` points wide."""
    floats = latex.in_batches(each for table in tables for each in latex.floats(table, width))
    return "\n\n".join([r"% Needs \usepackage{booktabs}", *floats]) + "\n"


def paper_tables(
    name: str, comparison: Comparison, runs: Sequence[JobRun]
) -> dict[str, list[latex.Table]]:
    """By kind, the results first. Their labels start with the job's name."""
    stem, is_one = f"tab:{slug(name) or 'job'}", len(comparison.workloads) == 1
    kinds = {"results": [latex.Table(stem, paper.caption(comparison), *paper.results(comparison))]}
    by_id = {run.id: run for run in runs}
    for place, compared in enumerate(comparison.workloads):
        tables = {"Settings": paper.settings(compared, by_id)} | tables_of(compared)
        del tables["Ranking"]
        facts = sections.facts(compared, comparison.tuned)
        for title, section in tables.items():
            label = f"{stem}-{slug(title)}{'' if is_one else f'-w{place}'}"
            caption = f"{title} for {compared.label}. With {facts}."
            kinds.setdefault(slug(title), []).append(latex.Table(label, caption, section))
    across = sections.across(comparison)
    across.pop("Entries by workloads", None)  # the results, more briefly
    for number, (title, section) in enumerate(across.items()):
        table = latex.Table(f"{stem}-across{number}", f"{title}.", section)
        kinds.setdefault("across", []).append(table)
    return kinds


def _one_line(cell: str) -> str:
    return " ".join(cell.split())


def _grid(table: Section) -> tuple[list[bool], list[list[str]]]:
    """Which columns hold words, and the rows with the headings first."""
    headings = [heading.removeprefix("<") for heading in table.headings]
    return [heading.startswith("<") for heading in table.headings], [headings, *table.rows]


def _markdown(text: str) -> str:
    return _LIST_MARK.sub(r"\1\\\2", _MARKDOWN.sub(r"\\\g<0>", _one_line(text)))


def _markdown_finding(finding: Finding) -> str:
    """A mend's further lines are code."""
    mend, *code = finding.mend.splitlines() or [""]
    block = "\n\n" + textwrap.indent("\n".join(code), " " * 6) if code else ""
    return f"- {_markdown(f'{finding.message} {mend}')}{block}"


def _markdown_table(table: Section) -> str:
    are_words, rows = _grid(table)
    lines = [[_markdown(sections.unwrapped(cell)) for cell in row] for row in rows]
    lines.insert(1, [":--" if is_words else "--:" for is_words in are_words])
    note = f"\n\n{_markdown(table.note)}" if table.note else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + note
