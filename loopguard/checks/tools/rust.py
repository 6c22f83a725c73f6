"""The test runners of Rust."""

from loopguard.checks.tools.base import Line, N, Tool, counts, on


class Cargo(Tool):
    """`cargo test`: `test result: FAILED. 2 passed; 1 failed; 1 ignored`, once for each test binary and for doc tests.

    A binary that crashes prints no result: the passes seen until then count, with one failure.
    """

    name = "cargo"
    asks_for_names = "-- --format pretty"
    _passes: int | None = None
    _is_in_report = False  # which quotes the failed tests' output

    @on("running ", rf"running (?P<n>{N}) tests?")
    def _running(self, line: Line) -> None:
        self.tally.open(self.name, int(line["n"]))
        self._passes = 0

    # Under `--nocapture` a test's own output stands in the place of its verdict.
    @on(
        " ... ",
        r"test (?P<test>.{1,500}?)(?: \(line \d+\))?(?: - should panic| - compile(?: fail)?)? \.\.\.(?P<rest>.*)",
    )
    def _test(self, line: Line) -> None:
        if self._passes is None or self._is_in_report:
            return
        verdict = line["rest"].strip()
        self._passes += verdict == "ok"
        if verdict.startswith("ignored"):
            self.note(line["test"], "skipped")
        else:
            self.note(line["test"], "failed" if verdict == "FAILED" else "passed")

    @on("failures:", r"failures:")
    def _report(self, line: Line) -> None:
        self._is_in_report = True

    @on("test result: ", r"test result: (?:ok|FAILED)\. (?P<counts>\d.{1,200})")
    def _result(self, line: Line) -> None:
        found = counts(line["counts"])
        summary = self.summary(found["passed"], found["failed"], found["ignored"])
        self.tally.close(summary, total=summary.run + summary.skipped + found["measured"])
        self._passes, self._is_in_report = None, False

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
