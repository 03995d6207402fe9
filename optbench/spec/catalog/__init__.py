"""Everything that a spec can name, with its options and defaults."""
