"""AutoSGM, Armijo backtracking and their rivals: torch optimizers, usable with nothing else."""

from optbench.optim.autosgm import AutoSGM
from optbench.optim.autosgm26 import AutoSGM26
from optbench.optim.backtracking import Backtracking
from optbench.optim.stochastic_rates import SLS, SPS, PoNoS

__all__ = ["SLS", "SPS", "AutoSGM", "AutoSGM26", "Backtracking", "PoNoS"]
