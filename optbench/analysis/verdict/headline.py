"""A comparison in one sentence."""

from collections import Counter

from optbench.analysis.reports.wording import counted, gap_text, listed, ratio_text, value_text
from optbench.analysis.verdict.contenders import Contest
from optbench.results.comparison import Overall, Pair, Speedup, Standing, WorkloadComparison
from optbench.results.jobs import LIVE


def winner_of(ranking: list[Standing], pairs: list[Pair]) -> str | None:
    wins = Counter(_victor(pair) for pair in pairs)
    return next((row.label for row in ranking if 0 < wins[row.label] == len(ranking) - 1), None)


def workload_verdict(
    contest: Contest, ranking: list[Standing], pairs: list[Pair], baseline: str | None
) -> str:
    leader, name = ranking[0], contest.metric.title
    runs = (run for run in contest.runs if run.phase != "timing")
    if live := [run for run in runs if run.state in LIVE]:
        stage = "search run" if live[0].phase == "search" else "run"
        lead = f"; {leader.label} leads so far" if leader.mean is not None and pairs else ""
        return f"No verdict yet, with {counted(len(live), stage)} to go{lead}."
    if leader.rank is None:
        return "No verdict: no final run has a result."
    if all(map(contest.broke, contest.results)):
        return "No winner: every entry with a result diverged."
    absent = [row.label for row in ranking if row.rank is None]
    aside = f"; there is no result for {listed(absent)}" if absent else ""
    if not pairs:
        return f"{_result(contest, leader)}, with nothing to compare it with{aside}."
    if all(pair.verdict == "identical" for pair in pairs):
        same = [row.label for row in ranking if row.rank]
        return f"{listed(same)} reach the same {name}{_cheapest(ranking)}{aside}."
    if baseline is not None and len(pairs) > 1:
        return f"In {name}, {_against_baseline(pairs, baseline)}{aside}."
    own = [pair for pair in pairs if leader.label in (pair.a, pair.b)]
    return f"{_against_leader(contest, leader.label, own)}{aside}."


def speedup_verdict(contest: Contest, speedups: list[Speedup]) -> str:
    """A further sentence, on the best entry but the baseline."""
    if not speedups or any(run.state in LIVE for run in contest.runs):
        return ""
    best = speedups[0]
    subject = f" The speed-up of {best.label} over {'tuned ' * contest.tuned}{contest.paced_by}"
    if not any([best.steps.ratio, *best.steps.interval]):
        return f"{subject} is not known."
    unit = "tokens" if getattr(contest.planned.workload, "task", None) == "language" else "steps"
    timed = any([best.seconds.ratio, *best.seconds.interval])
    in_time = f", and {ratio_text(best.seconds)} in time" if timed else ""
    return f"{subject} is {ratio_text(best.steps)} in {unit}{in_time}."


def job_verdict(workloads: list[WorkloadComparison], ranking: list[Overall], live: bool) -> str:
    if len(workloads) == 1:
        return workloads[0].verdict
    wins = Counter(workload.winner for workload in workloads)
    undecided = wins.pop(None, 0)
    if not undecided and len(wins) == 1:
        return f"{workloads[0].winner} wins on all {len(workloads)} workloads."
    if not wins:
        return f"No workload has a winner{' yet' if live else _best_overall(ranking)}."
    tally = [f"{label} wins on {number}" for label, number in wins.most_common()]
    rest = f", with {undecided} undecided" if undecided else ""
    rest += "" if live else _best_overall(ranking)
    return (
        f"No entry wins everywhere{' yet' if live else ''}: "
        f"of {len(workloads)} workloads, {listed(tally)}{rest}."
    )


def _best_overall(ranking: list[Overall]) -> str:
    best, *others = ranking
    if not others or others[0].mean_rank == best.mean_rank:
        return ""
    low, high = best.interval
    doubt = f" ({low:.3g} to {high:.3g})" if low < high else ""
    return f"; {best.label} has the best mean rank, {best.mean_rank:.3g}{doubt}"


def _victor(pair: Pair) -> str | None:
    return {"a": pair.a, "b": pair.b}.get(pair.verdict)


def _result(contest: Contest, row: Standing) -> str:
    if row.mean is None:
        return f"{row.label} diverged on {row.diverged} of {counted(len(row.seeds), 'seed')}"
    value = value_text(row.mean, contest.metric)
    return f"{row.label} reaches a {contest.metric.title} of {value}"


def _cheapest(ranking: list[Standing]) -> str:
    least, next_least, *_ = sorted((row.passes or 0, row.label) for row in ranking if row.rank)
    return f", {least[1]} in the fewest passes" if least[0] < next_least[0] else ""


def _against_leader(contest: Contest, leader: str, pairs: list[Pair]) -> str:
    name = contest.metric.title
    rival = {pair.b if pair.a == leader else pair.a: pair for pair in pairs}
    beaten = [label for label, pair in rival.items() if _victor(pair) == leader]
    if len(beaten) == len(rival):
        return f"{leader} beats {listed(beaten)} in {name}{_margin(contest, rival)}"
    closest, pair = next(item for item in rival.items() if item[0] not in beaten)
    beats = f" and beats {listed(beaten)}" if beaten else ""
    if pair.verdict == "identical":
        return f"No winner: {leader} ties with {closest} in {name}{beats}"
    more = _what_would_settle(pair)
    return f"No winner: {leader} leads in {name}{beats}, but against {closest} {pair.reason}{more}"


def _what_would_settle(pair: Pair) -> str:
    if pair.budget_needed:
        seeds = f" and {pair.seeds_needed} seeds" if pair.seeds_needed else ""
        seeds = seeds or (" and more seeds" if pair.obstacle == "noise" else "")
        return f" (a budget of about {pair.budget_needed}{seeds} would settle it)"
    seeds = "" if pair.obstacle == "noise" else " seeds"
    return f" (about {pair.seeds_needed}{seeds} would settle it)" if pair.seeds_needed else ""


def _margin(contest: Contest, beaten: dict[str, Pair]) -> str:
    label, closest = next(iter(beaten.items()))
    if closest.mean is None or closest.basis == "breakdowns":
        return f", as {label} {'diverged' if closest.mean is None else 'blew up'}"
    gap = gap_text(closest.mean, contest.metric)
    by = f", by {gap}" if len(beaten) == 1 else f", with {label} behind by {gap}"
    if closest.p is None:
        return by
    p = "p < 0.001" if closest.p < 0.001 else f"p = {closest.p:.2g}"
    return f"{by} ({p}, {len(closest.seeds)} seeds)"


def _against_baseline(pairs: list[Pair], baseline: str) -> str:
    phrases = {
        "a": "loses to",
        "b": "beats",
        "identical": "ties with",
        "inconclusive": "is undecided against",
    }
    clauses = [
        f"{phrase} {listed(labels)}"
        for verdict, phrase in phrases.items()
        if (labels := [pair.a for pair in pairs if pair.verdict == verdict])
    ]
    return f"the baseline {baseline} {'; it '.join(clauses)}"
