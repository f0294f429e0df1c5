"""Folds, trials and seeds: each trains from the start, and follows the last on one step axis."""

from collections.abc import Mapping


class OuterLoops:
    def __init__(self) -> None:
        self.offset = 0.0
        """The steps of those that are over."""
        self._counts: dict[str, float] = {}
        self._has_turned = False
        self._position: tuple[float, float] | None = None

    @property
    def label(self) -> str:
        """A seed that is printed once is only a setting."""
        shown = (name for name in self._counts if self.offset or name in ("fold", "trial"))
        return ", ".join(f"{name} {self._counts[name]:.0f}" for name in shown)

    def note(self, counts: Mapping[str, float]) -> None:
        for name, count in counts.items():
            self._has_turned |= self._counts.get(name, count) != count
            self._counts[name] = count

    def begins_again(self, epoch: float | None, step: float | None, reached: float | None) -> bool:
        """Takes each training line's counters. Going back within one fold is a rewind, and stays one."""
        if epoch is None and step is None:
            return False
        before, self._position = self._position, (epoch or 0, step or 0)
        has_turned, self._has_turned = self._has_turned, False
        if not has_turned or before is None or reached is None or self._position > before:
            return False
        self.offset += reached + ((epoch if step is None else step) == 0)
        return True
