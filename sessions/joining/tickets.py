"""How the ranks of a launch find the same session, with no leader and no lock.

A ticket is a symbolic link, since making one is atomic and exclusive even on NFS, and it holds a little text.
Launches that reuse a key get tickets 0, 1, 2 and so on, and each rank takes a seat on one.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mltop.sessions.errors import InputError
from mltop.sessions.format.identity import Identity
from mltop.sessions.format.layout import is_session, latest_attempt, list_streams
from mltop.sessions.joining.launcher import Launch, Lineage
from mltop.sessions.joining.member import Place
from mltop.sessions.paths import sessions_dir
from mltop.sessions.store.index import read_index
from mltop.sessions.store.listing import read_entry
from mltop.sessions.store.liveness import is_lost, writers

_STARTING_S = 60.0
_KEPT_S = 90 * 86400.0


@dataclass(frozen=True)
class _Ticket:
    place: Place
    agent: Identity | None
    age_s: float


def meet(launch: Launch, open_place: Callable[[bool], Place]) -> Place:
    """The first rank to come opens the place. `open_place` is told whether the key has been used before."""
    desk = _desk(launch.key or "")
    number = max((int(path.name) for path in desk.iterdir() if path.name.isdecimal()), default=0)
    while True:
        path = desk / str(number)
        is_ours = not path.is_symlink() and _issue(path, launch, open_place)
        ticket = _read(path)
        if (is_ours or _is_current(ticket, launch)) and claim(desk / f"{number}.rank{launch.rank}"):
            return ticket.place
        number += 1


def claim(path: Path) -> bool:
    """True for exactly one of the processes that ask."""
    try:
        path.touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True


def is_going(folder: Path) -> bool:
    """An attempt that is only just starting has no state of its own yet."""
    attempt, path = list_streams(folder)[-1]
    index = read_index(folder)
    starting = (index is None or index.attempt < attempt) and time.time() - path.stat().st_mtime < _STARTING_S
    return read_entry(folder).active or (starting and not is_lost(writers(folder), 0.0))


def remember(lineages: Sequence[Lineage], folder: Path) -> None:
    for lineage in lineages:
        with suppress(OSError):
            link = _desk(lineage.key) / os.urandom(8).hex()
            link.symlink_to(folder)
            link.replace(link.with_name("session"))


def recall(lineages: Sequence[Lineage]) -> Path | None:
    """The session that this run wrote to before it was restarted."""
    for lineage in lineages:
        with suppress(OSError):
            if lineage.restarted and is_session(folder := (_desk(lineage.key) / "session").readlink()):
                return folder
    return None


def _issue(path: Path, launch: Launch, open_place: Callable[[bool], Place]) -> bool:
    try:
        place = open_place(path.name != "0")
    except InputError:
        if path.is_symlink():
            return False  # a quicker rank has resumed the session, which is why it is running
        raise
    # Hosts may mount the sessions folder under different paths.
    folder = place.folder.name if place.folder.parent == sessions_dir() else str(place.folder)
    try:
        path.symlink_to(json.dumps([folder, place.attempt, launch.agent and vars(launch.agent)]))
    except FileExistsError:
        if _read(path).place.folder != place.folder:
            with suppress(OSError):
                place.folder.rmdir()  # only if it is new and empty
        return False
    return True


def _read(path: Path) -> _Ticket:
    folder, attempt, agent = json.loads(os.readlink(path))  # noqa: PTH115 (the text is no path)
    place = Place(sessions_dir() / folder, attempt)
    return _Ticket(place, agent and Identity.from_json(agent), time.time() - path.lstat().st_mtime)


def _is_current(ticket: _Ticket, launch: Launch) -> bool:
    """Whether the ticket is this launch's, and not one whose seats an earlier launch left empty."""
    folder, attempt = ticket.place.folder, ticket.place.attempt
    if not folder.is_dir() or latest_attempt(folder) > attempt:
        return False
    if launch.unique:
        return True
    if latest_attempt(folder) < attempt:
        return ticket.age_s < _STARTING_S
    if is_going(folder):
        return True
    return bool(ticket.agent and ticket.agent.alive) and read_entry(folder).state == "finished"


def _desk(key: str) -> Path:
    root = sessions_dir() / ".launches"
    desk = root / hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24]
    if not desk.is_dir():
        for folder in (sessions_dir(), root, desk):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _clear_old_desks(root)
    return desk


def _clear_old_desks(root: Path) -> None:
    for desk in root.iterdir():
        with suppress(OSError):
            if time.time() - desk.lstat().st_mtime > _KEPT_S:
                shutil.rmtree(desk)
