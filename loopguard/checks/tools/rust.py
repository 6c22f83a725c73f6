"""The test runners of Rust."""

from loopguard.checks.tools.base import Line, N, Tool, counts, on


class Cargo(Tool):
    """`cargo test`: `test result: FAILED. 2 passed; 1 failed; 1 ignored`, once for each test binary and for doc tests.

    A binary that crashes prints no result: the passes seen until then count, with one failure.
    """

    name = "cargo"
    _passes: int | None = None

    @on("running ", rf"running (?P<n>{N}) tests?")
    def _running(self, line: Line) -> None:
        self.tally.open(self.name, int(line["n"]))
        self._passes = 0

    @on(" ... ok", r"test .* \.\.\. ok")
    def _pass(self, line: Line) -> None:
        if self._passes is not None:
            self._passes += 1

    @on(" ... FAILED", r"test (?:\w++::)*+(?P<test>\w++) \.\.\. FAILED")
    def _failed(self, line: Line) -> None:
        self.tally.note_failing("test", line["test"])

    @on("test result: ", r"test result: (?:ok|FAILED)\. (?P<counts>\d.{1,200})")
    def _result(self, line: Line) -> None:
        found = counts(line["counts"])
        summary = self.summary(found["passed"], found["failed"], found["ignored"])
        self.tally.close(summary, total=summary.run + summary.skipped + found["measured"])
        self._passes = None

    @on("error: test failed", r"error: test failed, to rerun .*")
    def _failure(self, line: Line) -> None:
        if self._passes is not None:
            self.tally.close(self.summary(self._passes, 1))
            self._passes = None

    @on("could not compile", r"error: could not compile `[^`\n]*+` \([^)\n]*test[^)\n]*\).*")
    def _unbuilt(self, line: Line) -> None:
        self.tally.unconfirmed = self.summary(unloaded=1)


class Nextest(Tool):
    """`cargo nextest run`: `Summary [ 0.012s] 5 tests run: 3 passed, 2 failed, 1 skipped`.

    Whatever ran and did not pass has failed, be it by time-out, signal or leak.
    """

    name = "nextest"

    @on(" across ", rf" *+Starting {N} tests? across {N} binar.*")
    def _starting(self, line: Line) -> None:
        self.tally.open(self.name)

    @on("Summary [", rf" *+Summary \[ *[\d.]+s\] (?P<ran>{N})(?:/{N})? tests? run: (?P<counts>.{{1,300}})")
    def _summary(self, line: Line) -> None:
        found = counts(line["counts"])
        failed = max(int(line["ran"]) - found["passed"], 0)
        self.tally.close(self.summary(found["passed"], failed, found["skipped"]))
