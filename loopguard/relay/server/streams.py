"""Server-sent events, cut apart without changing a byte."""

import json
import re
from typing import NamedTuple

from loopguard.core.events import Json
from loopguard.metering.fields import parse, table

_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")
_LONGEST_BLANK_LINE = 4
_DONE = b"[DONE]"  # OpenAI's last event


class Frame(NamedTuple):
    """One event as it was sent, and the object in its data. That is empty if there is none."""

    raw: bytes
    event: Json
    is_done: bool = False


class Frames:
    """Finds the events in a stream that arrives in pieces."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        """The events that `data` completes."""
        searched = max(len(self._unfinished) - _LONGEST_BLANK_LINE, 0)
        self._unfinished += data
        ends = [blank.end() for blank in _BLANK_LINE.finditer(self._unfinished, searched)]
        found = [_frame(bytes(self._unfinished[start:end])) for start, end in zip([0, *ends], ends, strict=False)]
        if ends:
            del self._unfinished[: ends[-1]]
        return found

    def flush(self) -> list[Frame]:
        """A last event that no blank line ends. Some SDKs read it."""
        raw = bytes(self._unfinished)
        self._unfinished.clear()
        return [_frame(raw)] if raw else []


def encode_event(event: Json) -> bytes:
    """An event of the relay's own making. The dialects whose events have a type also name them by it."""
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _frame(raw: bytes) -> Frame:
    lines = raw.removeprefix(b"\xef\xbb\xbf").splitlines()
    data = b"\n".join(line.removeprefix(b"data:") for line in lines if line.startswith(b"data:")).strip()
    return Frame(raw, table(parse(data)), data == _DONE)
