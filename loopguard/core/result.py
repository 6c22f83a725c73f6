"""An agent's final result: what one is, and finding it in what the agent said last."""

import json
import math
import re
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, get_args

from loopguard.core.events import Json, QuestionKind
from loopguard.core.words import without_escape_codes

DEEPEST = 100  # levels of nesting

# Other languages' spellings open an object too, so that an attempt in one can be answered with its fault.
_OPENING = r"""\{\s*+(?:["'“]|\w++\s*+:)"""
# A string ends with its line at the latest, so that a stray quote spoils no later line.
_TOKEN = r'"(?>[^"\\\n]++|\\.)*+"?|[{}]'

LARGEST_RESULT = 1024 * 1024
LONGEST_AFTERWORD = 8000  # characters that may follow a result

_ECHO_CONTEXT = 24  # letters beside an object that show it to be quoted from the prompt
_MOST_EXAMPLES = 100
# With only these beside it, a "status" is meant as a result; with others, it is some program's log line.
_RESULT_WORDS = frozenset({"status", "notes", "kind", "options", "summary", "result", "reason", "question", "answer"})
_BROKEN_ATTEMPT = (
    r"""[{,]\s*+["'“]?deliverable["'”]?\s*+:"""
    r"""|\A\{\s*+["'“]?status["'”]?\s*+:\s*+["'“]?(?:need_input|(?:done|failed|continue)["'”]?[\s,]*+(?:\}|\Z))"""
)
_MARKER_WINDOW = 4000  # characters at the end of the text
_INSTRUCTION = r"(?i).*\b(?:reply|respond|output|print|say|emit|write|end)\b.*:\W*"

STATUSES = ("done", "need_input", "failed", "continue")

# It holds no brace, so that no echo of it can be taken for a result.
RESULT_REQUEST = (
    "End your final message with one JSON object that has these keys. "
    '"status": "done" only if the whole task is finished and verified, "continue" if work remains for the next '
    'cycle, "need_input" if a person must answer first, or "failed" if the task cannot be done. '
    '"deliverable": what you produced, or your question, in a sentence or two. '
    'Optional: "acceptance_checks", a list of what you verified; "notes", what the next cycle and the '
    "person who reads your work should know, such as what you left out; and with "
    'need_input, "kind" ("spend", "irreversible", "missing" or "decision") and "options", a list of short answers.'
)

_VERDICT_KEYS = ("passed", "pass", "ok", "success", "status", "result")
_FAILURES = ("fail", "failed", "failing")


class Span(NamedTuple):
    """Where an object stands in a text."""

    start: int
    end: int


def object_spans(text: str) -> list[Span]:
    """The outermost objects, in order. One that is never closed reaches to the next object that is not its value."""
    find_opening, find_token = re.compile(_OPENING).search, re.compile(_TOKEN).search
    closed: list[Span] = []
    opened: list[int] = []
    position = 0
    while token := (find_token if opened else find_opening)(text, position):
        start = token.start()
        position = token.end() if text[start] == '"' else start + 1
        if text[start] == "{":
            opened.append(start)
        elif text[start] == "}":
            begun = opened.pop()
            while closed and closed[-1].start > begun:
                closed.pop()
            closed.append(Span(begun, position))
    if not opened:
        return closed
    ends = dict(closed)
    starts = [start for start in sorted([*ends, *opened]) if start <= opened[0] or not _is_value(text, start)]
    return [Span(start, ends.get(start, limit)) for start, limit in zip(starts, [*starts[1:], len(text)], strict=True)]


