"""Reduces a series to the lowest and highest value in each column of a chart, so no spike is lost."""

from dataclasses import dataclass

import numpy as np

from mltop.sessions.model.series import BLOCK, Floats, Series
from mltop.sessions.plotting.pieces import Flags, Ints, Pieces
from mltop.sessions.plotting.rulers import Ruler, Window
from mltop.sessions.plotting.summaries import summarise

# A step count that starts again each epoch leaves thousands of branches across the whole chart.
_MAX_CROSSINGS = 32
_SEARCHED_POINTS = 2**18


@dataclass(frozen=True)
class Columns:
    """An entry for each column that a piece has points in, in the order written.

    A piece's nearest point on either side of the window is an entry too, so that lines reach the edge.
    """

    x: Floats
    """The column, from 0. Fractional for a point outside the window."""
    inside: Flags
    start: Ints
    end: Ints
    low: Floats
    """NaN, like `high` and `mean`, where no value is finite."""
    high: Floats
    mean: Floats
    finite: Floats
    """How many values are finite."""
    broken: Flags
    """Whether any is not."""
    joined: Flags
    """Whether a line runs here from the entry before."""

    def __len__(self) -> int:
        return len(self.x)


def column_of(position: Floats, window: Window, width: int) -> Floats:
    """The window's ends lie in the middle of the first and last column."""
    return (position - window[0]) * ((width - 1) / (window[1] - window[0]))


def reduce(series: Series, ruler: Ruler, pieces: Pieces, window: Window, width: int) -> Columns:
    """The work depends on `width` and on the number of blocks, never on the number of points."""
    x, start, end, piece = _entries(ruler, pieces, window, width)
    low, high, total, finite = summarise(series, start, end)
    empty, broken = finite == 0, finite < end - start
    mean = np.clip(total / np.maximum(finite, 1), low, high)
    low[empty] = high[empty] = mean[empty] = np.nan
    # The curve goes on across a restart. Across a rest between two rounds, it does not.
    bridged = ruler.axis != "time" and not pieces.abandoned.any() and not pieces.warmup.any()
    joined = np.zeros(len(x), bool)
    joined[1:] = ~broken[1:] & ~broken[:-1] & (bridged or piece[1:] == piece[:-1])
    return Columns(x, (x >= 0) & (x <= width - 1), start, end, low, high, mean, finite, broken, joined)


def _entries(ruler: Ruler, pieces: Pieces, window: Window, width: int) -> tuple[Floats, Ints, Ints, Ints]:
    first = np.floor(column_of(ruler.at(pieces.start), window, width) + 0.5)
    last = np.floor(column_of(ruler.at(pieces.end - 1), window, width) + 0.5)
    seen = (last >= 0) & (first < width)
    narrow, wide = np.flatnonzero(seen & (first == last)), np.flatnonzero(seen & (first != last))
    crossed = np.cumsum((np.minimum(last, width) - np.maximum(first, 0))[wide][::-1])[::-1]
    edges = ruler.raw_of(window[0] + (np.arange(width + 1) - 0.5) * ((window[1] - window[0]) / (width - 1)))

    parts = [(first[narrow], pieces.start[narrow], pieces.end[narrow], narrow)]
    for piece in wide[crossed <= _MAX_CROSSINGS * width].tolist():
        left, right = int(max(first[piece], 0)), int(min(last[piece], width - 1))
        x, start, end = _divide(
            ruler.raw, int(pieces.start[piece]), int(pieces.end[piece]), edges[left : right + 2]
        )
        x += left
        if len(outside := np.flatnonzero((x < left) | (x > right))):
            x[outside] = column_of(ruler.at(start[outside]), window, width)
        parts.append((x, start, end, np.full(len(x), piece)))
    if len(parts) == 2 and not len(narrow):
        return parts[1]
    x, start, end, owner = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(start)
    return x[order], start[order], end[order], owner[order]


def _divide(raw: Floats, start: int, end: int, edges: Floats) -> tuple[Floats, Ints, Ints]:
    """The non-empty ranges between the edges, numbered from 0, and the single point beyond each end."""
    inner = start + _search(raw[start:end], edges)
    if inner[-1] - inner[0] >= 4 * BLOCK:
        # Moving a wide column's edge to that of a block is at most a quarter of a dot, and spares its pages.
        wide = inner[1:] - inner[:-1] >= 2 * BLOCK
        np.copyto(inner[1:-1], (inner[1:-1] + BLOCK // 2) // BLOCK * BLOCK, where=wide[1:] & wide[:-1])
    bounds = np.concatenate([[max(inner[0] - 1, start)], inner, [min(inner[-1] + 1, end)]])
    used = np.flatnonzero(bounds[1:] > bounds[:-1])
    return used - 1.0, bounds[used], bounds[used + 1]


def _search(raw: Floats, edges: Floats) -> Ints:
    """`searchsorted`, except that evenly spaced points are counted: bisection would map most of the file."""
    if len(raw) > _SEARCHED_POINTS and raw[-1] > raw[0]:
        rate = (len(raw) - 1) / (raw[-1] - raw[0])
        guess = np.ceil(np.clip((edges - raw[0]) * rate, 0, len(raw))).astype(np.int64)
        if guess[-1] - guess[0] > _SEARCHED_POINTS:
            probes = np.linspace(0, len(raw) - 1, 33).astype(np.int64)
            error = np.abs((raw[probes] - raw[0]) * rate - probes).max()
            if error < 0.1 * (guess[-1] - guess[0]) / len(edges):
                return guess
    return np.searchsorted(raw, edges)
