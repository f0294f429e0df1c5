"""Workloads, their back ends, and the model catalogue."""
