"""Hands one series' points to its detectors."""

import math
from array import array
from itertools import pairwise

import numpy as np

from mltop.sessions.alerts.detectors.base import Calm, Detector, Points
from mltop.sessions.format.events import Event

_MOST_WAITING = 256
_MOST_AT_ONCE = 2**16  # bounds the detectors' working arrays


class Watch:
    def __init__(self, name: str) -> None:
        self.name = name
        self.detectors: dict[str, Detector] = {}
        self.last_step = math.nan
        """Of the newest point, whether it has been scanned or still waits."""
        self._scanned_step = math.nan
        self._waiting = array("d")
        self._calm = Calm(points=0)

    def add_point(self, step: float, time: float, value: float) -> list[Event]:
        self._waiting.extend((step, time, value))
        points, low, high = self._calm
        is_calm = low < value < high and len(self._waiting) <= 3 * points and not step < self.last_step
        self.last_step = step
        return [] if is_calm else self._scan_waiting()

    def add(self, points: Points) -> list[Event]:
        alerts = self._scan_waiting()
        for start in range(0, len(points), _MOST_AT_ONCE):
            alerts += self._scan(points[start : start + _MOST_AT_ONCE])
        return alerts

    def equip(self, detectors: dict[str, Detector]) -> None:
        """Detectors that it already has, by key, carry on where they were."""
        self._scan_waiting()  # calm, so there is nothing to find
        self.detectors = {key: self.detectors.get(key, new) for key, new in detectors.items()}
        self._calm = Calm(points=0)

    def _scan_waiting(self) -> list[Event]:
        if not self._waiting:
            return []
        step, time, value = np.array(self._waiting).reshape(-1, 3).T
        del self._waiting[:]
        return self._scan(Points(self.name, step, time, value))

    def _scan(self, points: Points) -> list[Event]:
        rewinds = (np.flatnonzero(points.step[1:] < points.step[:-1]) + 1).tolist()
        alerts: list[Event] = []
        with np.errstate(all="ignore"):
            for start, end in pairwise([0, *rewinds, len(points)]):
                branch = points[start:end] if rewinds else points
                rewound = start or branch.step[0] < self._scanned_step
                for detector in self.detectors.values():
                    if rewound:
                        detector.rewind()
                    alerts += detector.scan(branch)
        self.last_step = self._scanned_step = float(points.step[-1])
        promises = [Calm(_MOST_WAITING), *(detector.calm() for detector in self.detectors.values())]
        counts, lows, highs = zip(*promises, strict=True)
        self._calm = Calm(min(counts), max(lows), min(highs))
        return alerts
