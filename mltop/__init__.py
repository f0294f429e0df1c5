"""The terminal monitor for machine-learning runs."""

__version__ = "0.1.0"
