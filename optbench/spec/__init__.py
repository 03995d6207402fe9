"""What users send: a job, its catalogue and its plan. Nothing here imports torch."""
