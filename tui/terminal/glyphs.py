"""Plain ASCII for terminals that have nothing else."""

import locale
import os
import sys
import unicodedata

from rich.cells import cell_len

_LOOK_ALIKES = {
    "-": "─╌┄–—−╴╶·•",
    "|": "│┃┆╎┊▏▎▍▕▐▌",
    "=": "━╸╺═‖",
    "*": "●◉◆★",
    "o": "○◌◇°",
    "+": "✓±",
    "x": "✗×",
    "!": "▲",
    ">": "▶▸›→≥",
    "<": "◀‹←≤",
    "^": "↑",
    "v": "↓▼▾",
    "~": "…≈",
    "u": "µ",
    "#": "■",
    '"': "“”",
    "'": "‘’",
    " ": "\u2800\xa0",
}
_BY_RANGE = (("\u2500", "\u257f", "+"), ("\u2580", "\u259f", "#"), ("\u2800", "\u28ff", "."))


class _Replacements(dict[int, str]):
    def __missing__(self, code: int) -> str:
        glyph = chr(code)
        found = next((plain for low, high, plain in _BY_RANGE if low <= glyph <= high), None)
        bare = unicodedata.normalize("NFKD", glyph)[0]
        width = cell_len(glyph)
        self[code] = found or (bare.ljust(width) if bare.isascii() else "?" * width)
        return self[code]


_REPLACEMENTS = _Replacements(
    {ord(glyph): plain for plain, glyphs in _LOOK_ALIKES.items() for glyph in glyphs}
)


def to_ascii(text: str) -> str:
    """Takes as many cells as `text` does."""
    return text if text.isascii() else text.translate(_REPLACEMENTS)


def terminal_has_unicode() -> bool:
    # Python turns a C locale into C.UTF-8 for itself, which says nothing about the terminal.
    coerced = sys.flags.utf8_mode and os.environ.get("LANG") in ("C", "POSIX")
    encodings = (locale.getencoding(), getattr(sys.__stderr__, "encoding", "utf-8"))
    return not coerced and all(name.lower().replace("-", "") == "utf8" for name in encodings)
