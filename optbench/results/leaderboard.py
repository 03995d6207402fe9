"""The best that each optimizer has done on one workload, over all of a team's jobs."""

from optbench.results.comparison import OverSeeds, Ranked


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


class Leaderboard(Ranked):
    rows: list[LeaderboardRow]
