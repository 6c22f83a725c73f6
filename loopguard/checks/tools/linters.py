"""Linters and type checkers."""

from loopguard.checks.tools.base import MAX_NAMES, WITH_JAVASCRIPT, Exemptions, Line, Linter, N, on
from loopguard.project.tests import PYTHON

_RUFF_CODE = r"[A-Z]{1,5}\d{3,4}"
_NAME = r"[a-z][a-z0-9_]++"  # of one of golangci-lint's linters
# After an error of its parser or of its configuration, tsc checks no types. Other codes below 2000 do not stop it.
_STOPS_TSC = (
    r"100[2357]|101[012]|1034|106[89]|1084|1109|1110|112[14-9]|113[0-24-9]|114[02456]|116[01]|117[789]|118[015]"
    r"|119[89]|1209|1260|135[12379]|138[125-9]|1390|143[3-9]|144[0-3]|147[278]|148[789]|1490|2657|2754|2809|2819"
    r"|618[89]|1700[2678]|1701[45]|17021|18009|1802[69]|18030|2688|5\d{3}|6053|1800[23]"
)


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

    _problem = on(
        (".py:", ".pyi:", ".ipynb:"),
        rf"(?P<arrow> +--> )?(?P<file>\S+?\.(?:pyi?|ipynb)):(?(arrow).*|{N}:{N}: {_RUFF_CODE} .*)",
        Linter.list_error,
    )
    _clean = on("All checks passed!", "All checks passed!", Linter.read_total)
    _fault = on(("ruff failed", "No Python files"), r"ruff failed|warning: No Python files found.*", Linter.gave_up)
    _unparsed = on(
        ("invalid-syntax", ": SyntaxError: ", " E999 "),
        rf"(?:\S+?\.(?:pyi?|ipynb):{N}:{N}:| +{N}:{N}) (?:invalid-syntax:|SyntaxError:|E999) .*"
        rf"|invalid-syntax: .*| *{N}\t.{{0,20}}invalid-syntax",
        Linter.gave_up,
    )

    @on("Found ", rf"Found (?P<found>{N}) errors?(?: \({N} fixed, (?P<left>{N}) remaining\))?\.")
    def _found(self, line: Line) -> None:
        if self.tally.counted_at != self.tally.at:  # Biome words its total in the same way
            self.total(int(line["left"] or line["found"]))


class Pylint(Linter):
    """Pylint: `a.py:1:0: W0611: Unused import os (unused-import)`. It prints a rating, and no total.

    E0001 is a syntax error, and a code with F a fatal one.
    """

    name = "pylint"
    exemptions = Exemptions(
        PYTHON,
        r"# *pylint: *disable",
        r"^# *pylint: *(?:disable(?!-next)|skip-file).*",
        r"\.?pylintrc(?:\.toml)?",
        r"tool\.pylint|pylint",
    )

    _problem = on(
        (":0: ", ".py:"),
        rf"(?P<file>[^\s:]++):{N}:(?:{N}: | \[)(?:(?P<fault>E0001|F\d{{4}})|[CRWE]\d{{4}})[:(].*",
        Linter.list_error,
    )

    @on("has been rated", r"Your code has been rated at (?P<rating>-?[\d.]++)/10.*")
    def _rated(self, line: Line) -> None:
        if self.listed or line["rating"] == "10.00":  # otherwise a filter has taken its messages away
            self.total(self.listed)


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

    _problem = on(": error: ", rf"(?P<file>\S+?\.pyi?)(?::{N}){{1,4}}: error: .*", Linter.list_error)
    _found = on(
        "source file", rf"Found (?P<errors>{N}) errors? in {N} files? \(checked {N} source files?\)", Linter.read_total
    )
    _clean = on("Success: no issues", rf"Success: no issues found in {N} source files?", Linter.read_total)
    _fault = on(
        ("prevented further", "no .py[i] files", "mypy: "),
        r"Found .{1,40} \(errors prevented further checking\)|There are no \.py\[i\] files.*|mypy: (?:error:|can't) .*",
        Linter.gave_up,
    )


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

    _problem = on(" - error: ", rf"  (?P<file>\S.{{0,400}}?\.pyi?):{N}:{N} - error: .*", Linter.note_file)
    _found = on(
        " warning",
        rf"(?P<errors>{N}) errors?, (?P<warnings>{N}) warnings?, {N} (?:information|note)s?",
        Linter.read_total,
    )
    _fault = on(
        ("No source files", "could not be parsed"),
        r"No source files found\.|Config file .* could not be parsed.*",
        Linter.gave_up,
    )

    @on(
        ('"filesAnalyzed"', '"errorCount"', '"warningCount"'),
        rf' +"(?P<what>filesAnalyzed|errorCount|warningCount)": (?P<n>{N}),',
    )
    def _json(self, line: Line) -> None:
        """ESLint has the last two names as well."""
        if self.previous is not self._json:
            self.counts.clear()
        self.counts[line["what"]] = int(line["n"])
        if self.counts == {"filesAnalyzed": 0}:
            self.gave_up(line)
        elif len(self.counts) == 3:
            self.total(self.counts["errorCount"], self.counts["warningCount"])


class Tsc(Linter):
    """tsc: `a.ts(1,5): error TS2322: ...`. It prints a total only with `--pretty`, and nothing if clean.

    The errors are counted as they are listed, in either format.
    """

    name = "tsc"
    programs = "(?:vue-)?tsc"
    exemptions = Exemptions(
        WITH_JAVASCRIPT, r"@ts-(?:ignore|expect-error)", r"@ts-nocheck", r"[tj]sconfig(?:\.\w+)?\.json"
    )

    _problem = on(
        "error TS",
        rf"(?:(?P<file>\S.{{0,400}}?)(?:\({N},{N}\):|:{N}:{N} -) )?error TS(?:(?P<fault>{_STOPS_TSC})|{N}): .*",
        Linter.list_error,
    )
    _other_package = on("not the tsc command", r" *This is not the tsc command you are looking for", Linter.is_missing)


