"""The best that each optimizer has done on one workload, over all of a team's jobs."""

from optbench.results.comparison import OverSeeds, Result
from optbench.spec.job import Metric
from optbench.spec.runs import Workload


class LeaderboardRow(OverSeeds):
    rank: int
    optimizer: str
    source: str | None
    """The hash of the optimizer's plugin."""
    config: str
    budget: int
    """How many configurations of this optimizer the team has tried here."""
    runs: int
    """Over all of those configurations."""
    hardware: list[str]


class Leaderboard(Result):
    workload: Workload
    metric: Metric
    higher_is_better: bool
    selected_on: Metric
    rows: list[LeaderboardRow]
