"""What the tools in a check reported."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from loopguard.checks.names import Verdict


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
