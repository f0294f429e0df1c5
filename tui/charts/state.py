"""What the user has chosen about the charts. Charts that share one state are linked."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class YOptions:
    """One chart's own choices."""

    log: bool = False
    outliers: bool = False
    """Whether the axis stretches to hold them."""
    low: float | None = None
    high: float | None = None
    form: int = 0
    """Counts presses of the key that turns a line into a histogram, or bars to their next measure."""


@dataclass(frozen=True)
class XOptions:
    """The choices that all linked charts follow."""

    axis: str | None = None
    """step, time or tokens. None leaves it to each chart."""
    linked_axis: str | None = None
    """The axis that `window` and `cursor` are measured on. Charts on another one ignore them."""
    window: tuple[float, float] | None = None
    following: bool = False
    """Whether the window moves on with the newest data."""
    cursor: float | None = None
    pinned: bool = False
    """Whether the crosshair was keyed or clicked into place, and so does not follow the mouse."""
    smoothing: float | None = None
    """The weight of the past in the moving average. None suits it to how dense the points are."""

    def unzoomed(self) -> "XOptions":
        return XOptions(self.axis, smoothing=self.smoothing)


@dataclass(eq=False)
class ChartState:
    ascii: bool = False
    x: XOptions = field(default_factory=XOptions)
    listeners: list[Callable[[], None]] = field(default_factory=list)
    _y: dict[str, YOptions] = field(default_factory=dict)

    def y(self, chart: str) -> YOptions:
        return self._y.get(chart) or YOptions()

    def set_x(self, options: XOptions) -> None:
        self.x = options
        self._notify()

    def change_x(self, **changes: Any) -> None:
        self.set_x(replace(self.x, **changes))

    def change_y(self, chart: str, **changes: Any) -> None:
        self._y[chart] = replace(self.y(chart), **changes)
        self._notify()

    def reset(self) -> None:
        """Forgets zoom, crosshair and manual ranges, which mean nothing on another run."""
        self._y = {chart: replace(options, low=None, high=None) for chart, options in self._y.items()}
        self.set_x(self.x.unzoomed())

    def _notify(self) -> None:
        for listener in self.listeners:
            listener()
