"""`python -m tests.golden`: record new cases, and numbers that have moved with their revision."""

import gc
import os
import sys

from tests.golden import records
from tests.golden.cases import NEEDING_REAL_DATA

gc.freeze()  # as in a trainer, which collects garbage before each stack
old, new, refusals = records.read(), {}, []
for name, spec in records.present_specs().items():
    try:
        if name in NEEDING_REAL_DATA and not os.environ.get("OPTBENCH_DATA_DIR"):
            raise ValueError(f"{name}: set OPTBENCH_DATA_DIR to a folder that holds it")
        new[name] = records.renewed(old.get(name), name, spec)
    except ValueError as refusal:
        refusals.append(str(refusal))
if refusals:
    sys.exit("\n".join([*refusals, "Nothing was written."]))
records.write(new)
print(f"{sum(new[name] != old.get(name) for name in new)} of {len(new)} trajectories are new.")
