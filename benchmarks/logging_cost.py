"""What logging five floats a step costs, beside trackio, wandb offline and tensorboardX. Linux only.

CPU counts every process that a logger starts, mltop's recorder included. Bytes count all of its files.
"""

import ctypes
import os
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from benchmarks.logging_loop import rows
from benchmarks.screens.runs import ISOLATED, OFFLINE, PEERS, has_peer
from benchmarks.verdicts import at_most

PEER_NAMES = ("trackio", "wandb", "tensorboardX")
FLAT_OUT = float("inf")
_PR_SET_CHILD_SUBREAPER = 36
_PRIVATE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass(frozen=True)
class Cost:
    call_us: float
    cpu_us: float
    """A step, while the loop runs and for a moment after."""
    whole_cpu_s: float
    """From the interpreter's start to the last process's exit."""
    size_bytes: int


def python_for(logger: str) -> list[str]:
    return [*ISOLATED, str(PEERS / "python")] if logger in PEER_NAMES else [sys.executable]


def environment(folder: str) -> dict[str, str]:
    folders = dict.fromkeys(("MLTOP_DIR", "TRACKIO_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"), folder)
    return {**os.environ, **OFFLINE, **_PRIVATE, **folders}


def is_installed(peer: str) -> bool:
    probe = f"import importlib.util as u; exit(not u.find_spec({peer!r}))"
    return has_peer("python") and not subprocess.run([*python_for(peer), "-c", probe]).returncode


def import_ms(logger: str) -> float:
    probe = f"import time; t = time.perf_counter(); import {logger}; print(time.perf_counter() - t)"
    with TemporaryDirectory() as folder:
        command = [*python_for(logger), "-c", probe]
        return 1e3 * median(
            float(subprocess.check_output(command, env=environment(folder))) for _ in range(3)
        )


@contextmanager
def loop(logger: str, steps: int, per_second: float) -> Iterator[tuple["subprocess.Popen[str]", Path]]:
    """Gives the process, ready to begin, and its folder."""
    with TemporaryDirectory() as folder:
        command = [
            *python_for(logger),
            "-m",
            "benchmarks.logging_loop",
            logger,
            folder,
            f"{steps}",
            f"{per_second}",
        ]
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment(folder),
            text=True,
        ) as process:
            hear(process)
            time.sleep(1)  # the logger's other processes finish starting
            yield process, Path(folder)


def hear(process: "subprocess.Popen[str]") -> str:
    for line in process.stdout or ():
        if line.startswith("loop: "):
            return line.removeprefix("loop: ")
    raise SystemExit(f"{process.args!r} failed.")


def answer(process: "subprocess.Popen[str]") -> None:
    print(file=process.stdin, flush=True)


def reap_all() -> None:
    """We adopt whatever a logger detaches, so its CPU time is ours to count and it is ours to end."""
    deadline = time.monotonic() + 15
    while children := psutil.Process().children():
        for child in psutil.wait_procs(children, timeout=0.2)[1] if children else ():
            if time.monotonic() > deadline:
                child.kill()


def living_cpu_s() -> float:
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(OSError):
            total += time.clock_gettime(~child.pid << 3 | 2)  # the process's CPU clock, which has no ticks
    return total


def reaped_cpu_s() -> float:
    return os.times().children_user + os.times().children_system


def files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]


def measure(logger: str, steps: int, per_second: float) -> Cost:
    reaped = reaped_cpu_s()
    with loop(logger, steps, per_second) as (process, folder):
        living = living_cpu_s()
        answer(process)
        call_ns = float(hear(process))
        time.sleep(0.5)
        cpu_s = living_cpu_s() - living
        answer(process)
        process.wait()
        reap_all()
        size = sum(path.stat().st_size for path in files(folder))
    return Cost(call_ns / 1e3, cpu_s / steps * 1e6, reaped_cpu_s() - reaped, size)


def lost_s(logger: str, steps: int, per_second: float) -> float:
    """Kills the script right after its last call, the worst moment, and looks for its values in its files."""
    with loop(logger, steps, per_second) as (process, folder):
        answer(process)
        hear(process)
        process.kill()
        process.wait()
        reap_all()
        stored = b"".join(path.read_bytes() for path in files(folder))
    losses = (row["train/loss"] for row in rows(steps))
    kept = sum(repr(loss).encode() in stored or struct.pack("<f", loss) in stored for loss in losses)
    return (steps - kept) / per_second


def figures(logger: str, bare: dict[int, Cost]) -> dict[str, float]:
    """Paced figures are net of a loop that logs nothing, and the others of a run of one step."""
    least, flat = measure(logger, 1, FLAT_OUT), measure(logger, 20_000, FLAT_OUT)
    fast, slow = measure(logger, 3000, 1000), measure(logger, 80, 10)
    return {
        "call, flat out (µs)": flat.call_us,
        "call at 1,000/s (µs)": fast.call_us - bare[1000].call_us,
        "CPU a step, flat out (µs)": (flat.whole_cpu_s - least.whole_cpu_s) / 20_000 * 1e6,
        "CPU a step at 1,000/s (µs)": fast.cpu_us - bare[1000].cpu_us,
        "CPU a step at 10/s (µs)": slow.cpu_us - bare[10].cpu_us,
        "CPU to start and end (s)": least.whole_cpu_s,
        "import (ms)": import_ms(logger),
        "bytes a step at 1,000/s": (fast.size_bytes - least.size_bytes) / 2999,
        "bytes a step at 10/s": (slow.size_bytes - least.size_bytes) / 79,
        "lost to SIGKILL at 100/s (s)": lost_s(logger, 190, 100),
    }


def main() -> None:
    if sys.platform != "linux":
        print("Skipped: counting a logger's detached processes needs Linux.")
        return
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    peers = [peer for peer in PEER_NAMES if is_installed(peer)]
    for peer in sorted(set(PEER_NAMES) - set(peers)):
        print(f"Skipped {peer}: it is not in {PEERS.parent.name}, or there is no network namespace for it.")
    bare = {1000: measure("nothing", 3000, 1000), 10: measure("nothing", 80, 10)}
    found = {logger: figures(logger, bare) for logger in ("mltop", *peers)}
    ours = found["mltop"]
    print(f"{'':30}" + "".join(f"{logger:>14}" for logger in found))
    for title in ours:
        print(f"{title:30}" + "".join(f"{column[title]:14,.2f}" for column in found.values()))
    shares = {"call, flat out (µs)": 1 / 8, "call at 1,000/s (µs)": 1 / 8, "import (ms)": 1 / 5}
    shares |= {title: 1 for title in ours if title.startswith("CPU a step")}
    for title, share in shares.items() if peers else ():
        best = min(found[peer][title] for peer in peers)
        at_most(f"{title.rpartition(' (')[0]}, of the best peer's", ours[title] / best, share)
    at_most("a step at 1,000 a second", ours["bytes a step at 1,000/s"], 120, " bytes")
    at_most("a step at 10 a second", ours["bytes a step at 10/s"], 220, " bytes")
    at_most("lost to SIGKILL", ours["lost to SIGKILL at 100/s (s)"], 0.1, " s")


if __name__ == "__main__":
    main()
