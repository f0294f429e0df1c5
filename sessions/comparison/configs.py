"""What differs between the settings, or the machines, of several runs."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mltop.sessions.model.facts import Facts
from mltop.sessions.text import DASH, one_line, size


@dataclass(frozen=True)
class Difference:
    key: str
    """Dots reach into nested objects."""
    values: tuple[Any, ...]
    """One for each run; None where it has none."""

    @property
    def cells(self) -> list[str]:
        return [setting_text(value) for value in self.values]


def config_differences(snapshots: Sequence[Facts]) -> list[Difference]:
    return differences([snapshot.config for snapshot in snapshots])


def differences(mappings: Sequence[Mapping[str, Any]]) -> list[Difference]:
    flat = [dict(flatten(mapping)) for mapping in mappings]
    keys = dict.fromkeys(key for mapping in flat for key in mapping)
    found = (Difference(key, tuple(mapping.get(key) for mapping in flat)) for key in keys)
    return [one for one in found if any(value != one.values[0] for value in one.values[1:])]


def flatten(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", list(value) if isinstance(value, tuple) else value


def described(key: str, value: Any) -> str:
    """As `setting_text`, but a size gets its unit, and a command can be pasted into a shell."""
    if key.endswith("_bytes") and isinstance(value, int | float):
        return size(value)
    if key == "command" and isinstance(value, list):
        return one_line(shlex.join(map(str, value)))
    return setting_text(value)


def setting_text(value: Any) -> str:
    """Unrounded, since two settings may differ in the last digit."""
    if isinstance(value, Mapping):
        return ", ".join(f"{one_line(key)}={setting_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(setting_text, value)) or DASH
    if isinstance(value, bool):
        return str(value).lower()
    return DASH if value is None else one_line(value)
