"""Typed fields out of JSON that nobody vouches for. A field of the wrong type reads as empty, and never raises."""

import json
from datetime import datetime
from typing import Any

from loopguard.core.events import Json

MAX_NUMBER = 10**12  # a larger count or amount is held at this, so that sums stay finite


def parse(source: bytes | str) -> Any:
    """The JSON value in `source`, or None."""
    try:
        return json.loads(source.decode(errors="replace") if isinstance(source, bytes) else source, strict=False)
    except (ValueError, RecursionError):
        return None


def table(value: Any, *keys: str) -> Json:
    """The object found by following `keys` from `value`, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def tables(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: Any) -> str:
    """`value` if it is a string; the text of its blocks if it is a model's content; else empty."""
    if isinstance(value, str):
        return value
    return "\n".join(block["text"] for block in tables(value) if isinstance(block.get("text"), str))


def amount(value: Any) -> float | None:
    """`value` as a number that is not negative, or None. Digits in a string count, as shell scripts quote them."""
    if isinstance(value, str) and len(value) < 40:
        value = parse("0" + value if value.startswith(".") else value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        return None
    return float(min(value, MAX_NUMBER))


def count(value: Any) -> int:
    """`value` as a number of tokens; zero if it is none."""
    return int(amount(value) or 0)


def wall_time(value: Any) -> float | None:
    """An ISO 8601 timestamp in seconds since the epoch, or None."""
    try:
        return datetime.fromisoformat(value).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None
