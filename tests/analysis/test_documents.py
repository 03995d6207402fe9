from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from optbench.analysis.reports.documents import to_latex, to_markdown
from tests.analysis.jobs import by_seed, compared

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


def test_latex_has_booktabs_rows_and_no_command_of_the_user_s():
    text = to_latex(comparison_with(r"\input{x}--β"))
    row = r"1 & \textbackslash{}input\{x\}-{}-$\beta$ & 91.00\% $\pm$ 2.48 & 200 \\"
    assert f"\\midrule\n{row}\n" in text
    assert r"\input" not in text
