"""unittest, and Django's runner: `Ran 5 tests in 0.001s`, then `FAILED (failures=2, skipped=1)`."""

import re
from collections import Counter

from loopguard.checks.tools.base import MAX_NAMES, Line, N, Tool, note_name, on


class Unittest(Tool):
    """The summary counts each failed subtest, so failed tests are counted from the headings of their reports."""

    name = "unittest"

    def reset(self) -> None:
        """Forget the run that was being read."""
        self._ran: int | None = None
        self._framed = False
        self._since: int | None = None
        self._failing: set[int] = set()
        self._headings = self._fixtures = self._unloaded = self._seen_passing = 0

    # Python 3.12.1 leaves skipped tests out of `Ran`, as every version does with a class that skips in its set-up.
    # The passes that were seen put that right.
    @on(("s.", ".s", "Fs", "sF", "Es", "sE", "xs", "sx"), r"(?P<marks>[.FEsxu]++)")
    def _marks(self, line: Line) -> None:
        if "s" in line["marks"] and len(set(line["marks"]) - {"u"}) > 1:
            self._seen_passing = line["marks"].count(".")

    @on(" ... ok", r"\S.* \.\.\. ok")
    def _pass(self, line: Line) -> None:
        self._seen_passing += 1

    @on("=" * 70, "={70}")
    def _double_rule(self, line: Line) -> None:
        pass

    @on(("FAIL: ", "ERROR: "), r"(?:FAIL|ERROR): (?P<test>(?P<method>\S++)(?: \([^)\n]*+\))?).*")
    def _heading(self, line: Line) -> None:
        if self.previous != "_double_rule":
            return
        if self._since is None:
            self._since = self.tally.at
        self._headings += 1
        if line["method"] in ("setUpClass", "setUpModule", "tearDownClass", "tearDownModule"):
            self._fixtures += 1
        else:
            self._unloaded += "loader._FailedTest" in line["test"]
            note_name(self._failing, line["test"])
            self.tally.blame("test", line["method"])

    @on("-" * 70, r"[.FEsxu]*+-{70}")
    def _rule(self, line: Line) -> None:
        pass

    @on("Ran ", rf"Ran (?P<n>{N}) tests? in [\d.]+s")
    def _total(self, line: Line) -> None:
        self._ran = int(line["n"])
        self._framed = self.previous == "_rule"

    @on(("OK", "FAILED", "NO TESTS RAN"), r"(?:OK|FAILED|NO TESTS RAN)(?: \((?P<counts>[a-z =,\d]{1,200})\))?")
    def _verdict(self, line: Line) -> None:
        ran, self._ran = self._ran, None
        if ran is None:
            return
        found = Counter({word: int(n) for word, n in re.findall(rf"([a-z][a-z ]*)=({N})", line["counts"] or "")})
        reports = found["failures"] + found["errors"]
        if self._framed and not reports and self._headings:
            return  # printed by a failing test, inside its report
        listed = self._headings == reports and len(self._failing) < MAX_NAMES
        failed = len(self._failing) if listed else min(reports, ran)
        marked = found["expected failures"] + found["unexpected successes"]
        passed = max(ran - failed - marked - found["skipped"], min(self._seen_passing, ran - failed - marked))
        fixtures = self._fixtures if listed else 0
        summary = self.summary(passed, failed + fixtures, found["skipped"] + marked, fixtures)
        if ran == self._unloaded and (reports or not summary.skipped):
            summary = self.summary()
        summary = summary._replace(unloaded=self._unloaded)
        if self._framed:
            self.tally.add(summary, self._since)
            self.reset()
        else:
            self.tally.lone = summary
