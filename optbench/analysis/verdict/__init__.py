"""Who wins, by how much, and what a referee would object to."""
