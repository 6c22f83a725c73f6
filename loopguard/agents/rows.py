"""JSON objects out of bytes that arrive in pieces, and typed fields out of objects that nobody vouches for."""

import json
import re
from datetime import datetime
from typing import Any

from loopguard.core.events import Json

MAX_ROW = 16 << 20  # bytes; a longer line is dropped. So is one nested deeper than Python's recursion limit
MAX_NUMBER = 10**12  # a larger count or amount is held at this, so that sums stay finite
_NOISE = rb"(?:\s|\xef\xbb\xbf|\x1b\[[0-9;?]*+[A-Za-z]|\x1b\][^\x07\x1b]*+\x07)*+"  # blanks, a BOM, terminal codes


class Rows:
    """Finds objects that stand one on a line, in an array, or indented over several lines. Other text is counted."""

    def __init__(self) -> None:
        self.skipped = 0  # lines that held something else
        self._line = bytearray()
        self._block = bytearray()  # an indented value so far
        self._too_long = False

    def feed(self, data: bytes) -> list[Json]:
        """The objects that `data` completes."""
        *ended, rest = data.split(b"\n")
        rows = []
        for piece in ended:
            self._extend(piece)
            rows += self.flush()
        self._extend(rest)
        return rows

    def flush(self) -> list[Json]:
        """The objects of a last line that has no newline."""
        line, self._line, self._too_long = bytes(self._line).rstrip(), bytearray(), False
        if self._block:
            if line in (b"}", b"]"):
                block, self._block = self._block + line, bytearray()
                return self._parse(bytes(block))
            if self._continues_block(line):
                self._block += line
                return []
            self._block.clear()
        if line in (b"{", b"["):
            self._block += line
            return []
        return self._parse(line) if line else []

    def _continues_block(self, line: bytes) -> bool:
        inside = line[:1].isspace() or self._block.startswith(b"[")
        return inside and line.lstrip()[:1] in b'{}[]"-0123456789tfn' and len(self._block) + len(line) <= MAX_ROW

    def _extend(self, piece: bytes) -> None:
        if self._too_long:
            return
        if len(self._line) + len(piece) > MAX_ROW:
            self._line, self._too_long = bytearray(), True
            self.skipped += 1
        else:
            self._line += piece

    def _parse(self, line: bytes) -> list[Json]:
        if not line.startswith(b"{") and (noise := re.match(_NOISE, line)):
            line = line[noise.end() :]
        value = parse(line) if line.startswith((b"{", b"[")) else None
        rows = [row for row in (value if isinstance(value, list) else [value]) if isinstance(row, dict)]
        self.skipped += not rows
        return rows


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
    """The objects in `value`, if it is a list."""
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
