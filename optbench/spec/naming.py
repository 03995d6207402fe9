"""A configuration's name outside any job, where no grid says what tells it from the others."""

from typing import Any

from optbench.spec.axes.grids import describe
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.runs import Configuration, Group


def name_of(configuration: Configuration) -> str:
    """Its rate, and all that is not at its default: `sgd lr=0.1 momentum=0.9`."""
    general = configuration.model_dump(
        mode="json", exclude_defaults=True, exclude={*Group.model_fields, "groups"}
    )
    if general.get("schedule", {}).keys() == {"name"}:
        general["schedule"] = general["schedule"]["name"]
    for role, group in configuration.groups.items():
        general[role] = {"name": group.optimizer or ""} | _telling(group)
    return describe(configuration.optimizer, _telling(configuration) | general)


def _telling(part: Configuration | Group) -> dict[str, Any]:
    """A plugin's defaults are not known here, so all of its hyperparameters are shown."""
    info = None if part.source else OPTIMIZERS.get(part.optimizer or "")
    defaults = info.hyperparameters().model_dump(mode="json", exclude={"lr"}) if info else {}
    given = part.hyperparameters.items()
    return {key: value for key, value in given if key not in defaults or value != defaults[key]}
