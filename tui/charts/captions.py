"""The figures in a line chart's title: a summary of each trace, or its value under the crosshair."""

import math
from collections.abc import Sequence

import numpy as np

from mltop.sessions.plotting.figures import Sample, extreme_index, last_value, latest_sample
from mltop.sessions.plotting.rulers import SAMPLE
from mltop.sessions.text import DASH, count, duration, number, quantity
from mltop.tui.charts import inks
from mltop.tui.charts.dots import ACROSS
from mltop.tui.charts.inks import Phrase, Span
from mltop.tui.charts.layers import Layer, Placed
from mltop.tui.charts.plots import LinePlot


def figure(value: float | None, unit: str) -> Span:
    broken = value is not None and not math.isfinite(value)
    return quantity(value, "" if broken else unit), inks.ERROR if broken else inks.TEXT


def position_text(position: float, axis: str, span: float = math.inf) -> str:
    """As exactly as a window of that span calls for."""
    if axis == "tokens" and position < span * 20:
        return count(position)
    if axis != "time":
        return number(round(position) if abs(position) >= 1 else position)
    if position < 60 or span > 3600:
        return duration(position)
    minutes, seconds = divmod(round(position, 3 if span < 10 else 1), 60)
    return f"{int(minutes // 60)}:{int(minutes % 60):02}:{'0' * (seconds < 10)}{seconds:.5g}"


def summary(plot: LinePlot, placed: Placed, *, with_best: bool = True) -> list[Phrase]:
    """The most telling figure comes first."""
    series, unit = placed.trace.series, placed.trace.series.unit
    last = figure(last_value(series, placed.kept), unit)
    if plot.kind == "latency":
        return sample_summary(latest_sample(series, placed.kept), unit) or [[last]]
    if plot.kind == "level":
        limit: Phrase = [(f" of {quantity(plot.limit, unit)}", inks.MUTED)] if plot.limit else []
        peak = _extreme(
            placed, "lowest" if plot.better == "higher" else "peak", highest=plot.better != "higher"
        )
        return [[last, *limit], *peak[:1]]
    if not (plot.better and with_best):
        return [[last]]
    best = _extreme(placed, "best", highest=plot.better == "higher")
    return [[last], *([best[0] + best[1]] if best else [])]


def sample_summary(sample: Sample, unit: str) -> list[Phrase]:
    """Percentiles, then which samples they are of, if not all."""
    parts: list[Phrase] = [
        [(f"p{rank} ", inks.MUTED), figure(value, unit)] for rank, value in sample.percentiles().items()
    ]
    if parts and sample.partial:
        parts[0].insert(0, ("recent ", inks.MUTED))
    return parts


def round_name(sample: Sample) -> str:
    model, row = (str(sample.marks.get(key, "")) for key in ("model", "row"))
    return row if model in row else f"{model} {row}".strip()


def _extreme(placed: Placed, name: str, *, highest: bool) -> list[Phrase]:
    """The value and where it is, or nothing if no value is finite."""
    series = placed.trace.series
    index = extreme_index(series, placed.kept, highest=highest)
    if index is None:
        return []
    where = position_text(float(placed.ruler.at(np.array([index]))[0]), placed.ruler.axis)
    return [
        [(f"{name} ", inks.MUTED), figure(float(series.value[index]), series.unit)],
        [(f" at {where}", inks.MUTED)],
    ]


def reading(layers: Sequence[Layer], cell: int, span: float) -> tuple[str, Phrase]:
    """Where one trace's points under the crosshair are, and their value: with several, the mean and range.

    Between two points of a sparse series, the nearer one is read.
    """
    near = [(_distance(layer, cell), layer.left_out, place) for place, layer in enumerate(layers)]
    distance, _, place = min(near, default=(math.inf, False, 0))
    if math.isinf(distance):
        return "", [(DASH, inks.MUTED)]
    layer = layers[place]
    columns, series, ruler = layer.columns, layer.placed.trace.series, layer.placed.ruler
    away = np.abs(columns.x // ACROSS - cell)
    chosen = np.flatnonzero(away == 0) if distance == 0 else away.argmin(keepdims=True)
    start, end = columns.start[chosen], columns.end[chosen]
    ends = ruler.at(start).min(), ruler.at(end - 1).max()
    where = "–".join(dict.fromkeys(position_text(float(position), ruler.axis, span) for position in ends))
    finite = columns.finite[chosen]
    if (end - start).sum() == 1 or not finite.any():
        phrase = [figure(float(series.value[start[0]]), series.unit)]
    else:
        mean = float(np.nansum(columns.mean[chosen] * (finite / finite.sum())))
        low, high = float(np.nanmin(columns.low[chosen])), float(np.nanmax(columns.high[chosen]))
        spread = f" ({quantity(low, series.unit)} – {quantity(high, series.unit)})"
        phrase = (
            [figure(mean, series.unit), (spread, inks.MUTED)] if low < high else [figure(low, series.unit)]
        )
    if layer.left_out:
        phrase.append((" warm-up" if layer.placed.pieces.warmup.any() else " abandoned", inks.MUTED))
    return where, phrase


def _distance(layer: Layer, cell: int) -> float:
    """In cells. Infinite before the first point and after the last."""
    cells = layer.columns.x // ACROSS
    if not len(cells) or not cells.min() <= cell <= cells.max():
        return math.inf
    return float(np.abs(cells - cell).min())


def axis_heading(where: str, axis: str) -> Phrase:
    text = {"step": f"step {where}", SAMPLE: f"sample {where}", "tokens": f"{where} tokens"}.get(axis, where)
    return [(text, inks.STRONG)]
