"""Starts a recorder that outlives its caller and its terminal."""

import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from mltop.sessions.errors import MltopError
from mltop.sessions.format.files import file_size, open_private
from mltop.sessions.format.layout import RECORDER_LOG, create_folder
from mltop.sessions.recorder.job import Job
from mltop.sessions.recorder.logout import logout_escape

READY = b"ready"


def start_session(job: Job) -> Path:
    """In a new folder. If the recorder fails to start, that stays only if it holds the reason."""
    folder = create_folder()
    try:
        start_recorder(folder, job)
    except MltopError:
        if not file_size(folder / RECORDER_LOG):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def start_recorder(folder: Path, job: Job, *, wait: bool = True) -> None:
    """With `wait`, returns once the session can be listed, and raises MltopError if it never will be."""
    escape = logout_escape()
    if escape.warning:
        job = replace(job, warnings=(*job.warnings, escape.warning))
    try:
        with open_private(folder / RECORDER_LOG, "ab") as log:
            # -P: a queue.py in the user's folder must not be taken for the standard library's.
            command = [*escape.prefix, sys.executable, "-P", "-m", "mltop.sessions.recorder", str(folder)]
            answers = subprocess.PIPE if wait else subprocess.DEVNULL
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=answers, stderr=log, start_new_session=True
            )
        answer, _ = process.communicate(pickle.dumps(job))
    except OSError as error:
        raise MltopError(f"Cannot start the recorder in {folder}: {error.strerror}.") from None
    if wait and answer != READY:
        raise MltopError(
            answer.decode(errors="replace") or f"The recorder did not start; see {folder / RECORDER_LOG}."
        )
