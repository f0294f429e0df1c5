"""Runs in the recorder of a host whose processes have joined a session by themselves."""

import time

from mltop.sessions.format.identity import Identity
from mltop.sessions.joining.entering import host_claim
from mltop.sessions.joining.member import Place
from mltop.sessions.joining.roster import Roster
from mltop.sessions.joining.stopping import Stopper
from mltop.sessions.recorder.recording import Recording
from mltop.sessions.recorder.tasks import Ending

_POLL_S = 0.5
_LATECOMER_S = 30.0


def drive(recording: Recording, starter: Identity, size: int, agent: Identity | None) -> Ending:
    roster, stopper, owner = Roster(recording), Stopper(recording), recording.job.owner
    place, busy = Place(recording.folder, recording.attempt), time.monotonic()
    while True:
        roster.update()
        if owner:
            roster.give_up_on_silent_hosts()
        going = [peer for peer in roster.peers.values() if peer.going and (owner or peer.local)]
        stopper.press(peer for peer in going if peer.local and peer.ending is None)
        # On a full disk not even the starter's first lines may have been written.
        if going or (not roster.peers and starter.alive):
            busy = time.monotonic()
        elif not owner or stopper.reason or not _expects_more(roster, place, size, agent, busy):
            break
        roster.wait(_POLL_S)
    if not owner:
        host_claim(place).unlink(missing_ok=True)
    return _overall(roster, stopper)


def _expects_more(roster: Roster, place: Place, size: int, agent: Identity | None, since: float) -> bool:
    """Whether a slower rank may yet join a run whose other ranks have finished."""
    if time.monotonic() - since > _LATECOMER_S or place.claim("superseded").exists():
        return False
    missing = len({peer.rank for peer in roster.peers.values()}) < size
    return missing and bool(agent and agent.alive) and not roster.first_failure()


def _overall(roster: Roster, stopper: Stopper) -> Ending:
    endings = [peer.ending for peer in roster.peers.values() if peer.ending]
    failure = roster.first_failure()
    stopped = next((ending for ending in endings if ending.state == "stopped"), None)
    failed_by_itself = failure and failure.cause in ("exception", "oom", "input")
    if stopper.reason and (failure or stopped or stopper.has_interrupted) and not failed_by_itself:
        return Ending("stopped", text=stopper.reason)
    if not endings:
        return Ending("failed", "exit", "The process ended before it could write anything.")
    return failure or stopped or Ending()
