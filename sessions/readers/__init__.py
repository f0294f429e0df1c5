"""Incremental readers of sessions, exports and other tools' logs."""
