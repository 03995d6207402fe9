"""What users get back. Nothing here imports torch."""
