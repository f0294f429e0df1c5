"""What `mltop doctor` finds out about this machine."""
