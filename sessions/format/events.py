"""Events, the lines of a stream. docs/session-format.md lists every kind and field."""

import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any

FORMAT = 1

Event = dict[str, Any]
"""A JSON object with a `kind` and a `time`. Samples, by far the most common, leave the kind out:

    {"step": [1, 2], "time": [0.1, 0.2], "values": {"train/loss": [7.7, "nan"]}, "marks": {...}}

A batch of one may hold plain numbers. `step`, `time` and `marks` are optional. In memory, a batch's
columns may be numpy arrays.
"""

ACTIVE_STATES = ("queued", "running", "paused")
FINAL_STATES = ("finished", "stopped", "failed")

MAX_LINE_BYTES = 16 * 2**20
MAX_NESTING = 64
MAX_SERIES = 20_000

_OTHER_WRITER = re.compile(r"system/|rank\d+/")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def is_samples(event: Event) -> bool:
    return "kind" not in event


def is_own_series(name: str) -> bool:
    """Rank 0's, and not a sensor's or another rank's."""
    return not _OTHER_WRITER.match(name)


def series_prefix(rank: int) -> str:
    return f"rank{rank}/" if rank else ""


def is_alert(event: Event) -> bool:
    return event.get("alert") is True


def column(cells: Any) -> Any:
    """A field of a samples event as a sequence, whether it holds a batch or one plain value."""
    return [cells] if cells is None or isinstance(cells, int | float | str) else cells


def too_deep(value: Any, room: int = MAX_NESTING) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return room < 0 or any(too_deep(item, room - 1) for item in items if isinstance(item, dict | list))


def encode(event: Mapping[str, Any]) -> bytes:
    """One line of strict JSON."""
    try:
        text = _ENCODER.encode(event)
    except (TypeError, ValueError, RecursionError):
        text = _ENCODER.encode(plain(event))
    return text.encode("utf-8", "replace") + b"\n"


def plain(value: Any, depth: int = 0) -> Any:
    """`value` in JSON's own types. Non-finite numbers become "nan", "inf" and "-inf"."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str | int):
        # The recorder may be unable to import a subclass, such as that of torch's version.
        return str.__str__(value) if isinstance(value, str) else int(value)
    if depth >= MAX_NESTING // 2:
        return "…"  # also ends a structure that contains itself
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist(), depth + 1)
    return str(value)
