"""What a test runner counted."""

from collections.abc import Iterable
from typing import NamedTuple


class Summary(NamedTuple):
    """The counts of one run of tests, or of several added up."""

    runner: str
    passed: int
    failed: int  # errors included; a file or package that did not load is one
    skipped: int  # also expected failures and todos, whatever their outcome
    surplus: int = 0  # those of `failed` that are not tests of their own: subtests, errors in teardown

    @property
    def run(self) -> int:
        """Tests that ran. The surplus is left out, or mending a subtest would look like deleting a test."""
        return self.passed + self.failed - self.surplus


def added(summaries: Iterable[Summary]) -> Summary:
    """The sum of one or more summaries, named after all their runners."""
    runners, *columns = zip(*summaries, strict=True)
    names = dict.fromkeys(name for runner in runners for name in runner.split("+"))
    return Summary("+".join(names), *map(sum, columns))
