"""The panes that show a run: Overview, Metrics, System and Results."""
