"""What a final result is."""

import json
import reprlib
from collections.abc import Sequence
from typing import Any, get_args

from loopguard.core.events import Json, QuestionKind

STATUSES = ("done", "need_input", "failed", "continue")

# It holds no brace, so that no echo of it can be taken for a result.
RESULT_REQUEST = (
    "End your final message with one JSON object that has these keys. "
    '"status": "done" only if the whole task is finished and verified, "continue" if work remains for the next '
    'cycle, "need_input" if a person must answer first, or "failed" if the task cannot be done. '
    '"deliverable": what you produced, or your question, in a sentence or two. '
    'Optional: "acceptance_checks", a list of what you verified; "notes", text for the next cycle; and with '
    'need_input, "kind" ("spend", "irreversible", "missing" or "decision") and "options", a list of short answers.'
)

_VERDICT_KEYS = ("passed", "pass", "ok", "success", "status", "result")
_FAILURES = ("fail", "failed", "failing")


def validate_result(value: object, statuses: Sequence[str] = STATUSES) -> Json:
    """Return `value` if it is a final result, else raise a ValueError that names the fault."""
    if not isinstance(value, dict):
        raise ValueError(f'the result must be a JSON object with "status" and "deliverable", not {_show(value)}')
    if missing := [f'"{key}"' for key in ("status", "deliverable") if key not in value]:
        raise ValueError(f"the result is missing {' and '.join(missing)}")
    _require_one_of("status", value["status"], statuses)
    checks, notes = value.get("acceptance_checks"), value.get("notes")
    if not isinstance(checks, list | dict | None):
        raise ValueError(f'"acceptance_checks" must be a list, not {_show(checks)}')
    if not isinstance(notes, str | None) and not _is_text_list(notes):
        raise ValueError(f'"notes" must be text, not {_show(notes)}')
    if value["status"] == "need_input":
        _validate_question(value)
    if value["status"] == "done":
        _validate_claim(value["deliverable"], checks or [])
    return value


def field_text(value: object) -> str:
    """A result's `deliverable` or `notes` as text, whatever JSON it is."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and _is_text_list(value):
        return "\n".join(value)
    return json.dumps(value, ensure_ascii=False, default=str)


def _validate_question(result: Json) -> None:
    if result.get("kind") is not None:
        _require_one_of("kind", result["kind"], get_args(QuestionKind))
    if result.get("options") is not None and not _is_text_list(result["options"]):
        raise ValueError(f'"options" must be a list of strings, not {_show(result["options"])}')


def _validate_claim(deliverable: object, checks: list[Any] | Json) -> None:
    if deliverable is None or (isinstance(deliverable, str) and not deliverable.strip()):
        raise ValueError('"status" is "done" but "deliverable" is empty: say what was produced')
    named = checks.items() if isinstance(checks, dict) else ((check, check) for check in checks)
    for name, check in named:
        verdicts = [check.get(key) for key in _VERDICT_KEYS] if isinstance(check, dict) else [check]
        if any(verdict is False or (isinstance(verdict, str) and verdict.lower() in _FAILURES) for verdict in verdicts):
            raise ValueError(f'"status" is "done" but one of the "acceptance_checks" did not pass: {_show(name)}')


def _require_one_of(key: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f'invalid "{key}" {_show(value)}: it must be one of {", ".join(choices)}')


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _show(value: object) -> str:
    return reprlib.repr(value)[:200]
