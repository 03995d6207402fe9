"""Each family of optimizers, stepping every run of a stack."""

from collections.abc import Sequence

from optbench.engine.protocols import Objective, Update
from optbench.engine.updates.armijo import ArmijoUpdate
from optbench.engine.updates.autosgm import AutoSGMUpdate
from optbench.engine.updates.foreign import ForeignUpdate
from optbench.engine.updates.mbt import MBTUpdate
from optbench.plugins import Registry
from optbench.spec.catalog.optimizers import family
from optbench.spec.runs import Configuration, Workload


def make_update(
    configurations: Sequence[Configuration],
    objective: Objective,
    workload: Workload,
    plugins: Registry,
) -> Update:
    """The update for a stack, with one configuration a row, all of one `stack_family`."""
    match family(configurations[0]):
        case "autosgm":
            return AutoSGMUpdate(configurations, objective, workload.steps)
        case "armijo":
            return ArmijoUpdate(configurations, objective)
        case "mbt":
            return MBTUpdate(configurations, objective, workload)
        case "torch":
            return ForeignUpdate(configurations, objective, workload.steps, plugins)
