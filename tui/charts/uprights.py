"""Upright bars in eighths of a cell, for histograms and benchmarks."""

from dataclasses import replace

import numpy as np

from mltop.sessions.model.series import Floats
from mltop.tui.charts.grid import Codes
from mltop.tui.charts.scale import Scale, round_scale

_EIGHTHS = np.array([0, *map(ord, "▁▂▃▄▅▆▇█")], np.uint32)


def upright_scale(top: float, rows: int, unit: str = "") -> Scale:
    """Its last row, which holds 0, is the border's. A bar that fills a row has reached that row's label."""
    scale = round_scale((0, min(top, 1e299) * (1 + 0.4 / rows)), rows + 1, unit)
    return replace(scale, labels={row: text for row, text in scale.labels.items() if row < rows})


def uprights(values: Floats, scale: Scale) -> Codes:
    """A column of cells for each value. Nothing above 0 vanishes."""
    rows = scale.rows - 1
    eighths = np.maximum(np.round(values.clip(0, scale.high) / scale.high * rows * 8), values > 0)
    filled = eighths - 8 * np.arange(rows - 1, -1, -1)[:, None]
    codes: Codes = _EIGHTHS[filled.clip(0, 8).astype(np.int64)]
    return codes
