"""`mltop run -- COMMAND`."""

import os
import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import click

from mltop.cli.options import alert_options, attend_options, complete_file, complete_source, read_options
from mltop.sessions.errors import InputError

if TYPE_CHECKING:
    from mltop.sessions.command.starting import Command, Started
    from mltop.sessions.format.events import Event


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument(
    "words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED, shell_complete=complete_file
)
@click.option("--name", help="A name for the session.")
@click.option(
    "--continue", "resume", metavar="SESSION", shell_complete=complete_source, help="Append to this session."
)
@click.option("--force", is_flag=True, help="Continue even a session that has gone silent on another host.")
@read_options
@attend_options
@alert_options
def command(*, plain: bool, detach: bool, ascii: bool, refresh: float | None, **given: Any) -> int:
    """Run any command, and record what it prints as metrics.

    With --plain, or with no terminal, it passes input, output and signals through, and exits with the
    command's status. A hang-up never stops the command.
    """
    from mltop.cli.attending import has_terminal
    from mltop.sessions.command.starting import Command, start_command

    if not given["words"]:
        raise InputError("There is no command to run. For example: mltop run -- python train.py")
    wanted = Command(**given)
    if detach:
        click.echo(start_command(wanted, attended=False).place.folder.name)
        return 0
    if plain or not has_terminal():
        return _pass_through(wanted)
    return _show(start_command(wanted, attended=False), ascii=ascii, refresh=refresh)


def _show(started: "Started", **screen: Any) -> int:
    from mltop.cli.attending import open_dashboard, opener
    from mltop.sessions.store.listing import read_entry

    os.close(started.terminal)
    folder = started.place.folder
    open_dashboard(sources=[opener(folder)], **screen)
    if not folder.exists() or (entry := read_entry(folder)).active:
        return 0
    return int(entry.state != "finished") if entry.exit_code is None else entry.exit_code


def _pass_through(wanted: "Command") -> int:
    from mltop.sessions.command.foreground import attend_command
    from mltop.sessions.command.starting import start_command
    from mltop.sessions.joining.places import StorageError
    from mltop.sessions.sensors.slurm import job_id

    def start() -> "Started":
        started = start_command(wanted, attended=True)
        _say(f"session {started.place.folder.name}. See it with: mltop watch {started.place.folder.name}")
        return started

    try:
        return attend_command(start, _tell)
    except StorageError as error:
        if not job_id():
            raise
        # A job that has waited days in the queue must not be lost to a full home folder.
        _say(f"{error} The command runs without being recorded.")
        _become(wanted.words)


def _become(words: tuple[str, ...]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execvp(words[0], words)


def _tell(event: "Event") -> None:
    from mltop.sessions.format.events import is_alert

    if event["kind"] == "warning" or is_alert(event):
        from mltop.cli.summary import event_line

        _say(event_line(event))
    elif event["kind"] == "state" and event.get("cause") == "alert":
        _say("The command was stopped on that alert.")


def _say(text: str) -> None:
    from mltop.sessions.text import printable

    with suppress(OSError):
        os.write(2, f"mltop: {printable(text)}\n".encode(errors="replace"))
