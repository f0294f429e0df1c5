"""Runs a workload in the recorder."""

from collections.abc import Mapping
from contextlib import nullcontext
from pkgutil import resolve_name
from typing import Any

from mltop.engines.options import Config
from mltop.engines.workloads import Workload
from mltop.sessions.recorder.recording import Recording
from mltop.sessions.recorder.runner import ProcessRunner
from mltop.sessions.recorder.tasks import Ending, Task
from mltop.sessions.recorder.turns import turn


def drive(recording: Recording, workload: Workload, config: Config, alerts: Mapping[str, Any]) -> Ending:
    recording.report.event("launch", config=config.to_json(), alerts=alerts)
    runner = ProcessRunner(recording)
    with turn(recording) if workload.benchmark else nullcontext():
        if workload.plan:
            ending: Ending = resolve_name(workload.plan)(runner, config)
            return ending
        saves = "checkpoint" in workload.controls
        return runner.run(Task(workload.worker or "", (config,), python=config.python, saves=saves))
