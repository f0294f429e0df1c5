"""Upright bars in eighths of a cell, for histograms and benchmarks."""

import numpy as np

from mltop.sessions.model.series import Floats
from mltop.sessions.plotting.ticks import linear_ticks
from mltop.tui.charts.grid import Codes

EIGHTHS = " ▁▂▃▄▅▆▇█"
_CODES = np.array([0, *map(ord, EIGHTHS[1:])], np.uint32)


def uprights(shares: Floats, rows: int) -> Codes:
    """A column of cells for each share of the height. Nothing above 0 vanishes."""
    eighths = np.maximum(np.round(shares.clip(0, 1) * rows * 8), shares > 0)
    filled = eighths - 8 * np.arange(rows - 1, -1, -1)[:, None]
    codes: Codes = _CODES[filled.clip(0, 8).astype(np.int64)]
    return codes


def upright_labels(top: float, rows: int, unit: str = "", least_step: float = 0.0) -> dict[int, str]:
    """By row, for bars that stand on the bottom edge and reach `top` at the top one."""
    ticks = linear_ticks((0, top), max(rows // 2, 2), unit, least_step)
    return {min(int((1 - value / top) * rows + 1e-9), rows - 1): label for value, label in ticks}
