import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optbench.spec.catalog.lookup import Catalog
from optbench.spec.documents import read_document
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan

YAML = "name: café\nlr: [1e-3, 3E-4]\ntags: [no, 2027-01-02]\n"
MEANT = {"name": "café", "lr": [0.001, 0.0003], "tags": ["no", "2027-01-02"]}


def laughs(joining):
    lines = [
        f"l{level}: &l{level} {joining % ', '.join([f'*l{level - 1}'] * 9)}"
        for level in range(1, 12)
    ]
    return "\n".join(["l0: &l0 {a: 1}", *lines]).encode()


@pytest.mark.parametrize("text", [YAML, json.dumps(MEANT, indent="\t", ensure_ascii=False)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(text, encoding, line_end):
    assert read_document(text.replace("\n", line_end).encode(encoding)) == MEANT


def test_ordinary_aliases_and_merges_work():
    assert read_document(b"a: &base {lr: 1}\nb: {<<: *base, eps: 2}")["b"] == {"lr": 1, "eps": 2}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"a": [{"lr": NaN}]}', r"a\[0\].lr: must be a finite"),
        (b"lr: .inf", "lr: must be a finite"),
        (b'{"lr": 1e999}', "lr: must be a finite"),
        (b'{"name": "a\\u0000"}', "name: holds NUL"),
        (b'{"name": "\\ud800"}', "surrogate"),
        (b'{"\\ud800": 1}', "key that is not plain"),
        (b'{"lr": 1, "lr": 2}', "given twice"),
        (b"lr: 1\nlr: 2", "line 2.*duplicate key"),
        (b"a:\n\t- 1", "line 2.*not tabs"),
        (b"```yaml\na: 1\n```", "remove the ```"),
        (b'{\n // note\n "a": 1}', "starts with #"),
        ("a:\u00a01\nb: 2".encode(), "no-break"),
        (b"a: 1b: 2", "--data-binary"),
        (b"a: !!python/object/apply:os.getcwd []", "not valid"),
        (b"a: !!binary aGk=", "a: must be a number"),
        (b"a: " + b"9" * 5000, "not valid|too large"),
        (b"a: &a [*a]", "nested"),
        pytest.param(b"[" * 100_000, "nested", id="deep JSON"),
        pytest.param(b"a: " + b"[" * 100_000, "nested", id="deep YAML"),
        pytest.param(laughs("[%s]"), "aliases included", id="alias bomb"),
        pytest.param(laughs("{<<: [%s]}"), "aliases included", id="merge bomb"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_content_is_refused_with_its_cause(content, words):
    with pytest.raises(SpecError, match=words):
        read_document(content)


@given(st.binary(max_size=40) | st.text("ab1 :-[]{},&*!?<|>%'\"\n.e", max_size=30).map(str.encode))
def test_whatever_is_accepted_is_strict_json(content):
    try:
        data = read_document(content)
    except SpecError:
        return
    assert json.loads(json.dumps(data, allow_nan=False)) == data


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("workload:\n    model: mlp\n  dataset: digits\n", 3),
        ("workload:\n  model: mlp\n    dataset: digits\n", 3),
        ("optimizers:\n  - name: adam\n  lr: 0.1\n", 3),
        ("optimizers:\n  - name: adam\n - name: sgd\n", 3),
        ("  seeds: 3\nname: mine\n", 2),
    ],
)
def test_a_wrong_indent_is_called_that_with_its_line(text, line):
    with pytest.raises(SpecError, match=f"line {line}, .*its indent is wrong"):
        read_document(text.encode())


@pytest.mark.parametrize("text", ["a: 1\nname: adam: tuned\n", "a: 1\nlr: [1, 2]]\n"])
def test_other_slips_are_not_blamed_on_the_indent(text):
    with pytest.raises(SpecError, match=r"line 2(?!.*indent)"):
        read_document(text.encode())


LOGARITHMIC = "{log_uniform: [2e-05, 0.03]}"


@pytest.mark.parametrize("braces", [True, False])
@pytest.mark.parametrize(
    ("pasted", "ours"),
    [
        ("{distribution: log_uniform_values, min: 2e-5, max: 3e-2}", LOGARITHMIC),
        ("{distribution: log_uniform, min: -10.81977828, max: -3.5065579}", LOGARITHMIC),
        ("{min: 0.1, max: 0.5}", "{uniform: [0.1, 0.5]}"),
        ("{type: float, low: 2e-5, high: 3e-2, log: true}", LOGARITHMIC),
        ("{type: float, low: 0.1, high: 0.5, log: false}", "{uniform: [0.1, 0.5]}"),
        ("tag(log, interval(2e-5, 3e-2))", LOGARITHMIC),
        ("interval(0.1, 0.5)", "{uniform: [0.1, 0.5]}"),
        ("choice(0.1, 0.2, 0.3)", "[0.1, 0.2, 0.3]"),
        ("trial.suggest_float('lr1', 2e-5, 3e-2, log=True)", LOGARITHMIC),
        ("FloatDistribution(high=0.03, log=True, low=2e-05, step=None)", LOGARITHMIC),
        ("tune.loguniform(2e-5, 3e-2)", LOGARITHMIC),
    ],
)
def test_a_range_from_another_tool_is_answered_with_a_spelling_that_works(pasted, ours, braces):
    def plan(lr):
        entry = f"{{name: adam, lr: {lr}}}" if braces else f"name: adam\n  lr: {lr}"
        text = f"workload: {{function: quartic}}\ntune: {{budget: 2}}\noptimizers:\n- {entry}\n"
        return make_plan(read_document(text.encode()), Catalog(), Limits())

    with pytest.raises(SpecError) as refusal:
        plan(pasted)
    assert f"write {ours}" in str(refusal.value)
    plan(ours)
