"""How far a run has come, and when it will end."""

import math

import numpy as np

from mltop.sessions.model.facts import Progress
from mltop.sessions.model.series import Series

_RATE_WINDOW_S = 600.0


def measure_progress(reports: Series, steps: Series | None, running_since: float | None) -> Progress | None:
    """`reports` holds the progress events, with `done` as the step and `total` as the value.

    An event without `done` means that the run's own steps are the count.
    """
    start, marks = reports.marks[-1] if reports.marks else (0, {})
    total = reports.last if reports.last is not None and math.isfinite(reports.last) else None
    counter = reports
    if not len(reports) or not math.isfinite(reports.step[-1]):
        if steps is None:
            return Progress(0, total) if total else None
        counter, start = steps, 0
    done = float(counter.step[-1])
    rate = _recent_rate(counter, start, running_since)
    eta_s = max(total - done, 0) / rate if total and rate else None
    return Progress(done, total, str(marks.get("unit", "steps")), str(marks.get("label", "")), eta_s)


def _recent_rate(counter: Series, start: int, running_since: float | None) -> float | None:
    """Counts a second, leaving out whatever came before a rewind, a pause or a resume."""
    if not counter.has_times:
        return None
    since = counter.time[-1] - _RATE_WINDOW_S
    # A run that reports rarely still gets a few points.
    window = min(int(np.searchsorted(counter.time, since)), len(counter) - 5)
    resumed = int(np.searchsorted(counter.time, running_since)) if running_since is not None else 0
    start = max(start, window, resumed, int(counter.rewinds[-1]) if len(counter.rewinds) else 0)
    if start >= len(counter):
        return None
    counted, elapsed = (float(axis[-1]) - float(axis[start]) for axis in (counter.step, counter.time))
    return counted / elapsed if counted > 0 and elapsed > 0 else None
