"""The built-in models, as plain modules that can be pasted into any script."""

from optbench.models.catalog import build_model

__all__ = ["build_model"]
