"""Finds JSON objects in prose, in one pass."""

import json
import math
import re
from typing import Any, NamedTuple, NoReturn

DEEPEST = 100  # levels of nesting

# Other languages' spellings open an object too, so that an attempt in one can be answered with its fault.
_OPENING = r"""\{\s*+(?:["'“]|\w++\s*+:)"""
# A string ends with its line at the latest, so that a stray quote spoils no later line.
_TOKEN = r'"(?:[^"\\\n]++|\\.)*+"?|[{}]'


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
        value = json.loads(text, parse_constant=_refuse_constant, parse_float=_finite, strict=False)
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
    if math.isinf(value := float(digits)):  # it would be written back as Infinity, which is not JSON
        raise ValueError(f"{digits[:40]} is too large a number")
    return value


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
