"""What a workload may ask of the recorder, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from mltop.sessions.model.facts import Facts
from mltop.sessions.reporting.reporter import Reporter


@dataclass(frozen=True)
class Task:
    """One engine process, which calls `entry(report, *arguments)`."""

    entry: str
    """As `module:function`."""
    arguments: tuple[Any, ...] = ()
    """Pickled, so their modules must import without a framework."""
    python: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    rank: int = 0
    saves: bool = False
    """It checkpoints before it stops: it gets minutes to do so, and SIGTERM and SIGUSR1 become requests."""
    log_copy: Path | None = None
    """A file to which this process's share of the output is appended too."""

    @property
    def grace_s(self) -> float:
        """How long it may take to stop before it is killed."""
        return 600.0 if self.saves else 2.0


@dataclass(frozen=True)
class Ending:
    """How an engine process, or a whole run, ended."""

    state: Literal["finished", "stopped", "failed"] = "finished"
    cause: Literal["exception", "input", "oom", "signal", "exit", "alert"] | None = None
    text: str = ""
    exit_code: int | None = None
    value: Any = None
    """What the entry returned, in plain JSON types."""

    def as_fields(self) -> dict[str, Any]:
        """For a `state` or an `exit` event."""
        fields = {"state": self.state, "cause": self.cause, "text": self.text, "exit_code": self.exit_code}
        return {key: value for key, value in fields.items() if value not in (None, "")}


class Runner(Protocol):
    """Handed to a workload's plan, which runs in the recorder and so imports no framework."""

    @property
    def folder(self) -> Path: ...

    @property
    def report(self) -> Reporter: ...

    @property
    def facts(self) -> Facts:
        """The session so far. After a resume, `attempt` is above 1 and `results` has the earlier rows."""

    def run(self, task: Task) -> Ending:
        """Waits for the process and all its events. Raises Stopped, and starts nothing, after a stop."""

    def run_together(self, tasks: Sequence[Task]) -> Ending:
        """For ranks: the first failure ends the others, and is the ending. Else it is the first task's."""

    def rest(self, seconds: float) -> None:
        """Sleeps, but raises Stopped on a stop."""
