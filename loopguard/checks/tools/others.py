"""The test runners of C and PHP."""

import re

from loopguard.checks.tools.base import Line, N, Tool, on


class Ctest(Tool):
    """CTest: `2/5 Test #2: name ....***Failed 0.01 sec` for each test, then `20% tests passed, 4 tests failed …`."""

    name = "ctest"

    def reset(self) -> None:
        self._skipped = self._disabled = 0
        self._since: int | None = None

    @on("Test project ", r"Test project .*")
    def _begin(self, line: Line) -> None:
        self.reset()
        self._since = self.tally.at  # the tests' own output may hold their framework's summary

    @on(" Test ", rf" *+{N}/{N} Test +#{N}: (?P<test>.{{1,300}}?) \.++ *+\**+(?P<status>\S.{{0,80}}) sec")
    def _test(self, line: Line) -> None:
        is_skipped, is_disabled = line["status"].startswith("Skipped"), "(Disabled)" in line["status"]
        self._skipped += is_skipped
        self._disabled += is_disabled
        if is_skipped or is_disabled:
            self.note(line["test"], "skipped")
        else:
            self.note(line["test"], "passed" if line["status"].startswith("Passed") else "failed")

    @on("% tests passed", rf"{N}% tests passed(?:, (?P<failed>{N}) tests? failed)? out of (?P<all>{N})")
    def _total(self, line: Line) -> None:
        failed = int(line["failed"] or 0)
        passed = int(line["all"]) - failed - self._skipped
        self.tally.add(self.summary(passed, failed, self._skipped + self._disabled), self._since)
        self.reset()

    @on("No tests were found", r"No tests were found!!!")
    def _nothing(self, line: Line) -> None:
        self.tally.add(self.summary())


class Phpunit(Tool):
    """PHPUnit: `OK (5 tests, 5 assertions)`, or `Tests: 5, Assertions: 5, Failures: 4.`"""

    name = "phpunit"
    asks_for_names = '--log-junit "$LOOPGUARD_JUNIT"'

    @on("OK (", rf"OK \((?P<n>{N}) tests?, {N} assertions?\)")
    def _ok(self, line: Line) -> None:
        self.tally.add(self.summary(int(line["n"])))

    @on("Assertions: ", rf"Tests: (?P<n>{N}), Assertions: {N}(?P<counts>(?:, [A-Za-z ]{{1,40}}: {N}){{0,12}})\.")
    def _counts(self, line: Line) -> None:
        found = {word: int(n) for word, n in re.findall(rf", (\w+): ({N})", line["counts"])}
        failed = found.get("Failures", 0) + found.get("Errors", 0)
        skipped = found.get("Skipped", 0) + found.get("Incomplete", 0)
        self.tally.add(self.summary(int(line["n"]) - failed - skipped, failed, skipped))

    @on("No tests executed", r"No tests executed!")
    def _nothing(self, line: Line) -> None:
        self.tally.add(self.summary())
