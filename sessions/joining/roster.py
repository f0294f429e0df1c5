"""The members of an attempt, as a recorder sees them: which are going, and how the others ended."""

import os
import select
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mltop.sessions.format.events import FINAL_STATES, Event
from mltop.sessions.format.identity import Identity
from mltop.sessions.format.layout import list_streams
from mltop.sessions.joining.statuses import open_handle, returncode_of
from mltop.sessions.model.facts import MALFORMED
from mltop.sessions.readers.lines import StreamTail
from mltop.sessions.recorder.deaths import explain_death
from mltop.sessions.recorder.recording import Recording
from mltop.sessions.recorder.tasks import Ending
from mltop.sessions.sensors.limits import oom_kills
from mltop.sessions.store.liveness import SILENCE_S

_UNEXPLAINED = "Ended without a word: killed by a signal, or crashed."
# The other ranks may report a lost connection before the death that caused it is seen.
_HEAD_START_S = 2.0


@dataclass
class Peer:
    identity: Identity
    rank: int
    stopping: str
    local: bool
    handle: int | None = None
    oom_kills: int = field(default_factory=oom_kills)
    ending: Ending | None = None
    ended_at: float = 0.0
    provisional: bool = False
    died: bool = False
    """It did not say how it ended."""
    series: set[str] = field(default_factory=set)
    """What it has logged. Only a script inside `mltop run` says."""
    counts_steps: bool = False

    @property
    def going(self) -> bool:
        return self.ending is None or (self.provisional and self.local)


class Roster:
    def __init__(self, recording: Recording) -> None:
        self.peers: dict[str, Peer] = {}
        """By the name of the stream."""
        self._recording, self._here = recording, Identity.of()
        self._tails: dict[Path, StreamTail] = {}
        self._writers: dict[Path, Identity] = {}
        self._heard: dict[str, float] = {}

    def update(self) -> None:
        # Looked at first: a process that ends during the read has then written how it ended.
        dead = [
            name for name, peer in self.peers.items() if peer.local and peer.going and not peer.identity.alive
        ]
        self._read()
        for name in dead:
            self._record_death(name, self.peers[name])

    def wait(self, seconds: float) -> None:
        """Returns early on a death, whose status may be there to read for only a moment."""
        waiting = select.poll()
        for peer in self.peers.values():
            if peer.going and peer.handle is not None:
                waiting.register(peer.handle, select.POLLIN)
        waiting.poll(seconds * 1000)

    def give_up_on_silent_hosts(self) -> None:
        """Only once nothing else is going, since a host without a recorder may just have nothing to say."""
        going = [peer for peer in self.peers.values() if peer.going]
        now = time.monotonic()
        if all(not peer.local and now - self._heard[peer.identity.host] > SILENCE_S for peer in going):
            for peer in going:
                peer.ending = Ending("failed", "signal", f"{peer.identity.host} has gone silent.")
                peer.ended_at = self._recording.clock.now() - SILENCE_S

    def first_failure(self, *, without: str = "") -> Ending | None:
        """The one that caused the others. `without` names a stream to leave out."""
        peers = [peer for name, peer in self.peers.items() if name != without]
        failed = [peer for peer in peers if peer.ending and peer.ending.state == "failed"]
        peer = min(failed, key=_blame, default=None)
        if peer is None or peer.ending is None:
            return None
        has_ranks = any(other.rank for other in peers)
        return (
            replace(peer.ending, text=f"Rank {peer.rank}: {peer.ending.text}") if has_ranks else peer.ending
        )

    def _read(self) -> None:
        for attempt, path in list_streams(self._recording.folder):
            if attempt == self._recording.attempt and self._concerns_us(path):
                tail = self._tails.setdefault(path, StreamTail(path, samples=False))
                before = tail.offset
                for event in (event for events in tail.pieces() for event in events):
                    with suppress(*MALFORMED):
                        self._take(path, event)
                if tail.offset > before and path in self._writers:
                    self._heard[self._writers[path].host] = time.monotonic()

    def _concerns_us(self, path: Path) -> bool:
        """Only the owner follows other hosts, and nobody needs the recorder's own stream."""
        writer = self._writers.get(path)
        if writer is None:
            return True
        if writer.host == self._here.host and writer.namespace == self._here.namespace:
            return writer.pid != self._here.pid
        return self._recording.job.owner

    def _take(self, path: Path, event: Event) -> None:
        match event["kind"]:
            case "header":
                self._writers[path] = Identity.from_json(event)
            case "member":
                self._admit(path, int(event["rank"]), str(event["stopping"]))
            case "command" if self.peers[path.name].local:
                self._recording.unwatch(self._writers[path].pid)  # the keeper's memory is not the run's
                self._recording.watch(int(event["pid"]))
            case "series":
                self.peers[path.name].series.update(map(str, event["names"]))
            case "progress":
                self.peers[path.name].counts_steps = True
            case "exit" if event["state"] in FINAL_STATES:
                peer = self.peers[event["member"]]
                text, code = str(event.get("text", "")), event.get("exit_code")
                peer.ending = Ending(event["state"], event.get("cause"), text, code)
                peer.ended_at, peer.provisional = float(event["time"]), bool(event.get("provisional"))

    def _admit(self, path: Path, rank: int, stopping: str) -> None:
        identity = self._writers[path]
        presence = identity.presence()
        peer = self.peers[path.name] = Peer(identity, rank, stopping, local=presence in ("alive", "dead"))
        if presence == "alive":
            peer.handle = open_handle(identity)
            self._recording.watch(identity.pid)

    def _record_death(self, name: str, peer: Peer) -> None:
        returncode = returncode_of(peer.identity, peer.handle)
        if peer.handle is not None:
            os.close(peer.handle)
        said, peer.handle = peer.ending, None
        stands = said and (not peer.provisional or returncode in (None, 0))
        peer.provisional = False
        if not stands:
            peer.ending = _explain(returncode, oom_kills() > peer.oom_kills)
            peer.ended_at, peer.died = self._recording.clock.now(), True
            self._recording.report.event("exit", member=name, **peer.ending.as_fields())


def _explain(returncode: int | None, killed_for_memory: bool) -> Ending:
    if returncode is None and not killed_for_memory:
        return Ending("failed", "signal", _UNEXPLAINED)
    if returncode == 0:
        return Ending()
    return explain_death(-signal.SIGKILL if returncode is None else returncode, b"", killed_for_memory)


def _blame(peer: Peer) -> tuple[bool, float]:
    """Lowest first. SIGTERM is how a launcher ends the survivors."""
    ending = peer.ending or Ending()
    is_known_kill = (ending.exit_code or 0) > 128
    return ending.exit_code == 128 + signal.SIGTERM, peer.ended_at - _HEAD_START_S * is_known_kill
