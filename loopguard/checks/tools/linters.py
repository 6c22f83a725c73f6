"""Linters and type checkers."""

import re

from loopguard.checks.tools.base import MAX_NAMES, WITH_JAVASCRIPT, Exemptions, Line, Linter, N, on
from loopguard.project.tests import PYTHON

_RUFF_CODE = r"(?:[A-Z]{1,5}\d{3,4}|invalid-syntax:)"
# After an error of syntax or of configuration tsc checks no types.
_STOPS_TSC = r"100[2359]|1109|1110|112[678]|113[14-8]|116[01]|143[45]|1472|1700[28]|2688|5\d{3}|6053|1800[23]"


class Ruff(Linter):
    """Ruff: `Found 3 errors.`, or `All checks passed!`.

    Under `-q` it prints no total. flake8 lists its problems in the same way.
    """

    name = "ruff"
    programs = "ruff|flake8"
    exemptions = Exemptions(
        PYTHON,
        r"# *(?:noqa|ruff: *(?:disable|ignore))",
        r"# *(?:ruff|flake8): *noqa.*",
        r"\.?ruff\.toml|\.flake8",
        r"tool\.ruff|flake8",
    )

    @on(
        (".py:", ".pyi:", ".ipynb:"),
        rf"(?P<arrow> +--> )?(?P<file>\S+?\.(?:pyi?|ipynb)):(?(arrow).*|{N}:{N}: {_RUFF_CODE} .*)",
    )
    def _problem(self, line: Line) -> None:
        self.list_error(line["file"])

    @on("Found ", rf"Found (?P<found>{N}) errors?(?: \({N} fixed, (?P<left>{N}) remaining\))?\.")
    def _found(self, line: Line) -> None:
        self.total(int(line["left"] or line["found"]))

    @on("All checks passed!", "All checks passed!")
    def _clean(self, line: Line) -> None:
        self.total(0)

    @on(("ruff failed", "No Python files"), r"ruff failed|warning: No Python files found.*")
    def _fault(self, line: Line) -> None:
        self.gave_up(line)


class Mypy(Linter):
    """mypy: `Found 3 errors in 2 files (checked 6 source files)`, or `Success: no issues found in 6 source files`.

    One syntax error stops it, and hides all the others.
    """

    name = "mypy"
    programs = "d?mypy"
    exemptions = Exemptions(
        PYTHON,
        r"# *type: *ignore|@(?:typing\.)?no_type_check",
        r"^# *mypy:.*|\A\s*# *type: *ignore.*",
        r"\.?mypy\.ini",
        r"tool\.mypy|mypy",
    )

    @on(": error: ", rf"(?P<file>\S+?\.pyi?)(?::{N}){{1,4}}: error: .*")
    def _problem(self, line: Line) -> None:
        self.list_error(line["file"])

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


class Pyright(Linter):
    """Pyright: `3 errors, 1 warning, 0 informations`, and the summary of `--outputjson`.

    Informations are no problems.
    """

    name = "pyright"
    programs = "(?:based)?pyright"
    exemptions = Exemptions(
        PYTHON,
        r"# *(?:type|pyright): *ignore",
        r"^# *pyright: *(?!ignore|strict).*",
        r"pyrightconfig\.json",
        r"tool\.(?:based)?pyright",
    )

    @on(" - error: ", rf"  (?P<file>\S.{{0,400}}?\.pyi?):{N}:{N} - error: .*")
    def _problem(self, line: Line) -> None:
        self.tally.note_failing("file", line["file"])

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


class Tsc(Linter):
    """tsc: `a.ts(1,5): error TS2322: ...`. It prints a total only with `--pretty`, and nothing if clean.

    The errors are counted as they are listed, in either format.
    """

    name = "tsc"
    programs = "(?:vue-)?tsc"
    exemptions = Exemptions(
        WITH_JAVASCRIPT, r"@ts-(?:ignore|expect-error)", r"@ts-nocheck", r"[tj]sconfig(?:\.\w+)?\.json"
    )

    @on("error TS", rf"(?:(?P<file>\S.{{0,400}}?)(?:\({N},{N}\):|:{N}:{N} -) )?error TS(?P<code>{N}): .*")
    def _problem(self, line: Line) -> None:
        self.list_error(line["file"])
        if re.fullmatch(_STOPS_TSC, line["code"]):
            self.gave_up(line)

    @on("not the tsc command", r" *This is not the tsc command you are looking for")
    def _other_package(self, line: Line) -> None:
        self.tally.missing = line[0].strip()


class Eslint(Linter):
    """ESLint: `✖ 3 problems (2 errors, 1 warning)`, and nothing if clean. Its default format."""

    name = "eslint"
    programs = "eslint"
    exemptions = Exemptions(
        WITH_JAVASCRIPT,
        r"eslint-disable-(?:next-)?line",
        r"/\* *eslint(?:-disable)?[ *].*",
        r"eslint\.config\.[cm]?[jt]s|\.eslintrc(?:\.\w+)?|\.eslintignore|eslint-suppressions\.json",
    )

    @on("\n/", r"/.{1,400}\.(?:[cm]?[jt]sx?|vue|svelte)")
    def _file(self, line: Line) -> None:
        self.tally.note_failing("file", line[0].strip())

    @on(" problem", rf"✖ {N} problems? \((?P<errors>{N}) errors?, (?P<warnings>{N}) warnings?\)")
    def _found(self, line: Line) -> None:
        self.total(int(line["errors"]), int(line["warnings"]))

    @on("Oops! Something", r"Oops! Something went wrong! :\(")
    def _fault(self, line: Line) -> None:
        self.gave_up(line)


class Clippy(Linter):
    """Clippy: ``warning: `calc` (lib) generated 2 warnings`` for each target, and nothing if clean.

    Denied lints are errors. Any other error stops the build before the lints run.
    """

    name = "clippy"
    programs = "clippy"
    exemptions = Exemptions(
        (".rs",), r"#\[(?:allow|expect)\(", r"#!\[allow\(.*", r"\.?clippy\.toml", r"(?:workspace\.)?lints"
    )

    def reset(self) -> None:
        self._errors: dict[str, int] = {}
        self._denies_lints = self._has_build_error = False

    @on(
        " generated ",
        rf"warning: `[^`\n]++` \([^)\n]++\) generated (?P<n>{N}) warnings?(?: \((?P<again>{N}) duplicates?\))?.*",
    )
    def _warnings(self, line: Line) -> None:
        self.total(0, int(line["n"]) - int(line["again"] or 0))

    @on(
        ("`-D ", "[deny(", "[forbid(", ": error: "),
        rf" += note: `(?:-D |#\[(?:deny|forbid)\().*|.*#!?\[(?:deny|forbid)\(.*|\S+\.rs:{N}:{N}: error: .*",
    )
    def _denied(self, line: Line) -> None:
        self._denies_lints = True

    @on("error[E", r"(?:\S+ )?error\[E\d+\]: .*")
    def _build_error(self, line: Line) -> None:
        self._has_build_error = True

    @on("could not compile", rf"error: could not compile `(?P<crate>[^`\n]++)`.*? due to (?P<n>{N}) previous errors?.*")
    def _unbuilt(self, line: Line) -> None:
        if self._has_build_error or not self._denies_lints:
            self.gave_up(line)
        elif len(self._errors) < MAX_NAMES:  # a library and its tests report the same errors
            self._errors[line["crate"]] = max(self._errors.get(line["crate"], 0), int(line["n"]))

    def finish(self) -> None:
        if self._errors:
            self.total(sum(self._errors.values()))
