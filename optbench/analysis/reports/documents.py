"""A comparison as LaTeX or Markdown. Whatever a user named stays text in both."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator

from optbench.analysis.reports import sections
from optbench.analysis.reports.sections import Section
from optbench.results.comparison import Comparison, Finding, WorkloadComparison

MOST_PAIRS = 200

_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARK = re.compile(r"^(\d*)([-+.)=])(?=\s|$|[-=])")
_LATEX = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # After a row's end, [ and * would be read as its options.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {sign: f"${sign}$" for sign in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"$\sim$", "^": r"\^{}", '"': "''", "`": r"\`{}"}
    | {"±": r"$\pm$", "−": "$-$", "–": "--", "—": "---", "×": r"$\times$", "·": r"$\cdot$"}
    | {"→": r"$\to$", "ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}", "ł": r"\l{}", "µ": r"$\mu$"}
    | {"²": "$^2$", "³": "$^3$", "’": "'", "“": "``", "”": "''", "λ": r"$\lambda$"}
    | {
        sign: f"$\\{unicodedata.name(sign).split()[-1].lower()}$"
        for sign in "αβγδεζηθικμνξπρστυφχψω"
    }
    | {sign: f"$\\{unicodedata.name(sign).split()[-1].title()}$" for sign in "ΓΔΘΞΠΣΦΨΩ"}
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def tables_of(compared: WorkloadComparison) -> dict[str, Section]:
    """A workload's tables that have rows, by title."""
    tables = {
        "Ranking": sections.ranking(compared),
        "Paired differences": sections.pairs(compared, MOST_PAIRS),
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
    if len(comparison.workloads) > 1 and comparison.profiles:
        blocks += ["## Across workloads", _markdown_table(sections.scores(comparison.profiles))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def to_latex(comparison: Comparison) -> str:
    """Floats to `\\input`, one for each workload."""
    floats = [
        _float(
            f"{compared.label}: {sections.facts(compared, comparison.tuned)}. {compared.verdict}",
            *tables_of(compared).values(),
        )
        for compared in comparison.workloads
    ]
    if len(comparison.workloads) > 1 and comparison.profiles:
        floats.append(_float(comparison.verdict, sections.scores(comparison.profiles)))
    return "\n\n".join([r"% Needs \usepackage{booktabs}", *floats]) + "\n"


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
    lines = [[_markdown(re.sub(r"\n(?=\d)", ", ", cell)) for cell in row] for row in rows]
    lines.insert(1, [":--" if is_words else "--:" for is_words in are_words])
    note = f"\n\n{table.note}" if table.note else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + note


def _latex(text: str) -> str:
    # Two hyphens would join into a dash.
    return "".join(map(_latex_sign, re.sub("-(?=-)", "-\0", _one_line(text))))


def _latex_sign(sign: str) -> str:
    """pdfLaTeX stops at a character that it has no glyph for, so such a one is named."""
    if sign == "\0":
        return "{}"
    if sign in _LATEX or sign.isascii():
        return _LATEX.get(sign, sign)
    parts = unicodedata.normalize("NFD", sign)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"(U+{ord(sign):04X})"


def _float(caption: str, *tables: Section) -> str:
    body = "\n\\par\\medskip\n".join("\n".join(_tabular(table)) for table in tables)
    opening = [
        r"\begin{table}[htbp]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        f"\\caption{{{_latex(caption)}}}",
    ]
    return "\n".join([*opening, r"\medskip", body, r"\end{table}"])


def _tabular(table: Section) -> Iterator[str]:
    are_words, rows = _grid(table)
    sides = ["l" if is_words else "r" for is_words in are_words]
    heading, *lines = (
        " & ".join(_cell(*each, "t" if at else "b") for each in zip(row, sides, strict=True))
        + r" \\"
        for at, row in enumerate(rows)
    )
    yield f"\\begin{{tabular}}{{@{{}}{''.join(sides)}@{{}}}}"
    yield from [r"\toprule", heading, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}"]
    if table.note:
        yield f"\\par {_latex(table.note)}"


def _cell(text: str, side: str, anchor: str) -> str:
    """A cell of several lines keeps them, so that the table fits a page."""
    if "\n" not in text:
        return _latex(text)
    lines = r"\\".join(map(_latex, text.split("\n")))
    return f"\\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{lines}\\end{{tabular}}"
