"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "absent", "warning", "problem"]
    """`absent` is something optional. Only a `problem` makes the command fail."""
    text: str
    fix: str | None = None
