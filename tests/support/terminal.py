"""A program in a real pty, with its screen emulated by pyte."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time
from contextlib import suppress

import pyte

KEYS = {
    "enter": "\r",
    "escape": "\x1b",
    "tab": "\t",
    "space": " ",
    "backspace": "\x7f",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "home": "\x1b[H",
    "end": "\x1b[F",
    "ctrl+c": "\x03",
    "ctrl+u": "\x15",
}


class _Screen(pyte.Screen):
    """pyte trips over some private sequences that Textual sends."""

    def select_graphic_rendition(self, *attributes, private=False):
        if not private:
            super().select_graphic_rendition(*attributes)

    def report_device_status(self, mode, private=False):
        pass


class Terminal:
    def __init__(self, *command, size=(120, 40), env=None, cwd=None, controlling=True):
        """Without `controlling`, closing the terminal sends the program no signal."""
        self.master, child_end = os.openpty()
        self.screen = _Screen(*size)
        self.stream = pyte.ByteStream(self.screen)
        self.received = bytearray()
        self.resize(*size)
        inherited = {key: value for key, value in os.environ.items() if key not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=child_end,
            stdout=child_end,
            stderr=child_end,
            cwd=cwd,
            env={**inherited, "TERM": "xterm-256color", "LC_ALL": "C.UTF-8", **(env or {})},
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controlling else None,
        )
        os.close(child_end)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        self.process.kill()
        self.process.wait()

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def read(self, seconds=0.1):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self.master], [], [], left)[0]:
                try:
                    data = os.read(self.master, 65536)
                except OSError:  # the program has closed its end
                    time.sleep(left)
                    return
                self.received += data
                self.stream.feed(data)

    def wait_for(self, wanted, timeout=120):
        """`wanted` is text, or a function of the screen's text."""
        deadline = time.monotonic() + timeout
        while not (wanted(self.text) if callable(wanted) else wanted in self.text):
            assert time.monotonic() < deadline, f"{wanted!r} did not appear:\n{self.text}"
            self.read()
        return self.text

    def press(self, *keys):
        """Each is a name in KEYS, or text to type."""
        for key in keys:
            os.write(self.master, KEYS.get(key, key).encode())
            self.read(0.2)

    def resize(self, columns, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        self.screen.resize(rows, columns)

    def hang_up(self):
        with suppress(OSError):
            os.close(self.master)
        self.master = -1

    def wait(self, timeout=120):
        """For the program's exit status."""
        deadline = time.monotonic() + timeout
        while self.process.poll() is None:
            assert time.monotonic() < deadline, f"still running:\n{self.text}"
            self.read() if self.master >= 0 else time.sleep(0.05)
        if self.master >= 0:
            self.read()
        return self.process.returncode
