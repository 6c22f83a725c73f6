"""`node --test`: the block from `# tests 6` to `# duration_ms`, in the TAP and the spec reporter."""

from loopguard.checks.tools.base import Line, N, Tool, note_name, on


class Node(Tool):
    """A test file that fails to load is one failed test, named after the file."""

    name = "node"

    def reset(self) -> None:
        """Forget the run that was being read."""
        self._counts: dict[str, int] = {}
        self._unloaded: set[int] = set()
        self._tap_start: int | None = None

    @on("TAP version", r"TAP version \d+")
    def _tap(self, line: Line) -> None:
        self.reset()
        self._tap_start = self.tally.at

    @on(("not ok ", "✖ "), r"(?:not ok \d+ -|✖) (?P<file>\S+\.[cm]?[jt]s)(?: \([\d.]+ms\))?")
    def _failed_file(self, line: Line) -> None:
        note_name(self._unloaded, line["file"])

    @on(
        ("# tests", "# suites", "# pass", "# fail", "# cancelled", "# skipped", "# todo", "# duration_ms", "ℹ "),
        rf"(?P<mark>[#ℹ]) (?P<what>tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) (?P<n>{N})[.\d]*",
    )
    def _count(self, line: Line) -> None:
        if self.previous != "_count" or line["what"] == "tests":
            self._counts = {}
        found = self._counts
        found[line["what"]] = int(line["n"])
        if "pass" not in found or "fail" not in found:
            return
        failed = found["fail"] + found.get("cancelled", 0)
        summary = self.summary(found["pass"], failed, found.get("skipped", 0) + found.get("todo", 0))
        if self._unloaded and not summary.passed and failed <= len(self._unloaded):
            summary = self.summary()
        summary = summary._replace(unloaded=min(len(self._unloaded), failed))
        if line["what"] == "duration_ms":
            self.tally.add(summary, self._tap_start if line["mark"] == "#" else None)
            self.reset()
        else:
            self.tally.lone = summary
