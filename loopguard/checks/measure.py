"""Read a check's output as it comes: its measure, its runner's summary and its last lines."""

from typing import TYPE_CHECKING

from loopguard.checks.lines import BLOCK, Lines
from loopguard.checks.numbers import bare_number, closing_number, only_number
from loopguard.checks.summary import Summary

if TYPE_CHECKING:
    from loopguard.checks.runners.scanner import Scanner

__all__ = ["Reading", "Summary"]

TAIL = 2048


class Reading:
    """The output of one check. Feed it all, then ask."""

    def __init__(self) -> None:
        self._lines = Lines()
        self._scanner: Scanner | None = None
        self._recent = ""  # the end of the text, one character longer than the tail
        self._blanks = ""  # white space after it
        self._ended = False
        self._counted: Summary | None = None

    def feed(self, data: bytes) -> None:
        """Take more of the merged stdout and stderr, split anywhere."""
        for start in range(0, len(data), BLOCK):
            if text := self._lines.feed(data[start : start + BLOCK]):
                self._remember(text)
                self._scan(text)

    def summary(self) -> Summary | None:
        """What the runners counted, added up; None if they gave no count or could run no test."""
        self._end()
        counted = self._counted
        return counted if counted and (counted.run or counted.skipped) else None

    def tests_run(self) -> int | None:
        """Like `summary().run`, but 0 where a runner says that it ran nothing, as after every test was deleted."""
        self._end()
        return self._counted.run if self._counted else None

    def measure(self, exit_code: int) -> float | None:
        """A bare number, else tests passed, else (on exit 0 only) the one number in the last line."""
        self._end()
        if (number := closing_number(self.tail())) is not None:
            return number
        if self._counted:
            return self._counted.passed if self._counted.run else None
        if exit_code != 0 or (self._scanner and self._scanner.ends_without_count()):
            return None
        return only_number(self._recent.rpartition("\n")[2].strip())

    def tail(self) -> str:
        """The last 2,048 characters or fewer, as whole lines unless the last is longer, without escape codes."""
        self._end()
        text = self._recent
        if len(text) > TAIL:
            text = text.partition("\n")[2] or text[1:]
        return text.lstrip("\n")

    def _end(self) -> None:
        if self._ended:
            return
        self._ended = True
        text = self._lines.finish()
        self._remember(text)
        if self._scanner or (self._recent and bare_number(text.strip()) is None):
            self._counted = self._scan(text).finish()

    def _remember(self, text: str) -> None:
        words = text.rstrip()
        if words:
            self._recent = (self._recent + self._blanks + words)[-TAIL - 1 :]
            self._blanks = ""
        self._blanks = (self._blanks + text[len(words) :])[-TAIL:]

    def _scan(self, text: str) -> "Scanner":
        if self._scanner is None:
            from loopguard.checks.runners.scanner import Scanner

            self._scanner = Scanner()
        self._scanner.scan(text)
        return self._scanner
