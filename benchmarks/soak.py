"""SIGKILL at random moments to a run's dashboard, engine and recorder: `python -m benchmarks.soak [KILLS]`.

Each time, the session must open in its true state with no gap, and no process may be left.
"""

import os
import random
import sys

from benchmarks.verdicts import at_most, scratch
from tests.support import probe
from tests.support.kills import VICTIMS, kill_once
from tests.support.runs import end_recorders


def main(kills: int = 100) -> None:
    rng = random.Random(0)
    missing_s: dict[str, list[float]] = {victim: [] for victim in VICTIMS}
    with scratch() as folder:
        os.environ["PYTHONPATH"] = probe.install(folder / "probe")
        try:
            for number in range(kills):
                victim = VICTIMS[number % len(VICTIMS)]
                missing_s[victim].append(kill_once(victim, rng, folder / f"witness-{number}"))
        finally:
            end_recorders(os.environ["MLTOP_DIR"])
    for victim, found in missing_s.items():
        at_most(f"{len(found)} kills of the {victim}, the most that was missing", max(found), 0.25, " s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
