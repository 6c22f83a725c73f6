"""What a model may answer in `run_agent`, and how it is told so."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from loopguard.core.events import Json
from loopguard.core.result import validate_result
from loopguard.core.text.embedded_json import object_spans, parse

FINAL_STATUSES = ("done", "need_input", "failed")

_FORMAT = 'Reply with one JSON object: {"tool": NAME, "args": {...}} or {"type": "final", "result": RESULT}.'
_MEANINGS = {
    "done": "only if the objective is met and verified",
    "need_input": "if a person must answer first",
    "failed": "if it cannot be met",
    "continue": "if work remains for the next cycle",
}


class ToolRequest(NamedTuple):
    """The model asks for a tool."""

    tool: str
    args: Json


def validate_final(result: object) -> Json:
    """Return a valid final result, or raise a ValueError that names its fault."""
    return validate_result(result, FINAL_STATUSES)


def read_reply(reply: object, statuses: Sequence[str]) -> ToolRequest | Json:
    """The call or the final result in a model's reply. Raises a ValueError whose text is meant for the model."""
    action = _first_action(reply) if isinstance(reply, str) else reply
    if not _is_action(action):
        raise ValueError(f"invalid reply: it holds no action. {_FORMAT}")
    assert isinstance(action, Mapping)
    if action.get("type") == "final":
        try:
            return validate_result(action.get("result"), statuses)
        except ValueError as error:
            raise ValueError(f"invalid final result: {error}") from None
    args = {} if action.get("args") is None else action["args"]
    if isinstance(args, str):  # as OpenAI's function calls give them
        with contextlib.suppress(ValueError):
            args = parse(args)
    if not isinstance(action["tool"], str) or not isinstance(args, Mapping):
        raise ValueError(f'invalid reply: "tool" must be a name and "args" an object. {_FORMAT}')
    return ToolRequest(action["tool"], dict(args))


def instructions(tools: Mapping[str, Callable[..., Any]], statuses: Sequence[str]) -> str:
    """The part of the system message that says how to answer."""
    meanings = ", ".join(f'"{status}" {_MEANINGS[status]}' for status in statuses)
    lines = [
        f"Work towards the objective one action at a time. {_FORMAT}",
        f'RESULT is an object with "status" ({meanings}) and "deliverable" (what you produced, or your question), '
        'and optionally "acceptance_checks" (a list of what you verified) and "notes".',
        "Tools:" if tools else "There are no tools.",
    ]
    for name, tool in tools.items():
        purpose = " ".join((inspect.getdoc(tool) or "").partition("\n\n")[0].split())
        lines.append(f"- {name}{signature_of(tool) or '(...)'} {purpose}".rstrip())
    return "\n".join(lines)


def signature_of(tool: Callable[..., Any]) -> inspect.Signature | None:
    """A tool's parameters; some built-in functions do not tell."""
    try:
        return inspect.signature(tool)
    except ValueError:
        return None


def _is_action(value: object) -> bool:
    return isinstance(value, Mapping) and (value.get("type") == "final" or "tool" in value)


def _first_action(text: str) -> object:
    # The first, since whatever follows it was written without seeing its outcome.
    for span in object_spans(text):
        with contextlib.suppress(ValueError):
            if _is_action(value := parse(text[span.start : span.end])):
                return value
    return None
