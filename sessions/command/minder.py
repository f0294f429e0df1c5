"""Replaces a command's recorder if it dies, so that what is printed afterwards still becomes series."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from mltop.sessions.command.order import Order
from mltop.sessions.errors import MltopError
from mltop.sessions.format.identity import Identity, host_name
from mltop.sessions.format.layout import list_streams, stream_path
from mltop.sessions.joining.member import Place
from mltop.sessions.recorder.starting import start_recorder
from mltop.sessions.store.liveness import writer_of

_INTERVAL_S = 1.0
_MOST_REPLACEMENTS = 3
_CLOSING_S = 120.0


class Minder:
    """A thread, since nothing that waits for a recorder may hold up the command's output."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._recorders = _living_recorders(order.place)
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._mind, name="mltop-minder", daemon=True)
        self._thread.start()

    def look_a_last_time(self) -> None:
        self._over.set()
        self._thread.join(_CLOSING_S)

    def wait_for_recorder(self, is_hurried: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _CLOSING_S
        while self._is_recorded() and not is_hurried() and time.monotonic() < deadline:
            time.sleep(0.02)

    def _is_recorded(self) -> bool:
        return any(recorder.alive for recorder in self._recorders)

    def _mind(self) -> None:
        left, over = _MOST_REPLACEMENTS, False
        while left and not over:
            over = self._over.wait(_INTERVAL_S)
            if not self._is_recorded():
                left -= 1
                with suppress(OSError, MltopError):
                    start_recorder(self._order.place.folder, replace(self._order.job, owner=False))
                    self._recorders = _living_recorders(self._order.place)


def _living_recorders(place: Place) -> list[Identity]:
    owner = stream_path(place.folder, place.attempt)
    others = stream_path(place.folder, place.attempt, f"system-{host_name()}-").stem
    try:
        streams = list_streams(place.folder)
    except OSError:
        return []
    found = (writer_of(path) for _, path in streams if path == owner or path.name.startswith(others))
    return [recorder for recorder in found if recorder and recorder.alive]
