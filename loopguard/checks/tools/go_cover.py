"""Go's coverage: `coverage: 50.0% of statements` for each package, and the total of `go tool cover -func`."""

from loopguard.checks.findings import Coverage
from loopguard.checks.tools.base import MAX_NAMES, PERCENT, Line, Tool, on

_SHARE = rf"coverage: (?P<percent>{PERCENT})% of statements"


class GoCover(Tool):
    """Go does not say how large a package is, so without a total the packages weigh the same."""

    name = "go cover"
    unit = "coverage"

    def reset(self) -> None:
        """Forget the packages that were read."""
        self._packages: dict[str, float] = {}
        self._unclaimed: float | None = None  # printed on a line of its own, above its package's
        self._total: float | None = None

    @on("coverage: ", rf"{_SHARE}.*")
    def _own_line(self, line: Line) -> None:
        self._unclaimed = float(line["percent"])

    @on(("ok  \t", "FAIL\t", "coverage: "), rf"(?:ok  |FAIL)?\t(?P<package>\S++)\t(?:.*?{_SHARE})?.*")
    def _package(self, line: Line) -> None:
        self._note(line["package"], float(line["percent"]) if line["percent"] else self._unclaimed)
        self._unclaimed = None

    @on('"Output":"coverage: ', rf'\{{.*?"Package":"(?P<package>[^"\n]++)","Output":"{_SHARE}.*')
    def _event(self, line: Line) -> None:
        self._note(line["package"], float(line["percent"]))

    @on("(statements)", rf"total:\t++\(statements\)\t++(?P<percent>{PERCENT})%")
    def _sum(self, line: Line) -> None:
        self._total = float(line["percent"])

    def _note(self, package: str, percent: float | None) -> None:
        if percent is not None and len(self._packages) < MAX_NAMES:
            self._packages[package] = percent

    def finish(self) -> None:
        """Sum the packages up."""
        self._note("", self._unclaimed)
        shares = self._packages.values()
        if self._total is not None:
            self.tally.coverage = Coverage(self.name, self._total)
        elif shares:
            mean = sum(shares) / len(shares)
            self.tally.coverage = Coverage(self.name, round(mean, 1), mean, min(shares))
