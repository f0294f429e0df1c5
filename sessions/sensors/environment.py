"""Where a run runs: the machine, the code's commit, and the scheduler's job."""

import os
import platform
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mltop import __version__
from mltop.sessions.format.identity import host_name
from mltop.sessions.sensors.gpus import find_gpus
from mltop.sessions.sensors.limits import memory_limit_bytes, usable_cores


def describe_place() -> dict[str, Any]:
    return {**describe_machine(), "git": describe_git(), "slurm": describe_slurm()}


def describe_machine() -> dict[str, Any]:
    return {
        "host": host_name(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "mltop": __version__,
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "memory_bytes": memory_limit_bytes(),
        "gpus": [gpu.describe() for gpu in find_gpus()],
    }


def describe_git() -> dict[str, Any] | None:
    commit = output_of("git", "rev-parse", "HEAD")
    if not commit:
        return None
    changes = output_of("git", "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return {"commit": commit, "dirty": None if changes is None else bool(changes)}


def describe_slurm() -> dict[str, Any] | None:
    job = os.environ.get("SLURM_JOB_ID")
    if not job:
        return None
    start, end = (os.environ.get(f"SLURM_JOB_{edge}_TIME", "") for edge in ("START", "END"))
    if start.isdecimal() and end.isdecimal():
        limit_s, end_wall = float(int(end) - int(start)), float(end)
        timing: tuple[float | None, float | None] = (limit_s, end_wall)
    else:
        timing = _timing_from_squeue(job)  # SLURM before 23.02
    nodes = os.environ.get("SLURM_JOB_NODELIST")
    return {"job_id": job, "nodes": nodes, "time_limit_s": timing[0], "end_wall": timing[1]}


def slurm_seconds(text: str) -> float | None:
    """Reads `[days-][hours:]minutes:seconds`. Anything else, such as UNLIMITED, is None."""
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    if not match:
        return None
    return float(
        sum(int(part or 0) * size for part, size in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
    )


def output_of(*command: str) -> str | None:
    """None if the program is missing, fails or is slow."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=3, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()


def _timing_from_squeue(job: str) -> tuple[float | None, float | None]:
    answer = output_of("squeue", "--noheader", "--jobs", job, "--format", "%l %L") or ""
    limit, _, left = answer.partition(" ")
    left_s = slurm_seconds(left.partition("\n")[0])
    return slurm_seconds(limit), None if left_s is None else time.time() + left_s


def _cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return output_of("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
