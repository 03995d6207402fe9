"""The updates that optbench has in a stacked form, and the way from their state to a plain run."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from optbench.engine.loop import Run
from optbench.engine.protocols import Objective, Searchable, Unfit, Update
from optbench.engine.updates.armijo import ArmijoUpdate
from optbench.engine.updates.autosgm import AutoSGMUpdate
from optbench.spec.catalog.optimizers import family


def stacked_update(runs: Sequence[Run], objective: Objective) -> Update:
    configurations = [run.spec.configuration for run in runs]
    match family(configurations[0]):
        case "autosgm":
            return AutoSGMUpdate(configurations, objective, runs[0].spec.workload.steps)
        case "armijo" if isinstance(objective, Searchable):
            return ArmijoUpdate(runs, objective)
    raise Unfit


def unstack(state: dict[str, Any], run: Run) -> None:
    """Give a stacked update's state for one row to the run's own optimizer, which is still new."""
    (optimizer,) = run.optimizers.parts
    if "last_search" in state:
        optimizer.param_groups[0].update(state)
        return
    name, steps = run.spec.configuration.optimizer, int(state["steps"])
    settings, sizes = run.spec.configuration.hyperparameters, [p.numel() for p in run.params]
    vectors = {key: x.to(run.device) for key, x in state.items() if key not in ("steps", "powers")}
    for place, p in enumerate(run.params if steps else []):
        own: dict[str, Tensor] = {
            key: x[place : place + 1].clone()
            if key == "a" and settings["lr_mode"] == "layer"
            else x.split(sizes)[place].view(p.shape).clone()
            for key, x in vectors.items()
        }
        if name == "autosgm":
            optimizer.state[p] = {"step": steps, **own}
        elif name in ("adam", "adamw"):
            momentum = own.get("m", p.detach() * 0)
            step = p.new_tensor(steps).float()
            optimizer.state[p] = {"step": step, "exp_avg": momentum, "exp_avg_sq": own["s"]}
        elif "m" in own:  # The stack keeps a mean of the gradients, and torch a sum.
            optimizer.state[p] = {
                "momentum_buffer": own["m"] / (1 - optimizer.defaults["momentum"])
            }
