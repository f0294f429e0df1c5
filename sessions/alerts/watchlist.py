"""Decides which detectors watch which series."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Sequence

from mltop.sessions.alerts.detectors.base import Detector, Trail
from mltop.sessions.alerts.detectors.divergence import EvalDivergence, TrainDivergence
from mltop.sessions.alerts.detectors.pace import Rewind, Slowdown
from mltop.sessions.alerts.detectors.resources import LowDisk, MemoryGrowth
from mltop.sessions.alerts.detectors.spike import Spike
from mltop.sessions.alerts.detectors.values import BrokenRule, DeadLoss, NonFinite, Outages
from mltop.sessions.alerts.options import Rule
from mltop.sessions.alerts.watch import Watch
from mltop.sessions.format.events import MAX_SERIES, is_own_series
from mltop.sessions.model.facts import Facts
from mltop.sessions.model.roles import assign_roles

SENSORS = "system/"

_OF_ONE_MODEL = ("spike", "divergence", "overfitting")
_OF_THE_CURVES = (*_OF_ONE_MODEL, "rewind", "outages")
_MEMORY_SENSOR = re.compile(r"system/[^/]+/(gpu\d+/)?memory")
_STARTS_INFINITE = re.compile(r"best|min_loss", re.IGNORECASE)


class Watchlist:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.watches: dict[str, Watch] = {}
        self.roles: dict[str, str | None] = {}
        self.trail, self.outages = Trail(), Trail()
        self.began = math.inf
        """The time of the run's first own sample."""
        self._rules = rules
        self._facts = Facts()
        self._first_stepped: str | None = None
        self._expects_growth = False

    @property
    def counter(self) -> str | None:
        """The series whose steps are the run's."""
        loss = self.roles.get("train_loss")
        return loss if loss in self.watches else self._first_stepped

    @property
    def step(self) -> float:
        return self.watches[self.counter].last_step if self.counter else math.nan

    def add(self, names: Iterable[str], *, stepped: bool) -> None:
        new = [name for name in names if name not in self.watches][: MAX_SERIES - len(self.watches)]
        self.watches.update((name, Watch(name)) for name in new)
        before = self.counter
        if stepped and self._first_stepped is None:
            self._first_stepped = next(filter(is_own_series, new), None)
        self._assign([*new, before])

    def describe(self, facts: Facts, *, expects_growth: bool) -> None:
        """`expects_growth` is for benchmarks, and for phases that are there to fill the memory."""
        before, self._facts = self._facts, facts
        if (expects_growth, facts.roles, facts.units) != (self._expects_growth, before.roles, before.units):
            self._expects_growth = expects_growth
            self._assign(list(self.watches))

    def restart(self) -> None:
        """In a new attempt, only the curves go on. Trouble that is still there is news again."""
        self.began = math.inf
        self._renew(lambda key: key not in _OF_THE_CURVES)

    def start_afresh(self) -> None:
        """In a new fold or trial, the losses are another model's."""
        self._renew(lambda key: key in _OF_ONE_MODEL)

    def idle_rules(self) -> dict[str, str | None]:
        """Rules that match nothing so far, each with the series that it very nearly names, if any."""
        idle = [rule for rule in self._rules if not any(self._applies(rule, name) for name in self.watches)]
        return {rule.text: self._nearest(rule.series) for rule in idle}

    def _renew(self, is_stale: Callable[[str], bool]) -> None:
        for watch in self.watches.values():
            watch.equip({key: one for key, one in watch.detectors.items() if not is_stale(key)})
        self._assign(list(self.watches))

    def _nearest(self, wanted: str) -> str | None:
        own = filter(is_own_series, reversed(self.watches))
        spellings = {name.rpartition("/")[2].lower(): name for name in own}
        spellings |= {name.lower(): name for name in self.watches}
        near = difflib.get_close_matches(wanted.lower(), spellings, 1, 0.75)
        return spellings[near[0]] if near else None

    def _assign(self, names: Sequence[str | None]) -> None:
        # Only newcomers can take a role from its holder, so the other names need no second look.
        known = [name for name in dict.fromkeys([*self.roles.values(), *names]) if name in self.watches]
        self.roles = assign_roles([name for name in known if name], self._facts.roles, self._facts.units)
        for name in dict.fromkeys([*known, *self.roles.values(), self._first_stepped]):
            if name and name in self.watches:
                self.watches[name].equip(self._detectors(name))

    def _detectors(self, name: str) -> dict[str, Detector]:
        roles = {role for role, holder in self.roles.items() if holder == name}
        unit = self._facts.units.get(name, "")
        found: dict[str, Detector] = {}
        if name.startswith(SENSORS):
            if name.endswith("/disk_free"):
                found["disk"] = LowDisk()
        elif not _STARTS_INFINITE.search(name):
            found["nonfinite"] = NonFinite(name, is_loss="loss" in name.lower() or "train_loss" in roles)
        if "train_loss" in roles:
            found |= {"dead": DeadLoss(), "spike": Spike(), "divergence": TrainDivergence(self.trail)}
            found["outages"] = Outages(self.outages)
        elif "eval_loss" in roles:
            found["overfitting"] = EvalDivergence(self.trail)
        if name == self.counter:
            found |= {"rewind": Rewind(is_loss="train_loss" in roles), "slowdown": Slowdown("clock")}
        if "latency" in roles:
            found["latency"] = Slowdown("latency")
        elif "throughput" in roles and not self.roles.get("latency"):
            found["throughput"] = Slowdown("throughput")
        if ("memory" in roles or _MEMORY_SENSOR.fullmatch(name)) and not self._expects_growth:
            found["memory"] = MemoryGrowth(lambda: self._facts.limits.get(name), unit, lambda: self.began)
        rules = [rule for rule in self._rules if self._applies(rule, name)]
        return found | {rule.text: BrokenRule(rule, unit) for rule in rules}

    def _applies(self, rule: Rule, name: str) -> bool:
        return rule.matches(name) or (self.roles.get(rule.series) == name and rule.series not in self.watches)
