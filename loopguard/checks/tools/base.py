"""What tools report, and what their readers are made of: rules for lines, and the tally of the summaries that count.

A command may run several suites, whose summaries add up, and a test may print what looks like a summary, which must
not. Three rules tell them apart:

- A run spans from its opening to its summary, and whatever was counted inside that span is dropped.
- An opening that announces a number of tests stays open until a summary with that many comes.
- A summary with neither an opening nor the lines that its runner prints around it is unconfirmed. It counts
  only if nothing else does.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from loopguard.checks.names import ByName, Verdict, worst
from loopguard.project.tests import JAVASCRIPT

MAX_OPENINGS = 32
MAX_FAILING = 200
MOST_BY_NAME = 200_000  # tests whose names a runner prints. With more, only their counts are kept
MAX_ENTRIES = 1024  # summaries. Past this the older half is added up, and can then only be dropped as a whole

Line = re.Match[str]
N = r"\d{1,9}"
PERCENT = r"\d{1,3}(?:\.\d{1,9})?"
WITH_JAVASCRIPT = (*JAVASCRIPT, ".vue", ".svelte")  # the suffixes of files that hold it
MAX_NAMES = 20_000  # names of tests that a runner holds at once

# What docker compose, concurrently, turbo, lerna and pnpm put before each line of the commands that they run.
_LABEL = r"[a-zA-Z][\w.-]*+ ++\| |\[[\w@/:.-]++\] |@[\w.-]++/[\w.-]++: |[\w@/.-]++[: ]test[\w:-]*: "
_Method = Callable[[Any, Line], None]


class Summary(NamedTuple):
    """The counts of one run of tests, or of several added up."""

    runner: str
    passed: int
    failed: int  # errors included; a file or package that did not load is one
    skipped: int  # also expected failures and todos, whatever their outcome
    extra_failures: int = 0  # those of `failed` that are not tests of their own: subtests, errors in teardown
    unloaded: int = 0  # files or packages that did not load, whose tests are therefore unknown

    @property
    def run(self) -> int:
        """Tests that ran. Extra failures are left out, or mending a subtest would look like deleting a test."""
        return self.passed + self.failed - self.extra_failures


class Problems(NamedTuple):
    """What one linter or type checker found."""

    tool: str
    errors: int = 0
    warnings: int = 0
    fault: str | None = None  # its line that says why it could not check everything
    failed_runs: int = 0  # how many of its runs had errors
    is_capped: bool = False  # it showed and counted only the first few


class Coverage(NamedTuple):
    """A coverage report, in percent."""

    tool: str
    percent: float
    exact: float | None = None  # where the tool rounds, and gives the counts too
    lowest: float | None = None  # where `percent` is only the mean of several packages


class Findings(NamedTuple):
    tests: Summary | None = None
    by_name: Mapping[str, Verdict] = MappingProxyType({})  # the tests, where their runner names them
    problems: tuple[Problems, ...] = ()
    coverage: Coverage | None = None
    failure_line: str | None = None  # a runner's line that reports a failure without counting it
    uncounted: bool = False  # a runner ran tests in a mode that prints no count
    missing: str | None = None  # a line that says that a tool is not installed
    crash: str | None = None  # a line that says that some other program could not run
    failing: tuple[str, ...] = ()  # some files with problems, as "file NAME"
    ends_without_count: bool = False  # the last line is a runner's, and its number is a time or a percentage


def added(summaries: Iterable[Summary]) -> Summary:
    """The sum of one or more summaries, named after all their runners."""
    runners, *columns = zip(*summaries, strict=True)
    names = dict.fromkeys(name for runner in runners for name in runner.split("+"))
    return Summary("+".join(names), *map(sum, columns))


def without_retries(summaries: Iterable[Summary]) -> list[Summary]:
    """Merge each failed run with the run that tried its failed tests again, so that no test counts twice."""
    runs: list[Summary] = []
    for summary in summaries:
        if runs and _is_retry(summary, runs[-1]):
            still_failing = summary.failed - summary.extra_failures
            runs[-1] = summary._replace(passed=runs[-1].run - still_failing, skipped=runs[-1].skipped)
        else:
            runs.append(summary)
    return runs


def _is_retry(summary: Summary, first: Summary) -> bool:
    if summary.runner != first.runner or first.unloaded or not first.failed:
        return False
    return summary.run in (first.run, first.run - first.passed)


@dataclass
class Opening:
    """Where a run began, and how many tests it announced."""

    runner: str
    at: int
    expected: int | None
    has_summary: bool = False


class Tally:
    """What the tools reported in one stream of lines."""

    def __init__(self) -> None:
        self.at = 0  # where the current line starts
        self.unconfirmed: Summary | None = None
        self.line_has_no_count = False  # the current line is a runner's, and its numbers count no tests
        self.problems: dict[str, Problems] = {}
        self.counted_at = -1  # where the last line starts that a linter has claimed as its total
        self.coverage: Coverage | None = None
        self.failure_line: str | None = None  # these five are as in `Findings`
        self.uncounted = False
        self.missing: str | None = None
        self.crash: str | None = None
        self.failing: set[str] = set()
        self.by_name: defaultdict[str, ByName] = defaultdict(dict)  # for each runner
        self._openings: deque[Opening] = deque(maxlen=MAX_OPENINGS)
        self._entries: list[tuple[int, Summary]] = []

    def open(self, runner: str, expected: int | None = None) -> Opening:
        """A run begins at the current line."""
        self._openings.append(Opening(runner, self.at, expected))
        return self._openings[-1]

    def close(self, summary: Summary, *, total: int | None = None, is_confirmed: bool = False) -> None:
        """Count a summary of `total` tests for the opening that it fits.

        With no opening it is unconfirmed, unless the caller has seen the runner's usual lines around it.
        """
        if total is None:
            total = summary.run + summary.skipped
        ours = [opening for opening in reversed(self._openings) if opening.runner == summary.runner]
        waiting = [opening for opening in ours if not opening.has_summary]
        fitting = (opening for opening in waiting + ours[:1] if opening.expected in (None, total))
        if opening := next(fitting, None):
            opening.has_summary = True
            self.add(summary, since=opening.at)
        elif waiting:
            self.add(summary, since=waiting[0].at)
        elif is_confirmed:
            self.add(summary)
        else:
            self.unconfirmed = summary

    def add(self, summary: Summary, since: int | None = None) -> None:
        """Count a summary in the place of all that came after `since`."""
        entries = self._entries
        if since is not None:
            while entries and entries[-1][0] > since:
                entries.pop()
            while self._openings and self._openings[-1].at > since:
                self._openings.pop()
        entries.append((self.at, summary))
        if len(entries) > MAX_ENTRIES:
            older = entries[: MAX_ENTRIES // 2]
            entries[: len(older)] = [(older[-1][0], added(summary for _, summary in older))]

    def summaries(self) -> list[Summary]:
        return [summary for _, summary in self._entries]


@dataclass(frozen=True)
class LineRule:
    """A kind of line, and the method that takes it. As a decorator, it takes the method that follows."""

    hints: tuple[str, ...]
    pattern: str
    method: _Method | None

    def __call__(self, method: _Method) -> "LineRule":
        return LineRule(self.hints, self.pattern, method)

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """Matches from the line end before the line; compiled only once a hint was seen."""
        return re.compile(rf"\n(?P<label>{_LABEL})??(?:{self.pattern}) *+(?=\n)")


def on(hints: str | tuple[str, ...], pattern: str, method: _Method | None = None) -> LineRule:
    """Call the method for each line that `pattern` matches whole. Every such line must contain one of `hints`.

    A rule with no method only shows in `Tool.previous`.
    """
    return LineRule((hints,) if isinstance(hints, str) else hints, pattern, method)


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
    exemptions: Exemptions | None = None
    asks_for_names: str | None = None  # the runner's flags that make it name each test

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.previous = ""  # the name of the rule that took the line just above, if that was this tool's
        self.reset()

    def reset(self) -> None:
        """Forget the run that was being read."""

    def finish(self) -> None:
        """Report what is left when the output ends."""

    def note(self, test: str, verdict: Verdict) -> None:
        """Note how a test ended. It counts only if a summary of this runner does."""
        tests = self.tally.by_name[self.name]
        if test and len(tests) <= MOST_BY_NAME:
            tests[test] = worst(verdict, tests.get(test, verdict))

    def ran_nothing(self, line: Line) -> None:
        self.tally.add(self.summary())

    def is_missing(self, line: Line) -> None:
        self.tally.missing = line[0].strip()

    def summary(
        self, passed: int = 0, failed: int = 0, skipped: int = 0, extra_failures: int = 0, unloaded: int = 0
    ) -> Summary:
        """A summary in this runner's name. With no counts it says that no test could be run."""
        return Summary(self.name, max(passed, 0), failed, skipped, min(extra_failures, failed), unloaded)


