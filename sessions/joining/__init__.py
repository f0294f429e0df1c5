"""How a process that mltop did not spawn, such as a script or a torchrun rank, takes part in a session."""
