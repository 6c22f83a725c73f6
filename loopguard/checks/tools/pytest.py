"""pytest: `2 failed, 3 passed, 1 skipped in 0.08s`, or the same counts on a line each with pytest-sugar."""

from collections import Counter

from loopguard.checks.tools.base import Line, N, Tool, counts, on
from loopguard.checks.tools.tally import Opening

_OUTCOME = r"(?:passed|failed|skipped|deselected|xfailed|xpassed|warnings?|errors?|rerun|subtests \w+)"
_COUNTS = rf"no tests ran|{N} {_OUTCOME}(?:, {N} [a-z]+(?: [a-z]+)?){{0,15}}"


class Pytest(Tool):
    """Quiet or not, with xdist, reruns and subtests. `-qq` prints no count."""

    name = "pytest"
    _opening: Opening | None = None
    _quiet_marks: int | None = None  # under -q nothing announces the tests, but each prints a mark
    _inside_report = False
    _failed_without_count = False
    _has_header = False  # so it is not quiet, and owes a summary
    _results: Counter[str] | None = None  # pytest-sugar's, so far

    def reset(self) -> None:
        """Forget the errors that were listed."""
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
        if self._opening and not self._opening.settled:
            rest = counts(line["rest"] or "")
            found = int(line["n"] or line["x"])
            self._opening.expected = found - rest["deselected"] + rest["error"] + rest["skipped"]

    @on("%]", r"(?P<file>\S++ )?(?P<marks>[.FEsxXRu,y-]++) ++\[ *(?P<percent>\d+)%\]")
    def _progress(self, line: Line) -> None:
        self.tally.countless = True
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

    @on(("FAILED ", "ERROR "), r"(?:FAILED|ERROR) [^\s:]++(?:::\w++)*?::(?P<test>\w++)(?:[\[ ].*)?")
    def _failed(self, line: Line) -> None:
        self.tally.blame("test", line["test"])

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
        """A session that began and never summed up has shown no test to pass."""
        self._close_results()
        if self._has_header and not self.tally.lone:
            self.tally.lone = self.summary()
        if self._failed_without_count:
            self.tally.failure = "pytest reports failures"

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
