"""Reduces a tool call to a few bytes that are equal when the call and what it told the agent are."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from enum import Enum
from fnmatch import fnmatchcase
from hashlib import blake2b
from typing import Any

from loopguard.core.events import Action, Step
from loopguard.core.repeat.noise import Outputs, essence
from loopguard.core.words import shorten, without_escape_codes
from loopguard.shell.model import SHELLS, Command, Options, is_known
from loopguard.shell.wrappers import command_starts

_SUMMARY_LENGTH = 100
_DEEPEST_VALUE = 100  # levels of nesting that are compared
_COMMENTARY = frozenset({"description", "justification", "explanation"})  # reworded at will beside the same command
_FAILURE_LINES = 20  # at the end of an output, where a runner sums up
# How an output says that it failed, where a pipe such as `| tail` has hidden the exit code.
_FAILURE = re.compile(
    r"\b(?:FAILED|FAIL|ERR!|Traceback \(most)|(?i:\b(?:error|fatal)(?:\[\w+\]| [A-Z]+\d+)?: [^\d\s]|^npm error "
    r"|\b[1-9]\d* (?:tests? )?(?:failed|failing|failures?|errors?)\b)",
    re.MULTILINE,
)
# What an agent puts round a command that failed and printed nothing, as a search that finds nothing does.
_SILENT = re.compile(
    r"</?untrusted_context>|\b(?:output|error):\s*(?:\(\w+\))?|\(?no (?:output|matches).*"
    r"|(?:process |command )?exit(?:ed with)? (?:code|status).*"
    r"|^(?:chunk id|wall time|original token count|signal|process group pgid|background pids)\b.*",
    re.IGNORECASE | re.MULTILINE,
)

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


class Fingerprints:
    """Turns the calls of one cycle into steps. `allow` holds globs for commands and tools that are never a repeat."""

    def __init__(self, allow: Sequence[str] = ()) -> None:
        self._allow = allow
        self._outputs = Outputs()
        self._watched = 0.0  # seconds that failed watches have been credited with

    def step_for(self, action: Action, elapsed: float | None = None) -> Step:
        """The step that stands for the cycle's next call, which was reported `elapsed` seconds into the cycle."""
        if action.seconds is None and elapsed is not None and is_failed_watch(action):
            # It has no duration of its own. It can have waited only for the part of the cycle's time that earlier
            # calls of this kind have not been credited with.
            action = action._replace(seconds=elapsed - self._watched)
            self._watched = min(self._watched + SHORTEST_WATCH, elapsed)
        wait, call, text = wait_of(action), action_digest(action.tool, action.args), essence(action.output)
        has_failed = _reports_failure(action)
        return Step(
            summary=summarize_call(action.tool, action.args),
            action=call,
            outcome=self._outputs.outcome(call, text, _digest(text), has_failed),
            exempt=wait is not Wait.NONE or is_allowed(action, self._allow),
            error=action.error,
            paused=wait is Wait.PAUSE,
            reports_failure=has_failed,
            edits=edits_files(action),
        )


def _reports_failure(action: Action) -> bool:
    end = action.output[-4000:]
    if action.error:
        return bool(re.search(r"\w", _SILENT.sub("", end)))
    lines = without_escape_codes(end).splitlines()[-_FAILURE_LINES:]
    return command_of(action.args) is not None and bool(_FAILURE.search("\n".join(lines)))


def action_digest(tool: str, args: Any) -> str:
    """The `Step.action` of a call, which is known before the call runs."""
    if isinstance(args, Mapping) and command_of(args) is not None:
        args = {key: value for key, value in args.items() if key not in _COMMENTARY}
    return value_digest([tool, args])


def value_digest(value: Any) -> str:
    """A digest of any value, JSON or not, in which the order of keys plays no part."""
    return _digest(_canonical(value, set(), 0))


def summarize_call(tool: str, args: Any) -> str:
    """One short, printable line that names a call."""
    detail = command_of(args)
    if detail is None:
        detail = "" if args is None else _canonical(args, set(), 0).removeprefix("{}")
    line = without_escape_codes((f"{tool}: {detail}" if tool and detail else tool or detail)[: 4 * _SUMMARY_LENGTH])
    return "".join(char if char.isprintable() else "?" for char in shorten(line, _SUMMARY_LENGTH))


def _canonical(value: Any, enclosing: set[int], depth: int) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int) and value.bit_length() > 64:
        return hex(value)  # repr refuses very long numbers
    # The default repr holds an address, which says nothing of the content.
    is_plain_object = hasattr(value, "__dict__") and repr(value) == object.__repr__(value)
    if not is_plain_object and not isinstance(value, Mapping | list | tuple | set | frozenset):
        return repr(value)
    if id(value) in enclosing or depth > _DEEPEST_VALUE:
        return "…"

    def inner(item: Any) -> str:
        return _canonical(item, enclosing, depth + 1)

    enclosing.add(id(value))
    if isinstance(value, Mapping):
        text = "{" + ", ".join(sorted(f"{inner(key)}: {inner(item)}" for key, item in value.items())) + "}"
    elif isinstance(value, set | frozenset):
        text = "{" + ", ".join(sorted(map(inner, value))) + "}"
    elif isinstance(value, list | tuple):
        text = "[" + ", ".join(map(inner, value)) + "]"
    else:
        text = type(value).__name__ + inner(vars(value))
    enclosing.remove(id(value))
    return text


def _digest(text: str) -> str:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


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
