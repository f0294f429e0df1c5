"""CPU, memory, disk and GPU readings."""
