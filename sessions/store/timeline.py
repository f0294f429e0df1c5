"""Lets a new writer take up a session's time where the others have it."""

import time
from contextlib import suppress
from pathlib import Path

from mltop.sessions.format.clock import Clock
from mltop.sessions.format.events import column
from mltop.sessions.format.layout import list_streams
from mltop.sessions.model.facts import MALFORMED
from mltop.sessions.readers.lines import read_header, read_last_events


def continue_timeline(folder: Path, attempt: int, created: float | None = None) -> tuple[float, Clock]:
    """The wall time at which the session began, and a clock that is past all of its earlier attempts."""
    latest = 0.0
    for earlier, path in list_streams(folder):
        with suppress(OSError, *MALFORMED):
            if created is None and (header := read_header(path)):
                created = float(header["wall"] - header["time"])
        for event in read_last_events(path, 2**21) if earlier < attempt else ():
            with suppress(*MALFORMED):
                latest = max(latest, float(column(event["time"])[-1]))
    created = time.time() if created is None else created
    return created, Clock.since(created, latest)
