"""Jest: `Tests: 2 failed, 1 skipped, 3 passed, 6 total`, and the JSON report, which Vitest prints too."""

import re

from loopguard.checks.tools.base import Line, N, Tool, counts, on


class Jest(Tool):
    """A test file that fails to load is one failure."""

    name = "jest"
    _reported = False

    def reset(self) -> None:
        """Forget the run that was being read."""
        self._failed_files = 0
        self._since: int | None = None

    # On a terminal the counts are drawn again and again, under the files that still run.
    @on(" RUNS ", r" RUNS  .*")
    def _running(self, line: Line) -> None:
        if self._since is None:
            self._since = self.tally.at

    @on("● ", r"  ● (?:.* › )?(?P<test>.{1,150})")
    def _failed(self, line: Line) -> None:
        self.tally.blame("test", line["test"].strip())

    @on("Ran all test suites", r"Ran all test suites.*")
    def _end(self, line: Line) -> None:
        self.reset()

    @on("Test Suites:", r"Test Suites: +(?P<counts>.{1,200} total)")
    def _files(self, line: Line) -> None:
        self._failed_files = counts(line["counts"])["failed"]

    @on("Tests:", rf"Tests: +(?P<counts>(?:{N} [a-z]+, ){{0,6}}{N} total)")
    def _tests(self, line: Line) -> None:
        found = counts(line["counts"])
        framed = self.previous == "_files"
        failed = max(found["failed"], self._failed_files if framed and found["total"] else 0)
        summary = self.summary(found["passed"], failed, found["skipped"] + found["todo"])
        if framed:
            summary = summary._replace(unloaded=max(self._failed_files - found["failed"], 0))
            self.tally.add(summary, self._since)
            self._reported = True
        else:
            self.tally.lone = summary

    @on("No tests found", r"No tests found, exiting with code \d")
    def _nothing(self, line: Line) -> None:
        self.tally.add(self.summary())

    @on('{"num', r'\{(?P<counts>"num(?:Failed|Total)TestSuites":.{1,600}).*')
    def _json(self, line: Line) -> None:
        if self._reported:  # Jest prints its usual summary as well
            self._reported = False
            return
        found = {name: int(n) for name, n in re.findall(rf'"num(\w+)Tests":({N})', line["counts"])}
        skipped = found.get("Pending", 0) + found.get("Todo", 0)
        failed_files = re.search(rf'"numFailedTestSuites":({N})', line["counts"])
        unloaded = int(failed_files[1]) if failed_files and not found.get("Failed") else 0
        summary = self.summary(found.get("Passed", 0), found.get("Failed", 0), skipped, unloaded=unloaded)
        self.tally.add(summary._replace(runner="vitest") if line["counts"].startswith('"numTotal') else summary)
