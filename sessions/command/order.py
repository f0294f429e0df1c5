"""What a keeper is asked to do. It is handed over through a socket, so its secrets are never on disk."""

from dataclasses import dataclass

from mltop.sessions.format.clock import Clock
from mltop.sessions.joining.member import Place
from mltop.sessions.recorder.job import Job

READY = b"ready"


@dataclass(frozen=True, kw_only=True)
class Order:
    words: tuple[str, ...]
    place: Place
    clock: Clock
    job: Job
    """The recorder's, in case it has to be replaced."""
    terminal: tuple[int, int]
    """Descriptors, as are the rest: the keeper's end and the command's."""
    spill: int | None
    """Takes the output that a full disk refuses, for whoever is passing it through."""
    relay: int
    """Gives the numbers of the signals that the foreground gets, a byte each."""
    inherited: tuple[int, ...]
    """What the shell opened for the command, such as the pipe behind `<(...)`."""
