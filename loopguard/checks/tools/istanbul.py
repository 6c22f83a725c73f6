"""Istanbul, in nyc, c8, Jest and Vitest: `All files |  50 | ...`, or `Statements : 50% ( 3/6 )`."""

from loopguard.checks.findings import Coverage
from loopguard.checks.tools.base import JAVASCRIPT, PERCENT, Exemptions, Line, N, Tool, on


class Istanbul(Tool):
    """The share of statements, in the last report."""

    name = "istanbul"
    unit = "coverage"
    exemptions = Exemptions(
        JAVASCRIPT,
        r"(?:istanbul|[cv]8) ignore (?!file)",
        r"(?:istanbul|[cv]8) ignore file",
        r"\.(?:nyc|c8)rc(?:\.\w+)?|(?:nyc|jest|vitest)\.config\.\w+",
    )

    @on(
        ("All files", "Statements   :"),
        rf"All files *+\| *+(?P<table>{PERCENT}) \|.*|Statements +: (?P<summary>{PERCENT})% \( {N}/[1-9]\d* \).*",
    )
    def _total(self, line: Line) -> None:
        self.tally.coverage = Coverage(self.name, float(line["table"] or line["summary"]))
