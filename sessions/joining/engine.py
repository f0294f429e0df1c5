"""Runs an engine in a process that a launcher started, as in `torchrun -m mltop train`."""

import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from mltop.sessions.errors import MltopError
from mltop.sessions.format.layout import append_output
from mltop.sessions.joining.entering import Enrolment, join, wait_until_listed
from mltop.sessions.joining.member import Member
from mltop.sessions.recorder.tasks import Ending
from mltop.sessions.reporting.controls import Controls, Stopped, obey_signals
from mltop.sessions.reporting.failures import ending_for
from mltop.sessions.reporting.reporter import Reporter
from mltop.sessions.store.control import Inbox

_POLL_S = 0.25


def run_joined(enrolment: Enrolment, work: Callable[[Reporter, Member], object]) -> Ending:
    """Call in the main thread. Requests, SIGTERM, SIGINT and SIGUSR1 all reach the reporter's controls."""
    member = join(replace(enrolment, obeys=True))
    report = Reporter(member.write, member.clock, member.rank)
    done = threading.Event()
    arguments = (Inbox(member.folder, member.attempt), report.controls, done)
    threading.Thread(target=_take_requests, args=arguments, name="mltop-inbox", daemon=True).start()
    obey_signals(report.controls.request)
    try:
        work(report, member)
        ending = Ending()
    except Stopped:
        ending = Ending("stopped", text=report.controls.reason)
    except Exception as error:
        if not isinstance(error, MltopError):
            traceback.print_exc()
            keep_traceback(member, error)
        traceback.clear_frames(error.__traceback__)  # lets go of the tensors, for room to report in
        ending = ending_for(error)
    done.set()
    report.close()
    member.leave(ending)
    wait_until_listed(member)
    return ending


def keep_traceback(member: Member, error: BaseException) -> None:
    """Under `mltop run` it reaches the output by being printed."""
    if not member.place.hosted:
        with suppress(MemoryError):
            append_output(member.folder, "".join(traceback.format_exception(error)).encode(errors="replace"))


def _take_requests(inbox: Inbox, controls: Controls, done: threading.Event) -> None:
    while not done.wait(_POLL_S):
        for action in inbox.poll():
            controls.request(action)
