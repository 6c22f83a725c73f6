"""Pyright: `3 errors, 1 warning, 0 informations`, and the summary of `--outputjson`."""

from loopguard.checks.tools.base import PYTHON, Exemptions, Line, Linter, N, on


class Pyright(Linter):
    """Informations are no problems."""

    name = "pyright"
    exemptions = Exemptions(
        PYTHON,
        r"# *(?:type|pyright): *ignore",
        r"^# *pyright: *(?!ignore|strict).*",
        r"pyrightconfig\.json",
        r"tool\.(?:based)?pyright",
    )

    @on(" - error: ", rf"  (?P<file>\S.{{0,400}}?\.pyi?):{N}:{N} - error: .*")
    def _problem(self, line: Line) -> None:
        self.tally.blame("file", line["file"])

    @on(" warning", rf"(?P<errors>{N}) errors?, (?P<warnings>{N}) warnings?, {N} (?:information|note)s?")
    def _found(self, line: Line) -> None:
        self.total(int(line["errors"]), int(line["warnings"]))

    @on('"filesAnalyzed"', rf' +"filesAnalyzed": (?P<n>{N}),')
    def _json_files(self, line: Line) -> None:
        if not int(line["n"]):
            self.gave_up(line)

    @on('"errorCount"', rf' +"errorCount": (?P<n>{N}),')
    def _json_errors(self, line: Line) -> None:
        if self.previous == "_json_files":
            self.total(int(line["n"]))

    @on('"warningCount"', rf' +"warningCount": (?P<n>{N}),')
    def _json_warnings(self, line: Line) -> None:
        if self.previous == "_json_errors" and self.name in self.tally.problems:
            self.total(0, int(line["n"]))

    @on(("No source files", "could not be parsed"), r"No source files found\.|Config file .* could not be parsed.*")
    def _fault(self, line: Line) -> None:
        self.gave_up(line)
