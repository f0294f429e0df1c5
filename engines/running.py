"""For plans that take several processes, one after another."""

from mltop.sessions.recorder.tasks import Ending, Runner, Task
from mltop.sessions.reporting.controls import Stopped


def run_unless_stopped(runner: Runner, task: Task) -> Ending:
    """The task finished or failed. A stop is raised, since it ends the whole plan."""
    ending = runner.run(task)
    if ending.state == "stopped":
        raise Stopped
    return ending
