"""Reduces a tool call to a few bytes that are equal when the call and what it told the agent are."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from loopguard.actions.polling import Wait, command_of, is_allowed, wait_of
from loopguard.core.events import Action, Step
from loopguard.core.noise import essence, without_escape_codes

_SUMMARY_LENGTH = 100
_DEEPEST_VALUE = 100  # levels of nesting that are compared
_COMMENTARY = frozenset({"description", "justification", "explanation"})  # reworded at will beside the same command


def fingerprint(action: Action, allow: Sequence[str] = ()) -> Step:
    """The step that stands for `action`. `allow` holds globs for commands and tools that are never a repeat."""
    wait = wait_of(action)
    return Step(
        summary=summarize_call(action.tool, action.args),
        action=action_digest(action.tool, action.args),
        outcome=_digest(essence(action.output)),
        exempt=wait is not Wait.NONE or is_allowed(action, allow),
        error=action.error,
        paused=wait is Wait.PAUSE,
    )


def action_digest(tool: str, args: Any) -> str:
    """The `Step.action` of a call, which is known before the call runs."""
    if isinstance(args, Mapping) and command_of(args) is not None:
        args = {key: value for key, value in args.items() if key not in _COMMENTARY}
    return value_digest([tool, args])


def value_digest(value: Any) -> str:
    """A digest of any value, JSON or not, in which the order of keys plays no part."""
    return _digest(_canonical(value, set(), 0).encode("utf-8", "backslashreplace"))


def summarize_call(tool: str, args: Any) -> str:
    """One short, printable line that names a call."""
    detail = command_of(args)
    if detail is None:
        detail = "" if args is None else _canonical(args, set(), 0).removeprefix("{}")
    line = without_escape_codes((f"{tool}: {detail}" if tool and detail else tool or detail)[: 4 * _SUMMARY_LENGTH])
    line = "".join(char if char.isprintable() else "?" for char in " ".join(line.split()))
    return line if len(line) <= _SUMMARY_LENGTH else line[: _SUMMARY_LENGTH - 1] + "…"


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


def _digest(data: bytes) -> str:
    from hashlib import blake2b  # loads OpenSSL, which a run without tool calls never needs

    return blake2b(data, digest_size=8).hexdigest()
