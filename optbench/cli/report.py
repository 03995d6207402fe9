"""A comparison, laid out for a terminal of 80 columns or more."""

from collections.abc import Iterator

from rich import box
from rich.console import Console, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from optbench.analysis.reports import sections
from optbench.analysis.reports.sections import Section
from optbench.results.comparison import Comparison, Finding, WorkloadComparison
from optbench.terminal import printable


def print_comparison(console: Console, comparison: Comparison, *summaries: Section) -> None:
    """The verdict comes last, where the eye is when the output stops."""
    blocks = [block for each in comparison.workloads for block in _workload(each, comparison.tuned)]
    if len(comparison.workloads) > 1:
        blocks += _tables(*sections.across(comparison).values(), *summaries)
        blocks.append(_text(comparison.verdict, "bold"))
    for block in blocks:
        console.print()
        console.print(block)


def _workload(compared: WorkloadComparison, tuned: bool) -> Iterator[RenderableType]:
    facts = _text(sections.facts(compared, tuned), "dim")
    yield Text.assemble(_text(compared.label, "bold"), "  ", facts)
    yield from _tables(
        sections.ranking(compared),
        sections.pairs(compared),
        sections.expected_best(compared) if tuned else sections.sensitivity(compared),
        sections.speedups(compared),
        sections.costs(compared),
        sections.line_searches(compared),
    )
    if compared.findings:
        yield _findings(compared.findings)
    yield _text(compared.verdict, "bold")


def _tables(*given: Section) -> Iterator[Table]:
    for section in given:
        if not section.rows:
            continue
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading in section.headings:
            # Words wrap, so that no number loses a digit.
            is_words, title = heading.startswith("<"), _text(heading.removeprefix("<"))
            justify: JustifyMethod = "left" if is_words else "right"
            table.add_column(title, justify=justify, no_wrap=not is_words, overflow="fold")
        for row in section.rows:
            table.add_row(*map(_text, row))
        table.caption = section.note
        yield table


def _findings(findings: list[Finding]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="yellow", no_wrap=True)
    table.add_column(overflow="fold")
    for finding in findings:
        table.add_row(finding.code, _text(f"{finding.message} ") + _text(finding.mend, "dim"))
    return table


def _text(words: str, style: str = "") -> Text:
    """A Text is never read as markup."""
    return Text(printable(words), style)
