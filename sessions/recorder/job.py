"""What a recorder is asked to do. It is handed over through a pipe, so its secrets are never on disk."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mltop.sessions.alerts.options import AlertOptions


@dataclass(frozen=True, kw_only=True)
class Job:
    driver: str
    """`module:function`, called as `driver(recording, **arguments) -> Ending`. It lasts the whole run."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    attempt: int = 1
    owner: bool = True
    """False on a run's other hosts, where the recorder only samples the system, into a stream of its own."""
    created: float | None = None
    """Wall time of session time 0, if another writer has already chosen it."""

    name: str = ""
    workload: str = ""
    config: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, Any] = field(default_factory=dict)
    """Added to what the recorder finds out. `controls` lists which of pause and checkpoint the run obeys."""
    state: str = "running"
    alerts: AlertOptions = field(default_factory=AlertOptions)
    samples_system: bool = True
    """False where the run is not on this host, as with a watched file."""
    warnings: tuple[str, ...] = ()
