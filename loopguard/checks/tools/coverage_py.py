"""coverage.py and pytest-cov: `TOTAL  6  3  50%`, as text or markdown."""

import re

from loopguard.checks.findings import Coverage
from loopguard.checks.tools.base import PERCENT, PYTHON, Exemptions, Line, N, Tool, on


class CoveragePy(Tool):
    """The last report counts."""

    name = "coverage.py"
    unit = "coverage"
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
        self.tally.failure = f"coverage.py reports `{line[0].strip()}`"
