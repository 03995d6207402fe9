import numpy as np
import pytest
from scipy import stats

from tests.analysis.jobs import accuracy, compared_on_seeds, points

STEADY = [0.50, 0.52, 0.49, 0.51, 0.53]
WILD = [1e14, 1e3, 1e30, 1e8, 1e5]
FROM_ONE = {"train_loss": lambda run: points([1.0, 0.9, 1.1])}


def on_losses(table, **fields):
    def ended(value):
        return {"summary": dict.fromkeys(["train_loss", "val_loss", "test_loss"], value)}

    runs = {label: list(map(ended, values)) for label, values in table.items()}
    return compared_on_seeds(runs, metric="test_loss", series=FROM_ONE, **fields)


@pytest.mark.parametrize("seeds", [3, 5])
def test_an_entry_that_always_blows_up_loses_however_wide_its_spread(seeds):
    result = on_losses({"sgd": WILD[:seeds], "adam": STEADY[:seeds]})
    assert result.verdict == "adam beats sgd in test loss, as sgd blew up."
    [finding] = result.findings
    assert (finding.code, finding.labels) == ("blew_up", ["sgd"])
    assert f"on {seeds} of {seeds} seeds: its training loss ended at up to 1e+30" in finding.message


def test_it_loses_to_each_of_many_equal_rivals():
    result = on_losses(
        {"sgd": WILD} | {f"e{turn}": np.roll(STEADY, turn).tolist() for turn in range(5)}
    )
    assert [pair.verdict for pair in result.pairs if pair.b == "sgd"] == ["a"] * 5


def test_of_two_that_blew_up_neither_wins():
    result = on_losses({"a": [1e6] * 5, "b": [1e9 + each for each in STEADY]})
    assert result.verdict == "No winner: every entry with a result diverged."
    assert result.winner is None


def test_one_blown_seed_is_named_and_not_called_noise():
    result = on_losses({"risky": [0.4, 0.4, 1e9, 0.4, 0.4], "steady": STEADY})
    assert result.ranking[0].label == "steady"
    assert "the 1 of 5 seeds on which risky broke down may be chance" in result.verdict


def test_a_heavy_tail_is_tested_by_its_ratios():
    heavy = [0.04, 0.9, 0.05, 0.06, 0.03]
    light = [each / 100 for each in STEADY]
    [pair] = on_losses({"heavy": heavy, "light": light}).pairs
    assert stats.ttest_rel(heavy, light).pvalue > 0.2
    assert (pair.basis, pair.verdict) == ("log_ratios", "a")
    assert pair.p == pytest.approx(stats.ttest_rel(np.log(heavy), np.log(light)).pvalue)


def test_a_huge_loss_takes_nothing_from_a_good_accuracy():
    sure = [
        {"summary": accuracy(0.9 + each / 50)["summary"] | {"train_loss": 80}} for each in STEADY
    ]
    result = compared_on_seeds({"sure": sure, "meek": STEADY}, series=FROM_ONE)
    assert (result.winner, [each.code for each in result.findings]) == ("sure", ["blew_up"])
