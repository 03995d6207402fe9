"""The ways in which a spec varies a value: grids, ranges, and the points drawn from them."""
