"""A stack's runs, kept in as few cohorts as they allow."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from torch import Tensor

from optbench.engine.lockstep.cohort import Call, Cohort, Member, each_runs
from optbench.engine.lockstep.numbers import Apart


class Lockstep:
    """A run outside every cohort is *alone*: its own objects are current, and the caller steps it.

    Runs often part for one step only, so all are joined again after ever longer waits.
    """

    def __init__(
        self, members: Mapping[int, Member], weights: Sequence[Tensor], narrowest: int
    ) -> None:
        """`weights` has a [runs, ...] for each parameter. A cohort writes there after each call.

        Fewer runs than `narrowest` are left alone.
        """
        self._members, self._weights, self._narrowest = dict(members), weights, narrowest
        self._cohorts: list[Cohort] = []
        self._wait, self._patience = 0, 1
        self._has_retired = False
        self.reason: str | None = None
        """Why runs first parted."""

    @property
    def widths(self) -> list[int]:
        return [len(cohort.rows) for cohort in self._cohorts]

    def call(self, call: Call) -> dict[int, Any]:
        """Make the call in every cohort, and give its results by row. Other rows are alone."""
        if self._has_retired:
            self.split()
        if call.grads is not None and self.widths != [len(self._members)]:
            self._rejoin_when_due()
        results: dict[int, Any] = {}
        pending, self._cohorts = self._cohorts, []
        while pending:
            cohort = pending.pop()
            try:
                result = cohort.call(call)
            except Apart as apart:
                cohort.split()
                pending += self._regrouped(cohort.rows, apart)
            else:
                cohort.write_weights(self._weights)
                results.update(zip(cohort.rows, each_runs(result, len(cohort.rows)), strict=True))
                self._cohorts.append(cohort)
        return results

    def split(self) -> None:
        """Bring every run's own objects up to date. They may be changed before the next step."""
        self._dissolve()
        self._wait, self._patience = 0, 1  # as for runs that are resumed from here
        self._has_retired = False

    def show_attributes(self) -> None:
        """Give the runs' own parameters what their optimizer has set, for an evaluation to read."""
        if any(cohort.has_set_attributes for cohort in self._cohorts):
            self.split()

    def retire(self, row: int) -> None:
        """The others are parted from it when next they are needed, which at the end is never."""
        self._has_retired |= self._members.pop(row, None) is not None

    def _dissolve(self) -> None:
        while self._cohorts:
            self._cohorts.pop().split()

    def _rejoin_when_due(self) -> None:
        if self._wait <= 0:
            self._dissolve()
            for member in self._members.values():
                for p in member.parameters:
                    p.grad = None  # Only those that stepped alone have one, and it is spent.
            self._cohorts = self._joined(list(self._members))
            self._wait, self._patience = self._patience, 2 * self._patience
        self._wait -= 1

    def _joined(self, rows: Sequence[int]) -> list[Cohort]:
        if len(rows) < self._narrowest:
            return []
        try:
            return [Cohort(rows, [self._members[row] for row in rows])]
        except Apart as apart:
            return self._regrouped(rows, apart)

    def _regrouped(self, rows: Sequence[int], apart: Apart) -> list[Cohort]:
        self.reason = self.reason or apart.reason
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for row, key in zip(rows, apart.keys or (), strict=False):
            groups[key].append(row)
        return [cohort for group in groups.values() for cohort in self._joined(group)]
