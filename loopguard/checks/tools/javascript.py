"""The test runners of JavaScript."""

import re

from loopguard.checks.tools.base import Line, N, Runner, Summary, counts, note_name, on


class _CountsFiles(Runner):
    """A runner that prints its counts of test files, and on the next line its counts of tests.

    A file that does not load fails without any failed test, so it shows only in the first line. It is one failure.
    """

    def count_files(self, line: Line) -> None:
        self.counts = counts(line["counts"])

    def summary_of_tests(self, line: Line, *, follows_files: bool) -> Summary:
        found = counts(line["counts"])
        unloaded = max(self.counts["failed"] - found["failed"], 0) if follows_files else 0
        if found.total():
            found["failed"] += unloaded
        return self.summary_of(found, unloaded=unloaded)


class _CountsByLine(Runner):
    """A runner whose summary has a line for each outcome, and no last one. So each takes the place of those before."""

    def count(self, line: Line) -> None:
        if self.since is not None:
            super().count(line)
            self.sum_up()

    def sum_up(self) -> None:
        self.tally.add(self.summary_of(self.counts, extra_failures=self.counts["extra"]), self.since)


class Jest(_CountsFiles):
    """Jest: `Tests: 2 failed, 1 skipped, 3 passed, 6 total`, and the JSON report, which Vitest prints too."""

    name = "jest"
    programs = r"jest|(?:react-scripts|craco) test"
    asks_for_names = '--json --outputFile="$LOOPGUARD_JUNIT"'
    _reported = False

    _nothing = on("No tests found", r"No tests found, exiting with code \d", Runner.ran_nothing)
    _running = on(" RUNS ", r" RUNS  .*", Runner.begin)  # on a terminal the counts are drawn again under these files
    _files = on("Test Suites:", r"Test Suites: +(?P<counts>.{1,200} total)", _CountsFiles.count_files)

    @on("Ran all test suites", r"Ran all test suites.*")
    def _end(self, line: Line) -> None:
        self.reset()

    @on("Tests:", rf"Tests: +(?P<counts>(?:{N} [a-z]+, ){{0,6}}{N} total)")
    def _tests(self, line: Line) -> None:
        summary = self.summary_of_tests(line, follows_files=self.previous is self._files)
        if self.previous is self._files:
            self.tally.add(summary, self.since)
            self._reported = True
        else:
            self.tally.unconfirmed = summary

    @on('{"num', r'\{(?P<counts>"num(?:Failed|Total)TestSuites":.{1,600}).*')
    def _json(self, line: Line) -> None:
        if self._reported:  # Jest prints its usual summary as well
            self._reported = False
            return
        found, files = (counts(line["counts"], rf'"num(?P<what>\w+){of}":(?P<n>{N})') for of in ("Tests", "TestSuites"))
        summary = self.summary_of(found, unloaded=0 if found["failed"] else files["failed"])
        self.tally.add(summary._replace(runner="vitest") if line["counts"].startswith('"numTotal') else summary)


class Vitest(_CountsFiles):
    """Vitest: `Tests  2 failed | 3 passed | 1 skipped (6)`."""

    name = "vitest"
    asks_for_names = '--reporter=default --reporter=junit --outputFile.junit="$LOOPGUARD_JUNIT"'

    _banner = on((" RUN  v", " DEV  v"), r" (?:RUN|DEV)  v\d.*", Runner.open)
    _files = on("Test Files ", r" *+Test Files +(?P<counts>.{1,200})", _CountsFiles.count_files)

    @on("Tests ", rf" *+Tests +(?P<counts>no tests|{N} [a-z ]+(?:\| {N} [a-z ]+){{0,6}}\({N}\))")
    def _tests(self, line: Line) -> None:
        follows_files = self.previous is self._files
        self.tally.close(self.summary_of_tests(line, follows_files=follows_files), is_confirmed=follows_files)

    @on("Errors ", rf" *+Errors  {N} errors?")
    def _unhandled(self, line: Line) -> None:
        if self.previous is self._tests:
            self.findings.failure_line = "vitest reports unhandled errors"

    @on("No test files found", r"No test files found, exiting with code \d")
    def _nothing(self, line: Line) -> None:
        self.tally.close(self.summary())


class Mocha(_CountsByLine):
    """Mocha: `3 passing (5ms)`, then `1 pending` and `2 failing` if there are any."""

    name = "mocha"
    asks_for_names = "--reporter tap"

    @on(" passing (", rf"  (?P<n>{N}) (?P<what>passing) \({N}(?:ms|s|m|h)\)")
    def _passing(self, line: Line) -> None:
        self.reset()
        self.since = self.tally.at - 1  # so that the next line takes the place of this one too
        self.count(line)

    @on((" pending", " failing"), rf"  (?P<n>{N}) (?P<what>pending|failing)")
    def _others(self, line: Line) -> None:
        if self.previous:
            self.count(line)

    @on('" hook', r' +(?:\d+\) )?"(?:before|after) (?:all|each)" hook.*:')
    def _hook(self, line: Line) -> None:
        """A hook that fails is counted as failing, and is no test."""
        if self.counts["extra"] < self.counts["failing"]:
            self.counts["extra"] += 1
            self.sum_up()


