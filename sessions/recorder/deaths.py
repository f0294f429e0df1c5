"""Says why a process ended, when it did not say so itself."""

import signal

from mltop.sessions.recorder.tasks import Ending
from mltop.sessions.reporting.failures import OUT_OF_MEMORY
from mltop.sessions.text import one_line

_LAST_LINES = 8
_SENT = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def explain_death(returncode: int, last_output: bytes, killed_for_memory: bool) -> Ending:
    """`returncode` is negative for a signal. `killed_for_memory`: the kernel has counted such a kill."""
    lines = [
        one_line(line).strip()[:300]
        for line in last_output.decode(errors="replace").splitlines()
        if line.strip()
    ]
    if returncode == -signal.SIGKILL:
        if killed_for_memory:
            return Ending("failed", "oom", "Out of memory: killed by the kernel.", 128 - returncode)
    elif -returncode not in _SENT and (complaint := _last_complaint(lines, crashed=returncode < 0)):
        return Ending("failed", "oom", f"Out of memory: {complaint}", shell_status(returncode))
    if returncode < 0:
        return Ending("failed", "signal", f"Killed by {_signal_name(-returncode)}.", shell_status(returncode))
    last_words = f": {lines[-1]}" if lines else "."
    return Ending("failed", "exit", f"Exited with status {returncode}{last_words}", returncode)


def _last_complaint(lines: list[str], *, crashed: bool) -> str | None:
    """Only among the last words: earlier, the process got over it. After a crash Python lists its threads."""
    dump = next((at for at, line in enumerate(lines) if line.startswith("Fatal Python error")), len(lines))
    said = lines[: dump + 1] if crashed else lines
    return next((line for line in reversed(said[-_LAST_LINES:]) if OUT_OF_MEMORY.search(line)), None)


def shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
