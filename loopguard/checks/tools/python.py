"""The test runners of Python."""

from collections import Counter

from loopguard.checks.names import joined
from loopguard.checks.tools.base import MAX_NAMES, Line, N, Opening, Runner, counts, note_name, on

_OUTCOME = r"(?:passed|failed|skipped|deselected|xfailed|xpassed|warnings?|errors?|rerun|subtests \w+)"
_COUNTS = rf"no tests ran|{N} {_OUTCOME}(?:, {N} [a-z]+(?: [a-z]+)?){{0,15}}"
_INTERRUPTED = rf"!+ Interrupted: {N} errors? during collection !+"


class Pytest(Runner):
    """pytest: `2 failed, 3 passed, 1 skipped in 0.08s`, or the same counts on a line each with pytest-sugar.

    It is read quiet or not, and with xdist, reruns and subtests. `-qq` prints no count.
    """

    name = "pytest"
    asks_for_names = '--junitxml="$LOOPGUARD_JUNIT"'

    _unloaded = on("_ ERROR ", r"_+ ERROR collecting .*")
    _teardown = on("_ ERROR ", r"_+ ERROR at teardown of .*")
    _subtest = on("SUBFAIL", r"SUBFAIL(?:ED)?[\[( ].*")

    def reset(self) -> None:
        super().reset()
        self._opening: Opening | None = None
        self._quiet_marks: int | None = None  # under -q nothing announces the tests, but each prints a mark

    def _open(self) -> None:
        self._close_results()
        self.reset()
        self._opening = self.tally.open(self.name)

    @on("est session starts", r"=+ test session starts =+|Test session starts \(platform: .*")
    def _header(self, line: Line) -> None:
        self._open()

    @on(
        " item",
        rf"(?:collecting \.\.\. )?collected (?P<n>{N}) items?(?P<rest> / .*)?|{N} workers? \[(?P<x>{N}) items?\]",
    )
    def _collected(self, line: Line) -> None:
        if self._opening:
            rest = counts(line["rest"] or "")
            found = int(line["n"] or line["x"])
            self._opening.expected = found - rest["deselected"] + rest["error"] + rest["skipped"]

    @on("%]", r"(?P<file>\S++ )?(?P<marks>[.FEsxXRu,y-]++) ++\[ *(?P<percent>\d+)%\]")
    def _progress(self, line: Line) -> None:
        self.findings.line_without_count = line[0].strip()
        self.findings.uncounted |= line["percent"] == "100"
        if line["file"]:
            return
        if self._opening is None:
            self._open()
            self._quiet_marks = 0
        if self._opening and self._quiet_marks is not None:
            self._quiet_marks += sum(map(line["marks"].count, ".FEsxX"))
            self._opening.expected = self._quiet_marks - self.seen[self._teardown]
            if line["percent"] == "100":
                self._quiet_marks = None

    @on((" FAILURES =", " ERRORS =", "during collection"), rf"=+ (?:FAILURES|ERRORS) =+|{_INTERRUPTED}")
    def _report(self, line: Line) -> None:
        if self._opening is None:
            self._open()

    _interruption = on("during collection", _INTERRUPTED)

    @on(" in ", rf"(?:=+ )?(?P<counts>{_COUNTS}) in [\d.]+(?:s| seconds)(?: \([\w:, ]+\))?(?: =+)?")
    def _summary(self, line: Line) -> None:
        self._close(counts(line["counts"]))

    @on("Results (", r"Results \([\d.]+s(?: \([\w:, ]+\))?\):")
    def _results_begin(self, line: Line) -> None:
        self._close_results()

    @on(("passed", "failed", "skipped", "error"), rf" {{1,8}}+(?P<counts>{N} {_OUTCOME})")
    def _result(self, line: Line) -> None:
        if self.seen[self._results_begin]:
            self.counts |= counts(line["counts"])

    def finish(self) -> None:
        """A session that printed its header, and so is not quiet, but no summary counts as one in which no test ran."""
        self._close_results()
        if self.seen[self._header] and not self.tally.unconfirmed:
            self.tally.unconfirmed = self.summary()
        if self.seen[self._report]:
            self.findings.failure_line = "pytest reports failures"

    def _close_results(self) -> None:
        """pytest-sugar's counts have no last line."""
        if self.seen[self._results_begin]:
            self._close(self.counts)

    def _close(self, found: Counter[str]) -> None:
        unloaded, extra_failures = self.seen[self._unloaded], self.seen[self._teardown] + self.seen[self._subtest]
        summary = self.summary_of(found, extra_failures=extra_failures, unloaded=unloaded)
        total = summary.run + summary.skipped
        if self.seen[self._interruption] or (unloaded and not summary.passed and summary.failed <= unloaded):
            summary = self.summary(unloaded=max(unloaded, 1))
        self.tally.close(summary, total=total)
        self._opening, self.counts = None, Counter()
        del self.seen[self._header], self.seen[self._report], self.seen[self._results_begin]


