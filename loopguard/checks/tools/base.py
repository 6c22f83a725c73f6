"""What tools report, and what their readers are made of: rules for lines, and the tally of the summaries that count.

A command may run several suites, whose summaries add up, and a test may print what looks like a summary, which must
not. Three rules tell them apart:

- A run spans from its opening to its summary, and whatever was counted inside that span is dropped.
- An opening that announces a number of tests stays open until a summary with that many comes.
- A summary with neither an opening nor the lines that its runner prints around it is unconfirmed. It counts
  only if nothing else does.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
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

# The runners' words for how a test ended.
_EXPECTED = ("xfailed", "xpassed", "expected fail")
_WORDS: dict[Verdict, tuple[str, ...]] = {
    "passed": ("pass", "passed", "passing", "flaky"),
    "failed": ("fail", "failed", "failing", "failure", "error", "cancelled", "interrupted", "timed out", "not run"),
    "skipped": ("skip", "skipped", "pending", "todo", "ignored", "incomplete", "did not run", *_EXPECTED),
}
VERDICTS = {word: verdict for verdict, words in _WORDS.items() for word in words}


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


@dataclass
class Problems:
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


@dataclass
class Findings:
    """What the tools reported in one output."""

    tests: Summary | None = None
    by_name: ByName = field(default_factory=dict)  # the tests, where their runner names them
    files: dict[str, str] = field(default_factory=dict)  # this and the next are as in `Tested`
    skips: dict[str, str] = field(default_factory=dict)
    problems: list[Problems] = field(default_factory=list)
    coverage: Coverage | None = None
    failure_line: str | None = None  # a runner's line that reports a failure without counting it
    uncounted: bool = False  # a runner ran tests in a mode that prints no count
    missing: str | None = None  # a line that says that a tool is not installed
    crash: str | None = None  # a line that says that some other program could not run
    failing: set[str] = field(default_factory=set)  # some files with problems, as "file NAME"
    line_without_count: str = ""  # a runner's last line whose number is a time or a percentage

    @property
    def shows_tests(self) -> bool:
        return self.tests is not None or self.uncounted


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
    """The reports that count in one stream of lines."""

    def __init__(self) -> None:
        self.at = 0  # where the current line starts
        self.unconfirmed: Summary | None = None
        self.counted_at = -1  # where the last line starts that a linter has claimed as its total
        self.coverage: Coverage | None = None
        self._openings: deque[Opening] = deque(maxlen=MAX_OPENINGS)
        self.entries: list[tuple[int, Summary]] = []  # each with its place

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
        entries = self.entries
        if since is not None:
            while entries and entries[-1][0] > since:
                entries.pop()
            while self._openings and self._openings[-1].at > since:
                self._openings.pop()
        entries.append((self.at, summary))
        if len(entries) > MAX_ENTRIES:
            older = entries[: MAX_ENTRIES // 2]
            entries[: len(older)] = [(older[-1][0], added(summary for _, summary in older))]


@dataclass(eq=False)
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

    A rule with no method only shows in `Tool.seen` and `Tool.previous`.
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
    """Reads one tool's lines, in one stream."""

    name: str
    programs: str | None = None  # a pattern for how a command calls it, if not by its name
    exemptions: Exemptions | None = None

    def __init__(self, tally: Tally, findings: Findings) -> None:
        self.tally = tally
        self.findings = findings
        self.by_name: ByName = {}  # these count only if a summary of this tool does
        self.previous: LineRule | None = None  # the rule that took the line just above, if that was this tool's
        self._previous_end = 0
        self.reset()

    def reset(self) -> None:
        """Forget the run that was being read."""
        self.seen: Counter[LineRule] = Counter()  # how many of its lines each rule has taken
        self.counts: Counter[str] = Counter()  # by the tool's own words
        self.since: int | None = None  # where it began

    def take(self, rule: LineRule, line: Line, offset: int) -> None:
        self.tally.at = offset + line.start()
        if self._previous_end != self.tally.at and not line["label"]:
            self.previous = None
        if rule.method:
            rule.method(self, line)
        self.seen[rule] += 1
        self.previous, self._previous_end = rule, offset + line.end()

    def finish(self) -> None:
        """Report what is left when the output ends."""

    def is_missing(self, line: Line) -> None:
        self.findings.missing = line[0].strip()


