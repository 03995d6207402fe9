import pytest

from optbench.spec.errors import SpecError
from tests.analysis.jobs import planned


def test_a_list_inside_a_group_is_a_grid_axis_and_names_its_configurations():
    groups = {"head": {"name": "adamw", "lr": [0.1, 0.2], "betas": [0.8, 0.9]}, "bias": {"lr": 1}}
    _, runs = planned([{"name": "sgd", "groups": groups}], seeds=1)
    assert [run.config for run in runs] == ["sgd groups.head.lr=0.1", "sgd groups.head.lr=0.2"]
    head, bias = runs[1].spec.configuration.groups.values()
    assert (head.optimizer, head.hyperparameters["lr"]) == ("adamw", 0.2)
    assert head.hyperparameters["betas"] == [0.8, 0.9]
    assert (bias.optimizer, bias.hyperparameters) == (None, {"lr": 1})


def test_ranges_inside_a_group_are_searched():
    head = {"lr": {"log_uniform": [0.01, 1]}, "betas": [{"uniform": [0.5, 0.6]}, 0.99]}
    _, runs = planned([{"name": "adam", "lr": 0.001, "groups": {"head": head}}], tune={"budget": 4})
    drawn = [run.spec.configuration.groups["head"].hyperparameters for run in runs]
    assert len({each["lr"] for each in drawn}) > 1
    assert all(0.01 <= each["lr"] <= 1 and 0.5 <= each["betas"][0] <= 0.6 for each in drawn)


@pytest.mark.parametrize(
    ("groups", "says"),
    [
        ({"head": {"lr": {"uniform": [0.1, 0.2]}}}, "groups.head.lr: a range needs tuning"),
        ({"head": {"lr": [0.1, -1]}}, "groups.head.lr"),
        ({"head": {"name": ["adam", "sgd"]}}, "use an entry for each"),
    ],
)
def test_a_fault_inside_a_group_is_named_by_its_path(groups, says):
    with pytest.raises(SpecError, match=says):
        planned([{"name": "adam", "groups": groups}])
