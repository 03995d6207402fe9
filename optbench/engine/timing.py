"""How long one pass takes for a run that has the device to itself."""

import time
from collections.abc import Callable
from statistics import median

from optbench.engine.ledger import Ledger
from optbench.results.progress import Outcome, RunProgress

ROUNDS = 5
ROUND_SECONDS = 0.2
MOST_SECONDS = 30


def time_passes(
    advance: Callable[[], None], ledger: Ledger, sign_of_life: Callable[[], object]
) -> RunProgress:
    """The median of the last few rounds of steps. The first step is a warm-up.

    Rounds double in length up to ROUND_SECONDS, so a run that converges at once has several too.
    """
    totals, rounds = ledger.totals[0], list[float]()
    steps, long_rounds, spent = 1, 0, 0.0
    while ledger.live and long_rounds < ROUNDS and spent < MOST_SECONDS:
        before, start = totals["forward"] + totals["backward"], time.perf_counter()
        for _ in range(steps):
            if ledger.live:
                advance()
                sign_of_life()
        ledger.read_back()  # which waits for the device
        seconds = time.perf_counter() - start
        if rounds:
            spent += seconds
            long_rounds += seconds >= ROUND_SECONDS / 2
        steps *= 2 if seconds < ROUND_SECONDS / 2 else 1
        rounds.append(seconds / max(1, int(totals["forward"] + totals["backward"] - before)))
    if (outcome := ledger.outcomes[0]) and outcome.state == "failed":
        return RunProgress(outcome=outcome)
    summary = {"seconds_per_pass": median(rounds[1:][-ROUNDS:] or rounds)}
    return RunProgress(summary=summary, outcome=Outcome("succeeded", "budget"))
