"""Keeps a run alive where systemd-logind kills a user's processes at logout."""

import getpass
import os
import shutil
from dataclasses import dataclass

from mltop.sessions.sensors.programs import output_of
from mltop.sessions.sensors.slurm import job_id

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_SCOPE = ("systemd-run", "--user", "--scope", "--quiet", "--collect")


@dataclass(frozen=True)
class Escape:
    prefix: tuple[str, ...] = ()
    """Goes before a command that must outlive the login."""
    warning: str | None = None


def logout_escape() -> Escape:
    if not os.environ.get("XDG_SESSION_ID") or job_id() or not shutil.which("busctl"):
        return Escape()
    answer = output_of(
        "busctl", "get-property", *_LOGIND, "KillUserProcesses", "KillExcludeUsers", "KillOnlyUsers"
    )
    kills, excluded, only = [*(answer or "").splitlines(), "", "", ""][:3]
    named = f'"{getpass.getuser()}"'
    if named in excluded or not (named in only if '"' in only else kills == "b true"):
        return Escape()
    if _lingers() and output_of(*_SCOPE, "true") is not None:
        return Escape(prefix=_SCOPE)
    return Escape(
        warning="This host kills your processes at logout, and this run with them. "
        "Run `loginctl enable-linger` once, and start the run again."
    )


def logout_removes_ipc() -> bool:
    """Whether the last logout deletes the user's shared memory. logind spares system users."""
    if not os.environ.get("XDG_SESSION_ID") or os.getuid() < 1000:
        return False
    return output_of("busctl", "get-property", *_LOGIND, "RemoveIPC") == "b true" and not _lingers()


def _lingers() -> bool:
    return output_of("loginctl", "show-user", getpass.getuser(), "--property=Linger") == "Linger=yes"
