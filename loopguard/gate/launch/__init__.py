"""Finds what a command starts in turn: wrapped commands, scripts, tasks and inline programs."""

from loopguard.gate.launch import interpreters, powershell, remote, scripts, tasks, wrappers
from loopguard.gate.launch.inspector import Inspector, Launcher
from loopguard.shell.model import Command

_LAUNCHERS: dict[str, list[Launcher]] = {}
for _family in (wrappers, scripts, interpreters, powershell, tasks, remote):
    for _programs, _launcher in _family.LAUNCHERS.items():
        for _program in _programs.split():
            _LAUNCHERS.setdefault(_program, []).append(_launcher)


def follow(command: Command, inspector: Inspector) -> str | None:
    """Judge what the command starts. Gives what that would print, or None if the command does work of its own."""
    launchers = _LAUNCHERS.get(command.program, [])
    for launcher in [*launchers, scripts.by_path] if "/" in command.argv[0] and not launchers else launchers:
        if (printed := launcher(command, inspector)) is not None:
            return printed
    return wrappers.unlisted(command, inspector, _LAUNCHERS.__contains__)
