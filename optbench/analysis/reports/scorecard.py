"""Where one entry wins, loses and breaks, workload by workload."""

from collections import defaultdict

from optbench.analysis.reports.sections import NOTHING, Section
from optbench.results.comparison import Comparison, WorkloadComparison

_BREAKS = {"diverged": "diverges", "blew_up": "blows up", "incomplete": "fails"}


def scorecard(comparison: Comparison, label: str) -> Section:
    rows = [_row(compared, label) for compared in comparison.workloads]
    return Section([f"<{label}", "rank", "<beats", "<loses to", "<undecided", "<breaks"], rows)


def _row(compared: WorkloadComparison, label: str) -> list[str]:
    [own] = (row for row in compared.ranking if row.label == label)
    rivals = defaultdict(list)
    for pair in compared.pairs:
        if label in (pair.a, pair.b):
            side, rival = ("a", pair.b) if pair.a == label else ("b", pair.a)
            is_decided = pair.verdict in ("a", "b")
            rivals[pair.verdict == side if is_decided else None].append(rival)
    codes = {each.code for each in compared.findings if label in each.labels}
    breaks = [word for code, word in _BREAKS.items() if code in codes]
    if "diverged" in codes and not own.diverged:
        breaks[0] = f"diverges in {own.spread.diverged} of {own.budget} tries"
    cells = (rivals[True], rivals[False], rivals[None], breaks)
    rank = f"{own.rank} of {len(compared.ranking)}" if own.rank else NOTHING
    return [compared.label, rank, *(", ".join(each) or NOTHING for each in cells)]
