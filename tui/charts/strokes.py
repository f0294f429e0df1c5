"""Draws layers of data inside a chart's area, and flags the values that it cannot draw."""

from collections.abc import Sequence

import numpy as np

from mltop.sessions.model.series import Floats
from mltop.sessions.plotting.pieces import Flags
from mltop.sessions.text import number, quantity
from mltop.tui.charts import inks
from mltop.tui.charts.dots import ACROSS, DOWN, Dots
from mltop.tui.charts.frame import Area
from mltop.tui.charts.grid import Grid
from mltop.tui.charts.layers import Layer
from mltop.tui.charts.scale import Scale

_CELLS_A_MARKER = 12
_CELLS_A_POINT = 4  # at least, for the points of a sparse series to be drawn as such
_CELLS_A_LABEL = 20


def draw_layers(grid: Grid, area: Area, scale: Scale, layers: Sequence[Layer], *, marked: bool) -> None:
    """A cell has one colour, so from back to front: what is left out, raw data, curves, the first curve."""
    counted = [layer for layer in reversed(layers) if not layer.left_out]
    for layer in layers:
        if layer.left_out:
            _draw_faint(grid, area, _band(area, scale, layer, clamp=True), inks.DIM)
    for layer in counted:
        if layer.curve is not None:
            _draw_faint(grid, area, _band(area, scale, layer), inks.faint(layer.colour))
    # An eval curve goes over the train curve, unless it has the same colour.
    solid = {layer.colour for layer in counted if not layer.placed.trace.held_out}
    for layer in sorted(
        counted, key=lambda one: one.placed.trace.held_out and (-1 if one.colour in solid else 1)
    ):
        dashed = layer.placed.trace.held_out and layer.colour in solid
        _draw_curve(grid, area, scale, layer, dashed=dashed, marked=marked)
    for layer in counted if marked and not grid.ascii else ():
        _draw_markers(grid, area, scale, layer)


def _band(area: Area, scale: Scale, layer: Layer, *, clamp: bool = False) -> Dots:
    dots, columns = Dots(area.width, area.height), layer.columns
    top, bottom = scale.row_of(np.array([columns.high, columns.low])) * DOWN
    if clamp:
        top, bottom = top.clip(0, dots.height - 1), bottom.clip(0, dots.height - 1)
    dots.curve(columns.x, top, bottom, columns.joined)
    return dots


def _draw_faint(grid: Grid, area: Area, dots: Dots, ink: int) -> None:
    glyphs = dots.glyphs()
    grid.paste(area.left, area.top, (glyphs != 0) * np.uint32(ord(":")) if grid.ascii else glyphs, ink)


