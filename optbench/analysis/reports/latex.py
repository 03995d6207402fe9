"""Text and tables as LaTeX that needs booktabs alone, and that fits the width it is given.

TeX neither wraps nor splits a table, so that is done here, from an estimate of each cell's width.
Lengths are in ems of the tables' own 9 point type.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from optbench.analysis.reports.sections import Section
from optbench.analysis.reports.wording import ems
from optbench.results.exports import FITS

POINTS = 9
GAP = 0.9  # between columns
NARROWEST = 6  # of a column of words that is wrapped
LONGEST_WORD = 12  # in a sentence
BOLD = 1.16
# What an article's 550 points hold.
MOST_LINES = 44
MOST_FLOATS = 16

_NUMBER = re.compile(r"([-+<]?[0-9][0-9,]*)((?:\.[0-9]+)?(?:e[-+][0-9]+)?%?(?: ± \S+)?)")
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


class Table(NamedTuple):
    label: str
    caption: str
    section: Section
    bold: frozenset[tuple[int, int]] = frozenset()
    """Cells, by row and column."""


class _Column(NamedTuple):
    place: int
    side: str
    """`l` for words, `r` for whole numbers, and `r@{}l` for numbers that meet at their point."""
    least: float
    most: float


def escaped(text: str, room: float = LONGEST_WORD) -> str:
    """Whatever a user named stays text. A word that is wider than `room` may break."""
    return " ".join(
        r"\allowbreak{}".join(map(_signs, _pieces(word, room))) for word in text.split()
    )


def floats(table: Table, width: float) -> Iterator[str]:
    """As many as it takes. Each has the first column, and is at most `width` points wide."""
    room, rows = width / POINTS, table.section.rows
    wanted = [_column(table, at, room) for at in range(len(rows[0]))]
    squeezed = [_squeezed(table, each) for each in wanted]
    parts = [
        (columns, places)
        for columns in _side_by_side(
            squeezed if _spare(wanted, room) < 0 <= _spare(squeezed, room) else wanted, room
        )
        for places in _pages(table, columns, room)
    ]
    environment = "table*" if width > FITS["column"] else "table"
    for number, (columns, places) in enumerate(parts, 1):
        caption = (
            table.caption if number == 1 else table.caption.partition(". ")[0].rstrip(".") + "."
        )
        caption += f" Part {number} of {len(parts)}." if len(parts) > 1 else ""
        note = table.section.note if places[-1] == len(rows) - 1 else None
        lines = [
            f"\\begin{{{environment}}}[{'tbp' if '*' in environment else 'htbp'}]",
            f"\\caption{{{escaped(caption)}}}",
            f"\\label{{{table.label}{f'-{number}' if number > 1 else ''}}}",
            f"\\medskip\\centering\\fontsize{{{POINTS}}}{{11}}\\selectfont"
            f"\\setlength{{\\tabcolsep}}{{{GAP * POINTS / 2:g}pt}}",
            *_tabular(table, columns, places),
            *([f"\\par\\smallskip {escaped(note)}"] if note else []),
            f"\\end{{{environment}}}",
        ]
        yield "\n".join(lines)


def in_batches(floating: Iterable[str]) -> Iterator[str]:
    for number, each in enumerate(floating, 1):
        yield each
        if number % MOST_FLOATS == 0:
            yield r"\clearpage % LaTeX holds back only so many floats"


def _signs(text: str) -> str:
    # Two hyphens would join into a dash.
    return "".join(map(_sign, re.sub("-(?=-)", "-\0", text)))


def _sign(sign: str) -> str:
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


def _width(text: str) -> float:
    return sum(ems(each if (each := _sign(sign)).startswith("(U+") else sign) for sign in text)


def _pieces(word: str, room: float) -> list[str]:
    """A word that is too wide is cut after its punctuation, and else anywhere."""
    if _width(word) <= room:
        return [word]
    pieces = []
    for part in re.split(r"(?<=[-_=,/(*])(?![0-9]*$)|(?<==)", word):
        pieces.append("")
        for sign in part:
            if _width(pieces[-1] + sign) > room:
                pieces.append("")
            pieces[-1] += sign
    return list(filter(None, pieces))


def _lines(text: str, room: float) -> int:
    """How many it takes when it is wrapped."""
    count, used = 1, 0.0
    for word in text.split():
        for size in map(_width, _pieces(word, room)):
            count, used = (count + 1, size) if used and used + size > room else (count, used + size)
        used += _width(" ")
    return count


def _height(lines: list[str], column: _Column) -> int:
    return sum(_lines(line, column.most) for line in lines)


def _heading(table: Table, at: int) -> list[str]:
    return table.section.headings[at].removeprefix("<").split("\n")


def _column(table: Table, at: int, room: float) -> _Column:
    cells = [" ".join(row[at].split()) for row in table.section.rows]
    weights = [BOLD if (row, at) in table.bold else 1 for row in range(len(cells))]
    heading = max(map(_width, _heading(table, at)))
    numbers = [
        (found, each)
        for cell, each in zip(cells, weights, strict=True)
        if (found := _NUMBER.fullmatch(cell))
    ]
    others = max((_width(cell) for cell in cells if not _NUMBER.fullmatch(cell)), default=0)
    halves = [
        max(
            ((_width(found[half]) + found[half].count("e")) * each for found, each in numbers),
            default=0,
        )
        for half in (1, 2)
    ]
    figures = max(sum(halves), others)
    if table.section.headings[at].startswith("<") or not numbers or figures > room / 2:
        most = max(figures, heading)
        return _Column(at, "l", min(most, max(room / 4, NARROWEST)), most)
    least = max(figures, min(heading, NARROWEST))
    return _Column(at, "r@{}l" if halves[1] else "r", least, max(least, heading))


def _squeezed(table: Table, column: _Column) -> _Column:
    """As narrow as its longest word, which is better than a second float."""
    if column.side != "l":
        return column
    texts = [*_heading(table, column.place), *(row[column.place] for row in table.section.rows)]
    longest = max((_width(word) for text in texts for word in text.split()), default=0)
    return column._replace(least=min(column.least, longest))


def _spare(columns: Sequence[_Column], room: float) -> float:
    return room + GAP - sum(GAP + each.least for each in columns)


def _side_by_side(columns: list[_Column], room: float) -> Iterator[list[_Column]]:
    """Groups that fit, of even sizes. A column's `most` is then the width that it gets."""
    first, *others = columns
    size = max(len(others), 1)
    while size > 1 and any(
        _spare([first, *others[at : at + size]], room) < 0 for at in range(0, len(others), size)
    ):
        size -= 1
    size = math.ceil(len(others) / math.ceil(len(others) / size))
    for start in range(0, len(others), size):
        group = [first, *others[start : start + size]]
        left, widths = max(_spare(group, room), 0), {}
        # Cells come before headings, and whoever lacks little gets all of it.
        for is_words in (True, False):
            own = [each for each in group if (each.side == "l") == is_words]
            for turn, each in enumerate(sorted(own, key=lambda each: each.most - each.least)):
                more = min(each.most - each.least, left / (len(own) - turn))
                left, widths[each.place] = left - more, each.least + more
        yield [each._replace(most=widths[each.place]) for each in group]


