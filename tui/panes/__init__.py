"""The parts of the dashboard around the charts."""
