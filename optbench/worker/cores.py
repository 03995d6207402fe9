"""The processor cores that a worker may use, and each slot's share of them."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

OWN_GROUPS, CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def own_cores() -> list[int]:
    """The numbers of those that this process may run on."""
    return sorted(
        os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)
    )


def core_count() -> int:
    """How many to keep busy. Threads beyond a quota are throttled, and wait for each other."""
    limits = [len(own_cores()), *map(math.ceil, _quotas())]
    # OpenMP takes a list, of which the first is for the outermost level.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(limit for limit in [*limits, int(asked) if asked.isdecimal() else 0] if limit > 0)


def _quotas() -> Iterator[float]:
    """In cores, of this process's control group and of each above it. -1 and `max` mean none."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        # In a container the group's own folder may be missing, and the top one stands for it.
        for place in (Path(group), *Path(group).parents):
            folder = CONTROL_GROUPS / controllers / place.relative_to("/")
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                yield int(quota) / int(period)


class Cores:
    """Shares a worker's cores among its slots that are training."""

    def __init__(self, slots: int) -> None:
        self._count, self._slots = core_count(), slots
        self._busy: set[int] = set()

    @contextmanager
    def using(self) -> Iterator[None]:
        self._busy.add(threading.get_ident())
        try:
            yield
        finally:
            self._busy.discard(threading.get_ident())

    def share(self, others_will_start: bool) -> int:
        return max(self._count // (self._slots if others_will_start else len(self._busy)), 1)
