"""The few figures that sum up a training run. Steps that a restart abandoned do not count."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mltop.sessions.model.series import Floats, Series
from mltop.sessions.model.snapshot import Snapshot
from mltop.sessions.plotting.figures import extreme_index, last_value, latest_sample
from mltop.sessions.plotting.pieces import split
from mltop.sessions.text import number, quantity

_LOSSES = {"train_loss": "train loss", "eval_loss": "eval loss"}


@dataclass(frozen=True)
class Headline:
    key: str
    title: str
    value: float
    unit: str = ""
    step: float | None = None

    @property
    def text(self) -> str:
        return quantity(self.value, self.unit)

    @property
    def where(self) -> str:
        return "" if self.step is None else f"at step {number(self.step)}"


def is_benchmark(run: Snapshot) -> bool:
    """Whether its results are speeds. A training run may end with a row that has one, too."""
    return bool(run.table_spec.with_role("speed")) and not run.roles.get("train_loss")


def headlines(run: Snapshot) -> list[Headline]:
    found = [*_losses(run), *_pace(run)]
    if (memory := run.role("memory")) and (extremes := memory.extremes()):
        found.append(Headline("peak_memory", "Peak memory, as sampled", extremes[1], memory.unit))
    if run.steps is not None:
        found.append(Headline("steps", "Steps", float(run.steps.step[-1])))
    if run.end_time:
        found.append(Headline("duration_s", "Duration", run.end_time, "s"))
    return found


def loss_near(run: Snapshot, step: float) -> float | None:
    """The mean training loss over the last 2% of the points up to `step`, since one batch's is noisy."""
    loss = run.role("train_loss")
    if not loss or not loss.has_steps:
        return None
    pieces = split(loss, run.steps).kept()
    spans = map(slice, pieces.start.tolist(), pieces.end.tolist())
    values: Floats = np.concatenate([[], *(loss.value[span][loss.step[span] <= step] for span in spans)])
    with np.errstate(all="ignore"):
        return float(values[-math.ceil(len(values) / 50) :].mean()) if len(values) else None


def _losses(run: Snapshot) -> Iterator[Headline]:
    for role, name in _LOSSES.items():
        if not (series := run.role(role)):
            continue
        pieces = split(series, run.steps).kept()
        if (last := last_value(series, pieces)) is None:
            continue
        title = f"{'Latest' if run.active else 'Final'} {name}"
        yield Headline(f"final_{role}", title, last, step=_step(series, int(pieces.end[-1]) - 1))
        if (best := extreme_index(series, pieces, highest=False)) is not None:
            yield Headline(
                f"best_{role}", f"Best {name}", float(series.value[best]), step=_step(series, best)
            )


def _pace(run: Snapshot) -> Iterator[Headline]:
    """Medians. A benchmark's rounds differ on purpose, so it has its table instead."""
    for role in () if is_benchmark(run) else ("throughput", "latency"):
        if (series := run.role(role)) and (pieces := split(series, run.steps).kept()):
            median = latest_sample(series, pieces).percentiles().get(50)
            if median is not None:
                yield Headline(role, f"Median {role}", median, series.unit)
    steps = run.steps
    if steps is not None and steps.has_times:
        moved, taken = np.diff(steps.step[-10_000:]), np.diff(steps.time[-10_000:])
        paces = taken[moved > 0] / moved[moved > 0]
        if len(paces) and (pace := float(np.median(paces))) > 0:
            yield Headline("steps_per_s", "Steps a second", 1 / pace)


def _step(series: Series, index: int) -> float | None:
    return float(series.step[index]) if series.has_steps else None
