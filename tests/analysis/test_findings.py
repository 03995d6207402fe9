import pytest

from tests.analysis.jobs import DIVERGED, FAILED, accuracy, compared, points

RATES = [0.1, 0.2, 0.3]
ONE_EACH = {"a": {}, "b": {}}
GRIDS = {"a": {"lr": RATES}, "b": {"lr": RATES}}
DECAYED = {"a": {}, "b": {"weight_decay": 0.1}}
TUNE = {"budget": 16}


def peaked_at(best, name="lr"):
    def outcome(run):
        distance = abs(run.spec.configuration.hyperparameters[name] - best)
        return accuracy(0.9 - distance - (run.label == "b") * (0.2 + run.spec.seed % 2 / 100))

    return outcome


SOUND = peaked_at(0.2)


def except_for(config, fields):
    return lambda run: SOUND(run) | (fields if (run.config, run.spec.seed) == (config, 1) else {})


def noisy(run):
    return accuracy(0.9 + (run.label == "a") * (run.spec.seed - 0.9) / 100)


def on(hardware):
    return lambda run: SOUND(run) | {"environment": {"hardware": hardware[run.label]}}


def val_loss(*values):
    return {"series": {"val_loss": lambda run: points(values, [20, 40, 60, 80, 100])}}


def ranged(low, high):
    return {"a": {"lr": {"log_uniform": [low, high]}}}


@pytest.mark.parametrize(
    ("code", "entries", "outcome", "fields", "says"),
    [
        ("edge_of_grid", GRIDS, peaked_at(0.3), {}, "a (highest lr) and b (highest lr)"),
        ("edge_of_grid", GRIDS, peaked_at(0.1), {}, "a (lowest lr)"),
        ("edge_of_grid", ranged(1e-3, 0.1), SOUND, {"tune": TUNE}, "Extend the range"),
        ("edge_of_grid", ranged(1e-2, 1), SOUND, {"tune": TUNE}, None),
        (
            "edge_of_grid",
            {"a": {"lr": ["1e-1", "3e-1"]}},
            peaked_at(0.3),
            {"tune": TUNE},
            "highest",
        ),
        ("edge_of_grid", GRIDS, SOUND, {}, None),
        ("edge_of_grid", GRIDS, lambda run: accuracy(0.9), {}, None),
        ("edge_of_grid", {"a": {"weight_decay": [0, 1]}}, peaked_at(0, "weight_decay"), {}, None),
        ("edge_of_grid", {"a": {"betas": [[0.1, 0.2], [0.3, 0.4]]}}, SOUND, {}, None),
        ("unequal_budgets", GRIDS | {"b": {}}, SOUND, {}, "a has 3 configurations"),
        ("unequal_budgets", GRIDS, SOUND, {}, None),
        ("ignored_penalty", DECAYED, SOUND, {"metric": "train_loss"}, "decay of b, so"),
        ("ignored_penalty", DECAYED, SOUND, {}, None),
        ("ignored_penalty", ONE_EACH, SOUND, {"metric": "train_loss"}, None),
        ("reused_seeds", GRIDS, SOUND, {}, "a and b"),
        ("reused_seeds", GRIDS, SOUND, {"tune": TUNE}, None),
        ("reused_seeds", ONE_EACH, SOUND, {}, None),
        ("too_few_seeds", ONE_EACH, SOUND, {"seeds": 1}, "One seed"),
        ("too_few_seeds", ONE_EACH, noisy, {"seeds": 3}, "3 seeds"),
        ("too_few_seeds", ONE_EACH, SOUND, {"seeds": 3}, None),
        ("too_few_seeds", ONE_EACH, noisy, {"seeds": 5}, None),
        ("diverged", ONE_EACH, except_for("a", DIVERGED), {}, "a diverged on 1 of 5 seeds"),
        ("diverged", GRIDS, except_for("a lr=0.3", DIVERGED), {}, "for a (1 of 3)"),
        ("diverged", ONE_EACH, except_for("a", FAILED), {}, None),
        ("incomplete", ONE_EACH, except_for("a", FAILED), {}, "1 run failed (KeyError: 'x')"),
        ("incomplete", ONE_EACH, except_for("a", DIVERGED), {}, None),
        ("mixed_hardware", ONE_EACH, on({"a": "A100", "b": "H100"}), {}, "A100 and H100"),
        ("mixed_hardware", ONE_EACH, on({"a": "A100", "b": "A100"}), {}, None),
        ("still_improving", ONE_EACH, SOUND, val_loss(2, 1.6, 1.3, 1.1, 1), "a and b"),
        ("still_improving", ONE_EACH, SOUND, val_loss(2, 1.2, 1.05, 1.01, 1), None),
        ("still_improving", ONE_EACH, SOUND, val_loss(1, 1e-9, 1e-15, 1e-20, 1e-30), None),
        ("still_improving", ONE_EACH, SOUND, val_loss(2, 1, 1.1, 1.2, 1.3), None),
    ],
)
def test_a_finding_is_raised_where_it_applies(code, entries, outcome, fields, says):
    findings = compared(entries, outcome, **fields).workloads[0].findings
    raised = " ".join(f"{each.message} {each.mend}" for each in findings if each.code == code)
    assert says in raised if says else not raised


def test_each_failed_entry_has_its_own_cause_and_a_constructor_its_wrapper():
    hint = "To wrap it:\n    def make(params):\n        return Mine(params, rank=4)"
    errors = {"a": "Traceback\nKeyError: 'x'", "b": f"Traceback\nTypeError: no rank\n\n{hint}"}
    [result] = compared(ONE_EACH, lambda run: FAILED | {"error": errors[run.label]}).workloads
    assert [(each.message, each.mend) for each in result.findings] == [
        ("Of a, 5 runs failed (KeyError: 'x').", "Mend the cause, then retry the job."),
        ("Of b, 5 runs failed (TypeError: no rank).", hint),
    ]


def test_each_distinct_remark_is_one_finding_for_the_entries_that_made_it():
    idle = {"code": "never_called", "message": "`update_hessian` was never called.", "mend": "Do."}
    empty = {"code": "no_parameters", "message": "adamw got no parameters.", "mend": "Drop it."}
    remarks = {"a": [idle, empty], "b": [idle], "c": []}
    entries = {label: {} for label in remarks}
    [result] = compared(entries, lambda run: SOUND(run) | {"remarks": remarks[run.label]}).workloads
    assert [(each.code, each.labels, each.message) for each in result.findings] == [
        ("never_called", ["a", "b"], "a and b: `update_hessian` was never called."),
        ("no_parameters", ["a"], "a: adamw got no parameters."),
    ]


def test_configurations_that_failed_are_no_part_of_a_budget():
    def outcome(run):
        return FAILED if run.config == "b lr=0.1" else SOUND(run)

    findings = {each.code: each for each in compared(GRIDS, outcome).workloads[0].findings}
    assert findings["unequal_budgets"].labels == ["b"]
