"""One instance of an unmodified optimizer steps many runs.

The runs' optimizers are joined into one (`state`). Its tensors look like one run's and hold every
run's (`tensors`, `operations`), and so do the numbers in which the runs differ (`numbers`). Its
Python runs at every step, so counters and branches need no tracing. Where the runs would take
different branches, the step is undone (`cohort`), and they go on in groups or alone (`cohorts`).
"""

from optbench.engine.lockstep.cohort import Call, Member
from optbench.engine.lockstep.cohorts import Lockstep

__all__ = ["Call", "Lockstep", "Member"]
