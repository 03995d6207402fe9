"""Questions about jobs, runs and the team. Nothing here writes."""