def _draw_curve(grid: Grid, area: Area, scale: Scale, layer: Layer, *, dashed: bool, marked: bool) -> None:
    columns, ink = layer.columns, inks.series(layer.colour)
    if layer.curve is None:
        dots = _band(area, scale, layer)
    else:
        dots, y = Dots(area.width, area.height), scale.row_of(layer.curve) * DOWN
        dots.curve(columns.x, y, y, columns.joined)
    if dashed:
        dots.dash()
    # A lone point is a single dot, which is easy to miss.
    few = (
        len(columns) * _CELLS_A_POINT <= np.ptp(columns.x) / ACROSS + _CELLS_A_POINT
        if len(columns)
        else False
    )
    if (few and not dashed) or not columns.joined.any():
        y = scale.row_of(columns.mean if layer.curve is None else layer.curve) * DOWN
        for shift in (0, 1):
            dots.spans(columns.x // ACROSS * ACROSS + shift, y // 2 * 2, y // 2 * 2 + 1)
    glyphs = dots.glyphs(ascii=grid.ascii)
    if grid.ascii and marked:
        glyphs = (glyphs != 0) * np.uint32(ord(inks.marker(layer.colour)))
    grid.paste(area.left, area.top, glyphs, ink)


def _draw_markers(grid: Grid, area: Area, scale: Scale, layer: Layer) -> None:
    """Each colour has its own columns, so that curves which coincide still show all their markers."""
    columns = layer.columns
    rows = scale.row_of(columns.mean if layer.curve is None else layer.curve)
    seen = np.flatnonzero(columns.inside & (rows >= 0) & (rows < area.height))
    stretch = (columns.x[seen] // ACROSS - layer.colour * 5) // _CELLS_A_MARKER
    for entry in seen[np.unique(stretch, return_index=True)[1]]:
        x, y = area.left + int(columns.x[entry]) // ACROSS, area.top + int(rows[entry])
        grid.write(x, y, inks.marker(layer.colour), inks.series(layer.colour))


class Flagging:
    """Marks at the top and bottom edge, with as many of their values as have room."""

    def __init__(self, grid: Grid, area: Area) -> None:
        self._grid, self._area = grid, area
        self._taken = np.zeros((grid.height, grid.width), bool)
        self._labels: list[tuple[float, int, int, int, str, int]] = []

    def flag_nonfinite(self, layer: Layer) -> None:
        columns, series = layer.columns, layer.placed.trace.series
        broken = np.flatnonzero(columns.broken & columns.inside)
        if not len(broken):
            return
        ink, cells = inks.DIM if layer.left_out else inks.ERROR, (columns.x[broken] // ACROSS).astype(int)
        for cell in set(cells.tolist()):
            self._mark(cell, self._area.top, "×", ink)
        for run in _runs(cells)[:3]:
            values = series.value[columns.start[broken[run[0]]] : columns.end[broken[run[0]]]]
            text = number(float(values[np.isfinite(values).argmin()]))
            self._labels.append((np.inf, int(cells[run[0]]), int(cells[run[-1]]), self._area.top, text, ink))

    def flag_outliers(self, layer: Layer, scale: Scale) -> None:
        columns, area = layer.columns, self._area
        above, below = scale.row_of(np.array([columns.high, columns.low]))
        self._flag_beyond(layer, columns.inside & (above < 0), columns.high, "▲", area.top)
        self._flag_beyond(layer, columns.inside & (below > area.height), columns.low, "▼", area.bottom - 1)

    def _flag_beyond(self, layer: Layer, beyond: Flags, values: Floats, glyph: str, y: int) -> None:
        """One mark for each stretch that is off the chart, at its furthest value."""
        entries = np.flatnonzero(beyond)
        ink, unit = inks.series(layer.colour), layer.placed.trace.series.unit
        distance = values[entries] * (1 if glyph == "▲" else -1)
        for run in _runs(layer.columns.x[entries] // ACROSS) if len(entries) else ():
            entry = entries[run[distance[run].argmax()]]
            cell, value = int(layer.columns.x[entry]) // ACROSS, float(values[entry])
            if not self._taken[y, self._area.left + cell]:
                self._mark(cell, y, glyph, ink)
                self._labels.append(
                    (abs(value), cell, cell, y, quantity(value, unit) if unit else number(value, 3), ink)
                )

    def _mark(self, cell: int, y: int, glyph: str, ink: int) -> None:
        self._grid.write(self._area.left + cell, y, glyph, ink)
        self._taken[y, self._area.left + cell] = True

    def label(self) -> None:
        """The largest first; to the right of its mark or to the left, and over no curve if that can be."""
        area = self._area
        for _, first, last, y, text, ink in sorted(self._labels, reverse=True)[
            : 1 + area.width // _CELLS_A_LABEL
        ]:
            size = len(text) + 1
            sides = [(area.left + last + 1, f" {text}"), (area.left + first - size, f"{text} ")]
            sides = [(x, padded) for x, padded in sides if area.left <= x <= area.right - size]
            free = [(x, padded) for x, padded in sides if not self._taken[y, x : x + size].any()]
            if free:
                x, padded = max(free, key=lambda side: self._grid.is_blank(side[0], y, size))
                self._grid.write(x, y, padded, ink)
                self._taken[y, x - 1 : x + size + 1] = True


def _runs(cells: "np.ndarray") -> list["np.ndarray"]:
    """The places in `cells`, in groups of neighbouring cells."""
    return np.split(np.arange(len(cells)), np.flatnonzero(np.abs(np.diff(cells)) > 1) + 1)