class Eslint(Linter):
    """ESLint: `✖ 3 problems (2 errors, 1 warning)`, and nothing if clean. Its default format."""

    name = "eslint"
    exemptions = Exemptions(
        WITH_JAVASCRIPT,
        r"eslint-disable-(?:next-)?line",
        r"/\* *eslint(?:-disable)?[ *].*",
        r"eslint\.config\.[cm]?[jt]s|\.eslintrc(?:\.\w+)?|\.eslintignore|eslint-suppressions\.json",
    )

    _file = on("\n/", r"(?P<file>/.{1,400}\.(?:[cm]?[jt]sx?|vue|svelte))", Linter.note_file)
    _found = on(
        " problem", rf"✖ {N} problems? \((?P<errors>{N}) errors?, (?P<warnings>{N}) warnings?\)", Linter.read_total
    )
    _fault = on(
        ("Oops! Something", "Parsing error"),
        rf"Oops! Something went wrong! :\(| +{N}:{N} +error +Parsing error: .*",
        Linter.gave_up,
    )


class Biome(Linter):
    """Biome: `Checked 2 files in 4ms. No fixes applied.`, and under that `Found 3 errors.` unless it is clean."""

    name = "biome"
    exemptions = Exemptions(WITH_JAVASCRIPT, r"biome-ignore(?:-start)? ", r"biome-ignore-all.*", r"\.?biome\.jsonc?")

    _problem = on(" ━━", rf"(?P<file>[^\s:]++):{N}:{N} (?:(?P<fault>parse)|\S++) .*━", Linter.note_file)

    @on("Checked ", rf"Checked (?P<files>{N}) files? in [\d.]+ ?[µnm]?s\. (?:No fixes applied|Fixed {N} files?)\.")
    def _checked(self, line: Line) -> None:
        self.total(0)
        if not int(line["files"]):
            self.gave_up(line)

    @on("Found ", rf"Found (?:(?P<errors>{N}) error|(?P<warnings>{N}) warning)s?\.")
    def _found(self, line: Line) -> None:
        if self.previous is self._checked or (self.previous is self._found and line["warnings"]):
            self.tally.counted_at = self.tally.at
            self.read_total(line)


class Golangci(Linter):
    """golangci-lint: `a.go:6:10: Error return value is not checked (errcheck)`, and since version 2, `3 issues:`.

    By default it shows at most 3 issues with one text and 50 of one linter, and counts only what it shows.
    """

    name = "golangci-lint"
    exemptions = Exemptions((".go",), r"// *nolint", None, r"\.golangci\.(?:ya?ml|toml|json)")

    _fault = on(
        "level=error", r'level=error msg="(?:Running error|\[linters_context\]|Timeout exceeded).*', Linter.gave_up
    )

    # `typecheck` means that the package does not build, so no linter has seen it.
    @on(".go:", rf"(?P<file>[^\s:]+?\.go)(?::{N}){{1,2}}: (?P<text>.*) \((?P<linter>(?P<fault>typecheck)|{_NAME})\)")
    def _problem(self, line: Line) -> None:
        self.list_error(line)
        if len(self.counts) < MAX_NAMES:
            self.counts.update((line["text"], line["linter"]))
        if self.counts[line["text"]] == 3 or self.counts[line["linter"]] == 50:
            self.problems.is_capped = True

    @on(" issues", rf"(?P<n>{N}) issues[.:]")
    def _found(self, line: Line) -> None:
        if int(line["n"]) == self.listed:
            self.total(self.listed)


class Clippy(Linter):
    """Clippy: ``warning: `calc` (lib) generated 2 warnings`` for each target, and nothing if clean.

    Denied lints are errors. Any other error stops the build before the lints run.
    """

    name = "clippy"
    exemptions = Exemptions(
        (".rs",), r"#\[(?:allow|expect)\(", r"#!\[allow\(.*", r"\.?clippy\.toml", r"(?:workspace\.)?lints"
    )

    _build_error = on("error[E", r"(?:\S+ )?error\[E\d+\]: .*")
    _denied = on(
        ("`-D ", "[deny(", "[forbid(", ": error: "),
        rf" += note: `(?:-D |#\[(?:deny|forbid)\().*|.*#!?\[(?:deny|forbid)\(.*|\S+\.rs:{N}:{N}: error: .*",
    )

    @on(
        " generated ",
        rf"warning: `[^`\n]++` \([^)\n]++\) generated (?P<n>{N}) warnings?(?: \((?P<again>{N}) duplicates?\))?.*",
    )
    def _warnings(self, line: Line) -> None:
        self.total(0, int(line["n"]) - int(line["again"] or 0))

    @on("could not compile", rf"error: could not compile `(?P<crate>[^`\n]++)`.*? due to (?P<n>{N}) previous errors?.*")
    def _unbuilt(self, line: Line) -> None:
        if self.seen[self._build_error] or not self.seen[self._denied]:
            self.gave_up(line)
        elif len(self.counts) < MAX_NAMES:  # a library and its tests report the same errors
            self.counts[line["crate"]] = max(self.counts[line["crate"]], int(line["n"]))

    def finish(self) -> None:
        if self.counts:
            self.total(self.counts.total())