def parse(text: str) -> Any:
    """The value of a JSON text. Raises a ValueError for anything else, and past `DEEPEST` levels."""
    too_deep = f"it is nested more than {DEEPEST} levels deep"
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite, strict=False)
    except RecursionError:
        raise ValueError(too_deep) from None
    level = [value]
    for _ in range(DEEPEST + 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not containers:
            return value
        level = [item for container in containers for item in container]
    raise ValueError(too_deep)


def _is_value(text: str, start: int) -> bool:
    """Whether the object at `start` follows a key or stands in a list."""
    before = text[max(0, start - 200) : start].rstrip(" \t")
    return before.endswith(('":', "[", "},")) or (before.endswith(("[\n", "},\n")) and text[start - 1] != "\n")


def _finite(digits: str) -> float:
    """NaN and Infinity are not JSON, and nor is what too large a number would be written back as."""
    if not math.isfinite(value := float(digits)):
        raise ValueError(f"{digits[:40]} is too large, or no number")
    return value


class Found(NamedTuple):
    """A valid result, or the fault of an invalid one; neither where nothing tried to be a result."""

    result: Json | None
    fault: str | None


_NOTHING = Found(None, None)


def find_result(text: str, prompt: str = "", done_markers: Sequence[str] = ()) -> Found:
    """The last result in a final message or at the end of stdout, leaving out those echoed from `prompt`.

    Where there is none, one of `done_markers` as the last line is a `done` result.
    """
    found = _last_object(text, prompt)
    if found == _NOTHING and (marker := _closing_marker(text, done_markers, prompt)):
        return Found({"status": "done", "deliverable": marker}, None)
    return found


def find_question(text: str, prompt: str = "") -> Json | None:
    """The first `need_input` result that has lines of its own, as a round of a wrapper prints it."""
    if "need_input" not in text:
        return None
    text = without_escape_codes(text)
    for span in object_spans(text):
        source = text[span.start : span.end]
        stands_alone = text[span.start - 1 : span.start] in ("", "\n") and text[span.end : span.end + 1] in "\r\n"
        if stands_alone and "need_input" in source:
            with suppress(ValueError):
                result = validate_result(parse(source), ("need_input",))
                if not _is_echoed(prompt, text, span):
                    return result
    return None


def read_result(data: bytes) -> Found:
    """The result in the LOOPGUARD_RESULT file, where anything at all is an attempt."""
    if len(data) > LARGEST_RESULT:
        return Found(None, "the result file is larger than 1M: keep the work in files, and name them in the result")
    text = data.decode("utf-8-sig", "replace")
    if not text.strip():
        return _NOTHING
    try:
        return _judge(parse(text))
    except ValueError as error:
        found = find_result(text)  # in a code fence, or appended to an earlier one
        return found if found != _NOTHING else Found(None, f"the result file is not valid JSON: {error}")


def _is_echoed(prompt: str, output: str, span: Span) -> bool:
    """Whether the span stands in the prompt, and has the prompt's words before or after it here too.

    Only letters are compared, so that wrapping, quoting and numbering hide no echo.
    """
    letters, example = _letters(prompt), _letters(output[span.start : span.end])
    before = _letters(output[max(0, span.start - 1000) : span.start])
    after = _letters(output[span.end : span.end + 1000])
    start = -1
    for _ in range(_MOST_EXAMPLES):
        if (start := letters.find(example, start + 1)) < 0:
            break
        end = start + len(example)
        lead, trail = letters[max(0, start - _ECHO_CONTEXT) : start], letters[end : end + _ECHO_CONTEXT]
        if (lead not in ("", "json") and before.endswith(lead)) or (trail and after.startswith(trail)):
            return True
    return False


@lru_cache(maxsize=4)  # a long prompt is compared with many spans
def _letters(text: str) -> str:
    return re.sub(r"[\W\d_]+", "", text)


def _closing_marker(text: str, markers: Sequence[str], prompt: str) -> str | None:
    """The marker that is the last line. Any words after one may take it back."""
    text = without_escape_codes(text.rstrip()[-_MARKER_WINDOW:]).rstrip()
    before, _, line = text.replace("\r", "\n").rpartition("\n")
    marker = next((marker for marker in markers if marker in (line.strip(), line.strip().strip("`*"))), None)
    if marker is None or re.fullmatch(_INSTRUCTION, before.rstrip().rpartition("\n")[2]):
        return None
    return None if _is_echoed(prompt, text, Span(len(text) - len(line), len(text))) else marker


def _last_object(text: str, prompt: str) -> Found:
    """The last outermost object that tries to be a result. Agents' event streams are read by their own readers."""
    if "{" not in text or not ("status" in text or "deliverable" in text):
        return _NOTHING
    text = without_escape_codes(text).rstrip()
    spans = object_spans(text)
    while spans and len(text) - spans[-1].end <= LONGEST_AFTERWORD:
        span = spans.pop()
        source = text[span.start : span.end]
        try:
            value = parse(source)
        except ValueError as error:
            if _is_broken_attempt(source) and not _is_echoed(prompt, text, span):
                return Found(None, f"the result is not valid JSON: {error}")
            continue
        if _is_attempt(value) and not _is_echoed(prompt, text, span):
            return _judge(value)
    return _NOTHING


def _judge(value: object) -> Found:
    try:
        return Found(validate_result(value), None)
    except ValueError as error:
        return Found(None, str(error))


def _is_attempt(value: Json) -> bool:
    if "deliverable" in value:
        return True
    status = value.get("status")
    if not isinstance(status, str):
        return False
    if status == "need_input" or "acceptance_checks" in value:
        return True
    return status.lower() in STATUSES and value.keys() <= _RESULT_WORDS


def _is_broken_attempt(source: str) -> bool:
    is_event = re.match(r'\{\s*+"type"', source)  # cut off in the middle, with who knows what inside
    return not is_event and len(source) > 1 and re.search(_BROKEN_ATTEMPT, source[:LONGEST_AFTERWORD]) is not None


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