class Linter(Tool):
    """A linter or a type checker. Where it prints no total, the problems that it listed are counted."""

    programs: str  # a pattern for the names by which a command calls it
    listed = 0  # errors since its last total

    def note_file(self, line: Line) -> None:
        """Note that the line's `file` has a problem."""
        if line["file"] and len(self.tally.failing) < MAX_FAILING:
            self.tally.failing.add(f"file {line['file'].rpartition('/')[2]}"[:200])

    def list_error(self, line: Line) -> None:
        """Count one error in the line's `file`. If it has the group `fault`, that kept the tool from checking."""
        self.listed += 1
        self.note_file(line)
        if line.groupdict().get("fault"):
            self.gave_up(line)

    def read_total(self, line: Line) -> None:
        """Take the line's `errors` and `warnings`. With neither, it says that all is clean."""
        found = line.groupdict()
        self.total(int(found.get("errors") or 0), int(found.get("warnings") or 0))

    def total(self, errors: int, warnings: int = 0) -> None:
        """Add the total that the tool printed for one run, in place of the errors that it listed."""
        so_far = self._so_far()
        self.tally.problems[self.name] = so_far._replace(
            errors=so_far.errors + errors,
            warnings=so_far.warnings + warnings,
            failed_runs=so_far.failed_runs + bool(errors),
        )
        self.listed = 0

    def gave_up(self, line: Line) -> None:
        """Note that the tool could not check everything, so that a low count means nothing."""
        self.tally.problems[self.name] = self._so_far()._replace(fault=line[0].strip(" \n━"))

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
