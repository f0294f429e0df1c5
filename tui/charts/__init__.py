"""The chart widget, and the pure functions that draw for it."""