class Node(Runner):
    """`node --test`: the block from `# tests 6` to `# duration_ms`, in the TAP and the spec reporter.

    A test file that fails to load is one failed test, named after the file.
    """

    name = "node"

    _tap = on("TAP version", r"TAP version \d+", Runner.begin_anew)

    def reset(self) -> None:
        super().reset()
        self._unloaded: set[int] = set()

    @on(("not ok ", "✖ "), r"(?:not ok \d+ -|✖) (?P<file>\S+\.[cm]?[jt]s)(?: \([\d.]+ms\))?")
    def _failed_file(self, line: Line) -> None:
        note_name(self._unloaded, line["file"])

    @on(
        ("ok ", "✔ ", "✖ ", "﹣ "),
        r" *+(?:(?P<tap>(?:not )?ok) \d+ -|(?P<mark>[✔✖﹣])) (?P<test>.{1,500}?)(?: \([\d.]+ms\))?(?P<why> # .*)?",
    )
    def _test(self, line: Line) -> None:
        if re.fullmatch(r"\S+\.[cm]?[jt]s|failing tests:", line["test"]):
            return
        if line["why"] or line["mark"] == "﹣":
            self.note(line["test"], "skipped")
        else:
            self.note(line["test"], "passed" if line["tap"] == "ok" or line["mark"] == "✔" else "failed")

    @on(
        ("# tests", "# suites", "# pass", "# fail", "# cancelled", "# skipped", "# todo", "# duration_ms", "ℹ "),
        rf"(?P<mark>[#ℹ]) (?P<what>tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) (?P<n>{N})[.\d]*",
    )
    def _count(self, line: Line) -> None:
        if self.previous is not self._count or line["what"] == "tests":
            self.counts.clear()
        self.count(line)
        if "pass" not in self.counts or "fail" not in self.counts:
            return
        summary = self.summary_of(self.counts)
        unloaded = min(len(self._unloaded), summary.failed)
        if self._unloaded and not summary.passed and summary.failed == unloaded:
            summary = self.summary()
        if line["mark"] != "#":
            self.since = None
        self.report(summary._replace(unloaded=unloaded), is_confirmed=line["what"] == "duration_ms")


class Ava(_CountsByLine):
    """AVA: a line with `✔` for each test that passes, then `4 tests failed` and the like, a line each."""

    name = "ava"
    asks_for_names = "--tap"

    _pass = on("✔ ", r"  ✔ (?!\[expected fail\]).*")

    @on("  ─", r"  ─")
    def _rule(self, line: Line) -> None:
        self.since = self.tally.at
        self.counts.clear()

    @on(
        (" test", " uncaught", " hook"),
        rf"  (?P<n>{N}) (?:tests? (?P<what>passed|failed|skipped|todo)|(?P<fault>uncaught|hook)s? (?:except|fail)\w+)",
    )
    def _count(self, line: Line) -> None:
        if self.since is not None:
            self.counts["passed"] += self.seen.pop(self._pass, 0)  # it gives no count of passes beside failures
            if line["fault"]:
                self.counts.update(error=int(line["n"]), extra=int(line["n"]))
            else:
                self.counts[line["what"]] = int(line["n"])
            self.sum_up()


class Bun(Runner):
    """`bun test`: ` 1 pass` and ` 4 fail` on a line each, then `Ran 5 tests across 1 file.`"""

    name = "bun"
    programs = "bun test"
    asks_for_names = '--reporter=junit --reporter-outfile="$LOOPGUARD_JUNIT"'

    _count = on(
        (" pass", " fail", " skip", " todo", " error"),
        rf" ++(?P<n>{N}) (?P<what>pass|fail|skip|todo|error)s?",
        Runner.count,
    )

    @on(" across ", rf"Ran {N} tests? across {N} files?\..*")
    def _total(self, line: Line) -> None:
        unloaded = min(self.counts.pop("error", 0), self.counts["fail"])  # each is among the failures too
        self.report(self.summary_of(self.counts, unloaded=unloaded))


class Deno(Runner):
    """`deno test`: `FAILED | 1 passed | 4 failed | 1 ignored (75ms)`."""

    name = "deno"
    programs = "deno test"
    asks_for_names = '--junit-path="$LOOPGUARD_JUNIT"'

    _uncaught = on("(uncaught error)", r"Uncaught error from \S++ FAILED|\S++ \(uncaught error\)")

    @on(" passed ", rf"(?:ok|FAILED) \| (?P<counts>{N} passed .{{1,200}})")
    def _result(self, line: Line) -> None:
        self.report(self.summary_of(counts(line["counts"]), unloaded=min(self.seen[self._uncaught], 1)))


class Playwright(_CountsByLine):
    """Playwright: `Running 5 tests using 1 worker`, and at the end `4 failed` and `1 passed (2.2s)` on a line each."""

    name = "playwright"
    programs = "playwright test"
    asks_for_names = '--reporter=list,junit, with PLAYWRIGHT_JUNIT_OUTPUT_FILE="$LOOPGUARD_JUNIT"'

    _begin = on(" using ", rf"Running {N} tests? using {N} workers?.*", Runner.begin_anew)
    _count = on(
        (" passed", " failed", " flaky", " skipped", " interrupted", " did not run"),
        rf"  (?P<n>{N}) (?P<what>passed|failed|flaky|skipped|interrupted|did not run)(?: \([\w.]++\))?",
        _CountsByLine.count,
    )
