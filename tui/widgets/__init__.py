"""Widgets that the panes are built from."""
