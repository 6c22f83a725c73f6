"""Vitest: `Tests  2 failed | 3 passed | 1 skipped (6)`."""

from loopguard.checks.tools.base import Line, N, Tool, counts, on


class Vitest(Tool):
    """A test file that fails to load is one failure."""

    name = "vitest"
    _failed_files = 0

    @on((" RUN  v", " DEV  v"), r" (?:RUN|DEV)  v\d.*")
    def _banner(self, line: Line) -> None:
        self.tally.open(self.name)

    @on(" FAIL ", r" FAIL  .* > (?P<test>.{1,150})")
    def _failed(self, line: Line) -> None:
        self.tally.blame("test", line["test"].strip())

    @on("Test Files ", r" *+Test Files +(?P<counts>.{1,200})")
    def _files(self, line: Line) -> None:
        self._failed_files = counts(line["counts"])["failed"]

    @on("Tests ", rf" *+Tests +(?P<counts>no tests|{N} [a-z ]+(?:\| {N} [a-z ]+){{0,6}}\({N}\))")
    def _tests(self, line: Line) -> None:
        found = counts(line["counts"])
        framed = self.previous == "_files"
        failed = max(found["failed"], self._failed_files if framed and found.total() else 0)
        skipped = found["skipped"] + found["todo"] + found["expected fail"]
        unloaded = max(self._failed_files - found["failed"], 0) if framed else 0
        self.tally.close(self.summary(found["passed"], failed, skipped, unloaded=unloaded), framed=framed)

    @on("Errors ", rf" *+Errors  {N} errors?")
    def _unhandled(self, line: Line) -> None:
        if self.previous == "_tests":
            self.tally.failure = "vitest reports unhandled errors"

    @on("No test files found", r"No test files found, exiting with code \d")
    def _nothing(self, line: Line) -> None:
        self.tally.close(self.summary())
