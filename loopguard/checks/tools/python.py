"""The test runners of Python."""

import re
from collections import Counter

from loopguard.checks.names import joined
from loopguard.checks.tools.base import MAX_NAMES, Line, N, Opening, Tool, counts, note_name, on

_OUTCOME = r"(?:passed|failed|skipped|deselected|xfailed|xpassed|warnings?|errors?|rerun|subtests \w+)"
_COUNTS = rf"no tests ran|{N} {_OUTCOME}(?:, {N} [a-z]+(?: [a-z]+)?){{0,15}}"


class Pytest(Tool):
    """pytest: `2 failed, 3 passed, 1 skipped in 0.08s`, or the same counts on a line each with pytest-sugar.

    It is read quiet or not, and with xdist, reruns and subtests. `-qq` prints no count.
    """

    name = "pytest"
    asks_for_names = '--junitxml="$LOOPGUARD_JUNIT"'
    _opening: Opening | None = None
    _quiet_marks: int | None = None  # under -q nothing announces the tests, but each prints a mark
    _inside_report = False
    _failed_without_count = False
    _has_header = False  # a session with a header is not quiet, so a summary must follow
    _results: Counter[str] | None = None  # pytest-sugar's, so far

    def reset(self) -> None:
        self._unloaded = self._teardowns = self._subtests = 0
        self._interrupted = False

    def _open(self) -> None:
        self.reset()
        self._opening = self.tally.open(self.name)
        self._quiet_marks = None

    @on("est session starts", r"=+ test session starts =+|Test session starts \(platform: .*")
    def _header(self, line: Line) -> None:
        self._close_results()
        self._open()
        self._has_header = True

    @on(
        " item",
        rf"(?:collecting \.\.\. )?collected (?P<n>{N}) items?(?P<rest> / .*)?|{N} workers? \[(?P<x>{N}) items?\]",
    )
    def _collected(self, line: Line) -> None:
        if self._opening and not self._opening.has_summary:
            rest = counts(line["rest"] or "")
            found = int(line["n"] or line["x"])
            self._opening.expected = found - rest["deselected"] + rest["error"] + rest["skipped"]

    @on("%]", r"(?P<file>\S++ )?(?P<marks>[.FEsxXRu,y-]++) ++\[ *(?P<percent>\d+)%\]")
    def _progress(self, line: Line) -> None:
        self.tally.line_has_no_count = True
        self.tally.uncounted |= line["percent"] == "100"
        if line["file"]:
            return
        if self._opening is None:
            self._open()
            self._quiet_marks = 0
        if self._opening and self._quiet_marks is not None:
            self._quiet_marks += sum(map(line["marks"].count, ".FEsxX"))
            self._opening.expected = self._quiet_marks - self._teardowns
            if line["percent"] == "100":
                self._quiet_marks = None

    @on((" FAILURES =", " ERRORS ="), r"=+ (?:FAILURES|ERRORS) =+")
    def _report(self, line: Line) -> None:
        if self._opening is None and not self._inside_report:
            self._open()
        self._inside_report = True
        self._failed_without_count = True

    @on("_ ERROR ", r"_+ ERROR (?P<when>collecting|at teardown of) .*")
    def _error(self, line: Line) -> None:
        if line["when"] == "collecting":
            self._unloaded += 1
        else:
            self._teardowns += 1

    @on("SUBFAIL", r"SUBFAIL(?:ED)?[\[( ].*")
    def _subtest(self, line: Line) -> None:
        self._subtests += 1

    @on("during collection", rf"!+ Interrupted: {N} errors? during collection !+")
    def _interruption(self, line: Line) -> None:
        self._interrupted = True
        self._failed_without_count = True

    @on(" in ", rf"(?:=+ )?(?P<counts>{_COUNTS}) in [\d.]+(?:s| seconds)(?: \([\w:, ]+\))?(?: =+)?")
    def _summary(self, line: Line) -> None:
        self._close(counts(line["counts"]))

    @on("Results (", r"Results \([\d.]+s(?: \([\w:, ]+\))?\):")
    def _results_begin(self, line: Line) -> None:
        self._close_results()
        self._results = Counter()

    @on(("passed", "failed", "skipped", "error"), rf" {{1,8}}+(?P<counts>{N} {_OUTCOME})")
    def _result(self, line: Line) -> None:
        if self._results is not None:
            self._results |= counts(line["counts"])

    def finish(self) -> None:
        """A session that printed its header but no summary counts as one in which no test ran."""
        self._close_results()
        if self._has_header and not self.tally.unconfirmed:
            self.tally.unconfirmed = self.summary()
        if self._failed_without_count:
            self.tally.failure_line = "pytest reports failures"

    def _close_results(self) -> None:
        if self._results is not None:
            self._close(self._results)
            self._results = None

    def _close(self, found: Counter[str]) -> None:
        failed = found["failed"] + found["error"]
        skipped = found["skipped"] + found["xfailed"] + found["xpassed"]
        summary = self.summary(found["passed"], failed, skipped, self._teardowns + self._subtests, self._unloaded)
        total = summary.run + skipped
        if self._interrupted or (self._unloaded and not found["passed"] and failed <= self._unloaded):
            summary = self.summary(unloaded=max(self._unloaded, 1))
        self.tally.close(summary, total=total)
        self._opening = None
        self._inside_report = self._has_header = self._failed_without_count = False


class Unittest(Tool):
    """unittest, and Django's runner: `Ran 5 tests in 0.001s`, then `FAILED (failures=2, skipped=1)`.

    The summary counts each failed subtest, so failed tests are counted from the headings of their reports.
    """

    name = "unittest"
    asks_for_names = "-v"
    _latest = ""  # the test that began last

    _double_rule = on("=" * 70, "={70}")
    _rule = on("-" * 70, r"[.FEsxu]*+-{70}")

    def reset(self) -> None:
        self._ran: int | None = None
        self._is_confirmed = False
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
            if (name := _unittest_name(line["method"], line["where"] or "")) in self.tally.by_name[self.name]:
                self.note(name, "failed")

    @on("Ran ", rf"Ran (?P<n>{N}) tests? in [\d.]+s")
    def _total(self, line: Line) -> None:
        self._ran = int(line["n"])
        self._is_confirmed = self.previous == "_rule"

    @on(("OK", "FAILED", "NO TESTS RAN"), r"(?:OK|FAILED|NO TESTS RAN)(?: \((?P<counts>[a-z =,\d]{1,200})\))?")
    def _verdict(self, line: Line) -> None:
        ran, self._ran = self._ran, None
        if ran is None:
            return
        found = Counter({word: int(n) for word, n in re.findall(rf"([a-z][a-z ]*)=({N})", line["counts"] or "")})
        reports = found["failures"] + found["errors"]
        if self._is_confirmed and not reports and self._headings:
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
        if self._is_confirmed:
            self.tally.add(summary, self._since)
            self.reset()
        else:
            self.tally.unconfirmed = summary


def _unittest_name(method: str, where: str) -> str:
    return joined(where.removesuffix(f".{method}"), method)
