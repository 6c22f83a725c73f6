"""Ruff: `Found 3 errors.`, or `All checks passed!`."""

from loopguard.checks.tools.base import PYTHON, Exemptions, Line, Linter, N, on

_CODE = r"(?:[A-Z]{1,5}\d{3,4}|invalid-syntax:)"


class Ruff(Linter):
    """Under `-q` it prints no total. flake8 lists its problems in the same way."""

    name = "ruff"
    exemptions = Exemptions(
        PYTHON,
        r"# *(?:noqa|ruff: *(?:disable|ignore))",
        r"# *(?:ruff|flake8): *noqa.*",
        r"\.?ruff\.toml|\.flake8",
        r"tool\.ruff|flake8",
    )

    @on(
        (".py:", ".pyi:", ".ipynb:"),
        rf"(?P<arrow> +--> )?(?P<file>\S+?\.(?:pyi?|ipynb)):(?(arrow).*|{N}:{N}: {_CODE} .*)",
    )
    def _problem(self, line: Line) -> None:
        self.listed += 1
        self.tally.blame("file", line["file"])

    @on("Found ", rf"Found (?P<found>{N}) errors?(?: \({N} fixed, (?P<left>{N}) remaining\))?\.")
    def _found(self, line: Line) -> None:
        self.total(int(line["left"] or line["found"]))

    @on("All checks passed!", "All checks passed!")
    def _clean(self, line: Line) -> None:
        self.total(0)

    @on(("ruff failed", "No Python files"), r"ruff failed|warning: No Python files found.*")
    def _fault(self, line: Line) -> None:
        self.gave_up(line)
