"""`bats --pretty`: `6 tests, 2 failures, 1 skipped`. Its other format is TAP."""

from loopguard.checks.tools.base import Line, N, Tool, counts, on


class Bats(Tool):
    """A test that timed out, or that never ran, has failed."""

    name = "bats"

    @on(
        " failure",
        rf"(?P<counts>{N} tests?, {N} failures?(?:, {N} (?:skipped|timed out|not run))*)(?: in {N} seconds?)?",
    )
    def _summary(self, line: Line) -> None:
        found = counts(line["counts"])
        failed = found["failure"] + found["timed out"] + found["not run"]
        self.tally.add(self.summary(found["test"] - failed - found["skipped"], failed, found["skipped"]))
