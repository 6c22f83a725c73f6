"""tsc: `a.ts(1,5): error TS2322: ...`. It prints a total only with `--pretty`, and nothing if clean."""

import re

from loopguard.checks.tools.base import JAVASCRIPT, Exemptions, Line, Linter, N, on

# After an error of syntax or of configuration it checks no types.
_STOPS_THE_CHECK = r"100[2359]|1109|1110|112[678]|113[14-8]|116[01]|143[45]|1472|1700[28]|2688|5\d{3}|6053|1800[23]"


class Tsc(Linter):
    """The errors are counted as they are listed, in either format."""

    name = "tsc"
    exemptions = Exemptions(JAVASCRIPT, r"@ts-(?:ignore|expect-error)", r"@ts-nocheck", r"[tj]sconfig(?:\.\w+)?\.json")

    @on("error TS", rf"(?:(?P<file>\S.{{0,400}}?)(?:\({N},{N}\):|:{N}:{N} -) )?error TS(?P<code>{N}): .*")
    def _problem(self, line: Line) -> None:
        self.listed += 1
        if line["file"]:
            self.tally.blame("file", line["file"])
        if re.fullmatch(_STOPS_THE_CHECK, line["code"]):
            self.gave_up(line)

    @on("not the tsc command", r" *This is not the tsc command you are looking for")
    def _other_package(self, line: Line) -> None:
        self.tally.missing = line[0].strip()
