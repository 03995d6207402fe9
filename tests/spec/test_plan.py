import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optbench.spec.catalog.lookup import Catalog
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.catalog.plugins import PluginEntry, Plugins
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from optbench.spec.runs import RunSpec

DIGITS = {"model": "mlp", "dataset": "digits", "epochs": 2}
CIFAR = {"model": "lenet", "dataset": "cifar10"}
TUNE = {"budget": 8}
HUGE_BOWL = {"name": "quadratic", "dimension": 10_000}
TAKES_ANYTHING = PluginEntry(name="Mine", source="a", options={"additionalProperties": True})


def plan(workload=DIGITS, optimizers=("adam",), catalog=None, **more):
    document = {"workload": workload, "optimizers": list(optimizers), "seeds": 1} | more
    return make_plan(document, catalog or Catalog(), Limits())


def adam(**fields):
    return [{"name": "adam"} | fields]


def test_a_grid_is_the_product_of_its_axes():
    optimizers = [
        {"name": "AutoSGM", "lr": [3e-3, 1e-3, 1e-4], "weight_decay": 1e-5},
        {"name": "adam", "lr": [3e-3, 1e-3, 1e-4], "betas": [0.9, 0.999]},
        {"name": "two_way_backtracking", "label": "armijo"},
    ]
    planned, runs = plan(CIFAR | {"batch_size": [128, 256], "epochs": 20}, optimizers, seeds=5)
    assert planned.runs == len(runs) == 2 * 7 * 5
    assert [each.workload.steps for each in planned.workloads] == [20 * 351, 20 * 175]
    assert [each.label for each in planned.workloads] == [
        f"lenet on cifar10 batch_size={size}" for size in (128, 256)
    ]
    assert [run.config for run in runs[1:7:2]] == [
        "autosgm lr=0.001",
        "adam lr=0.003",
        "adam lr=0.0001",
    ]
    assert runs[6].config == "armijo"


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"betas": [0.9, 0.99]}, 1),
        ({"betas": [[0.9, 0.99], [0.5, 0.99]]}, 2),
        ({"betas": {"values": [[0.9, 0.99]]}, "lr": {"values": [1, 2, 3]}}, 3),
        ({"no_decay": ["bias", "norm"]}, 1),
        ({"no_decay": [[], ["bias"]]}, 2),
        ({"lr": [0.001, 1e-3, "1e-3"]}, 1),
        ({"schedule": [None, {"name": "cosine", "warmup_fraction": [0.1, 0.2]}]}, 3),
    ],
)
def test_a_list_is_an_axis_unless_its_field_is_a_list(fields, count):
    planned, runs = plan(optimizers=adam(**fields))
    assert (
        planned.entries[0].configurations == len({run.config for run in runs}) == len(runs) == count
    )


@pytest.mark.parametrize(
    ("fields", "steps", "eval_every"),
    [
        ({"epochs": 2, "batch_size": 128}, 702, 351),
        ({"epochs": 2, "batch_size": 128, "drop_last": False}, 704, 352),
        ({"epochs": 3, "batch_size": "full"}, 3, 1),
        ({"steps": 1e3}, 1000, 50),
    ],
)
def test_the_budget_is_counted_in_steps(fields, steps, eval_every):
    workload = plan(CIFAR | fields)[0].workloads[0].workload
    assert (workload.steps, workload.eval_every) == (steps, eval_every)


def test_a_test_function_runs_once_whatever_the_seeds():
    planned, runs = plan({"function": "quartic", "start": [[1, 2], [3, 4]]}, seeds=5)
    assert [run.spec.workload.start for run in runs] == [[1, 2], [3, 4]]
    assert planned.workloads[0].metric == "train_loss"


def test_a_first_round_covers_a_range_evenly_and_a_larger_one_extends_a_smaller():
    def rates(budget):
        _, runs = plan(optimizers=adam(lr={"log_uniform": [1e-8, 1]}), tune={"budget": budget})
        return [run.spec.configuration.hyperparameters["lr"] for run in runs]

    assert sorted(math.floor(math.log10(rate)) for rate in rates(24)) == list(range(-8, 0))
    assert rates(39)[:8] == rates(24)


