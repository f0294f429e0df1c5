"""Embedding speed and quality across variants."""
