"""Tells polling that waits from a call that is merely made again."""

import re
import shlex
from collections.abc import Mapping, Sequence
from enum import Enum
from fnmatch import fnmatchcase
from typing import Any

from loopguard.core.events import Action
from loopguard.shell.model import Command, is_known
from loopguard.shell.wrappers import command_starts

SHORTEST_WAIT = 0.2  # seconds; a shorter sleep is a token

_LONGEST_COMMAND = 32 * 1024  # characters that are read
_DEEPEST_SHELL = 3
_WAIT_TOOLS = frozenset(
    {"bashoutput", "taskoutput", "agentoutput", "agentoutputtool", "monitor", "wait", "waitagent", "sleep", "poll"}
)
_SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh"})
# For these, "wait" is something to print or to look for.
_TEXT_TOOLS = frozenset(
    {"echo", "printf", "grep", "egrep", "rg", "ag", "git", "cat", "ls", "find", "sed", "awk", "man", "which", "type"}
    | {"cd", "mkdir", "rm", "touch", "head", "wc", "cp", "mv", "pytest", "pip"}
)
_WAIT_WORD = r"(?:--)?(?:watch|wait|follow)(?:=(?!false|0$).*)?|wait[-_](?:for|on|until).*"
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Wait(Enum):
    """Whether and why a call waits."""

    NONE = 0
    START_UP = 1  # for something that the same command put in the background
    PAUSE = 2  # for the world to change


def command_of(args: Any) -> str | None:
    """The shell command in a call's arguments, if it has one."""
    command = args.get("command", args.get("cmd")) if isinstance(args, Mapping) else args
    if isinstance(command, list | tuple) and command and all(isinstance(word, str) for word in command):
        return shlex.join(command)
    if isinstance(command, str) and not command.startswith("*** Begin Patch"):
        return command
    return None


def wait_of(action: Action) -> Wait:
    """How the call waits."""
    tool = re.sub(r"[_-]", "", action.tool.rpartition("__")[2].lower())
    is_empty_write = tool == "writestdin" and isinstance(action.args, Mapping) and not action.args.get("chars")
    if tool in _WAIT_TOOLS or is_empty_write or "waitfor" in tool:
        return Wait.NONE if action.error else Wait.PAUSE  # asking after a task that does not exist takes no time
    command = command_of(action.args)
    if command is None or not re.search(r"sleep|wait|watch|follow|\s-[fFw]\b", command):
        return Wait.NONE
    commands = _commands_in(command)
    if not any(_waits(each, 0) for each in commands):
        return Wait.NONE
    return Wait.START_UP if any(each.scope.in_background for each in commands) else Wait.PAUSE


def is_allowed(action: Action, patterns: Sequence[str]) -> bool:
    """Whether a glob matches the tool's name, or the first words of the command or of a command in it."""
    if not patterns:
        return False
    subjects = [action.tool]
    if (command := command_of(action.args)) is not None:
        subjects.append(command[:_LONGEST_COMMAND].strip())
        subjects += (" ".join(each.argv[at:]) for each in _commands_in(command) for at in command_starts(each.argv))
    return any(fnmatchcase(text, glob) or fnmatchcase(text, f"{glob} *") for text in subjects for glob in patterns)


def _commands_in(script: str) -> list[Command]:
    from loopguard.shell.walk import commands_in  # loads the parser

    return commands_in(script[:_LONGEST_COMMAND])


def _waits(command: Command, depth: int) -> bool:
    if command.scope.in_background:
        return False
    command = command.running(command.argv[command_starts(command.argv)[-1] :])
    program, arguments = command.program, command.args
    if program == "sleep":
        return sum(map(_seconds, arguments)) >= SHORTEST_WAIT
    if program in _TEXT_TOOLS:
        return False
    if program == "inotifywait" or any(re.fullmatch(_WAIT_WORD, word) for word in (program, *arguments)):
        return True
    if (program in ("tail", "journalctl") or "logs" in arguments) and not {"-f", "-F"}.isdisjoint(arguments):
        return True
    if program == "kubectl" and "-w" in arguments:
        return True
    if program == "python" and "-c" in arguments[:-1]:
        code = arguments[arguments.index("-c") + 1]
        return sum(map(_seconds, re.findall(r"\btime\.sleep\(([\d.]++)\)", code))) >= SHORTEST_WAIT
    runs_script = program == "ssh" or any(word.rpartition("/")[2] in _SHELLS for word in command.argv[:-1])
    if runs_script and arguments and depth < _DEEPEST_SHELL:
        return any(_waits(inner, depth + 1) for inner in _commands_in(arguments[-1]))
    return False


def _seconds(argument: str) -> float:
    if not is_known(argument) or argument == "infinity":
        return SHORTEST_WAIT  # the length is unknown, and a false stop is the worse guess
    amount = re.fullmatch(r"(\d++\.?\d*+|\.\d++)([smhd]?)", argument)
    return float(amount[1]) * _SECONDS_IN[amount[2]] if amount else 0.0