def _pages(table: Table, columns: list[_Column], room: float) -> Iterator[list[int]]:
    """The rows of each float."""
    heading = max(_height(_heading(table, each.place), each) for each in columns)
    most = MOST_LINES - heading - 1.3 * _lines(table.caption, 0.85 * room)
    page: list[int] = []
    used = 0
    for at, row in enumerate(table.section.rows):
        lines = max(
            _height(row[each.place].split("\n"), each) if each.side == "l" else 1
            for each in columns
        )
        if page and used + lines > most:
            yield page
            page, used = [], 0
        page.append(at)
        used += lines
    yield page


def _tabular(table: Table, columns: list[_Column], rows: list[int]) -> Iterator[str]:
    yield f"\\begin{{tabular}}{{@{{}}{''.join(each.side for each in columns)}@{{}}}}"
    yield r"\toprule"
    yield " & ".join(_heading_cell(table, each, columns) for each in columns) + r" \\"
    yield r"\midrule"
    for row in rows:
        yield " & ".join(_cell(table, row, each, columns) for each in columns) + r" \\"
    yield from (r"\bottomrule", r"\end{tabular}")


def _heading_cell(table: Table, column: _Column, columns: list[_Column]) -> str:
    lines = _heading(table, column.place)
    align = r"\raggedleft" if column.side == "r" else r"\raggedright"
    return _spanning(_boxed(lines, column.most, "b", align), column, columns)


def _cell(table: Table, row: int, column: _Column, columns: list[_Column]) -> str:
    cell = table.section.rows[row][column.place]
    if column.side == "l":
        lines = [line for line in cell.split("\n") if line.strip()]
        return _boxed(lines, column.most, "t", r"\raggedright")
    text = " ".join(cell.split())
    if not (number := _NUMBER.fullmatch(text)):
        return _spanning(escaped(text), column, columns)
    halves = [
        _signs(number[1].replace("-", "−")),
        _signs(number[2]).replace(r" $\pm$ ", r"\,$\pm$\,"),
    ]
    halves[1] = re.sub(r"e\+?(-?)0?([0-9]+)", r"${\\times}10^{\1\2}$", halves[1])
    if (row, column.place) in table.bold:
        halves = [f"\\textbf{{{half}}}" for half in halves]
    return "&".join(halves) if column.side != "r" else halves[0]


def _boxed(lines: list[str], width: float, anchor: str, align: str) -> str:
    if len(lines) == 1 and _width(lines[0]) <= width + 1e-6:
        return _signs(" ".join(lines[0].split()))
    text = r"\\".join(escaped(line, width) for line in lines)
    return f"\\parbox[{anchor}]{{{width * POINTS:.1f}pt}}{{{align}\\strut {text}\\strut}}"


def _spanning(content: str, column: _Column, columns: list[_Column]) -> str:
    """Over both halves of a column of numbers."""
    if len(column.side) == 1:
        return content
    return f"\\multicolumn{{2}}{{l{'@{}' if column is columns[-1] else ''}}}{{{content}}}"
