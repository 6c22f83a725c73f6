"""The test runners of JavaScript."""

import re
from collections import Counter

from loopguard.checks.tools.base import Line, N, Summary, Tool, counts, note_name, on


class _CountsFiles(Tool):
    """A runner that prints its counts of test files, and on the next line its counts of tests.

    A file that does not load fails without any failed test, so it shows only in the first line. It is one failure.
    """

    _failed_files = 0

    @property
    def _follows_files(self) -> bool:
        return self.previous == "_files"

    def _summary_of_tests(self, line: Line) -> Summary:
        found = counts(line["counts"])
        failed_files = self._failed_files if self._follows_files else 0
        failed = max(found["failed"], failed_files) if found.total() else 0
        skipped = found["skipped"] + found["todo"] + found["expected fail"]
        return self.summary(found["passed"], failed, skipped, unloaded=max(failed_files - found["failed"], 0))


class Jest(_CountsFiles):
    """Jest: `Tests: 2 failed, 1 skipped, 3 passed, 6 total`, and the JSON report, which Vitest prints too."""

    name = "jest"
    asks_for_names = '--json --outputFile="$LOOPGUARD_JUNIT"'
    _reported = False

    _nothing = on("No tests found", r"No tests found, exiting with code \d", Tool.ran_nothing)

    def reset(self) -> None:
        self._failed_files = 0
        self._since: int | None = None

    # On a terminal the counts are drawn again and again, under the files that still run.
    @on(" RUNS ", r" RUNS  .*")
    def _running(self, line: Line) -> None:
        if self._since is None:
            self._since = self.tally.at

    @on("Ran all test suites", r"Ran all test suites.*")
    def _end(self, line: Line) -> None:
        self.reset()

    @on("Test Suites:", r"Test Suites: +(?P<counts>.{1,200} total)")
    def _files(self, line: Line) -> None:
        self._failed_files = counts(line["counts"])["failed"]

    @on("Tests:", rf"Tests: +(?P<counts>(?:{N} [a-z]+, ){{0,6}}{N} total)")
    def _tests(self, line: Line) -> None:
        summary = self._summary_of_tests(line)
        if self._follows_files:
            self.tally.add(summary, self._since)
            self._reported = True
        else:
            self.tally.unconfirmed = summary

    @on('{"num', r'\{(?P<counts>"num(?:Failed|Total)TestSuites":.{1,600}).*')
    def _json(self, line: Line) -> None:
        if self._reported:  # Jest prints its usual summary as well
            self._reported = False
            return
        found = {name: int(n) for name, n in re.findall(rf'"num(\w+)Tests":({N})', line["counts"])}
        skipped = found.get("Pending", 0) + found.get("Todo", 0)
        failed_files = re.search(rf'"numFailedTestSuites":({N})', line["counts"])
        unloaded = int(failed_files[1]) if failed_files and not found.get("Failed") else 0
        summary = self.summary(found.get("Passed", 0), found.get("Failed", 0), skipped, unloaded=unloaded)
        self.tally.add(summary._replace(runner="vitest") if line["counts"].startswith('"numTotal') else summary)


class Vitest(_CountsFiles):
    """Vitest: `Tests  2 failed | 3 passed | 1 skipped (6)`."""

    name = "vitest"
    asks_for_names = '--reporter=default --reporter=junit --outputFile.junit="$LOOPGUARD_JUNIT"'

    @on((" RUN  v", " DEV  v"), r" (?:RUN|DEV)  v\d.*")
    def _banner(self, line: Line) -> None:
        self.tally.open(self.name)

    @on("Test Files ", r" *+Test Files +(?P<counts>.{1,200})")
    def _files(self, line: Line) -> None:
        self._failed_files = counts(line["counts"])["failed"]

    @on("Tests ", rf" *+Tests +(?P<counts>no tests|{N} [a-z ]+(?:\| {N} [a-z ]+){{0,6}}\({N}\))")
    def _tests(self, line: Line) -> None:
        self.tally.close(self._summary_of_tests(line), is_confirmed=self._follows_files)

    @on("Errors ", rf" *+Errors  {N} errors?")
    def _unhandled(self, line: Line) -> None:
        if self.previous == "_tests":
            self.tally.failure_line = "vitest reports unhandled errors"

    @on("No test files found", r"No test files found, exiting with code \d")
    def _nothing(self, line: Line) -> None:
        self.tally.close(self.summary())


class Mocha(Tool):
    """Mocha: `3 passing (5ms)`, then `1 pending` and `2 failing` if there are any.

    Each further line takes the place of the summary so far.
    """

    name = "mocha"
    asks_for_names = "--reporter tap"
    _since = 0

    @on(" passing (", rf"  (?P<n>{N}) passing \({N}(?:ms|s|m|h)\)")
    def _passing(self, line: Line) -> None:
        self._since = self.tally.at - 1
        self._so_far = self.summary(int(line["n"]))
        self.tally.add(self._so_far)

    @on((" pending", " failing"), rf"  (?P<n>{N}) (?P<outcome>pending|failing)")
    def _others(self, line: Line) -> None:
        if self.previous and self._since:
            count, so_far = int(line["n"]), self._so_far
            failing = line["outcome"] == "failing"
            self._so_far = so_far._replace(failed=count) if failing else so_far._replace(skipped=count)
            self.tally.add(self._so_far, self._since)

    @on('" hook', r' +(?:\d+\) )?"(?:before|after) (?:all|each)" hook.*:')
    def _hook(self, line: Line) -> None:
        """A hook that fails is counted as failing, and is no test."""
        if self._since and self._so_far.extra_failures < self._so_far.failed:
            self._so_far = self._so_far._replace(extra_failures=self._so_far.extra_failures + 1)
            self.tally.add(self._so_far, self._since)


