"""ESLint: `✖ 3 problems (2 errors, 1 warning)`, and nothing if clean."""

from loopguard.checks.tools.base import JAVASCRIPT, Exemptions, Line, Linter, N, on


class Eslint(Linter):
    """Its default format."""

    name = "eslint"
    exemptions = Exemptions(
        JAVASCRIPT,
        r"eslint-disable-(?:next-)?line",
        r"/\* *eslint(?:-disable)?[ *].*",
        r"eslint\.config\.[cm]?[jt]s|\.eslintrc(?:\.\w+)?|\.eslintignore|eslint-suppressions\.json",
    )

    @on("\n/", r"/.{1,400}\.(?:[cm]?[jt]sx?|vue|svelte)")
    def _file(self, line: Line) -> None:
        self.tally.blame("file", line[0].strip())

    @on(" problem", rf"✖ {N} problems? \((?P<errors>{N}) errors?, (?P<warnings>{N}) warnings?\)")
    def _found(self, line: Line) -> None:
        self.total(int(line["errors"]), int(line["warnings"]))

    @on("Oops! Something", r"Oops! Something went wrong! :\(")
    def _fault(self, line: Line) -> None:
        self.gave_up(line)
