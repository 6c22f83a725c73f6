"""What a call does, as far as the repeat guard asks: whether it waits, edits files, or is allowed to repeat."""

import re
import shlex
from collections.abc import Mapping, Sequence
from enum import Enum
from fnmatch import fnmatchcase
from typing import Any

from loopguard.core.events import Action
from loopguard.shell.model import SHELLS, Command, Options, is_known
from loopguard.shell.wrappers import command_starts

SHORTEST_WAIT = 0.2  # seconds; a shorter sleep is a token

SHORTEST_WATCH = 2.0  # seconds; a program may take most of this just to start and fail
_LONGEST_COMMAND = 32 * 1024  # characters that are read
_DEEPEST_SHELL = 3
_WAIT_TOOLS = frozenset(
    {"bashoutput", "taskoutput", "agentoutput", "agentoutputtool", "monitor", "wait", "waitagent", "sleep", "poll"}
)
# For these, "wait" is something to print or to look for.
_TEXT_TOOLS = frozenset(
    {"echo", "printf", "grep", "egrep", "rg", "ag", "git", "cat", "ls", "find", "sed", "awk", "man", "which", "type"}
    | {"cd", "mkdir", "rm", "touch", "head", "wc", "cp", "mv", "tee", "chmod", "pytest", "pip"}
)
_WAIT_WORD = (
    r"(?:--)?(?:watch|wait|follow)(?:=(?!false|0$).*)?|wait[-_](?:for|on|until).*|(?:.*/)?(?:wait|poll)[\w-]*\.sh"
)
_EDIT_TOOL = re.compile(r"write(?!_?stdin)|edit|patch|replace|insert|create_?file", re.IGNORECASE)
# What sets up an experiment for the command after it, as in `git checkout HEAD~3 && pytest`.
_SETS_UP = re.compile(
    r"(?:^|[;&\n])[ \t]*+"
    r"(?:cp|mv|git (?:checkout|switch|stash|restore|revert|reset|cherry-pick)|(?:\w++ ){1,2}install) "
    r"[^;&\n]{0,500}+(?:&1[^;&\n]{0,500}+)?(?:&&|;|\n)\s*+\S"
)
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
    """How the call waits. One that came back sooner than its words promise did not."""
    tool = re.sub(r"[_-]", "", action.tool.rpartition("__")[2].lower())
    is_empty_write = tool == "writestdin" and isinstance(action.args, Mapping) and not action.args.get("chars")
    if tool in _WAIT_TOOLS or is_empty_write or "waitfor" in tool:
        return Wait.NONE if action.error else Wait.PAUSE  # asking after a task that does not exist takes no time
    command = command_of(action.args)
    if command is None or not re.search(r"sleep|wait|poll|watch|follow|\s-[fFw]\b", command):
        return Wait.NONE
    commands = _commands_in(command)
    least = min(filter(None, (_least_wait(each, 0) for each in commands)), default=None)
    if least is None or (action.seconds is not None and action.seconds < least):
        return Wait.NONE
    return Wait.START_UP if any(each.scope.in_background for each in commands) else Wait.PAUSE


def is_failed_watch(action: Action) -> bool:
    """Whether the call failed, and only an option such as `--watch` says that it waited."""
    return action.error and "sleep" not in (command_of(action.args) or "sleep") and wait_of(action) is Wait.PAUSE


def edits_files(action: Action) -> bool:
    """Whether the call changed a file. A shell command that failed may have done so first."""
    if _EDIT_TOOL.search(action.tool):
        is_view = isinstance(action.args, Mapping) and action.args.get("command") == "view"
        return not action.error and not is_view and "todo" not in action.tool.lower()
    command = command_of(action.args) or ""
    if _SETS_UP.search(command[:_LONGEST_COMMAND]):
        return True
    if not re.search(r">(?!&|\s*/dev/)|\btee\b|patch|\s-\w*i|apply|write", command):
        return False
    return any(_edits(each) for each in _commands_in(command))


def _edits(command: Command) -> bool:
    program, args = command.program, command.args
    if program in ("sed", "perl"):
        return Options(args, "-e").has("-i --in-place")
    if program == "tee":
        return any(not word.startswith(("-", "/dev/")) and not word.endswith((".log", ".out")) for word in args)
    if program in SHELLS and args:
        return any(_edits(inner) for inner in _commands_in(args[-1]) if inner.program not in SHELLS)
    if program in ("python", "node"):
        return bool(re.search(r"\.write(?:_text|lines|FileSync)?\(", " ".join([*args, command.stdin or ""])))
    return program in ("patch", "apply_patch") or command.argv[:2] == ["git", "apply"]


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


def _least_wait(command: Command, depth: int) -> float | None:
    """The seconds that the command takes at the least if it really waits; None if it does not say that it waits."""
    if command.scope.in_background:
        return None
    inner = command.running(command.argv[command_starts(command.argv)[-1] :])
    program, arguments = inner.program, inner.args
    if program == "sleep":
        return _least_sleep(arguments)
    if program in _TEXT_TOOLS:
        return None
    if _watches(program, arguments):
        return SHORTEST_WAIT if command.program == "timeout" and _is_brief(command) else SHORTEST_WATCH
    if program == "python" and "-c" in arguments[:-1]:
        return _least_sleep(re.findall(r"\btime\.sleep\(([\d.]++)\)", arguments[arguments.index("-c") + 1]))
    runs_script = program == "ssh" or any(word.rpartition("/")[2] in SHELLS for word in inner.argv[:-1])
    if runs_script and arguments and depth < _DEEPEST_SHELL:
        return min(filter(None, (_least_wait(each, depth + 1) for each in _commands_in(arguments[-1]))), default=None)
    return None


def _watches(program: str, arguments: list[str]) -> bool:
    if program == "inotifywait" or any(re.fullmatch(_WAIT_WORD, word) for word in (program, *arguments)):
        return True
    if program in ("tail", "journalctl") or "logs" in arguments:
        return "-f" in arguments or "-F" in arguments
    return program == "kubectl" and "-w" in arguments


def _is_brief(command: Command) -> bool:
    """Whether `timeout` ends the watch before a failure could be told from it."""
    return 0 < sum(map(_seconds, command.args[:1])) <= SHORTEST_WATCH


def _least_sleep(arguments: list[str]) -> float | None:
    seconds = sum(map(_seconds, arguments))
    return min(seconds * 0.9, SHORTEST_WATCH) if seconds >= SHORTEST_WAIT else None  # clocks differ a little


def _seconds(argument: str) -> float:
    if not is_known(argument) or argument == "infinity":
        return SHORTEST_WAIT  # the length is unknown, and a false stop is the worse guess
    amount = re.fullmatch(r"(\d++\.?\d*+|\.\d++)([smhd]?)", argument)
    return float(amount[1]) * _SECONDS_IN[amount[2]] if amount else 0.0