class Node(Tool):
    """`node --test`: the block from `# tests 6` to `# duration_ms`, in the TAP and the spec reporter.

    A test file that fails to load is one failed test, named after the file.
    """

    name = "node"

    def reset(self) -> None:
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
            self.tally.unconfirmed = summary


class Ava(Tool):
    """AVA: a line with `✔` for each test that passes, then `4 tests failed` and the like, a line each.

    It gives no count of passes beside failures. Each line of its summary takes the place of the summary so far.
    """

    name = "ava"
    asks_for_names = "--tap"
    _passes = _since = 0

    @on("✔ ", r"  ✔ (?!\[expected fail\]).*")
    def _pass(self, line: Line) -> None:
        self._passes += 1

    @on("  ─", r"  ─")
    def _rule(self, line: Line) -> None:
        self._since = self.tally.at
        self._found: Counter[str] = Counter()

    @on(
        (" test", " uncaught", " hook"),
        rf"  (?P<n>{N}) (?:tests? (?P<what>passed|failed|skipped|todo)|(?P<fault>uncaught|hook)s? (?:except|fail)\w+)",
    )
    def _count(self, line: Line) -> None:
        if not self._since:
            return
        found = self._found
        if not found:
            found["passed"], self._passes = self._passes, 0
        found[line["what"] or line["fault"]] = int(line["n"])
        faults = found["uncaught"] + found["hook"]
        skipped = found["skipped"] + found["todo"]
        self.tally.add(self.summary(found["passed"], found["failed"] + faults, skipped, faults), self._since)


class Bun(Tool):
    """`bun test`: ` 1 pass` and ` 4 fail` on a line each, then `Ran 5 tests across 1 file.`"""

    name = "bun"
    asks_for_names = '--reporter=junit --reporter-outfile="$LOOPGUARD_JUNIT"'

    def reset(self) -> None:
        self._found: Counter[str] = Counter()

    @on((" pass", " fail", " skip", " todo", " error"), rf" ++(?P<n>{N}) (?P<what>pass|fail|skip|todo|error)s?")
    def _count(self, line: Line) -> None:
        self._found[line["what"]] = int(line["n"])

    @on(" across ", rf"Ran {N} tests? across {N} files?\..*")
    def _total(self, line: Line) -> None:
        found = self._found
        skipped, unloaded = found["skip"] + found["todo"], min(found["error"], found["fail"])
        self.tally.add(self.summary(found["pass"], found["fail"], skipped, unloaded=unloaded))
        self.reset()


class Deno(Tool):
    """`deno test`: `FAILED | 1 passed | 4 failed | 1 ignored (75ms)`."""

    name = "deno"
    asks_for_names = '--junit-path="$LOOPGUARD_JUNIT"'
    _unloaded = 0

    @on("(uncaught error)", r"Uncaught error from \S++ FAILED|\S++ \(uncaught error\)")
    def _uncaught(self, line: Line) -> None:
        self._unloaded = 1

    @on(" passed ", rf"(?:ok|FAILED) \| (?P<counts>{N} passed .{{1,200}})")
    def _result(self, line: Line) -> None:
        found = counts(line["counts"])
        self.tally.add(self.summary(found["passed"], found["failed"], found["ignored"], unloaded=self._unloaded))
        self._unloaded = 0


class Playwright(Tool):
    """Playwright: `Running 5 tests using 1 worker`, and at the end `4 failed` and `1 passed (2.2s)` on a line each.

    Each of these lines takes the place of the summary so far.
    """

    name = "playwright"
    asks_for_names = '--reporter=list,junit, with PLAYWRIGHT_JUNIT_OUTPUT_FILE="$LOOPGUARD_JUNIT"'
    _since: int | None = None

    @on(" using ", rf"Running {N} tests? using {N} workers?.*")
    def _begin(self, line: Line) -> None:
        self._since = self.tally.at
        self._found: Counter[str] = Counter()

    @on(
        (" passed", " failed", " flaky", " skipped", " interrupted", " did not run"),
        rf"  (?P<n>{N}) (?P<what>passed|failed|flaky|skipped|interrupted|did not run)(?: \([\w.]++\))?",
    )
    def _count(self, line: Line) -> None:
        if self._since is None:
            return
        found = self._found
        found[line["what"]] = int(line["n"])
        passed, failed = found["passed"] + found["flaky"], found["failed"] + found["interrupted"]
        self.tally.add(self.summary(passed, failed, found["skipped"] + found["did not run"]), self._since)