class Unittest(Runner):
    """unittest, and Django's runner: `Ran 5 tests in 0.001s`, then `FAILED (failures=2, skipped=1)`.

    The summary counts each failed subtest, so failed tests are counted from the headings of their reports.
    """

    name = "unittest"
    asks_for_names = "-v"
    _latest = ""  # the test that began last

    _double_rule = on("=" * 70, "={70}")
    _rule = on("-" * 70, r"[.FEsxu]*+-{70}")

    def reset(self) -> None:
        super().reset()
        self._ran: int | None = None
        self._is_confirmed = False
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

    # A test's own output may come before its verdict. So it has passed, unless a later line says otherwise.
    @on(" (", r"(?P<method>test\w*+) \((?P<where>[\w.]++)\)(?: \.\.\..*)?")
    def _begin(self, line: Line) -> None:
        if "_FailedTest" not in line["where"]:
            self._latest = _unittest_name(line["method"], line["where"])
            self.note(self._latest, "passed")

    @on(("skipped ", "expected failure"), r"(?!setUp|\s)(?:.* \.\.\. )?(?:skipped ['\"].*|expected failure)")
    def _skip(self, line: Line) -> None:
        if self._latest:
            self.note(self._latest, "skipped")

    @on(("FAIL: ", "ERROR: "), r"(?:FAIL|ERROR): (?P<test>(?P<method>\S++)(?: \((?P<where>[^)\n]*+)\))?).*")
    def _heading(self, line: Line) -> None:
        if self.previous is not self._double_rule:
            return
        self.begin(line)
        self._headings += 1
        if line["method"] in ("setUpClass", "setUpModule", "tearDownClass", "tearDownModule"):
            self._fixtures += 1
        else:
            self._unloaded += "loader._FailedTest" in line["test"]
            note_name(self._failing, line["test"])
            if (name := _unittest_name(line["method"], line["where"] or "")) in self.by_name:
                self.note(name, "failed")

    @on("Ran ", rf"Ran (?P<n>{N}) tests? in [\d.]+s")
    def _total(self, line: Line) -> None:
        self._ran = int(line["n"])
        self._is_confirmed = self.previous is self._rule

    @on(("OK", "FAILED", "NO TESTS RAN"), r"(?:OK|FAILED|NO TESTS RAN)(?: \((?P<counts>[a-z =,\d]{1,200})\))?")
    def _verdict(self, line: Line) -> None:
        ran, self._ran = self._ran, None
        if ran is None:
            return
        found = counts(line["counts"] or "", rf"(?P<what>[a-z]+)[a-z ]*=(?P<n>{N})")
        reports = found["failure"] + found["error"]
        if self._is_confirmed and not reports and self._headings:
            return  # printed by a failing test, inside its report
        listed = self._headings == reports and len(self._failing) < MAX_NAMES
        failed = len(self._failing) if listed else min(reports, ran)
        marked = found["expected"] + found["unexpected"]  # failures and successes
        passed = max(ran - failed - marked - found["skipped"], min(self._seen_passing, ran - failed - marked))
        fixtures = self._fixtures if listed else 0
        summary = self.summary(passed, failed + fixtures, found["skipped"] + marked, fixtures)
        if ran == self._unloaded and (reports or not summary.skipped):
            summary = self.summary()
        self.report(summary._replace(unloaded=self._unloaded), is_confirmed=self._is_confirmed)


def _unittest_name(method: str, where: str) -> str:
    return joined(where.removesuffix(f".{method}"), method)
