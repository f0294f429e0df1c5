"""What the viewer benchmarks share: a pty that keeps time, and runs to look at."""
