"""Users' own optimizers, models and data sets."""

from optbench.plugins.registry import Registry

__all__ = ["Registry"]
