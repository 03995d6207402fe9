"""Accelerators of a step's forward and backward passes, for all the runs of a stack."""
