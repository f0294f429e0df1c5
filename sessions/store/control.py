"""Requests to a run. They are files in its folder, so they work from any host that shares it."""

import os
import time
from pathlib import Path

from mltop.sessions.errors import InputError, MltopError
from mltop.sessions.format.layout import CONTROL
from mltop.sessions.reporting.controls import Action


def request(folder: Path, action: Action, *, force: bool = False) -> None:
    """With `force`, a stop does not wait for a checkpoint."""
    from mltop.sessions.store.listing import read_entry  # an Inbox must need only the standard library

    entry = read_entry(folder)
    if not entry.active:
        raise InputError(f"{entry.name} is not running: its state is {entry.state}.")
    supported = entry.environment.get("controls")
    if isinstance(supported, list) and action not in ("stop", "kill", "continue", *supported):
        raise InputError(
            f"{entry.name} cannot {action} on request: a {entry.workload} run does not offer that."
        )
    post(folder, entry.attempt, "kill" if force and action == "stop" else action)


def post(folder: Path, attempt: int, action: Action) -> None:
    """The name is the whole request, so it needs no free block on a full disk and is never seen in part."""
    try:
        (folder / CONTROL).mkdir(mode=0o700, exist_ok=True)
        # Hosts' clocks differ, so requests are numbered to keep their order.
        number = sum(1 for _ in (folder / CONTROL).iterdir())
        (folder / CONTROL / f"{attempt}-{number:06}-{time.time_ns()}.{action}").touch(0o600)
    except OSError as error:
        raise MltopError(f"Cannot leave a request in {folder}: {error.strerror}.") from None


class Inbox:
    """Any number of processes may each read the requests to one attempt."""

    def __init__(self, folder: Path, attempt: int) -> None:
        self._folder = str(folder / CONTROL)
        self._prefix = f"{attempt}-"
        self._seen: set[str] = set()

    def poll(self) -> list[str]:
        try:
            with os.scandir(self._folder) as entries:
                names = {entry.name for entry in entries if entry.name.startswith(self._prefix)}
        except OSError:
            return []
        new = sorted(names - self._seen)
        self._seen |= names
        return [name.rpartition(".")[2] for name in new]
