"""Results as HTML for a notebook. Every piece of text goes through `_tag`, which escapes it."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from optbench.results.comparison import Comparison, Pair, Standing, WorkloadComparison

NOTHING = "–"


def comparison_html(comparison: Comparison) -> str:
    parts = [part for each in comparison.workloads for part in _workload(each)]
    if len(comparison.workloads) > 1:
        parts.append(f"<p>{_tag('b', comparison.verdict)}</p>")
    return _block(*parts)


def progress_html(fraction: float, status: str) -> str:
    return _block(f'<progress value="{fraction}"></progress> ', _tag("span", status))


def _block(*parts: str) -> str:
    # Without these classes, MathJax would typeset a label between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head = "".join(_tag("th", column) for column in columns)
    body = "".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _workload(compared: WorkloadComparison) -> Iterator[str]:
    yield _tag("h4", compared.label)
    yield f"<p>{_tag('b', compared.verdict)}</p>"
    columns = ["#", "entry", compared.metric, "95% interval", "seeds", "diverged", "tried"]
    yield _table(columns, map(_standing, compared.ranking))
    if compared.pairs:
        columns = ["a", "b", "a − b", "95% interval", "Holm p", "verdict"]
        yield _table(columns, map(_pair, compared.pairs))
    for finding in compared.findings:
        mend, _, code = finding.mend.partition("\n")
        yield _tag("p", f"⚠ {finding.message} {mend}") + (_tag("pre", code) if code else "")


def _standing(row: Standing) -> list[object]:
    figures = [_numbers(row.mean), _numbers(*row.interval or ()), len(row.seeds), row.diverged]
    return [row.rank or NOTHING, row.config or row.label, *figures, row.budget]


def _pair(pair: Pair) -> list[object]:
    winner = {"a": f"{pair.a} wins", "b": f"{pair.b} wins"}.get(pair.verdict, pair.verdict)
    figures = [_numbers(pair.mean), _numbers(*pair.interval or ()), _numbers(pair.p)]
    return [pair.a, pair.b, *figures, winner]


def _numbers(*values: float | None) -> str:
    return " to ".join(f"{value:.4g}" for value in values if value is not None) or NOTHING
