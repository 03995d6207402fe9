"""Runs of one workload that a device trains together, from their start or their checkpoints."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from optbench.engine.accelerators import fastest_stepper, plain_stepper
from optbench.engine.checkpoints.proofs import PROVED_STEPS, Witness, sample_of
from optbench.engine.checkpoints.states import Restart, restore_run, state_of
from optbench.engine.checks import (
    CHECKED_STEPS,
    CheckedStepper,
    Disagreement,
    rows_to_check,
    use_of,
)
from optbench.engine.environment import clear, hardware_of
from optbench.engine.feed import Feed
from optbench.engine.loop import Run
from optbench.engine.resources import Resources
from optbench.engine.steppers import FastStepper
from optbench.engine.timing import time_passes
from optbench.engine.training import Training
from optbench.engine.updates.stacked import unstack
from optbench.engine.widths import Footprint, TooWide, footprint_of, widest
from optbench.plugins.globals import LibraryState, claim_weights, shared_state
from optbench.results.progress import RunProgress
from optbench.spec.fields import digest
from optbench.spec.runs import FunctionWorkload, RunSpec
from optbench.spec.stacking import best_shape

ENDLESS = 10**7


class Stack:
    """The runs share a workload and a `stack_family`. Neighbours with one seed share a batch.

    A stack that `is_parked` between slices is never resumed from a file, and shares no plugin.
    """

    def __init__(
        self,
        specs: Sequence[RunSpec],
        device: str,
        resources: Resources,
        threads: int,
        checkpoints: Sequence[Path] = (),
        is_parked: bool = False,
        footprints: dict[str, Footprint | None] | None = None,
    ) -> None:
        """Given the `footprints` that are known so far, it may raise TooWide."""
        resources = resources.apart() if is_parked else resources
        self.threads, self._specs, self._resources = threads, specs, resources
        self._workload = specs[0].workload
        if specs[0].timing:
            self._workload = self._workload.model_copy(
                update={"steps": ENDLESS, "eval_every": ENDLESS}
            )
        self._device = torch.device(
            "cpu" if isinstance(self._workload, FunctionWorkload) else device
        )
        clear(self._device)
        self._problem = resources.problem(specs[0].workload, self._device)
        self._feed = Feed(
            self._problem, self._workload, [each.seed for each in specs], self._device
        )
        self._saved = [torch.load(path, "cpu", weights_only=True) for path in checkpoints]
        if len(steps := {saved["done"] for saved in self._saved}) > 1:
            raise ValueError(f"a run at step {max(steps)} cannot join step {min(steps)}")
        self._is_parked = is_parked
        self._needs_proof = specs[0].is_own and not is_parked
        self._refused: dict[str, str] = {}
        self._held: dict[int, dict[str, Any]] = {}
        self._has_begun, self._checked_use = False, ""
        self._shared: dict[tuple[str, str], object] | None = None
        if footprints is not None and len(specs) > 1:
            self._require_best_width(footprints)
        self._set_up()

    @property
    def done(self) -> int:
        return self.training.done

    @property
    def notes(self) -> dict[str, str]:
        """How it has been trained, for its runs' `environment`."""
        notes = dict(self.training.stepper.notes)
        firsts = {why: name for name, why in reversed(self._refused.items()) if why}
        reasons = [f"{name}: {why}" for why, name in reversed(firsts.items())]
        reasons += [notes["not_accelerated"]] if "not_accelerated" in notes else []
        notes |= {"not_accelerated": "; ".join(reasons)} if reasons else {}
        if self._device.type == "cuda":
            notes["peak_gpu_bytes"] = str(torch.cuda.max_memory_reserved())
        return notes

    def train(
        self, should_pause: Callable[[], bool], report_seconds: float = 1.0
    ) -> Iterator[list[RunProgress]]:
        """Report at the start, about every `report_seconds`, and at the end or a pause.

        Raises Restart for runs that must start again, alone and parked.
        """
        self._feed.sign_of_life, self._held = should_pause, {}
        try:
            yield from self._train(should_pause, report_seconds)
        finally:
            self._feed.stop_reading_ahead()

    def _train(
        self, should_pause: Callable[[], bool], report_seconds: float
    ) -> Iterator[list[RunProgress]]:
        is_new = not self._has_begun and self._begin()
        ledger, due = self.training.ledger, 0.0
        if self._specs[0].timing:
            yield [time_passes(self._advance, ledger, should_pause)]
            return
        while True:
            self._advance(0 if is_new else 1)
            is_new, pausing = False, should_pause()
            if pausing and self._needs_proof:
                self._go_past_checkpoints()
            if pausing or not ledger.live or time.monotonic() >= due:
                self._require_nothing_shared(is_last=pausing or not ledger.live)
                yield self._report()
                if pausing or not ledger.live:
                    return
                due = time.monotonic() + report_seconds

    def save(self, row: int, path: Path) -> None:
        """After a pause, write one run's checkpoint, which a stack of any width can load."""
        if self._is_parked:
            torch.save({"done": self.done}, path)
        else:
            torch.save(self._held.get(row) or self._state(row), path)

    def stands_at(self, checkpoint: Path) -> bool:
        """A parked stack is ahead of its last checkpoint if a slice of it was lost."""
        return bool(torch.load(checkpoint, weights_only=True)["done"] == self.done)

    def save_weights(self, row: int, path: Path) -> None:
        """Of a run that has succeeded, and was to keep them."""
        save_file(self.training.runs[row].kept_weights, path)

    def _require_best_width(self, footprints: dict[str, Footprint | None]) -> None:
        shape = best_shape(self._specs[0], "cuda" if self._device.type == "cuda" else "cpu")
        if not shape.needs_measuring:
            return
        key = digest(self._workload.model_dump(mode="json", exclude={"steps", "eval_every"}))
        if not footprints.get(key):
            torch.set_num_threads(1)  # Threads that wait for a busy core would be counted too.
            footprints[key] = footprint_of(self._run(0))
        if (width := widest(footprints[key], self._device)) < len(self._specs):
            raise TooWide(width)

    def _set_up(self) -> None:
        """Make the runs as they are at the start or in their checkpoints, and their stepper."""
        vars(self).pop("training", None)  # free the last attempt's memory first
        runs = [self._run(0)]
        if self._shared is None:  # Before the others are made, whose constructors may overwrite it.
            self._note_shared_state()
        runs += [self._run(row) for row in range(1, len(self._specs))]
        stacked = [saved["stacked"] for saved in self._saved]
        if not self._resources.accelerates:
            self._refused["all"] = "OPTBENCH_ACCELERATORS is false"
        if self._specs[0].timing:  # Our kernels would time a built-in at twice a plugin's pace.
            self._refused["all"] = ""
        if "all" in self._refused or self._is_parked or not _can_line_up(runs):
            stepper: Any = plain_stepper(runs, stacked)
        else:
            stepper = fastest_stepper(runs, stacked, self._refused)
        self.training = Training(runs, stepper, self._workload, self._refused)
        for row, saved in enumerate(self._saved):
            self.training.done = saved["done"]
            self.training.ledger.restore(row, saved["ledger"])
        for row, run in enumerate(runs):
            if run.failure:
                self.training.ledger.end(row, run.failure)

    def _note_shared_state(self) -> None:
        plugins, spec = self._resources.plugins, self._specs[0]
        self._shared = shared_state(self._problem) if self._needs_proof else {}
        libraries = plugins.inputs.libraries_of(spec.plugins) if spec.is_own else set()
        # A parked stack has its own import of those that are known to keep state.
        self._libraries = LibraryState(
            libraries - plugins.stateful if self._is_parked else libraries
        )

    def _run(self, row: int) -> Run:
        plugins = self._resources.plugins
        run = Run(self._specs[row], self._problem, self._feed, self._device, plugins)
        if self._needs_proof and not claim_weights(run.params):
            why = "its model holds weights that were made only once, which runs would share"
            raise Restart(range(len(self._specs)), why)
        if self._saved and not run.failure:
            restore_run(run, row, self._saved[row])
        return run

    def _begin(self) -> bool:
        """Check the accelerators, and prove the checkpoints. True if that gave steps to report."""
        self._has_begun, first = True, self.done
        witnesses = [Witness(*saved["witness"]) for saved in self._saved if "witness" in saved]
        if witnesses:
            self._prove(witnesses)
        else:
            self._take_checked_steps()
        self._saved = []
        return not witnesses and self.done > first

    def _take_checked_steps(self) -> None:
        """Nothing has been reported yet, so an accelerator that disagrees is simply dropped."""
        while isinstance(fast := self.training.stepper, FastStepper):
            checked = self._resources.checked
            checked |= {saved["use"] for saved in self._saved}
            self._checked_use = self._use()
            if self._checked_use in checked and not fast.objective.runs_module:
                return
            rows = rows_to_check(self._specs, self.training.ledger.live)
            twins = {row: self._run(row) for row in rows if self._checked_use not in checked}
            for row, twin in twins.items() if self._saved else ():
                if self._saved[row]["stacked"] is not None:
                    unstack(self._saved[row]["stacked"], twin)
            self.training.stepper = checking = CheckedStepper(fast, twins)
            try:
                self._advance(CHECKED_STEPS)
            except Disagreement as disagreement:
                self._refused[disagreement.accelerator] = str(disagreement)
                self._set_up()
                continue
            if self.training.stepper is checking:
                self.training.stepper = fast
                checked.add(self._checked_use)
            return

    def _prove(self, witnesses: list[Witness]) -> None:
        starts = [*map(sample_of, self.training.stepper.weights())]
        again = self._replay()
        repeats: Sequence[Witness | None] = [None] * len(again)
        if self._device.type == "cuda" and [w.digest for w in again] != [
            w.digest for w in witnesses
        ]:
            self._set_up()
            repeats = self._replay()
        sound = map(Witness.confirms, witnesses, again, starts, repeats)
        live = self.training.ledger.live
        if rows := [row for row, is_sound in enumerate(sound) if not (is_sound and row in live)]:
            raise Restart(rows, "its checkpoint did not hold all of its state")
        self.training.ledger.report()  # These steps' points are stored already.

    def _replay(self) -> list[Witness]:
        threads, self.threads = self.threads, self._saved[0]["threads"]
        self._take_checked_steps()
        self._advance(self._saved[0]["done"] + PROVED_STEPS - self.done)
        witnesses, self.threads = self._witnesses(), threads
        return witnesses

    def _go_past_checkpoints(self) -> None:
        states = {row: self._state(row) for row in self.training.ledger.live}
        self._advance(PROVED_STEPS)
        witnesses = self._witnesses()
        self._held = {
            row: each | {"witness": tuple(witnesses[row])} for row, each in states.items()
        }

    def _witnesses(self) -> list[Witness]:
        stepper = self.training.stepper
        use = stepper.notes["passes"]  # In the plain loop, a run's bits depend on nothing else.
        if isinstance(stepper, FastStepper):
            use = self._checked_use
            if stepper.rounds_by_neighbours:
                use += digest([spec.model_dump(mode="json") for spec in self._specs])
        circumstances = str((use, self.threads, hardware_of(str(self._device))))
        return [Witness.of(row, circumstances) for row in stepper.weights()]

    def _state(self, row: int) -> dict[str, Any]:
        return state_of(self.training, row) | {"threads": self.threads, "use": self._checked_use}

    def _use(self) -> str:
        notes, hardware = self.training.stepper.notes, hardware_of(str(self._device))
        dtype = str(torch.get_default_dtype())
        return use_of(self._specs, notes["passes"], notes["update"], hardware, dtype)

    def _advance(self, steps: int = 1) -> None:
        training = self.training
        threads = self.threads if training.stepper.gains_from_threads else 1
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        while steps > 0 and training.ledger.live:
            training.advance()
            steps -= 1

    def _require_nothing_shared(self, is_last: bool) -> None:
        before, now = self._shared or {}, shared_state(self._problem) if self._shared else {}
        changed = [at[0] for at, mark in before.items() if now.get(at) != mark]
        self._libraries.note_new_modules()
        if is_last and (names := self._libraries.changed()):
            self._resources.plugins.stateful |= self._libraries.with_users(
                {name.partition(".")[0] for name in names}
            )
            changed += names
        if changed:
            why = f"its plugin keeps state in {changed[0]}, which runs would share"
            self._resources.renew_plugins()
            raise Restart(range(len(self._specs)), why)

    def _report(self) -> list[RunProgress]:
        return [
            replace(progress, remarks=[*run.optimizers.remarks]) if not run.failure else progress
            for run, progress in zip(self.training.runs, self.training.ledger.report(), strict=True)
        ]


def _can_line_up(runs: Sequence[Run]) -> bool:
    """A run whose optimizer could not be built keeps its place. One with no model has none."""
    return all(run.params for run in runs) and not all(run.failure for run in runs)
