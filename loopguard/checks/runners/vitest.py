"""Vitest: `Tests  2 failed | 3 passed | 1 skipped (6)`."""

from loopguard.checks.runners.base import Line, N, Runner, counts, on


class Vitest(Runner):
    """A test file that fails to load is one failure."""

    name = "vitest"
    _failed_files = 0

    @on((" RUN  v", " DEV  v"), r" (?:RUN|DEV)  v\d.*")
    def _banner(self, line: Line) -> None:
        self.ledger.open(self.name)

    @on("Test Files ", r" *+Test Files +(?P<counts>.{1,200})")
    def _files(self, line: Line) -> None:
        self._failed_files = counts(line["counts"])["failed"]

    @on("Tests ", rf" *+Tests +(?P<counts>no tests|{N} [a-z ]+(?:\| {N} [a-z ]+){{0,6}}\({N}\))")
    def _tests(self, line: Line) -> None:
        found = counts(line["counts"])
        framed = self.previous == "_files"
        failed = max(found["failed"], self._failed_files if framed and found.total() else 0)
        skipped = found["skipped"] + found["todo"] + found["expected fail"]
        self.ledger.close(self.summary(found["passed"], failed, skipped), framed=framed)

    @on("No test files found", r"No test files found, exiting with code \d")
    def _nothing(self, line: Line) -> None:
        self.ledger.close(self.summary())
