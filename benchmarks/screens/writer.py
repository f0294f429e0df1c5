"""Logs five scalars a step with one of three loggers: `python writer.py LOGGER FOLDER STEPS PER_SECOND`.

It runs under the peers' interpreter too, so it imports only the logger that is asked for.
"""

import random
import sys
import time
from collections.abc import Callable

LAST_LOSS = 1.2345
Log = Callable[[dict[str, float], int], object]


def scalars(step: int, last_step: int, rng: random.Random) -> dict[str, float]:
    loss = (2 + 30 / (step + 25) ** 0.5) * rng.uniform(0.95, 1.05)
    return {
        "train/loss": LAST_LOSS if step == last_step else loss,
        "lr": 3e-4 / (1 + step / 1e5),
        "grad_norm": rng.uniform(0.8, 1.2),
        "accuracy": 1 - loss / 10,
        "tokens_per_s": rng.uniform(32_000, 34_000),
    }


def open_logger(name: str, folder: str) -> tuple[Log, Callable[[], object]]:
    if name == "wandb":
        import wandb

        run = wandb.init(dir=folder)
        return lambda values, step: run.log(values, step=step, commit=True), run.finish
    if name == "tensorboardX":
        from tensorboardX import SummaryWriter

        writer = SummaryWriter(folder, flush_secs=1)
        return lambda values, step: [writer.add_scalar(*item, step) for item in values.items()], writer.close
    import mltop

    mltop.init(name="live", resume=None if folder == "-" else folder)
    return lambda values, step: mltop.log(values, step=step), mltop.finish


def main(logger: str, folder: str, steps: str, per_second: str) -> None:
    """`steps` is a count, or `first:last`. A rate of 0 is as fast as it goes."""
    first, _, last = steps.rpartition(":")
    log, finish = open_logger(logger, folder)
    rng, started = random.Random(0), time.monotonic()
    print(started, flush=True)
    for count, step in enumerate(range(int(first or 1), int(last) + 1)):
        if float(per_second) and (early := started + count / float(per_second) - time.monotonic()) > 0:
            time.sleep(early)
        log(scalars(step, int(last), rng), step)
    finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
