"""One process's own stream in a session."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mltop.sessions.format.clock import Clock
from mltop.sessions.format.events import Event, plain
from mltop.sessions.format.identity import host_name
from mltop.sessions.format.secrets import mask_event
from mltop.sessions.format.stream import StreamWriter
from mltop.sessions.recorder.tasks import Ending

SESSION_VARIABLE = "MLTOP_SESSION"
NAME_VARIABLE = "MLTOP_NAME"
KEEPER = "command"
"""The writer that `mltop run` keeps beside its command."""
KILL_AFTER_S = 600.0
"""How long a process that was asked to stop may take to save."""

Stopping = Literal["interrupt", "terminate", "interactive", "itself"]
"""How a stop reaches the process. `itself` reads the requests, or has a parent that does."""


@dataclass(frozen=True)
class Place:
    folder: Path
    attempt: int = 1
    hosted: bool = False
    """Inside `mltop run`, where the command's end is the session's."""

    def claim(self, title: str) -> Path:
        """An empty file, for something that only one of the attempt's processes may do."""
        return self.folder / "claims" / f"{self.attempt}-{title}"


class Member:
    """Not thread-safe."""

    def __init__(self, place: Place, clock: Clock, *, rank: int = 0, size: int = 1, writer: str = "") -> None:
        self.place, self.folder, self.attempt = place, place.folder, place.attempt
        self.clock, self.rank, self.size = clock, rank, size
        writer = writer or f"rank{rank}-{host_name()}-{os.getpid()}-{os.urandom(2).hex()}"
        self.stream = StreamWriter(place.folder, place.attempt, clock, writer=writer, rank=rank)

    def enrol(self, stopping: Stopping) -> None:
        """From here on the recorder watches this process, and its death fails the run."""
        self.event("member", rank=self.rank, stopping=stopping)

    def write(self, events: Iterable[Event] = ()) -> None:
        self.stream.write(map(mask_event, events))

    def event(self, kind: str, **fields: Any) -> None:
        self.write([{"kind": kind, "time": self.clock.now(), **plain(fields)}])

    def leave(self, ending: Ending, *, provisional: bool = False) -> None:
        """`provisional`: the process is about to exit, and its status may yet say otherwise."""
        details = ending.as_fields()
        self.event("exit", member=self.stream.path.name, provisional=provisional, **details)
        # The recorder has the last word, but the run's state must not depend on its being alive.
        if not self.place.hosted and (self.rank == 0 or ending.state == "failed"):
            self.event("state", **details)
        self.stream.close()