class Runner(Tool):
    """A test runner."""

    asks_for_names: str | None = None  # the flags that make it name each test

    def begin(self, line: Line) -> None:
        """The run begins at this line, unless it has begun already."""
        if self.since is None:
            self.since = self.tally.at

    def begin_anew(self, line: Line) -> None:
        self.reset()
        self.begin(line)

    def open(self, line: Line) -> None:
        """A run begins at this line, and one of its tests may start another."""
        self.tally.open(self.name)

    def count(self, line: Line) -> None:
        """Note the line's number `n` of `what`."""
        self.counts[line["what"]] = int(line["n"])

    def note(self, test: str, verdict: Verdict) -> None:
        if test and len(self.by_name) <= MOST_BY_NAME:
            self.by_name[test] = worst(verdict, self.by_name.get(test, verdict))

    def report(self, summary: Summary, *, is_confirmed: bool = True) -> None:
        """End the run with this summary, unless that is unconfirmed."""
        if is_confirmed:
            self.tally.add(summary, self.since)
            self.reset()
        else:
            self.tally.unconfirmed = summary

    def ran_nothing(self, line: Line) -> None:
        self.tally.add(self.summary())

    def summary(
        self, passed: int = 0, failed: int = 0, skipped: int = 0, extra_failures: int = 0, unloaded: int = 0
    ) -> Summary:
        """A summary in this runner's name. With no counts it says that no test could be run."""
        return Summary(self.name, max(passed, 0), failed, skipped, min(extra_failures, failed), unloaded)

    def summary_of(
        self, found: Counter[str], *, total: int | None = None, extra_failures: int = 0, unloaded: int = 0
    ) -> Summary:
        """The same, from counts in the runner's words. Of a `total`, all the others have passed."""
        passed, failed, skipped = (sum(found[word] for word in words) for words in _WORDS.values())
        if total is not None:
            passed = total - failed - skipped
        return self.summary(passed, failed, skipped, extra_failures, unloaded)


class Linter(Tool):
    """A linter or a type checker. Where it prints no total, the problems that it listed are counted."""

    listed = 0  # errors since its last total

    @cached_property
    def problems(self) -> Problems:
        """Its report, which joins the findings at the first use."""
        self.findings.problems.append(Problems(self.name))
        return self.findings.problems[-1]

    def note_file(self, line: Line) -> None:
        """Note that the line's `file` has a problem. If it has the group `fault`, that kept the tool from checking."""
        if line["file"] and len(self.findings.failing) < MAX_FAILING:
            self.findings.failing.add(f"file {line['file'].rpartition('/')[2]}"[:200])
        if line.groupdict().get("fault"):
            self.gave_up(line)

    def list_error(self, line: Line) -> None:
        self.listed += 1
        self.note_file(line)

    def read_total(self, line: Line) -> None:
        """Take the line's `errors` and `warnings`. With neither, it says that all is clean."""
        found = line.groupdict()
        self.total(int(found.get("errors") or 0), int(found.get("warnings") or 0))

    def total(self, errors: int, warnings: int = 0) -> None:
        """Add the total that the tool printed for one run, in place of the errors that it listed."""
        self.problems.errors += errors
        self.problems.warnings += warnings
        self.problems.failed_runs += bool(errors)
        self.listed = 0

    def gave_up(self, line: Line) -> None:
        """Note that the tool could not check everything, so that a low count means nothing."""
        self.problems.fault = line[0].strip(" \n━")

    def finish(self) -> None:
        """Count the listed errors that no total has followed."""
        if self.listed:
            self.total(self.listed)


def counts(text: str, form: str = rf"\b(?P<n>{N}) (?P<what>[a-z]+(?: [a-z]+)?)") -> Counter[str]:
    """`2 failed, 1 error | 3 timed out` by word, in lower case and with any plural s removed."""
    found: Counter[str] = Counter()
    for count in re.finditer(form, text):
        found[count["what"].lower().removesuffix("s")] += int(count["n"])
    return found


def note_name(names: set[int], name: str) -> None:
    """Add the hash of a test's name to a set, unless that is full."""
    if len(names) < MAX_NAMES:
        names.add(hash(name))
