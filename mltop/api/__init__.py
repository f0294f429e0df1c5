"""`mltop.init`, `log` and `finish`, for a script of the user's own."""
