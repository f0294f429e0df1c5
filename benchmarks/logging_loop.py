"""The loop that logging_cost.py measures: `python -m benchmarks.logging_loop LOGGER FOLDER STEPS PER_SECOND`.

It runs under the peers' interpreter too. It prints a line when it begins and one when it has logged all, and
each time waits for an answer, so that it can be measured or killed just there.
"""

import random
import sys
import time
from collections.abc import Callable
from statistics import median

from benchmarks.screens import writer


def rows(steps: int) -> list[dict[str, float]]:
    rng = random.Random(0)
    return [writer.scalars(step, 0, rng) for step in range(1, steps + 1)]


def open_logger(name: str, folder: str) -> tuple[writer.Log, Callable[[], object]]:
    if name == "nothing":
        return lambda values, step: None, lambda: None
    if name == "trackio":
        import trackio

        trackio.init(project="bench", embed=False)
        return lambda values, step: trackio.log(values, step=step), trackio.finish
    return writer.open_logger(name, "-" if name == "mltop" else folder)


def main(name: str, folder: str, steps: str, per_second: str) -> None:
    prepared, costs_ns = rows(int(steps)), [0] * int(steps)
    log, finish = open_logger(name, folder)
    input("\nloop: begins\n")
    started = time.monotonic()
    for index, values in enumerate(prepared):
        if (early := started + index / float(per_second) - time.monotonic()) > 0:
            time.sleep(early)
        before = time.perf_counter_ns()
        log(values, index + 1)
        costs_ns[index] = time.perf_counter_ns() - before
    input(f"\nloop: {median(costs_ns)}\n")
    finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
