"""Stand-ins for the SLURM programs that mltop meets, which behave as those of version 22.05 do."""

import sys

# The task is no descendant of srun, which answers SIGTERM by killing it.
_SRUN = """
import os, pathlib, signal, socket, subprocess, sys
here = pathlib.Path(__file__).parent
reading, writing = os.pipe()
starter = ["sh", "-c", '"$@" &', "sh", here / "slurmstepd", str(writing), *sys.argv[1:]]
subprocess.run(starter, pass_fds=[writing], start_new_session=True)
os.close(writing)
with open(reading) as news:
    task = int(news.readline())
    signal.signal(signal.SIGTERM, lambda *_: os.kill(task, signal.SIGKILL))
    (here / "task").write_text(str(task))
    place = f"{socket.gethostname()}:{os.getpid()}"
    (here / "steps").write_text(f"StepId=42.0 State=RUNNING SrunHost:Pid={place}")
    sys.exit(int(news.readline()))
"""
_SLURMSTEPD = """
import os, subprocess, sys
with open(int(sys.argv[1]), "w", buffering=1) as news:
    task = subprocess.Popen(sys.argv[2:], env=os.environ | {"SLURM_STEP_ID": "0"})
    print(task.pid, file=news)
    status = task.wait()
    print(status if status >= 0 else 128 - status, file=news)
"""
_SCONTROL = """
import pathlib
print("StepId=42.batch State=RUNNING SrunHost:Pid=(null):0")
print(pathlib.Path(__file__).with_name("steps").read_text())
"""
_SCANCEL = """
import os, pathlib, sys
assert sys.argv[2:] == ["42.0"]
os.kill(int(pathlib.Path(__file__).with_name("task").read_text()), int(sys.argv[1].removeprefix("--signal=")))
"""


def install(folder):
    programs = {"srun": _SRUN, "slurmstepd": _SLURMSTEPD, "scontrol": _SCONTROL, "scancel": _SCANCEL}
    for name, source in programs.items():
        (folder / name).write_text(f"#!{sys.executable}{source}")
        (folder / name).chmod(0o755)
