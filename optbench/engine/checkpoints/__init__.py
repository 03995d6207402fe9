"""Saving a run, and proving that what was saved goes on as the run itself does."""
