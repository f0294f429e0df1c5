"""Session time: seconds since the run began, which no change of the wall clock can disturb."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
    """Processes on one host can share a clock, since `time.monotonic` is system-wide."""

    origin: float

    @classmethod
    def since(cls, created: float, not_before: float = 0.0) -> "Clock":
        """A clock for a session that began at the wall time `created`."""
        return cls(time.monotonic() - max(time.time() - created, not_before))

    def now(self) -> float:
        return self.at(time.monotonic())

    def at(self, monotonic: float) -> float:
        return round(monotonic - self.origin, 6)
