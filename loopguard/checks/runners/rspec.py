"""RSpec: `6 examples, 2 failures, 1 pending`."""

from loopguard.checks.runners.base import Line, N, Runner, counts, on
from loopguard.checks.summary import Summary

_COUNTS = rf"(?P<counts>{N} examples?, {N} failures?(?:, {N} pending)?(?:, {N} errors? occurred outside of examples)?)"


class Rspec(Runner):
    """The progress, documentation and JSON formats."""

    name = "rspec"

    @on("Finished in ", r"Finished in .{1,60} seconds?(?: \(files took .{1,60} to load\))?")
    def _finished(self, line: Line) -> None:
        pass

    @on(" example", _COUNTS)
    def _examples(self, line: Line) -> None:
        self.ledger.close(self._read(line), framed=self.previous == "_finished")

    @on('"summary_line"', rf'.*"summary_line":"{_COUNTS}"\}}')
    def _json(self, line: Line) -> None:
        self.ledger.add(self._read(line))

    def _read(self, line: Line) -> Summary:
        found = counts(line["counts"])
        outside = found["error occurred"] + found["errors occurred"] if found["example"] else 0
        passed = found["example"] - found["failure"] - found["pending"]
        return self.summary(passed, found["failure"] + outside, found["pending"], outside)
