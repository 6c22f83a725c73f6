"""`cargo nextest run`: `Summary [ 0.012s] 5 tests run: 3 passed, 2 failed, 1 skipped`."""

from loopguard.checks.tools.base import Line, N, Tool, counts, on


class Nextest(Tool):
    """Whatever ran and did not pass has failed, be it by time-out, signal or leak."""

    name = "nextest"

    @on(" across ", rf" *+Starting {N} tests? across {N} binar.*")
    def _starting(self, line: Line) -> None:
        self.tally.open(self.name)

    @on("Summary [", rf" *+Summary \[ *[\d.]+s\] (?P<ran>{N})(?:/{N})? tests? run: (?P<counts>.{{1,300}})")
    def _summary(self, line: Line) -> None:
        found = counts(line["counts"])
        failed = max(int(line["ran"]) - found["passed"], 0)
        self.tally.close(self.summary(found["passed"], failed, found["skipped"]))
