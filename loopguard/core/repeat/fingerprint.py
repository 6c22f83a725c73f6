"""Reduces a tool call to a few bytes that are equal when the call and what it told the agent are."""

import json
import re
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from loopguard.core.events import Action, Step
from loopguard.core.repeat.commands import (
    SHORTEST_WATCH,
    Wait,
    command_of,
    edits_files,
    is_allowed,
    is_failed_watch,
    wait_of,
)
from loopguard.core.repeat.noise import Outputs, essence
from loopguard.core.text.words import shorten, without_escape_codes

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
