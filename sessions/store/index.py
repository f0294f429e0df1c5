"""`session.json`: what a listing needs to know of a run, so that it reads no events."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import orjson

from mltop.sessions.format.events import FORMAT, MAX_SERIES, Event, column, encode, is_own_series, is_samples
from mltop.sessions.format.files import read_range, replace_file
from mltop.sessions.format.layout import INDEX
from mltop.sessions.model.facts import MALFORMED, Facts, Progress, meta_changes, state_changes
from mltop.sessions.model.roles import assign_roles
from mltop.sessions.model.shapes import is_well_formed
from mltop.sessions.readers.lines import check_format, read_events

_MAX_INDEX_BYTES = 64 * 2**20
_BLANK = Facts()


@dataclass(frozen=True, kw_only=True)
class Entry(Facts):
    """A session as it is listed."""

    path: Path
    updated: float | None = None
    """Wall time of the last heartbeat."""
    duration_s: float | None = None
    progress: Progress | None = None
    last: Mapping[str, float] = field(default_factory=dict)
    """The last value of each series that has a role."""

    @property
    def loss(self) -> float | None:
        return self.last.get(self.roles.get("train_loss") or "")


class Ledger:
    """Folds events into an Entry, keeping no samples."""

    def __init__(self) -> None:
        self.facts = Facts()
        self.time = 0.0
        self._last: dict[str, Any] = {}
        self._stepped: dict[str, tuple[int, float]] = {}
        """By series: how many points have had a step, and the last of those."""
        self._progress: Event = {}

    @classmethod
    def of(cls, folder: Path) -> "Ledger":
        ledger = cls()
        for events in read_events(folder):
            ledger.add(events)
        return ledger

    def add(self, events: list[Event]) -> None:
        for event in events:
            try:
                if not is_samples(event) and not is_well_formed(event):
                    continue
                self.time = max(self.time, float(column(event.get("time"))[-1] or 0))
                if is_samples(event):
                    self._add_samples(event)
                elif event["kind"] == "progress":
                    self._progress = event
                else:
                    self.facts = self.facts.after(event)
            except MALFORMED:
                continue

    def entry(self, folder: Path, updated: float | None) -> Entry:
        roles = assign_roles(self._last, self.facts.roles, self.facts.units)
        return Entry(
            **{**vars(self.facts), "roles": roles},
            path=folder,
            updated=updated,
            duration_s=self.time,
            progress=self._current_progress(roles["train_loss"]),
            last={name: self._last[name] for name in roles.values() if name in self._last},
        )

    def _add_samples(self, event: Event) -> None:
        steps = column(event.get("step"))
        is_stepped = steps[-1] is not None and math.isfinite(steps[-1])
        for name, cells in event["values"].items():
            if name in self._last or len(self._last) < MAX_SERIES:
                self._last[name] = float(column(cells)[-1])
                if is_stepped:
                    self._stepped[name] = (self._stepped.get(name, (0, 0))[0] + len(steps), steps[-1])

    def _current_step(self, loss: str | None) -> float | None:
        """Of the series that `Snapshot.steps` chooses. An evaluation or a slower rank may be behind."""
        own = [name for name in self._stepped if is_own_series(name)] or list(self._stepped)
        leader = loss if loss in own else max(own, key=lambda name: self._stepped[name][0], default=None)
        return None if leader is None else float(self._stepped[leader][1])

    def _current_progress(self, loss: str | None) -> Progress | None:
        told = self._progress
        done = self._current_step(loss) if told.get("done") is None else told["done"]
        if done is None and told.get("total") is None:
            return None
        return _progress_from({**told, "done": done or 0})


def write_index(folder: Path, ledger: Ledger) -> None:
    entry = ledger.entry(folder, None)
    summary = {
        "duration_s": entry.duration_s,
        "progress": entry.progress and vars(entry.progress),
        "last": entry.last,
    }
    facts = {one.name: getattr(entry, one.name) for one in fields(Facts)}
    replace_file(
        folder / INDEX, encode({"format": FORMAT, **facts, "heartbeat": time.time(), "summary": summary})
    )


def read_index(folder: Path) -> Entry | None:
    """None if it is missing or unusable; `Ledger.of` then rebuilds it from the events."""
    path = folder / INDEX
    with suppress(OSError, *MALFORMED):
        index = orjson.loads(read_range(path, 0, min(path.stat().st_size, _MAX_INDEX_BYTES)))
        check_format(index["format"], folder)
        summary = index["summary"]
        return Entry(
            **_facts_from(index),
            path=folder,
            updated=float(index["heartbeat"]),
            duration_s=float(summary["duration_s"]),
            progress=summary["progress"] and _progress_from(summary["progress"]),
            last={name: float(value) for name, value in summary["last"].items()},
        )
    return None


def _facts_from(index: Event) -> dict[str, Any]:
    """Goes the way of events, so that it is checked as they are."""
    state = {**index, "text": index["detail"], "time": index["state_time"]}
    return {
        **meta_changes(_BLANK, index),
        **({} if index["state"] is None else state_changes(state)),
        "results": tuple(map(dict, index["results"])),
        "phase": str(index["phase"]),
        "phase_detail": str(index["phase_detail"]),
        "attempt": int(index["attempt"]),
        "alert_count": int(index["alert_count"]),
        "dropped": int(index["dropped"]),
    }


def _progress_from(told: Mapping[str, Any]) -> Progress | None:
    with suppress(*MALFORMED):
        total = None if told.get("total") is None else float(told["total"])
        return Progress(
            float(told["done"]), total, str(told.get("unit", "steps")), str(told.get("label", ""))
        )
    return None
