"""A stack's books. Readings wait on the device, and many steps are read back together."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from optbench.engine.points import PointBuffer, Stretch, Values
from optbench.engine.protocols import Logged
from optbench.results.progress import Outcome, RunProgress

MOST_UNREAD_STEPS = 256
COUNTS = ("steps", "skipped_steps", "forward", "backward")
TOTALS = np.dtype(
    # The losses are those of the steps since the last evaluation.
    [*((name, np.int64) for name in COUNTS), ("loss_sum", np.float64), ("loss_count", np.int64)]
)


class Ledger:
    def __init__(
        self, width: int, precision: type[np.floating[Any]], retire: Callable[[int], None]
    ) -> None:
        self.live = list(range(width))
        """The rows that are not known to have ended."""
        self.totals = np.zeros(width, TOTALS)
        self.summaries: list[dict[str, Any]] = [{} for _ in range(width)]
        self.outcomes: list[Outcome | None] = [None] * width
        self._series, self._retire = PointBuffer(width, precision), retire
        self._steps: list[tuple[tuple[str, ...], Tensor]] = []
        self._logged: dict[tuple[tuple[str, ...], tuple[int, ...]], dict[int, Tensor]] = {}

    def add_step(self, readings: Mapping[str, Tensor]) -> None:
        """Readings are [runs] each, and are copied."""
        self._steps.append((tuple(readings), torch.cat([*readings.values()])))
        if len(self._steps) >= MOST_UNREAD_STEPS:
            self.read_back()

    def add_logged(self, step: int, logged: Logged) -> None:
        self._logged.setdefault((logged.names, logged.rows), {})[step] = logged.values

    def add_passes(self, row: int, forward: int, backward: int) -> None:
        self.totals["forward"][row] += forward
        self.totals["backward"][row] += backward

    def add_evaluation(self, scores: Mapping[int, Mapping[str, float]]) -> None:
        """Scores are by row. A run that has not moved since the last gets no new point."""
        totals, rows = self.totals, [*scores]
        is_new = self._mask(rows) & (totals["loss_count"] > 0)
        step = totals["steps"][rows[:1]]
        for name in scores[rows[0]]:
            values = np.zeros(len(totals))
            values[rows] = [each[name] for each in scores.values()]
            self._series.add(name, Stretch(step, values[:, None], is_new[:, None]))
            self._summarise(name, values, rows)
        self._summarise("train_loss", self._mean_losses(), np.flatnonzero(is_new).tolist())
        totals["loss_sum"][rows] = totals["loss_count"][rows] = 0

    def end(self, row: int, outcome: Outcome) -> None:
        """A run keeps the first outcome that it gets."""
        if self.outcomes[row]:
            return
        self.outcomes[row] = outcome
        self.live = [other for other in self.live if other != row]
        if outcome.state == "diverged":
            # It has no final values, and those of an earlier evaluation must not pass for them.
            self.summaries[row] = dict.fromkeys(["train_loss", *self.summaries[row]])
        self._retire(row)

    def read_back(self) -> None:
        unread, self._steps = self._steps, []
        for names, steps in groupby(unread, lambda step: step[0]):
            table = torch.stack([values for _, values in steps], dim=1).cpu().numpy()
            if self.live:
                self._enter(dict(zip(names, np.split(table, len(names)), strict=True)))
        logged, self._logged = self._logged, {}
        for (names, rows), by_step in logged.items():
            self._enter_logged(names, [*rows], by_step)

    def report(self) -> list[RunProgress]:
        self.read_back()
        reports, means = [], self._mean_losses().tolist()
        for row, series in enumerate(self._series.take()):
            summary = {"train_loss": means[row]} | self.summaries[row]
            strict = {name: _strict(value) for name, value in summary.items()}
            steps, skipped, forward, backward, *_ = self.totals[row].tolist()
            reports.append(
                RunProgress(steps, skipped, forward, backward, strict, series, self.outcomes[row])
            )
        return reports

    def state(self, row: int) -> dict[str, Any]:
        self.read_back()
        outcome = self.outcomes[row]
        return {
            "totals": self.totals[row].tolist(),
            "summary": dict(self.summaries[row]),
            "outcome": asdict(outcome) if outcome else None,
        }

    def restore(self, row: int, state: dict[str, Any]) -> None:
        self.totals[row], self.summaries[row] = state["totals"], dict(state["summary"])
        if state["outcome"]:
            self.end(row, Outcome(**state["outcome"]))

    def _enter(self, columns: dict[str, Values]) -> None:
        """Columns are [runs, steps]. A run's last step is its first whose loss is not finite."""
        totals, losses = self.totals, columns["train_loss"]
        is_bad = ~np.isfinite(losses)
        known = self._mask(self.live)[:, None] & (is_bad.cumsum(1) - is_bad == 0)
        steps = totals["steps"][self.live[0]] + 1 + np.arange(losses.shape[1])
        counted = {name: columns.pop(name) for name in COUNTS if name in columns}
        for name in ("steps", "forward", "backward", "loss_count"):
            totals[name] += known.sum(1)
        for name, values in counted.items():
            totals[name] += values.astype(np.int64).sum(1, where=known)
        if "forward" in counted:
            columns["passes"] = 2 + counted["forward"] + counted.get("backward", 0)
        for name, values in columns.items():
            self._series.add(name, Stretch(steps, values, known))
        # One by one, so that the sum does not depend on where the reports fell.
        with np.errstate(all="ignore"):
            terms = np.hstack([totals["loss_sum"][:, None], np.where(known, losses, 0)])
            totals["loss_sum"] = terms.cumsum(1)[:, -1]
        self._summarise("lr", columns["lr"][:, -1], self.live)
        for row in np.flatnonzero((is_bad & known).any(1)).tolist():
            self.end(row, Outcome("diverged", "non_finite_loss"))

    def _enter_logged(
        self, names: Sequence[str], rows: list[int], by_step: dict[int, Tensor]
    ) -> None:
        steps = np.array([*by_step])
        values = np.zeros((len(self.totals), len(names), len(steps)))
        values[rows] = torch.stack([*by_step.values()], dim=2).double().cpu().numpy()
        known = self._mask(rows)[:, None] & (steps <= self.totals["steps"][:, None])
        for place, name in enumerate(names):
            self._series.add(name, Stretch(steps, values[:, place], known))

    def _summarise(self, name: str, values: Values, rows: list[int]) -> None:
        for row, value in zip(rows, values[rows].tolist(), strict=True):
            self.summaries[row][name] = value

    @np.errstate(all="ignore")
    def _mean_losses(self) -> Values:
        means: Values = self.totals["loss_sum"] / self.totals["loss_count"]
        return means

    def _mask(self, rows: list[int]) -> NDArray[np.bool_]:
        mask = np.zeros(len(self.totals), np.bool_)
        mask[rows] = True
        return mask


def _strict(value: Any) -> Any:
    if isinstance(value, list):
        return [_strict(each) for each in value]
    return float(value) if value is not None and math.isfinite(value) else None
