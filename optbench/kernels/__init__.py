"""Faster ways to compute a few layers. Each equals its plain torch form, up to rounding."""
