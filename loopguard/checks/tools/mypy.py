"""mypy: `Found 3 errors in 2 files (checked 6 source files)`, or `Success: no issues found in 6 source files`."""

from loopguard.checks.tools.base import PYTHON, Exemptions, Line, Linter, N, on


class Mypy(Linter):
    """One syntax error stops it, and hides all the others."""

    name = "mypy"
    exemptions = Exemptions(
        PYTHON,
        r"# *type: *ignore|@(?:typing\.)?no_type_check",
        r"^# *mypy:.*|\A\s*# *type: *ignore.*",
        r"\.?mypy\.ini",
        r"tool\.mypy|mypy",
    )

    @on(": error: ", rf"(?P<file>\S+?\.pyi?)(?::{N}){{1,4}}: error: .*")
    def _problem(self, line: Line) -> None:
        self.listed += 1
        self.tally.blame("file", line["file"])

    @on("source file", rf"Found (?P<n>{N}) errors? in {N} files? \(checked {N} source files?\)")
    def _found(self, line: Line) -> None:
        self.total(int(line["n"]))

    @on("Success: no issues", rf"Success: no issues found in {N} source files?")
    def _clean(self, line: Line) -> None:
        self.total(0)

    @on(
        ("prevented further", "no .py[i] files", "mypy: "),
        r"Found .{1,40} \(errors prevented further checking\)|There are no \.py\[i\] files.*|mypy: (?:error:|can't) .*",
    )
    def _fault(self, line: Line) -> None:
        self.gave_up(line)
