"""Round values for an axis."""

import math
from typing import Any

CLOSEST_DECADES = 26  # pixels


def ticks_for(low: float, high: float, is_log: bool, pixels: int) -> dict[str, Any]:
    """Options of an axis of this length."""
    most = max(pixels // 45, 3)
    if not is_log or high <= 0:
        return {"tickCount": most + 1}
    if high > 4 * low:
        return {"values": _by_decade(low, high, most, pixels)}
    # Vega's own are too few on a short log axis, or too many.
    return {"values": _even(low, high, most)} if low < high else {"tickCount": most}


def _by_decade(low: float, high: float, most: int, pixels: int) -> list[float]:
    """Vega would draw nine to a decade."""
    start, stop = math.log10(low), math.log10(high)
    a_decade = (most + 1) / (stop - start)
    leads = (1, 2, 5) if a_decade >= 3 else (1, 3) if a_decade >= 2 else (1,)
    stride = math.ceil(CLOSEST_DECADES * (stop - start) / pixels)
    powers = range(math.floor(start), min(math.ceil(stop), 307) + 1)
    return [float(f"{lead}e{power}") for power in powers if power % stride == 0 for lead in leads]


def _even(low: float, high: float, most: int) -> list[float]:
    least = (high - low) / (most + 1)
    if least < 1e-300:
        return [low]
    power = math.floor(math.log10(least))
    lead = next(lead for lead in (1, 2, 5, 10) if lead * 10.0**power >= least)
    counts = range(math.ceil(low / lead / 10.0**power), math.floor(high / lead / 10.0**power) + 1)
    return [float(f"{count * lead}e{power}") for count in counts]
