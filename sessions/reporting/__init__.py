"""The measuring side of a run. Standard library only."""
