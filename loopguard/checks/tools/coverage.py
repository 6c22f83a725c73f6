"""Coverage reports."""

import re

from loopguard.checks.tools.base import MAX_NAMES, PERCENT, WITH_JAVASCRIPT, Coverage, Exemptions, Line, N, Tool, on
from loopguard.project.tests import PYTHON

_GO_PACKAGE = r"(?:ok  |FAIL)?\t(?P<package>\S++)\t"
_GO_SHARE = rf"coverage: (?P<percent>{PERCENT})% of statements"


def _read_share(tool: Tool, line: Line) -> None:
    tool.tally.coverage = Coverage(tool.name, float(line["percent"]))


class CoveragePy(Tool):
    """coverage.py and pytest-cov: `TOTAL  6  3  50%`, as text or markdown. The last report counts."""

    name = "coverage.py"
    exemptions = Exemptions(
        PYTHON, r"(?i:# *pragma:? *no *(?:cover|branch))", None, r"\.coveragerc", r"tool\.coverage|coverage:"
    )

    @on("TOTAL", rf"[ |*]*+TOTAL(?P<counts>(?:[ |*]++{N}){{2,4}})[ |*]++(?P<percent>{PERCENT})%[ |*]*")
    def _total(self, line: Line) -> None:
        statements, missed, *branches = map(int, re.findall(N, line["counts"]))
        exact = 100 * (statements - missed) / statements if statements and not branches else None
        if statements:  # with nothing measured it says 100%
            self.tally.coverage = Coverage(self.name, float(line["percent"]), exact)

    @on(("FAIL Required", "Coverage failure"), r"FAIL Required test coverage .*|Coverage failure: total of .*")
    def _too_low(self, line: Line) -> None:
        self.findings.failure_line = f"coverage.py reports `{line[0].strip()}`"


class Istanbul(Tool):
    """Istanbul, in nyc, c8, Jest and Vitest: `All files |  50 | ...`, or `Statements : 50% ( 3/6 )`.

    The share of statements, in the last report.
    """

    name = "istanbul"
    exemptions = Exemptions(
        WITH_JAVASCRIPT,
        r"(?:istanbul|[cv]8) ignore (?!file)",
        r"(?:istanbul|[cv]8) ignore file",
        r"\.(?:nyc|c8)rc(?:\.\w+)?|(?:nyc|jest|vitest)\.config\.\w+",
    )

    _table = on("All files", rf"All files *+\| *+(?P<percent>{PERCENT}) \|.*", _read_share)
    _summary = on("Statements   :", rf"Statements +: (?P<percent>{PERCENT})% \( {N}/[1-9]\d* \).*", _read_share)


class NodeCover(Tool):
    """`node --test --experimental-test-coverage`: `# all files | 50.00 | ...`. The share of lines."""

    name = "node coverage"
    exemptions = Exemptions(WITH_JAVASCRIPT, r"node:coverage ignore", r"node:coverage disable", r"node\.config\.json")

    _table = on(" all files", rf"[#ℹ] all files *+\| *+(?P<percent>{PERCENT}) \|.*", _read_share)


class GoCover(Tool):
    """Go's coverage: `coverage: 50.0% of statements` for each package, and the total of `go tool cover -func`.

    Go does not say how large a package is, so without a total the packages weigh the same.
    """

    name = "go cover"

    def reset(self) -> None:
        super().reset()
        self._packages: dict[str, str] = {}  # their shares

    @on("coverage: ", rf"{_GO_SHARE}.*")
    def _own_line(self, line: Line) -> None:
        self._packages[""] = line["percent"]  # its package is named on a later line

    def _note(self, line: Line) -> None:
        above = self._packages.pop("", None)
        if (percent := line["percent"] or above) and len(self._packages) < MAX_NAMES:
            self._packages[line["package"]] = percent

    _package = on(("ok  \t", "FAIL\t", "coverage: "), rf"{_GO_PACKAGE}(?:.*?{_GO_SHARE})?.*", _note)
    _event = on('"Output":"coverage: ', rf'\{{.*?"Package":"(?P<package>[^"\n]++)","Output":"{_GO_SHARE}.*', _note)
    _total = on("(statements)", rf"total:\t++\(statements\)\t++(?P<percent>{PERCENT})%", _read_share)

    def finish(self) -> None:
        shares = list(map(float, self._packages.values()))
        if shares and not self.seen[self._total]:
            mean = sum(shares) / len(shares)
            self.tally.coverage = Coverage(self.name, round(mean, 1), mean, min(shares))
