"""The Test Anything Protocol, and the programs that sum it up."""

import re

from loopguard.checks.tools.base import Line, N, Tool, counts, on


class Tap(Tool):
    """The Test Anything Protocol (Perl, bats, tape), and the summary that `prove` prints in its place.

    Counts top-level test points that come in order. Planned tests that never report have failed.
    """

    name = "tap"
    asks_for_names = "-v"  # to prove
    _streams = 0  # since `prove` last summed up; under -v it prints them too
    _prove_failures = 0

    def reset(self) -> None:
        self._plan: int | None = None
        self._since: int | None = None
        self._declared = False
        self._passed = self._failed = self._skipped = 0

    @property
    def _seen(self) -> int:
        return self._passed + self._failed + self._skipped

    @on("TAP version", r"TAP version \d+")
    def _version(self, line: Line) -> None:
        self.finish()
        self._declared = True

    @on("1..", rf"1\.\.(?P<n>{N})(?: *#.*)?")
    def _planned(self, line: Line) -> None:
        if self._plan is not None:
            self.finish()
        self._plan = int(line["n"])
        if self._seen or not self._plan:
            self.finish()

    @on("ok", rf"(?P<not>not )?ok(?: (?P<n>{N}))?(?P<text> [^\t\n]*+)?")
    def _point(self, line: Line) -> None:
        number = int(line["n"]) if line["n"] else None
        if number == 1 and self._seen:
            self.finish()
        if number not in (None, self._seen + 1):
            return
        if self._since is None:
            self._since = self.tally.at
        name = re.sub(r"^ (?:- )?|(?<!\\) ?#.*| in \d+ ?m?s(?:ec)?$", "", line["text"] or "")
        if re.search(r"(?i)(?<!\\)# *(?:skip|todo)", line["text"] or ""):
            self._skipped += 1
            self.note(name, "skipped")
        elif line["not"]:
            self._failed += 1
            self.note(name, "broken")  # TAP does not tell a failed test from a failed file or hook
        else:
            self._passed += 1
            self.note(name, "passed")
        self._declared |= number == 2
        if self._seen == self._plan:
            self.finish()

    def finish(self) -> None:
        """Count the stream so far, if it was TAP and no stray `ok`."""
        missing = max((self._plan or 0) - self._seen, 0) if self._seen else 0
        summary = self.summary(self._passed, self._failed + missing, self._skipped)
        if self._plan is not None:
            self.tally.add(summary, self._since if self._seen == self._plan else None)
            self._streams += 1
        elif self._declared and self._seen and not self.tally.unconfirmed:
            self.tally.unconfirmed = summary
        self.reset()

    @on("Result: FAIL", "Result: FAIL")
    def _prove_verdict(self, line: Line) -> None:
        self.tally.failure_line = "prove reports `Result: FAIL`"

    @on("(Wstat: ", rf"\S++ ++\(Wstat: .{{1,80}} Tests: {N} Failed: (?P<n>{N})\)")
    def _prove_file(self, line: Line) -> None:
        self._prove_failures += int(line["n"])

    @on("Files=", rf"Files={N}, Tests=(?P<n>{N}), .*")
    def _prove_total(self, line: Line) -> None:
        self.finish()
        if not self._streams:
            self.tally.add(self.summary(int(line["n"]) - self._prove_failures, self._prove_failures))
        self._streams = self._prove_failures = 0


class Bats(Tool):
    """`bats --pretty`: `6 tests, 2 failures, 1 skipped`. Its other format is TAP.

    A test that timed out, or that never ran, has failed.
    """

    name = "bats"
    asks_for_names = "--tap"

    @on(
        " failure",
        rf"(?P<counts>{N} tests?, {N} failures?(?:, {N} (?:skipped|timed out|not run))*)(?: in {N} seconds?)?",
    )
    def _summary(self, line: Line) -> None:
        found = counts(line["counts"])
        failed = found["failure"] + found["timed out"] + found["not run"]
        self.tally.add(self.summary(found["test"] - failed - found["skipped"], failed, found["skipped"]))
