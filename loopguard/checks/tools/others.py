"""The test runners of Go, Rust, C, Ruby and PHP."""

import re
from collections import Counter

from loopguard.checks.names import ByName, Verdict, joined
from loopguard.checks.tools.base import MOST_BY_NAME, Line, N, Summary, Tool, counts, note_name, on

_VERDICTS: dict[str, Verdict] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_EXAMPLES = (
    rf"(?P<counts>{N} examples?, {N} failures?(?:, {N} pending)?(?:, {N} errors? occurred outside of examples)?)"
)


class Go(Tool):
    """Counts top-level tests. One that starts and never ends has failed, as has a package that does not build."""

    name = "go"
    asks_for_names = "-v"
    _unbuilt = 0
    _counted = _plain = _untested = False

    def reset(self) -> None:
        self._running: set[int] = set()
        self._outcomes: Counter[str] = Counter()
        self._since: int | None = None
        self._verdicts: ByName = {}  # with subtests. Only the line that ends them names their package

    def _start(self, test: str) -> None:
        if self._since is None:
            self._since = self.tally.at
        note_name(self._running, test)

    def _end(self, test: str, outcome: str) -> None:
        if hash(test) in self._running:
            self._running.remove(hash(test))
            self._outcomes[outcome.lower()] += 1

    @on("=== RUN ", r"=== RUN   (?P<test>\S{1,500}+)")
    def _run(self, line: Line) -> None:
        if "/" not in line["test"]:
            self._start(line["test"])
        if len(self._verdicts) <= MOST_BY_NAME:
            self._verdicts[line["test"]] = "failed"

    # A test's own output may lack a line end, so the result need not start its line.
    @on("--- ", r".*?--- (?P<outcome>PASS|FAIL|SKIP): (?P<test>\S{1,500}+) \([\d.]+s\)")
    def _result(self, line: Line) -> None:
        self._end(line["test"], line["outcome"])
        if line["test"] in self._verdicts:
            self._verdicts[line["test"]] = _VERDICTS[line["outcome"].lower()]

    @on(
        '"Test":',
        r'\{.{0,60}"Action":"(?P<action>pass|fail|skip)","Package":"(?P<package>[^"\n]*+)","Test":"(?P<test>.*?)",.*',
    )
    def _event_by_name(self, line: Line) -> None:
        self.note(joined(line["package"], line["test"]), _VERDICTS[line["action"]])

    @on(
        '"Action":',
        r'\{(?:"Time":"[^"\n]*+",)?"Action":"(?P<action>run|pass|fail|skip)",(?:"Package":"(?P<package>[^"\n]*+)",)?'
        r'(?:"Test":"(?P<test>[^"/\n]++)"|"Elapsed":[\d.e-]++(?P<unbuilt>,"FailedBuild")?).*',
    )
    def _event(self, line: Line) -> None:
        self.tally.line_has_no_count = True
        if not line["test"]:
            self._untested = True
            self._unbuilt += bool(line["unbuilt"])
        elif line["action"] == "run":
            self._start(f"{line['package']} {line['test']}")
            self._since = None  # packages mix their events, and no test can print a line of its own among them
        else:
            self._end(f"{line['package']} {line['test']}", line["action"])

    @on(("ok  \t", "FAIL\t", "?   \t"), r"(?P<verdict>ok  |FAIL|\?   )\t(?P<package>\S++)(?P<rest>.*)")
    def _package(self, line: Line) -> None:
        for test, verdict in self._verdicts.items():
            self.note(joined(line["package"], test), verdict)
        self._verdicts = {}
        self.tally.line_has_no_count = True
        if line["verdict"] == "FAIL":
            self.tally.failure_line = f"go reports `{' '.join(line[0].split())}`"
        if " failed]" in line["rest"]:
            self._unbuilt += 1
        elif "[no test" in line["rest"]:
            self._untested = True
        elif self._since is None:
            self._plain = self.tally.uncounted = True
        else:
            self._count()

    def _count(self) -> None:
        if self._running or self._outcomes:
            failed = self._outcomes["fail"] + len(self._running)
            self.tally.add(self.summary(self._outcomes["pass"], failed, self._outcomes["skip"]), self._since)
            self._counted = True
        self.reset()

    def finish(self) -> None:
        """Count what no package line has closed."""
        self._since = None
        self._count()
        if self._counted:
            self.tally.add(self.summary(failed=self._unbuilt, unloaded=self._unbuilt))
        elif (self._untested or self._unbuilt) and not self._plain and not self.tally.unconfirmed:
            self.tally.unconfirmed = self.summary(unloaded=self._unbuilt)


