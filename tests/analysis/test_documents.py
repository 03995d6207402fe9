import random
import re
from itertools import chain

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from optbench.analysis.reports.documents import paper_tables, to_latex, to_markdown
from optbench.analysis.reports.latex import Table
from optbench.analysis.reports.sections import Section
from optbench.analysis.verdict.comparison import compare
from tests.analysis.jobs import (
    DIGITS,
    DIVERGED,
    accuracy,
    by_seed,
    compared,
    planned,
    played,
    reader,
)
from tests.latex import compile_latex

PAGE = r"\documentclass{article}\usepackage{booktabs}\setlength\textwidth{5.5in}"
COLUMNS = PAGE.replace("{article}", "[twocolumn]{article}") + r"\textwidth6.75in \columnsep.25in"
LABELS = st.text("ab1 \\`*_[]()<>|~&;#!$-+=.:é", min_size=1, max_size=12).filter(
    lambda label: label == " ".join(label.split())
)


def comparison_with(label):
    table = {label: [0.9, 0.91, 0.92], "other": [0.5, 0.52, 0.51]}
    return compared({label: {}, "other": {"lr": 1}}, by_seed(table), seeds=3)


@given(LABELS)
@example("1. a")
@example("- a")
@example("[a](b)")
@example("__a__")
def test_markdown_reads_back_as_the_text_that_went_in(label):
    comparison = comparison_with(label)
    parser = MarkdownIt().enable(["table", "strikethrough"])
    inlines = [each for each in parser.parse(to_markdown(label, comparison)) if each.children]
    assert {part.type for each in inlines for part in each.children} == {"text"}
    texts = ["".join(part.content for part in each.children) for each in inlines]
    assert texts[:2] == [label, comparison.verdict]
    assert texts[texts.index("91.00% ± 2.48") - 1] == label


def latex_of(entries, outcome, width=234, **fields):
    plan, stage = planned(entries, **fields)
    runs = played(plan, stage, outcome)
    tables = paper_tables("My job", compare(plan, runs, reader(runs)), runs)
    return to_latex(chain.from_iterable(tables.values()), width)


def test_the_main_table_is_entries_by_workloads_with_the_best_in_bold():
    def outcome(run):
        is_best = (run.label == "a") == (run.workload_index == 0)
        return accuracy((0.91 if is_best else 0.09) + (run.spec.seed - 1) / 100)

    entries = {"a": {}, r"\input{x}--β": {"lr": 1, "eps": 0.1}}
    text = latex_of(entries, outcome, workload=DIGITS | {"batch_size": [10, 20]}, seeds=3)
    best, other = r"\textbf{91}&\textbf{.00\,$\pm$\,2.48}", r"9&.00\,$\pm$\,2.48"
    name = r"\textbackslash{}input\{x\}-{}-$\beta$"
    assert f"\\midrule\na & {best} & {other} \\\\\n{name} & {other} & {best} \\\\\n" in text
    assert r"\input" not in text
    assert "adam lr=1 eps=0.1" in text
    labels = re.findall(r"\\label\{(.*)\}", text)
    assert labels[:2] == ["tab:my-job", "tab:my-job-settings-w0"]
    assert len(set(labels)) == text.count(r"\begin{table}")


def test_words_wrap_before_a_table_is_split():
    row = ["Signum − adamw", "-0.00346 ± 0.016", "0.456", "needs ~30 seeds"]
    table = Table("tab:pairs", "Pairs.", Section(["<a − b", "gap", "Holm p", "verdict"], [row]))
    assert to_latex([table], 234).count(r"\begin{table}") == 1


@pytest.mark.parametrize(
    ("width", "layout"),
    [(234, COLUMNS), (234, PAGE), (396, PAGE)],
    ids=["column", "narrow on a page", "page"],
)
def test_tables_of_any_size_and_any_names_fit(tmp_path, width, layout):
    rng = random.Random(0)

    def name(longest):
        signs = rng.choice(["abcdefgh ijk-_", "MWmw%@", "中é_=0.5,", "il "])
        return "".join(rng.choices(signs, k=rng.randint(1, longest)))

    def outcome(run):
        if rng.random() < 0.03:
            return DIVERGED
        return accuracy(-rng.random() * rng.choice([1e-7, 1, 1, 1e14]) + 1)

    texts = [
        latex_of(
            {f"{name(longest)}e{at}": {"lr": rng.random()} for at in range(entries)},
            outcome,
            width,
            workload=[DIGITS | {"label": f"{name(longest)}w{at}"} for at in range(workloads)],
            seeds=2,
            metric=metric,
        )
        for entries, workloads, longest, metric in [
            (20, 1, 12, None),
            (70, 1, 30, "test_loss"),
            (3, 9, 60, "test_loss"),
        ]
    ]
    compiled = compile_latex(
        tmp_path, layout + r"\begin{document}" + r"\clearpage".join(texts) + r"\end{document}"
    )
    assert not re.search("Overfull|Float too large", compiled)
    assert r"e69 " in texts[1].replace(r"\allowbreak{}", "").replace(r"\strut", " ")
