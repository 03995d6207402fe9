"""The transactions that take a job from its submission to its end."""
