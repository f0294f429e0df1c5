"""Keeps a run alive where systemd-logind kills a user's processes at logout."""

import getpass
import os
import shutil
from dataclasses import dataclass

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_SCOPE = ("systemd-run", "--user", "--scope", "--quiet", "--collect")


@dataclass(frozen=True)
class Escape:
    prefix: tuple[str, ...] = ()
    """Goes before a command that must outlive the login."""
    warning: str | None = None


def logout_escape() -> Escape:
    if not os.environ.get("XDG_SESSION_ID") or os.environ.get("SLURM_JOB_ID") or not shutil.which("busctl"):
        return Escape()
    from mltop.sessions.sensors.environment import output_of

    user = getpass.getuser()
    answer = output_of(
        "busctl", "get-property", *_LOGIND, "KillUserProcesses", "KillExcludeUsers", "KillOnlyUsers"
    )
    kills, excluded, only = [*(answer or "").splitlines(), "", "", ""][:3]
    named = f'"{user}"'
    if named in excluded or not (named in only if '"' in only else kills == "b true"):
        return Escape()
    lingers = output_of("loginctl", "show-user", user, "--property=Linger") == "Linger=yes"
    if lingers and output_of(*_SCOPE, "true") is not None:
        return Escape(prefix=_SCOPE)
    return Escape(
        warning="This host kills your processes at logout, and this run with them. "
        "Run `loginctl enable-linger` once, and start the run again."
    )
