"""The few lines under the charts: a benchmark's results, or what has happened in any other run."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mltop.tui.panes.happenings import happenings, signature, table_lines
from mltop.tui.widgets.lines import Lines
from mltop.tui.widgets.spans import Line, Span, columns, width_of

if TYPE_CHECKING:
    from mltop.sessions.model.snapshot import Snapshot


def result_lines(run: "Snapshot", width: int, most_rows: int) -> list[Line]:
    """The newest rows. Columns without a role give way first, from the right."""
    titles, body = run.table_spec.cells(run.results[-most_rows:])
    key_titles = {column.title for column in run.table_spec.columns if column.role} | {"Status"}
    kept = list(range(len(titles)))
    while True:
        rows: list[list[Span]] = [[(titles[at], "muted") for at in kept]]
        rows += [[(row[at], _tone(titles[at], row[at])) for at in kept] for row in body]
        lines = columns(rows, right=[at > 0 and titles[at] != "Status" for at in kept])
        if len(kept) <= 3 or max(map(width_of, lines)) <= width:
            return lines
        droppable = [at for at in kept[1:] if titles[at] != "Status"]
        kept.remove(max(droppable, key=lambda at: (titles[at] not in key_titles, at)))


def _tone(title: str, cell: str) -> str:
    return "warn" if title == "Status" and cell != "ok" else ""


def event_lines(runs: Sequence["Snapshot"], most_rows: int) -> list[Line]:
    """The newest alerts, and the newest other events in the room that is left."""
    found = [one for one in happenings(runs) if one.text or one.event["kind"] != "phase"]
    ranked = sorted(range(len(found)), key=lambda at: (not found[at].matters, -at))
    now = time.time()
    return table_lines([found[at].cells(now, compared=len(runs) > 1) for at in sorted(ranked[:most_rows])])


class Digest(Lines):
    def __init__(self) -> None:
        super().__init__()
        self._runs: Sequence[Snapshot] = ()
        self._signature: object = None

    def show(self, runs: Sequence["Snapshot"]) -> None:
        self._runs = runs
        if signature(runs) != self._signature:
            self._signature = signature(runs)
            self.fit_height()
            self.redraw()

    def fit_height(self) -> None:
        most_rows = max(self.screen.size.height // 10, 1)
        if self._shows_results():
            count = len(self._runs[0].results)
            rows = min(count, most_rows + 2) + 1
            self.set_title("Results", f"last {rows - 1} of {count}" if count >= rows else "")
        else:
            rows = len(event_lines(self._runs, most_rows))
            self.set_title("Events")
        self.display = rows > 0
        if self.size.height != rows:
            self.styles.height = rows + 2

    def lines(self, width: int, height: int) -> list[Line]:
        if self._shows_results():
            return result_lines(self._runs[0], width, max(height - 1, 1))
        return event_lines(self._runs, height)

    def _shows_results(self) -> bool:
        return len(self._runs) == 1 and bool(self._runs[0].results) and not self._runs[0].role("train_loss")
