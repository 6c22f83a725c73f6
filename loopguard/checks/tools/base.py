"""The base of every reader of a tool's output: a class whose methods are called for the lines that they ask for."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from loopguard.checks.findings import Problems, Summary
from loopguard.checks.tools.tally import Tally
from loopguard.project.tests import JAVASCRIPT

Line = re.Match[str]
N = r"\d{1,9}"
PERCENT = r"\d{1,3}(?:\.\d{1,9})?"
WITH_JAVASCRIPT = (*JAVASCRIPT, ".vue", ".svelte")  # the suffixes of files that hold it
MAX_NAMES = 20_000  # names of tests that a runner holds at once

# What docker compose, concurrently, turbo, lerna and pnpm put before each line of the commands that they run.
_LABEL = r"[a-zA-Z][\w.-]*+ ++\| |\[[\w@/:.-]++\] |@[\w.-]++/[\w.-]++: |[\w@/.-]++[: ]test[\w:-]*: "
_Method = TypeVar("_Method", bound=Callable[[Any, Line], None])


@dataclass(frozen=True)
class LineRule:
    """A kind of line, and the method that takes it."""

    hints: tuple[str, ...]
    pattern: str
    method: Callable[[Any, Line], None]

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """Matches from the line end before the line; compiled only once a hint was seen."""
        return re.compile(rf"\n(?P<label>{_LABEL})??(?:{self.pattern}) *+(?=\n)")


def on(hints: str | tuple[str, ...], pattern: str) -> Callable[[_Method], _Method]:
    """Call the method for each line that `pattern` matches whole. Every such line must contain one of `hints`."""

    def mark(method: _Method) -> _Method:
        method.__dict__["rule"] = LineRule((hints,) if isinstance(hints, str) else hints, pattern, method)
        return method

    return mark


class Exemptions(NamedTuple):
    """The ways in which a project tells a linter or a coverage tool to skip some of its code."""

    suffixes: tuple[str, ...]  # of the source files
    line: str  # a pattern for the comment that exempts one line or block
    file: str | None  # a pattern for the comment that exempts a whole file
    config_files: str  # a pattern for the names of its own configuration files
    sections: str | None = None  # a pattern for its tables in pyproject.toml, setup.cfg, tox.ini and Cargo.toml


class Tool:
    """Reads one tool's lines into a tally."""

    name: str
    unit = "tests"
    exemptions: Exemptions | None = None

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.previous = ""  # the name of the method that took the line just above, if that was this tool's
        self.reset()

    def reset(self) -> None:
        """Forget the run that was being read."""

    def finish(self) -> None:
        """Report what is left when the output ends."""

    def summary(
        self, passed: int = 0, failed: int = 0, skipped: int = 0, extra_failures: int = 0, unloaded: int = 0
    ) -> Summary:
        """A summary in this runner's name. With no counts it says that no test could be run."""
        return Summary(self.name, max(passed, 0), failed, skipped, min(extra_failures, failed), unloaded)


class Linter(Tool):
    """A linter or a type checker. Where it prints no total, the problems that it listed are counted."""

    unit = "problems"
    programs: str  # a pattern for the names by which a command calls it
    listed = 0  # errors since its last total

    def list_error(self, file: str | None) -> None:
        self.listed += 1
        if file:
            self.tally.note_failing("file", file)

    def total(self, errors: int, warnings: int = 0) -> None:
        """Add the total that the tool printed for one run, in place of the errors that it listed."""
        so_far = self._so_far()
        self.tally.problems[self.name] = so_far._replace(
            errors=so_far.errors + errors, warnings=so_far.warnings + warnings
        )
        self.listed = 0

    def gave_up(self, line: Line) -> None:
        """Note that the tool could not check everything, so that a low count means nothing."""
        self.tally.problems[self.name] = self._so_far()._replace(fault=line[0].strip())

    def finish(self) -> None:
        """Count the listed errors that no total has followed."""
        if self.listed:
            self.total(self.listed)

    def _so_far(self) -> Problems:
        return self.tally.problems.get(self.name) or Problems(self.name)


def counts(text: str) -> Counter[str]:
    """`2 failed, 1 error | 3 timed out` by word, with any plural s removed."""
    found: Counter[str] = Counter()
    for number, words in re.findall(rf"\b({N}) ([a-z]+(?: [a-z]+)?)", text):
        found[words.removesuffix("s")] += int(number)
    return found


def note_name(names: set[int], name: str) -> None:
    """Add the hash of a test's name to a set, unless that is full."""
    if len(names) < MAX_NAMES:
        names.add(hash(name))
