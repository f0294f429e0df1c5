"""The bottom line: the keys that matter just now, as the user has mapped them."""

from collections.abc import Iterable
from typing import Any

from textual.app import App
from textual.binding import Binding

from mltop.tui.widgets.lines import Lines
from mltop.tui.widgets.spans import Line, most_important

Hint = tuple[str, str]
"""The ids of one or more bindings, with spaces between, and what to call them."""


def key_name(app: App[Any], binding: Binding) -> str:
    if getattr(app, "ascii", False) and binding.key.endswith(("left", "right", "up", "down")):
        return binding.key
    name = app.get_key_display(Binding(binding.key, ""))
    return "enter" if binding.key == "enter" else name.replace("^", "ctrl+") if len(name) > 1 else name


class KeyBar(Lines):
    def __init__(self) -> None:
        super().__init__()
        self._parts: list[tuple[int, Line]] = []

    def show(self, hints: Iterable[Hint], always: Iterable[Hint] = ()) -> None:
        """Hints whose keys do nothing just now are left out, and so are the last ones on a narrow screen."""
        keys: dict[str | None, str] = {}
        for active in self.screen.active_bindings.values():
            keys.setdefault(active.binding.id, key_name(self.app, active.binding))
        ranked = [*enumerate(dict(hints).items(), 1), *((0, hint) for hint in always)]
        self._parts = [
            (rank, ((" ".join(keys[one] for one in ids.split()), "accent strong"), (f" {label}", "muted")))
            for rank, (ids, label) in ranked
            if all(one in keys for one in ids.split())
        ]
        self.redraw()

    def lines(self, width: int, height: int) -> list[Line]:
        return [most_important(self._parts, width, ("  ", ""))]
