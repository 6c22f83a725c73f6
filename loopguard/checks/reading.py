"""Reads a check's output as it comes: what its tools reported, its closing number and its last lines."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

from loopguard.checks.findings import Findings
from loopguard.checks.numbers import bare_number, closing_number, only_number
from loopguard.core.text.words import without_escape_codes

if TYPE_CHECKING:
    from loopguard.checks.tools.scanner import Scanner

TAIL = 2048
BLOCK = 64 * 1024
LINE_END = 2048  # of a line longer than a block, this much of each end is kept


class Reading:
    """The output of one command. Feed it all, then ask. `pattern` is the user's own, with one group."""

    def __init__(self, pattern: str | None = None, *, retries: bool = False) -> None:
        self._retries = retries
        self.is_empty = True
        self._pattern = re.compile(pattern, re.MULTILINE) if pattern else None
        self._matched: str | None = None
        self._lines = Lines()
        self._scanner: Scanner | None = None
        self._last_block: str | None = None
        self._recent = ""  # the end of the text, one character longer than the tail
        self._blanks = ""  # white space after it

    def feed(self, data: bytes) -> None:
        """Take more of the merged stdout and stderr, split anywhere."""
        self.is_empty = self.is_empty and not data
        for start in range(0, len(data), BLOCK):
            if text := self._lines.feed(data[start : start + BLOCK]):
                self._remember(text)
                self._scan(text)

    @cached_property
    def findings(self) -> Findings:
        """What the known tools reported."""
        text = self._finish()
        if self._scanner is None and (not self._recent or bare_number(text.strip()) is not None):
            return Findings()  # which spares the usual `progress` command the loading of every tool
        return self._scan(text).finish(retries=self._retries)

    @cached_property
    def tail(self) -> str:
        """The last 2,048 characters or fewer, as whole lines unless the last is longer, without escape codes."""
        self._finish()
        text = self._recent
        if len(text) > TAIL:
            text = text.partition("\n")[2] or text[1:]
        return text.lstrip("\n")

    def closing_number(self) -> float | None:
        """The bare number that ends the output."""
        return closing_number(self.tail)

    def number_in_words(self) -> float | None:
        """The one number in the last line."""
        return None if self.findings.ends_without_count else only_number(self.tail.rpartition("\n")[2].strip())

    def matched_number(self) -> float | None:
        """The number in the last match of the pattern."""
        self._finish()
        return None if self._matched is None else only_number(self._matched.strip())

    def _finish(self) -> str:
        if self._last_block is None:
            self._last_block = self._lines.finish()
            self._remember(self._last_block)
        return self._last_block

    def _remember(self, text: str) -> None:
        for match in self._pattern.finditer(text) if self._pattern else ():
            self._matched = match[1]
        words = text.rstrip()
        if words:
            self._recent = (self._recent + self._blanks + words)[-TAIL - 1 :]
            self._blanks = ""
        self._blanks = (self._blanks + text[len(words) :])[-TAIL:]

    def _scan(self, text: str) -> "Scanner":
        if self._scanner is None:
            from loopguard.checks.tools.scanner import Scanner

            self._scanner = Scanner()
        self._scanner.scan(text)
        return self._scanner


class Lines:
    """Turns a stream of bytes into blocks of whole, plain lines, in bounded memory."""

    def __init__(self) -> None:
        self._held = bytearray()
        self._is_mid_long_line = False

    def feed(self, data: bytes) -> str:
        """Take at most a block of bytes. The text is empty until a block has gathered."""
        self._append(data)
        held = self._held
        if len(held) < BLOCK:
            return ""
        end = held.rfind(b"\n") + 1
        if len(held) - end >= BLOCK:  # a carriage return at the very end may be the first half of a CRLF
            end = max(end, held.rfind(b"\r", 0, -1) + 1)
        whole = held[:end]
        del held[:end]
        return _plain(whole)

    def finish(self) -> str:
        """The rest, with a line end added if it had none."""
        text = _plain(self._held)
        self._held.clear()
        return text if text.endswith("\n") or not text else text + "\n"

    def _append(self, data: bytes) -> None:
        """Only the line that is still open can grow too long. It is cut the same wherever the reads end."""
        held = self._held
        start = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
        stop = len(held) + len(data.partition(b"\n")[0].partition(b"\r")[0])
        held += data
        if self._is_mid_long_line or stop - start >= BLOCK:
            self._is_mid_long_line = stop == len(held)
            held[start + LINE_END : stop - LINE_END] = " … ".encode()


def _plain(data: bytearray) -> str:
    text = data.decode(errors="replace").replace("\ufeff", "")  # each program of a check may begin with a BOM
    if "\x1b" in text:
        text = without_escape_codes(text).replace("\x1b", "")  # what is left began a code that was cut off
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text
