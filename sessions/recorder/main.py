"""The life of a recorder: claim the attempt, run the driver, record the ending."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import traceback
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mltop.sessions.errors import MltopError
from mltop.sessions.recorder.job import Job
from mltop.sessions.recorder.starting import READY
from mltop.sessions.recorder.tasks import Ending
from mltop.sessions.reporting.controls import Stopped, obey_signals
from mltop.sessions.reporting.failures import ending_for

if TYPE_CHECKING:
    from mltop.sessions.recorder.recording import Recording


def main(folder: str, pickled_job: bytes) -> None:
    _import_numpy_without_threads()
    from mltop.sessions.recorder.recording import Recording

    job: Job = pickle.loads(pickled_job)
    signal.signal(signal.SIGHUP, lambda *_: None)  # unlike SIG_IGN, not inherited by the engines
    try:
        recording = Recording(Path(folder), job)
    except FileExistsError:
        _answer(b"Another process has just resumed this session.")
        return
    except (OSError, MltopError) as error:
        reason = getattr(error, "strerror", None) or error
        _answer(f"Cannot record in {folder}: {reason}.".encode(errors="replace"))
        return
    obey_signals(recording.ask)
    signal.signal(signal.SIGUSR2, lambda *_: None)
    _answer(READY)
    _keep_awake()
    recording.close(_drive(recording, job))


def _drive(recording: "Recording", job: Job) -> Ending:
    try:
        ending: Ending = resolve_name(job.driver)(recording, **job.arguments)
    except Stopped:
        return Ending("stopped")
    except Exception as error:
        if not isinstance(error, MltopError):
            recording.print(traceback.format_exc())
        return ending_for(error)
    return ending


def _import_numpy_without_threads() -> None:
    """OpenBLAS would start a spinning thread for each core. The engines must not inherit the setting."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import numpy  # noqa: F401

        del os.environ["OPENBLAS_NUM_THREADS"]


def _answer(message: bytes) -> None:
    """Closing standard output is what lets the launcher go on. It may have hung up already."""
    try:
        os.write(1, message)
    except OSError:
        pass
    finally:
        os.dup2(2, 1)


def _keep_awake() -> None:
    if sys.platform == "darwin" and shutil.which("caffeinate"):
        subprocess.Popen(["caffeinate", "-i", "-w", str(os.getpid())])
