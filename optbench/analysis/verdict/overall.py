"""One ranking over several workloads, as uncertain as the verdicts behind it."""

from collections import Counter
from collections.abc import Sequence

from optbench.analysis.verdict.statistics import mean
from optbench.results.comparison import Overall, Pair, Standing


def overall(
    labels: Sequence[str], judged: Sequence[tuple[list[Standing], list[Pair]]]
) -> list[Overall]:
    """From each workload's ranking, and its pairs of every entry with every other."""
    places = [_places(labels, *each) for each in judged]
    ranks = [{row.label: row.rank for row in ranking} for ranking, _ in judged]
    rows = []
    for label in labels:
        best, rank, worst = map(mean, zip(*(each[label] for each in places), strict=True))
        own = [each.get(label) for each in ranks]
        rows.append(Overall(label=label, ranks=own, mean_rank=rank, interval=(best, worst)))
    return sorted(rows, key=lambda row: row.mean_rank)


def _places(
    labels: Sequence[str], ranking: list[Standing], pairs: list[Pair]
) -> dict[str, tuple[int, int, int]]:
    """The best possible, the present and the worst possible: below all that beat it, and so on."""
    beaten_by, not_behind = Counter[str](), Counter[str]()
    for pair in pairs:
        if pair.verdict == "identical":
            not_behind.update([pair.a, pair.b])
        elif pair.verdict != "inconclusive":
            winner, loser = (pair.a, pair.b) if pair.verdict == "a" else (pair.b, pair.a)
            not_behind[winner] += 1
            beaten_by[loser] += 1
    present = {row.label: row.rank for row in ranking if row.rank}
    return dict.fromkeys(labels, (1, len(labels), len(labels))) | {
        label: (min(rank, 1 + beaten_by[label]), rank, max(rank, len(labels) - not_behind[label]))
        for label, rank in present.items()
    }