class Cargo(Tool):
    """`cargo test`: `test result: FAILED. 2 passed; 1 failed; 1 ignored`, once for each test binary and for doc tests.

    A binary that crashes prints no result: the passes seen until then count, with one failure.
    """

    name = "cargo"
    asks_for_names = "-- --format pretty"
    _passes: int | None = None
    _is_in_report = False  # which quotes the failed tests' output

    @on("running ", rf"running (?P<n>{N}) tests?")
    def _running(self, line: Line) -> None:
        self.tally.open(self.name, int(line["n"]))
        self._passes = 0

    # Under `--nocapture` a test's own output stands in the place of its verdict.
    @on(
        " ... ",
        r"test (?P<test>.{1,500}?)(?: \(line \d+\))?(?: - should panic| - compile(?: fail)?)? \.\.\.(?P<rest>.*)",
    )
    def _test(self, line: Line) -> None:
        if self._passes is None or self._is_in_report:
            return
        verdict = line["rest"].strip()
        self._passes += verdict == "ok"
        if verdict.startswith("ignored"):
            self.note(line["test"], "skipped")
        else:
            self.note(line["test"], "failed" if verdict == "FAILED" else "passed")

    @on("failures:", r"failures:")
    def _report(self, line: Line) -> None:
        self._is_in_report = True

    @on("test result: ", r"test result: (?:ok|FAILED)\. (?P<counts>\d.{1,200})")
    def _result(self, line: Line) -> None:
        found = counts(line["counts"])
        summary = self.summary(found["passed"], found["failed"], found["ignored"])
        self.tally.close(summary, total=summary.run + summary.skipped + found["measured"])
        self._passes, self._is_in_report = None, False

    @on("error: test failed", r"error: test failed, to rerun .*")
    def _failure(self, line: Line) -> None:
        if self._passes is not None:
            self.tally.close(self.summary(self._passes, 1))
            self._passes = None

    @on("could not compile", r"error: could not compile `[^`\n]*+` \([^)\n]*test[^)\n]*\).*")
    def _unbuilt(self, line: Line) -> None:
        self.tally.unconfirmed = self.summary(unloaded=1)


class Nextest(Tool):
    """`cargo nextest run`: `Summary [ 0.012s] 5 tests run: 3 passed, 2 failed, 1 skipped`.

    Whatever ran and did not pass has failed, be it by time-out, signal or leak.
    """

    name = "nextest"

    @on(" across ", rf" *+Starting {N} tests? across {N} binar.*")
    def _starting(self, line: Line) -> None:
        self.tally.open(self.name)

    @on("Summary [", rf" *+Summary \[ *[\d.]+s\] (?P<ran>{N})(?:/{N})? tests? run: (?P<counts>.{{1,300}})")
    def _summary(self, line: Line) -> None:
        found = counts(line["counts"])
        failed = max(int(line["ran"]) - found["passed"], 0)
        self.tally.close(self.summary(found["passed"], failed, found["skipped"]))


class Ctest(Tool):
    """CTest: `2/5 Test #2: name ....***Failed 0.01 sec` for each test, then `20% tests passed, 4 tests failed …`."""

    name = "ctest"

    _nothing = on("No tests were found", r"No tests were found!!!", Tool.ran_nothing)

    def reset(self) -> None:
        self._skipped = self._disabled = 0
        self._since: int | None = None

    @on("Test project ", r"Test project .*")
    def _begin(self, line: Line) -> None:
        self.reset()
        self._since = self.tally.at  # the tests' own output may hold their framework's summary

    @on(" Test ", rf" *+{N}/{N} Test +#{N}: (?P<test>.{{1,300}}?) \.++ *+\**+(?P<status>\S.{{0,80}}) sec")
    def _test(self, line: Line) -> None:
        is_skipped, is_disabled = line["status"].startswith("Skipped"), "(Disabled)" in line["status"]
        self._skipped += is_skipped
        self._disabled += is_disabled
        if is_skipped or is_disabled:
            self.note(line["test"], "skipped")
        else:
            self.note(line["test"], "passed" if line["status"].startswith("Passed") else "failed")

    @on("% tests passed", rf"{N}% tests passed(?:, (?P<failed>{N}) tests? failed)? out of (?P<all>{N})")
    def _total(self, line: Line) -> None:
        failed = int(line["failed"] or 0)
        passed = int(line["all"]) - failed - self._skipped
        self.tally.add(self.summary(passed, failed, self._skipped + self._disabled), self._since)
        self.reset()


class Phpunit(Tool):
    """PHPUnit: `OK (5 tests, 5 assertions)`, or `Tests: 5, Assertions: 5, Failures: 4.`"""

    name = "phpunit"
    asks_for_names = '--log-junit "$LOOPGUARD_JUNIT"'

    _nothing = on("No tests executed", r"No tests executed!", Tool.ran_nothing)

    @on("OK (", rf"OK \((?P<n>{N}) tests?, {N} assertions?\)")
    def _ok(self, line: Line) -> None:
        self.tally.add(self.summary(int(line["n"])))

    @on("Assertions: ", rf"Tests: (?P<n>{N}), Assertions: {N}(?P<counts>(?:, [A-Za-z ]{{1,40}}: {N}){{0,12}})\.")
    def _counts(self, line: Line) -> None:
        found = {word: int(n) for word, n in re.findall(rf", (\w+): ({N})", line["counts"])}
        failed = found.get("Failures", 0) + found.get("Errors", 0)
        skipped = found.get("Skipped", 0) + found.get("Incomplete", 0)
        self.tally.add(self.summary(int(line["n"]) - failed - skipped, failed, skipped))


class Rspec(Tool):
    """RSpec: `6 examples, 2 failures, 1 pending`, in the progress, documentation and JSON formats."""

    name = "rspec"
    asks_for_names = '--format progress --format json --out "$LOOPGUARD_JUNIT"'

    _finished = on("Finished in ", r"Finished in .{1,60} seconds?(?: \(files took .{1,60} to load\))?")

    @on(" example", _EXAMPLES)
    def _examples(self, line: Line) -> None:
        self.tally.close(self._read(line), is_confirmed=self.previous == "_finished")

    @on('"summary_line"', rf'.*"summary_line":"{_EXAMPLES}"\}}')
    def _json(self, line: Line) -> None:
        self.tally.add(self._read(line))

    def _read(self, line: Line) -> Summary:
        found = counts(line["counts"])
        outside = found["error occurred"] + found["errors occurred"]
        if not found["example"]:
            return self.summary(unloaded=outside)
        passed = found["example"] - found["failure"] - found["pending"]
        return self.summary(passed, found["failure"] + outside, found["pending"], outside, unloaded=outside)
