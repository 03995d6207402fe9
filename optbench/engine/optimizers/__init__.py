"""A run's real optimizers: how they are built, and what they are given at each step."""
