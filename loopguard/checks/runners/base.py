"""What a runner's file is made of: a class whose methods are called for the lines that they ask for."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from loopguard.checks.runners.ledger import Ledger
from loopguard.checks.summary import Summary

Line = re.Match[str]
N = r"\d{1,9}"
MAX_NAMES = 20_000  # names of tests that a runner holds at once

# What docker compose, concurrently, turbo, lerna and pnpm put before each line of the commands that they run.
_LABEL = r"[a-zA-Z][\w.-]*+ ++\| |\[[\w@/:.-]++\] |@[\w.-]++/[\w.-]++: |[\w@/.-]++[: ]test[\w:-]*: "
_Method = TypeVar("_Method", bound=Callable[[Any, Line], None])


class Rule:
    """A kind of line, and the method that takes it."""

    def __init__(self, hints: tuple[str, ...], pattern: str, method: Callable[[Any, Line], None]) -> None:
        self.hints = hints
        self.method = method
        self._pattern = pattern

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """Matches from the line end before the line; compiled only once a hint was seen."""
        return re.compile(rf"\n(?P<label>{_LABEL})??(?:{self._pattern}) *+(?=\n)")


def on(hints: str | tuple[str, ...], pattern: str) -> Callable[[_Method], _Method]:
    """Call the method for each line that `pattern` matches whole. Every such line must contain one of `hints`."""

    def mark(method: _Method) -> _Method:
        method.__dict__["rule"] = Rule((hints,) if isinstance(hints, str) else hints, pattern, method)
        return method

    return mark


class Runner:
    """Reads one runner's lines into a ledger."""

    name: str

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.previous = ""  # the method that took the line just above, if it was this runner's
        self.reset()

    def reset(self) -> None:
        """Forget the run that was being read."""

    def finish(self) -> None:
        """The output has ended."""

    def summary(self, passed: int = 0, failed: int = 0, skipped: int = 0, surplus: int = 0) -> Summary:
        """A summary in this runner's name. With no counts it says that no test could be run."""
        return Summary(self.name, max(passed, 0), failed, skipped, min(surplus, failed))


def counts(text: str) -> Counter[str]:
    """`2 failed, 1 error | 3 timed out` by word, with any plural s removed."""
    found: Counter[str] = Counter()
    for number, words in re.findall(rf"\b({N}) ([a-z]+(?: [a-z]+)?)", text):
        found[words.removesuffix("s")] += int(number)
    return found


def note_name(names: set[int], name: str) -> None:
    """Add a test's name to a set that stays small."""
    if len(names) < MAX_NAMES:
        names.add(hash(name))
