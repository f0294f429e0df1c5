"""Runs in the recorder of a command: follows its output until its keeper says how it ended."""

import re
import time
from dataclasses import replace

from mltop.sessions.command.printed import Printed
from mltop.sessions.format.identity import Identity
from mltop.sessions.format.layout import stream_path
from mltop.sessions.joining.member import KEEPER
from mltop.sessions.joining.roster import Peer, Roster
from mltop.sessions.joining.stopping import Stopper
from mltop.sessions.readers.logs.options import ReadOptions
from mltop.sessions.recorder.recording import Recording
from mltop.sessions.recorder.tasks import Ending

_POLL_S = 0.1
_STARTING_S = 10.0
# From input() and getpass(). A file that is cut short raises EOFError too, in other words.
_NO_ANSWER = re.compile(r"\bEOFError(?:: EOF when reading a line|\W*$)")


def drive(recording: Recording, starter: Identity, offset: int, options: ReadOptions) -> Ending:
    """`offset` is where this attempt's output begins."""
    roster, printed = Roster(recording), Printed(recording.folder, offset, options)
    stopper = Stopper(recording)
    keeper_name = stream_path(recording.folder, recording.attempt, KEEPER).name
    if not recording.job.owner:
        recording.report.warn("The recorder died. Another has taken over, but raises no alerts.")
        printed.skip_recorded(recording.folder, recording.attempt)
    expected = time.monotonic()
    while True:
        roster.update()
        stopper.press(())  # the keeper does the signalling, once it has been told of an alert's stop
        keeper = roster.peers.get(keeper_name)
        scripts = [peer for peer in roster.peers.values() if peer is not keeper]
        _record(recording, printed, scripts)
        if printed.behind:
            continue
        if keeper and keeper.ending:
            recording.emit(printed.finish(recording.clock.now(), scripts))
            if keeper.died and keeper.ending.cause == "signal":
                return Ending(
                    "failed", "signal", f"The command lost its parent process. {keeper.ending.text}"
                )
            return _advised(_explained(keeper.ending, roster.first_failure(without=keeper_name)))
        if not keeper and starter.alive:
            expected = time.monotonic()
        elif not keeper and time.monotonic() - expected > _STARTING_S:
            return Ending("failed", "exit", "mltop was ended before it could start the command.")
        roster.wait(_POLL_S)


def _record(recording: Recording, printed: Printed, scripts: list[Peer]) -> None:
    before, now = printed.offset, recording.clock.now()
    events = printed.read(now, scripts)
    if not recording.job.owner and printed.offset > before:
        events.append({"kind": "output", "time": now, "offset": printed.offset})
    if events:
        recording.emit(events)


def _explained(ending: Ending, script_failure: Ending | None) -> Ending:
    """A script inside the command knows more than an exit status tells."""
    if ending.state == "failed" and ending.cause == "exit" and script_failure:
        return replace(script_failure, exit_code=ending.exit_code)
    return ending


def _advised(ending: Ending) -> Ending:
    if ending.state != "failed" or not _NO_ANSWER.search(ending.text):
        return ending
    advice = "It asked for input: to answer, use mltop run --plain in a terminal."
    return replace(ending, text=f"{ending.text.rstrip('.')}. {advice}")