@pytest.mark.parametrize("rates", range(1, 8))
@pytest.mark.parametrize("budget", [3, 9, 21])
def test_tuning_spends_its_whole_budget_on_different_choices(rates, budget):
    entry = adam(lr=[10.0**-power for power in range(rates)], weight_decay=[0, 0.1, 0.2])
    planned, _ = plan(optimizers=entry, tune={"budget": budget})
    assert planned.entries[0].configurations == min(budget, 3 * rates)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_bare_name_can_be_tuned(name):
    planned, runs = plan(optimizers=[name], tune=TUNE, seeds=[1_000_000])
    assert planned.entries[0].configurations == 2 * len(runs) == 8
    assert planned.search_seeds == [1_000_001]


@given(
    workload=st.sampled_from(
        [
            DIGITS | {"model": [{"name": "mlp", "hidden": [[8], [8, 8]]}, "logistic"]},
            [
                CIFAR | {"steps": 7, "label": "same"},
                DIGITS | {"label": "same", "target": {"val_loss": 1}},
            ],
            {"function": {"expression": "x**4 + y**4"}, "start": [1, 2]},
            {"function": {"name": "quadratic", "condition": [10, 100]}},
            {"model": "gpt", "dataset": "tiny_shakespeare"},
        ]
    ),
    names=st.lists(st.sampled_from(sorted(OPTIMIZERS)), min_size=1, max_size=3, unique=True),
    tune=st.sampled_from([None, TUNE]),
)
def test_the_filled_in_spec_plans_the_same_runs(workload, names, tune):
    planned, runs = plan(workload, names, tune=tune)
    again, same = make_plan(planned.spec.model_dump(mode="json"), Catalog(), Limits())
    assert (again.model_dump(), same) == (planned.model_dump(), runs)


def test_one_of_the_betas_can_be_tuned():
    _, runs = plan(
        optimizers=adam(betas=[{"uniform": [0.8, 0.95]}, 0.99], lr=0.1), tune={"budget": 24}
    )
    firsts, seconds = zip(
        *(r.spec.configuration.hyperparameters["betas"] for r in runs), strict=True
    )
    assert len(set(firsts)) == 8
    assert all(0.8 < first < 0.95 for first in firsts)
    assert set(seconds) == {0.99}


def with_plugin(**defaults):
    properties = {name: {"type": "number", "default": each} for name, each in defaults.items()}
    entry = PluginEntry(name="Mine", source="a", options={"properties": properties})
    return Catalog.of([Plugins(optimizers=[entry])])


def test_a_bare_plugin_is_tuned_as_much_as_its_rivals():
    planned, _ = plan(optimizers=["Mine", "adam"], tune=TUNE, catalog=with_plugin(lr=3e-3))
    assert [entry.configurations for entry in planned.entries] == [8, 8]
    assert planned.entries[0].space["lr"].log_uniform == (3e-5, 0.3)


def test_a_range_of_a_count_gives_whole_numbers():
    optimizers = [
        {"name": "lbfgs", "lr": 1, "history_size": {"uniform": [2, 5]}},
        *adam(lr=0.1, schedule={"name": "cosine", "warmup_steps": {"log_uniform": [1, 1000]}}),
        {"name": "Mine", "k": {"uniform": [2, 9]}, "decay": {"uniform": [0, 1]}},
    ]
    _, runs = plan(optimizers=optimizers, tune=TUNE, catalog=with_plugin(k=5, decay=0))

    def drawn(name):
        return sorted(run.varied[name] for run in runs if name in run.varied)

    assert drawn("history_size") == [2, 3, 4, 5]
    assert len(set(drawn("schedule.warmup_steps"))) == 8
    assert set(drawn("k")) <= set(range(2, 10))
    assert all(0 < decay < 1 for decay in drawn("decay"))


def test_a_plugins_signature_is_checked_like_any_other():
    properties = {"lr": {"type": "number"}, "betas": {"type": "array", "default": [0.9, 0.99]}}
    entry = PluginEntry(
        name="Lion", source="a", options={"properties": properties, "required": ["lr"]}
    )
    catalog = Catalog.of([Plugins(optimizers=[entry], broken={"other.py": "SyntaxError"})])
    _, runs = plan(
        optimizers=[{"name": "Lion", "lr": [1, 2], "betas": [0.5, 0.6]}, "lion"], catalog=catalog
    )
    assert [run.spec.plugins for run in runs] == [{"a"}, {"a"}, set()]
    for written, words in [
        ({"name": "Lion", "lr": 1, "beta": 1}, "'betas'"),
        ("Lion", "lr"),
        ("Other", "SyntaxError"),
    ]:
        with pytest.raises(SpecError, match=words):
            plan(optimizers=[written], catalog=catalog)


