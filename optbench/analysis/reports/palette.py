"""Each entry's colour, the same in every chart and table of a job."""

from optbench.spec.plan import Plan

# Okabe and Ito's colour-blind-safe set. Its black and yellow are toned to show on light and dark.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#7F7F7F", "#C2B100")


def entry_colours(plan: Plan) -> dict[str, str]:
    """By label. Past the last colour they repeat, and charts tell such entries apart by dashes."""
    return {entry.label: COLOURS[place % len(COLOURS)] for place, entry in enumerate(plan.entries)}
