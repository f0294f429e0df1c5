"""Takes a process into its session, and sees to it that its host has a recorder."""

import itertools
import os
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mltop.sessions.alerts.options import AlertOptions
from mltop.sessions.errors import MltopError
from mltop.sessions.format.events import FINAL_STATES, plain
from mltop.sessions.format.identity import Identity, host_name
from mltop.sessions.format.layout import stream_path
from mltop.sessions.joining.launcher import Launch, read_launch
from mltop.sessions.joining.member import NAME_VARIABLE, SESSION_VARIABLE, Member, Place, Stopping
from mltop.sessions.joining.places import find_place, owner_is_alive
from mltop.sessions.joining.tickets import claim
from mltop.sessions.recorder.job import Job
from mltop.sessions.recorder.starting import start_recorder
from mltop.sessions.store.index import read_index
from mltop.sessions.store.manage import clean_name
from mltop.sessions.store.timeline import continue_timeline

_ordinals = itertools.count()


@dataclass(frozen=True, kw_only=True)
class Enrolment:
    workload: str = "script"
    name: str | None = None
    default_name: str = ""
    """For a new session that is given no name."""
    config: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, Any] = field(default_factory=dict)
    """Added to what the recorder finds out. `controls` lists which of pause and checkpoint are obeyed."""
    alerts: AlertOptions = field(default_factory=AlertOptions)
    resume: str | None = None
    """A session's folder, id or name."""
    force: bool = False
    """Resumes even a session that has gone silent on another host."""
    obeys: bool = False
    """The process reads its own requests, so a stop needs no signal."""


def join(enrolment: Enrolment) -> Member:
    """Raises InputError for a bad name or `resume`, and OSError or StorageError if nothing can be written."""
    given = os.environ.get(NAME_VARIABLE) or enrolment.name
    name = clean_name(given) if given else ""
    launch = read_launch(next(_ordinals))
    place = find_place(launch, enrolment.workload, enrolment.resume, force=enrolment.force)
    has_peers = launch.key or os.environ.get(SESSION_VARIABLE)
    created, clock = continue_timeline(place.folder, place.attempt)
    member = Member(place, clock, rank=launch.rank if has_peers else 0, size=launch.size if has_peers else 1)
    member.enrol("itself" if enrolment.obeys or place.hosted else _stopping())
    if not name and place.attempt == 1 and not place.hosted:
        name = enrolment.default_name
    description = _description(enrolment, name, place)
    if member.rank == 0:
        member.event("meta", **description)
    if not stream_path(place.folder, place.attempt).exists():
        member.event("state", state="running")  # in case no recorder ever says so
    _ensure_recorder(member, launch, enrolment.alerts, created, description)
    return member


def claim_host(place: Place) -> bool:
    host_claim(place).parent.mkdir(mode=0o700, exist_ok=True)
    return claim(host_claim(place))


def host_claim(place: Place) -> Path:
    """Containers may share a host's name, but cannot see each other's processes."""
    namespace = "".join(filter(str.isdecimal, Identity.of().namespace))
    return place.claim(f"host-{host_name()}-{namespace}")


def wait_until_listed(member: Member, patience_s: float = 2.0) -> None:
    """After leaving, so that an `mltop ls` straight afterwards has the ending."""
    deadline = time.monotonic() + patience_s
    while member.rank == 0 and not member.place.hosted and time.monotonic() < deadline:
        entry = read_index(member.folder)
        if (entry and entry.state in FINAL_STATES) or not owner_is_alive(member.folder, member.attempt):
            return
        time.sleep(0.02)


def _description(enrolment: Enrolment, name: str, place: Place) -> dict[str, Any]:
    description: dict[str, Any] = {"config": plain(enrolment.config), **({"name": name} if name else {})}
    if place.hosted:
        return description
    environment = {"command": sys.orig_argv, "controls": [], **enrolment.environment}
    with suppress(OSError):
        environment["cwd"] = str(Path.cwd())
    return {**description, "workload": enrolment.workload, "environment": plain(environment)}


def _ensure_recorder(
    member: Member, launch: Launch, alerts: AlertOptions, created: float, description: Mapping[str, Any]
) -> None:
    place = member.place
    try:
        if claim_host(place):
            job = Job(
                driver="mltop.sessions.joining.driver:drive",
                arguments={"starter": Identity.of(), "size": member.size, "agent": launch.agent},
                attempt=place.attempt,
                owner=not place.hosted and claim(place.claim("owner")),
                created=created,
                alerts=alerts,
                **description,
            )
            start_recorder(place.folder, job)
    except (OSError, MltopError) as error:
        member.event("warning", text=f"No system metrics or alerts on {host_name()}: {error}")


def _stopping() -> Stopping:
    if hasattr(sys, "ps1") or "ipykernel" in sys.modules:
        return "interactive"
    # A shell starts its background jobs with SIGINT ignored.
    return "terminate" if signal.getsignal(signal.SIGINT) == signal.SIG_IGN else "interrupt"
