"""Clippy: ``warning: `calc` (lib) generated 2 warnings`` for each target, and nothing if clean."""

from loopguard.checks.tools.base import MAX_NAMES, Exemptions, Line, Linter, N, on


class Clippy(Linter):
    """Denied lints are errors. Any other error stops the build before the lints run."""

    name = "clippy"
    exemptions = Exemptions(
        (".rs",), r"#\[(?:allow|expect)\(", r"#!\[allow\(.*", r"\.?clippy\.toml", r"(?:workspace\.)?lints"
    )

    def reset(self) -> None:
        """Forget the crates that were read."""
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
        """Add the crates' errors up."""
        if self._errors:
            self.total(sum(self._errors.values()))
