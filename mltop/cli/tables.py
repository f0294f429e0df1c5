"""Plain-text tables, which survive a pipe and a log file."""

import re
from collections.abc import Sequence

from rich.cells import cell_len

from mltop.sessions.text import one_line

_NUMERIC = re.compile(r"[-+]?\d[\d,.e-]*\s?\S{0,9}|–|NaN|-?inf|")


def table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Columns of numbers are set to the right."""
    lines = [[one_line(cell) for cell in line] for line in (titles, *rows)]
    columns = list(zip(*lines, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    to_right = [all(_NUMERIC.fullmatch(cell) for cell in column[1:]) for column in columns]

    def fill(cell: str, width: int, right: bool) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if right else cell + gap

    return "\n".join("  ".join(map(fill, line, widths, to_right)).rstrip() for line in lines)
