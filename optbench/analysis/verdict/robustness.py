"""How much an entry's result owes to its tuning."""

from typing import Any

import numpy as np

from optbench.analysis.verdict.contenders import Contender, Contest
from optbench.analysis.verdict.scores import mean_of_all, scores, survivors
from optbench.analysis.verdict.statistics import chance_of_being_best
from optbench.results.comparison import ExpectedBest, Robustness, Sensitivity, Spread, Tried

MOST_BUDGETS = 32


def robustness(contest: Contest, contender: Contender) -> Robustness:
    tried = []
    for config, runs in contender.comparable.items():
        values = scores(runs, contest.metric)
        tried.append(
            Tried(
                config=config,
                varied=runs[0].varied,
                mean=mean_of_all(values),
                selection_mean=mean_of_all(scores(runs, contest.selected_on)),
                seeds=len(values),
                diverged=values.count(None),
            )
        )
    return Robustness(
        label=contender.label,
        configurations=tried,
        sensitivity=[_sensitivity(name, tried) for name in contender.entry.space],
        expected_best=_expected_best(tried),
    )


def spread(tried: list[Tried]) -> Spread:
    means = survivors(each.mean for each in tried)
    return Spread(
        low=min(means, default=None),
        high=max(means, default=None),
        diverged=sum(each.diverged > 0 for each in tried),
    )


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _sensitivity(name: str, best_first: list[Tried]) -> Sensitivity:
    best_at: dict[str, Tried] = {}
    for each in best_first:
        if name in each.varied:
            best_at.setdefault(repr(each.varied[name]), each)
    numeric = all(is_number(each.varied[name]) for each in best_at.values())
    rising = sorted(
        best_at.values(), key=lambda each: each.varied[name] if numeric else repr(each.varied[name])
    )
    return Sensitivity(
        hyperparameter=name,
        values=[each.varied[name] for each in rising],
        means=[each.mean for each in rising],
    )


def _expected_best(best_first: list[Tried]) -> list[ExpectedBest]:
    size = len(best_first)
    budgets = np.arange(1, size + 1)
    if size > MOST_BUDGETS:
        budgets = np.unique(np.geomspace(1, size, MOST_BUDGETS).round().astype(int))
    sound = np.array([each.mean is not None for each in best_first], bool)
    means = np.array(survivors(each.mean for each in best_first))
    expected = []
    for budget in budgets.tolist():
        chance = chance_of_being_best(size, budget)
        share = chance[sound].sum()
        mean = (chance[sound] / share) @ means if share else None
        expected.append(ExpectedBest(budget=budget, mean=mean, diverged=chance[~sound].sum()))
    return expected
