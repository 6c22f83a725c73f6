"""The test runner of Ruby."""

from loopguard.checks.findings import Summary
from loopguard.checks.tools.base import Line, N, Tool, counts, on

_COUNTS = rf"(?P<counts>{N} examples?, {N} failures?(?:, {N} pending)?(?:, {N} errors? occurred outside of examples)?)"


class Rspec(Tool):
    """RSpec: `6 examples, 2 failures, 1 pending`, in the progress, documentation and JSON formats."""

    name = "rspec"
    asks_for_names = '--format progress --format json --out "$LOOPGUARD_JUNIT"'

    @on("Finished in ", r"Finished in .{1,60} seconds?(?: \(files took .{1,60} to load\))?")
    def _finished(self, line: Line) -> None:
        pass

    @on(" example", _COUNTS)
    def _examples(self, line: Line) -> None:
        self.tally.close(self._read(line), is_confirmed=self.previous == "_finished")

    @on('"summary_line"', rf'.*"summary_line":"{_COUNTS}"\}}')
    def _json(self, line: Line) -> None:
        self.tally.add(self._read(line))

    def _read(self, line: Line) -> Summary:
        found = counts(line["counts"])
        outside = found["error occurred"] + found["errors occurred"]
        if not found["example"]:
            return self.summary(unloaded=outside)
        passed = found["example"] - found["failure"] - found["pending"]
        return self.summary(passed, found["failure"] + outside, found["pending"], outside, unloaded=outside)
