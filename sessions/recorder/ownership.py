"""What only an attempt's owner does: keep the index, and find alerts in every writer's events."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mltop.sessions.alerts.actions import run_hook
from mltop.sessions.alerts.monitor import Monitor
from mltop.sessions.alerts.options import AlertOptions
from mltop.sessions.format.events import Event, column, is_alert
from mltop.sessions.format.layout import HOOK_LOG, list_streams
from mltop.sessions.readers.lines import StreamTail
from mltop.sessions.store.index import Ledger, write_index
from mltop.sessions.store.liveness import HEARTBEAT_S

_INDEX_INTERVAL_S = 5.0
# Parsed events take ten times the room of their text, and the recorder must stay small.
_PIECE_BYTES = 2**17
_MOST_UNCHECKED = 5000


class Ownership:
    def __init__(
        self, folder: Path, attempt: int, alerts: AlertOptions, stop: Callable[[Event], None]
    ) -> None:
        self.ledger = Ledger()
        self._folder, self._attempt, self._alerts, self._stop = folder, attempt, alerts, stop
        self._monitor = Monitor(alerts.rules)
        self._unchecked: list[Event] = []
        self._unchecked_values = 0
        self._tails: dict[Path, StreamTail] = {}
        self._indexed = (0.0, self.ledger.facts, 0.0)

    def recall_earlier_attempts(self) -> None:
        """Their alerts were raised at the time. They are seen again only so that a rewind can be told."""
        for attempt, path in list_streams(self._folder):
            for events in StreamTail(path).pieces(_PIECE_BYTES) if attempt < self._attempt else ():
                self.ledger.add(events)
                self._monitor.feed(events)

    def read_other_writers(self, own: Collection[Path]) -> Iterator[list[Event]]:
        """What is new in the streams that this process does not write."""
        for attempt, path in list_streams(self._folder):
            if attempt == self._attempt and path not in own:
                yield from self._tails.setdefault(path, StreamTail(path)).pieces(_PIECE_BYTES)

    def observe(self, events: list[Event]) -> list[Event]:
        """Returns alerts. Most wait for the next `tick`: each call of the detectors has a fixed cost."""
        self.ledger.add(events)
        self._unchecked += events
        self._unchecked_values += sum(len(column(cells)) for one in events for cells in _values(one))
        return self._check() if self._unchecked_values > _MOST_UNCHECKED else []

    def tick(self, now: float) -> list[Event]:
        return self._check() + self._raise(self._monitor.tick(now))

    def finish(self, now: float) -> list[Event]:
        return self._check() + self._raise(self._monitor.finish(now))

    def update_index(self, *, force: bool = False) -> None:
        written, facts, session_time = self._indexed
        age = time.monotonic() - written
        moved = session_time != self.ledger.time and age >= _INDEX_INTERVAL_S
        if force or moved or facts is not self.ledger.facts or age >= HEARTBEAT_S:
            self._indexed = (time.monotonic(), self.ledger.facts, self.ledger.time)
            with suppress(OSError):  # a full disk: the old index stays, and this is tried again
                write_index(self._folder, self.ledger)

    def _check(self) -> list[Event]:
        events, self._unchecked, self._unchecked_values = self._unchecked, [], 0
        return self._raise(self._monitor.feed(events)) if events else []

    def _raise(self, alerts: list[Event]) -> list[Event]:
        self.ledger.add(alerts)
        facts = self.ledger.facts
        for alert in filter(is_alert, alerts):
            if self._alerts.on_alert:
                session = {"id": facts.id, "name": facts.name, "path": str(self._folder)}
                run_hook(self._alerts.on_alert, alert, session, self._folder / HOOK_LOG)
            if self._alerts.stops(alert):
                self._stop(alert)
        return alerts


def _values(event: Event) -> Iterable[Any]:
    values = event.get("values")
    return values.values() if isinstance(values, dict) else ()
