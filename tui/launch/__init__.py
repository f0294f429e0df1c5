"""Choosing a model, and starting a run on it."""
