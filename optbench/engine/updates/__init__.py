"""Accelerators of a step's update, for all the runs of a stack."""
