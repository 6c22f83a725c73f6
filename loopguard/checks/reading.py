"""Reads a check's output as it comes: what its tools reported, its closing number and its last lines."""

import hashlib
import math
import re
from collections import deque
from functools import cached_property

from loopguard.checks.tools import OutputScanner
from loopguard.checks.tools.base import Findings
from loopguard.core.repeat.noise import essence
from loopguard.core.words import without_escape_codes

TAIL = 2048
BLOCK = 64 * 1024
LINE_END = 2048  # of a line longer than a block, this much of each end is kept

_COMPARED_LINES, _COMPARED_WIDTH = 2000, 250  # of an output, to tell whether it was seen before
_LONGEST_WITH_A_NUMBER = 1000  # characters in a line
_THOUSANDS = r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
_NUMBER = rf"[-+−]?(?:{_THOUSANDS}(?!\d)|\d+(?:[.,]\d+|\.(?=[eE][-+]?\d))?|\.\d+)(?:[eE][-+]?\d+)?"
# Digits inside a name (p95, utf-8, v1.2) are no number; a unit may follow (120ms); a total may follow (41/48).
_IN_PROSE = rf"(?<![\w.])(?<![^\W\d]-)((?>{_NUMBER}))(?: ?/ ?(?>{_NUMBER}))?"
_NOT_ONE_NUMBER = r"\d[.,]\d+\.\d+\.\d|\d\.\d+[.,]\d|\b0x[0-9a-fA-F]"  # versions, addresses, hexadecimal
_SHELLS_ERROR = r"(?:\S*/)?\w*sh: (?:line )?\d+: "  # in a pipeline, which may still exit 0
_WARNING = r"(?i:(?:npm )?(?:warn|warning|notice)\b)|.*[a-z]Warning: |\(Use `node --trace"


class Reading:
    """The output of one command. Feed it all, then ask. `pattern` is the user's own, with one group."""

    def __init__(self, pattern: str | None = None, *, retries: bool = False) -> None:
        self._retries = retries
        self.is_empty = True
        self._pattern = re.compile(pattern, re.MULTILINE) if pattern else None
        self._matched: str | None = None
        self._lines = Lines()
        self._scanner = OutputScanner()
        self._recent = ""  # the end of the text, one character longer than the tail
        self._blanks = ""  # white space after it
        self._last_lines: deque[str] = deque(maxlen=_COMPARED_LINES)
        self._line_count = 0

    def feed(self, data: bytes) -> None:
        """Take more of the merged stdout and stderr, split anywhere."""
        self.is_empty = self.is_empty and not data
        for start in range(0, len(data), BLOCK):
            self._take(self._lines.feed(data[start : start + BLOCK]))

    @cached_property
    def findings(self) -> Findings:
        self._finish()
        return self._scanner.finish(retries=self._retries)

    @cached_property
    def tail(self) -> str:
        """The last 2,048 characters or fewer, as whole lines unless the last is longer, without escape codes."""
        self._finish()
        text = self._recent
        if len(text) > TAIL:
            text = text.partition("\n")[2] or text[1:]
        return text.lstrip("\n")

    @property
    def digest(self) -> str:
        """Equal for two outputs that differ only in their noise, or in the order in which parallel jobs printed."""
        self._finish()
        lines = essence("\n".join(self._last_lines)).split("\n")
        return hashlib.sha256(repr((self._line_count, sorted(lines))).encode()).hexdigest()[:12]

    def closing_number(self) -> float | None:
        """The bare number that ends the output. Warnings may follow it, since stderr is in the output too."""
        lines = self.tail.splitlines()
        while lines and (number := _bare_number(lines[-1].strip())) is None:
            last = lines.pop()
            quotes_a_warnings_source = last.startswith("  ") and lines and re.match(_WARNING, lines[-1])
            if last.strip() and not quotes_a_warnings_source and not re.match(_WARNING, last):
                return None
        return number if lines else None

    def number_in_words(self) -> float | None:
        """The one number in the last line."""
        line = self.tail.rpartition("\n")[2].strip()
        return None if line == self.findings.line_without_count else _only_number(line)

    def matched_number(self) -> float | None:
        self._finish()
        return None if self._matched is None else _only_number(self._matched.strip())

    def _finish(self) -> None:
        self._take(self._lines.finish())

    def _take(self, text: str) -> None:
        if not text:
            return
        self._scanner.scan(text)
        for match in self._pattern.finditer(text) if self._pattern else ():
            self._matched = match[1]
        self._line_count += text.count("\n")
        self._last_lines.extend(
            line[:_COMPARED_WIDTH] for line in text.rsplit("\n", _COMPARED_LINES + 1)[-_COMPARED_LINES - 1 : -1]
        )
        words = text.rstrip()
        if words:
            self._recent = (self._recent + self._blanks + words)[-TAIL - 1 :]
            self._blanks = ""
        self._blanks = (self._blanks + text[len(words) :])[-TAIL:]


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
        """Hold more bytes. A line longer than a block loses its middle, in the same place wherever the reads end."""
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


def _bare_number(line: str) -> float | None:
    """The value of a line that is a number and nothing else."""
    if len(line) > _LONGEST_WITH_A_NUMBER:
        return None
    return _value(line) if line.isdecimal() or re.fullmatch(_NUMBER, line) else None


def _only_number(line: str) -> float | None:
    """The number in a line that holds exactly one. `41/48` is one number, 41."""
    if len(line) > _LONGEST_WITH_A_NUMBER or re.search(_NOT_ONE_NUMBER, line) or re.match(_SHELLS_ERROR, line):
        return None
    found = re.findall(_IN_PROSE, line)
    return _value(found[0]) if len(found) == 1 else None


def _value(text: str) -> float | None:
    text = text.replace("−", "-")
    if "," in text:
        text = text.replace(",", "" if re.fullmatch(_THOUSANDS, text.lstrip("+-")) else ".")
    try:
        value = float(text)
    except ValueError:
        return None
    if not math.isfinite(value):
        return None
    return int(text) if text.lstrip("+-").isdecimal() else value
