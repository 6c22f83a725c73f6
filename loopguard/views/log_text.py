"""The command's logged output, with a line at each new cycle and at each gap."""

import codecs
import io
import re

from loopguard.views.text import Screen, printable

_WORDS = re.compile(r"[^\n\t]+")


class LogText:
    """Turns the parts of a log into what to print. On a `screen`, escape codes are spelt out; else bytes are kept."""

    def __init__(self, screen: Screen | None, only: int | None) -> None:
        self._screen = screen
        self._only = only
        self._place = (0, 0)
        self._at_line_start = True
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("backslashreplace"), True)

    @property
    def is_empty(self) -> bool:
        """Whether no part has been seen."""
        return self._place == (0, 0)

    def piece(self, cycle: int, part: int, data: bytes) -> bytes:
        """What to print for the next bytes of a part."""
        last_cycle, last_part = self._place
        self._place = (cycle, part)
        marks = []
        if cycle != last_cycle and self._only is None:
            if cycle > 1 and not last_cycle:
                marks.append(f"no log before cycle {cycle}: nothing was printed, or it was dropped to bound the log")
            marks.append(f"cycle {cycle}")
        next_part = last_part + 1 if cycle == last_cycle else 0
        if part > next_part:
            marks.append("output is missing here: it was dropped to bound the log")
        return b"".join(map(self._mark, marks)) + self._shown(data)

    def end(self) -> bytes:
        """What to print last, so that the shell's prompt starts a line."""
        return self._finish_line() if self._screen else b""

    def _mark(self, text: str) -> bytes:
        return self._finish_line() + (self._screen or Screen()).paint(f"── {text} ──", "cyan").encode() + b"\n"

    def _finish_line(self) -> bytes:
        rest = self._shown(b"", final=True)
        if not self._at_line_start:
            rest += b"\n"
            self._at_line_start = True
        return rest

    def _shown(self, data: bytes, *, final: bool = False) -> bytes:
        if self._screen:
            data = _WORDS.sub(lambda words: printable(words[0]), self._decoder.decode(data, final)).encode()
        if data:
            self._at_line_start = data.endswith(b"\n")
        return data
