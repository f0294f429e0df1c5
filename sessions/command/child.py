"""The user's command, as its keeper handles it."""

import fcntl
import os
import signal
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path

from mltop.sessions.command.order import Order

# A scheduler signals every process of a job, so the same signal reaches the keeper directly and passed on.
_ECHO_S = 0.25


class Child:
    """It has a process group of its own, in the foreground of the keeper's terminal."""

    def __init__(self, order: Order) -> None:
        """Raises OSError if the program cannot be run."""
        self._terminal: int | None = order.terminal[1]
        self._sent: dict[int, float] = {}
        self._suspended: list[int] = []
        # The keeper leads the session: were it the command, its exit would hang up children still saving.
        fcntl.ioctl(order.terminal[1], termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        self._process = subprocess.Popen(
            order.words,
            stdout=self._terminal,
            stderr=self._terminal,
            pass_fds=order.inherited,
            process_group=0,
            preexec_fn=_take_the_terminal,
        )
        self.pid = self._process.pid
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), 0)  # our input may be the terminal, which could then never close

    @property
    def paused(self) -> bool:
        return bool(self._suspended)

    def poll(self) -> int | None:
        """The return code. After that, the terminal closes with the last descendant that has it open."""
        returncode = self._process.poll()
        if returncode is not None and self._terminal is not None:
            with suppress(OSError):
                os.tcsetpgrp(self._terminal, os.getpgrp())  # or our own exit would hang them up
            os.close(self._terminal)
            self._terminal = None
        return returncode

    def forward(self, number: int) -> None:
        """As without mltop: Ctrl-C reaches the group, and `kill` the command but not its data loaders."""
        now = time.monotonic()
        if now - self._sent.get(number, -_ECHO_S) < _ECHO_S:
            return
        self._sent[number] = now
        if number in (signal.SIGINT, signal.SIGQUIT) or self._process.returncode is not None:
            self.signal_group(number)
        else:
            _send(self.pid, number)

    def signal_group(self, number: int) -> None:
        _send(-self.pid, number)

    def pause(self) -> None:
        self._suspended = self._family()
        for pid in self._suspended:
            _send(pid, signal.SIGSTOP)

    def proceed(self) -> None:
        for pid in reversed(self._suspended):
            _send(pid, signal.SIGCONT)
        self._suspended = []

    def kill(self) -> None:
        for pid in self._family():
            _send(pid, signal.SIGKILL)

    def _family(self) -> list[int]:
        """The group, and descendants that have left it, as torchrun's ranks do."""
        import psutil

        with suppress(psutil.Error):
            if self._process.returncode is None:
                return [-self.pid, *(one.pid for one in psutil.Process(self.pid).children(recursive=True))]
        return [-self.pid]


def _take_the_terminal() -> None:
    os.tcsetpgrp(1, os.getpid())
    signal.signal(signal.SIGTTOU, signal.SIG_DFL)


def _send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)