@pytest.mark.parametrize(
    ("fields", "field", "mend"),
    [
        ({"optimizers": ["adamm"]}, "optimizers[0].name", "did you mean 'adam'"),
        ({"optimizers": adam(learning_rate=1)}, "optimizers[0].learning_rate", "did you mean 'lr'"),
        ({"optimizers": adam(lr=[])}, "optimizers[0].lr", "at least one value"),
        ({"optimizers": adam(lr=[0.1, -1])}, "optimizers[0].lr", "greater than 0"),
        ({"optimizers": adam(lr=True)}, "optimizers[0].lr", "must be a number"),
        ({"optimizers": adam(lr="nan")}, "optimizers[0].lr", "finite"),
        ({"optimizers": adam(lr={"log_uniform": [1e-4, 1]})}, "optimizers[0].lr", "add `tune"),
        (
            {"optimizers": adam(lr={"log_uniform": [1, 1e-4]}), "tune": TUNE},
            "optimizers[0].lr",
            "low end first",
        ),
        ({"optimizers": ["adam", "Adam"]}, "optimizers[1].label", "its own `label`"),
        (
            {"optimizers": [{"name": "backtracking", "schedule": "cosine"}]},
            "optimizers[0].schedule",
            "remove it",
        ),
        ({"optimizers": []}, "optimizers", "at least 1"),
        ({"seed": 3}, "seed", "did you mean 'seeds'"),
        ({"seeds": [1, 1]}, "seeds", "different seeds"),
        ({"seeds": [2**53]}, "seeds[0]", "less than"),
        ({"baseline": "sgd"}, "baseline", "choose from adam"),
        ({"time_limit": 90}, "time_limit", "such as 90m"),
        ({"name": "a\x1b[2J"}, "name", "control characters"),
        ({"workload": DIGITS | {"epoch": 1}}, "workload.epoch", "did you mean 'epochs'"),
        ({"workload": DIGITS | {"steps": 1}}, "workload", "not both"),
        ({"workload": DIGITS | {"batch_size": 5000}}, "workload.batch_size", "`full`"),
        ({"workload": [DIGITS, DIGITS | {"model": "lenet"}]}, "workload[1].model", "use mlp"),
        (
            {"workload": {"model": "resnet18", "dataset": "cifar10", "batch_size": 1}},
            "workload.batch_size",
            "BatchNorm",
        ),
        (
            {"workload": {"function": "quartic"}, "metric": "test_accuracy"},
            "metric",
            "choose from train_loss",
        ),
        ({"seeds": 10**15}, "optimizers", "OPTBENCH_MAX_RUNS"),
        ({"tune": {"budget": 10**15}}, "optimizers", "OPTBENCH_MAX_RUNS"),
        (
            {"optimizers": adam(lr=[1] * 9999, eps=[1] * 9999, weight_decay=[1] * 9999)},
            "optimizers",
            "MAX_RUNS",
        ),
        (
            {"workload": {"function": HUGE_BOWL}, "tune": {"budget": 9999}},
            "workload",
            "OPTBENCH_MAX_JOB_BYTES",
        ),
        (
            {"workload": {"function": HUGE_BOWL, "steps": list(range(1, 10_000))}},
            "workload",
            "OPTBENCH_MAX_JOB_BYTES",
        ),
        (
            {
                "optimizers": [{"name": "Mine", "note": "x" * 10**5}],
                "seeds": 9999,
                "catalog": Catalog.of([Plugins(optimizers=[TAKES_ANYTHING])]),
            },
            "optimizers[0]",
            "OPTBENCH_MAX_JOB_BYTES",
        ),
        ({"workload": DIGITS | {"epochs": 10**7}}, "workload.epochs", "OPTBENCH_MAX_STEPS"),
        (
            {"workload": DIGITS | {"model": {"name": "mlp", "hidden": [40_000] * 2}}},
            "workload.model",
            "MAX_PARAMETERS",
        ),
    ],
)
def test_a_bad_spec_names_the_field_and_the_mend(fields, field, mend):
    with pytest.raises(SpecError) as refusal:
        plan(**fields)
    assert refusal.value.faults[0].field == field
    assert mend in refusal.value.faults[0].message


def test_reading_valid_runs_does_not_search_for_a_typo_in_each(monkeypatch):
    document = {"workload": {"model": "mlp", "dataset": "digits"}, "optimizers": ["adam"]}
    first, *others = (run.spec for run in make_plan(document, Catalog(), Limits())[1])
    RunSpec.model_validate(first.model_dump())
    monkeypatch.delattr("optbench.spec.errors.get_close_matches")
    assert [RunSpec.model_validate(each.model_dump()) for each in others] == others
