"""The test runners of Go, Rust, C, Ruby and PHP, and those that speak the Test Anything Protocol."""

import re

from loopguard.checks.names import ByName, joined
from loopguard.checks.tools.base import MOST_BY_NAME, VERDICTS, Line, N, Runner, Summary, counts, note_name, on

_EXAMPLES = (
    rf"(?P<counts>{N} examples?, {N} failures?(?:, {N} pending)?(?:, {N} errors? occurred outside of examples)?)"
)


class Go(Runner):
    """Counts top-level tests. One that starts and never ends has failed, as has a package that does not build."""

    name = "go"
    asks_for_names = "-v"
    _unbuilt = 0
    _counted = _plain = _untested = False

    def reset(self) -> None:
        super().reset()
        self._running: set[int] = set()
        self._verdicts: ByName = {}  # with subtests. Only the line that ends them names their package

    def _end(self, test: str, outcome: str) -> None:
        if hash(test) in self._running:
            self._running.remove(hash(test))
            self.counts[outcome.lower()] += 1

    @on("=== RUN ", r"=== RUN   (?P<test>\S{1,500}+)")
    def _run(self, line: Line) -> None:
        if "/" not in line["test"]:
            self.begin(line)
            note_name(self._running, line["test"])
        if len(self._verdicts) <= MOST_BY_NAME:
            self._verdicts[line["test"]] = "failed"

    # A test's own output may lack a line end, so the result need not start its line.
    @on("--- ", r".*?--- (?P<outcome>PASS|FAIL|SKIP): (?P<test>\S{1,500}+) \([\d.]+s\)")
    def _result(self, line: Line) -> None:
        self._end(line["test"], line["outcome"])
        if line["test"] in self._verdicts:
            self._verdicts[line["test"]] = VERDICTS[line["outcome"].lower()]

    @on(
        '"Test":',
        r'\{.{0,60}"Action":"(?P<action>pass|fail|skip)","Package":"(?P<package>[^"\n]*+)","Test":"(?P<test>.*?)",.*',
    )
    def _event_by_name(self, line: Line) -> None:
        self.note(joined(line["package"], line["test"]), VERDICTS[line["action"]])

    @on(
        '"Action":',
        r'\{(?:"Time":"[^"\n]*+",)?"Action":"(?P<action>run|pass|fail|skip)",(?:"Package":"(?P<package>[^"\n]*+)",)?'
        r'(?:"Test":"(?P<test>[^"/\n]++)"|"Elapsed":[\d.e-]++(?P<unbuilt>,"FailedBuild")?).*',
    )
    def _event(self, line: Line) -> None:
        self.findings.line_without_count = line[0].strip()
        if not line["test"]:
            self._untested = True
            self._unbuilt += bool(line["unbuilt"])
        elif line["action"] == "run":
            # This begins no run: packages mix their events, and no test can print a line of its own among them.
            note_name(self._running, f"{line['package']} {line['test']}")
        else:
            self._end(f"{line['package']} {line['test']}", line["action"])

    @on(("ok  \t", "FAIL\t", "?   \t"), r"(?P<verdict>ok  |FAIL|\?   )\t(?P<package>\S++)(?P<rest>.*)")
    def _package(self, line: Line) -> None:
        for test, verdict in self._verdicts.items():
            self.note(joined(line["package"], test), verdict)
        self._verdicts = {}
        self.findings.line_without_count = line[0].strip()
        if line["verdict"] == "FAIL":
            self.findings.failure_line = f"go reports `{' '.join(line[0].split())}`"
        if " failed]" in line["rest"]:
            self._unbuilt += 1
        elif "[no test" in line["rest"]:
            self._untested = True
        elif self.since is None:
            self._plain = self.findings.uncounted = True
        else:
            self._count()

    def _count(self) -> None:
        if self._running or self.counts:
            self.counts["fail"] += len(self._running)
            self.report(self.summary_of(self.counts))
            self._counted = True

    def finish(self) -> None:
        """Count what no package line has closed."""
        self.since = None
        self._count()
        if self._counted:
            self.tally.add(self.summary(failed=self._unbuilt, unloaded=self._unbuilt))
        elif (self._untested or self._unbuilt) and not self._plain and not self.tally.unconfirmed:
            self.tally.unconfirmed = self.summary(unloaded=self._unbuilt)


class Cargo(Runner):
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
        summary = self.summary_of(found)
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


class Nextest(Runner):
    """`cargo nextest run`: `Summary [ 0.012s] 5 tests run: 3 passed, 2 failed, 1 skipped`.

    Whatever ran and did not pass has failed, be it by time-out, signal or leak.
    """

    name = "nextest"

    _starting = on(" across ", rf" *+Starting {N} tests? across {N} binar.*", Runner.open)

    @on("Summary [", rf" *+Summary \[ *[\d.]+s\] (?P<ran>{N})(?:/{N})? tests? run: (?P<counts>.{{1,300}})")
    def _summary(self, line: Line) -> None:
        found = counts(line["counts"])
        failed = max(int(line["ran"]) - found["passed"], 0)
        self.tally.close(self.summary(found["passed"], failed, found["skipped"]))


class Ctest(Runner):
    """CTest: `2/5 Test #2: name ....***Failed 0.01 sec` for each test, then `20% tests passed, 4 tests failed …`."""

    name = "ctest"

    _nothing = on("No tests were found", r"No tests were found!!!", Runner.ran_nothing)
    _begin = on("Test project ", r"Test project .*", Runner.begin_anew)  # its tests may print their framework's summary

    @on(" Test ", rf" *+{N}/{N} Test +#{N}: (?P<test>.{{1,300}}?) \.++ *+\**+(?P<status>\S.{{0,80}}) sec")
    def _test(self, line: Line) -> None:
        status = "disabled" if "(Disabled)" in line["status"] else line["status"].split()[0].lower()
        self.counts[status] += 1
        self.note(line["test"], "skipped" if status == "disabled" else VERDICTS.get(status, "failed"))

    @on("% tests passed", rf"{N}% tests passed(?:, (?P<failed>{N}) tests? failed)? out of (?P<all>{N})")
    def _total(self, line: Line) -> None:
        failed, skipped = int(line["failed"] or 0), self.counts["skipped"]
        self.report(self.summary(int(line["all"]) - failed - skipped, failed, skipped + self.counts["disabled"]))


class Phpunit(Runner):
    """PHPUnit: `OK (5 tests, 5 assertions)`, or `Tests: 5, Assertions: 5, Failures: 4.`"""

    name = "phpunit"
    asks_for_names = '--log-junit "$LOOPGUARD_JUNIT"'

    _nothing = on("No tests executed", r"No tests executed!", Runner.ran_nothing)

    @on("OK (", rf"OK \((?P<n>{N}) tests?, {N} assertions?\)")
    def _ok(self, line: Line) -> None:
        self.tally.add(self.summary(int(line["n"])))

    @on("Assertions: ", rf"Tests: (?P<n>{N}), Assertions: {N}(?P<counts>(?:, [A-Za-z ]{{1,40}}: {N}){{0,12}})\.")
    def _counts(self, line: Line) -> None:
        found = counts(line["counts"], rf", (?P<what>\w+): (?P<n>{N})")
        self.tally.add(self.summary_of(found, total=int(line["n"])))


class Rspec(Runner):
    """RSpec: `6 examples, 2 failures, 1 pending`, in the progress, documentation and JSON formats."""

    name = "rspec"
    asks_for_names = '--format progress --format json --out "$LOOPGUARD_JUNIT"'

    _finished = on("Finished in ", r"Finished in .{1,60} seconds?(?: \(files took .{1,60} to load\))?")

    @on(" example", _EXAMPLES)
    def _examples(self, line: Line) -> None:
        self.tally.close(self._read(line), is_confirmed=self.previous is self._finished)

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


class Tap(Runner):
    """The Test Anything Protocol (Perl, bats, tape), and the summary that `prove` prints in its place.

    Counts top-level test points that come in order. Planned tests that never report have failed.
    """

    name = "tap"
    asks_for_names = "-v"  # to prove
    _streams = 0  # since `prove` last summed up; under -v it prints them too
    _prove_failures = 0

    def reset(self) -> None:
        super().reset()
        self._plan: int | None = None
        self._declared = False

    @on("TAP version", r"TAP version \d+")
    def _version(self, line: Line) -> None:
        self.finish()
        self._declared = True

    @on("1..", rf"1\.\.(?P<n>{N})(?: *#.*)?")
    def _planned(self, line: Line) -> None:
        if self._plan is not None:
            self.finish()
        self._plan = int(line["n"])
        if self.counts or not self._plan:
            self.finish()

    @on("ok", rf"(?P<not>not )?ok(?: (?P<n>{N}))?(?P<text>(?: [^\t\n]*+)?)")
    def _point(self, line: Line) -> None:
        number = int(line["n"]) if line["n"] else None
        if number == 1 and self.counts:
            self.finish()
        if number not in (None, self.counts.total() + 1):
            return
        self.begin(line)
        name = re.sub(r"^ (?:- )?|(?<!\\) ?#.*| in \d+ ?m?s(?:ec)?$", "", line["text"])
        outcome = "fail" if line["not"] else "pass"
        if re.search(r"(?i)(?<!\\)# *(?:skip|todo)", line["text"]):
            outcome = "skip"
        self.counts[outcome] += 1
        # TAP does not tell a failed test from a failed file or hook.
        self.note(name, "broken" if outcome == "fail" else VERDICTS[outcome])
        self._declared |= number == 2
        if self.counts.total() == self._plan:
            self.finish()

    def finish(self) -> None:
        """Count the stream so far, if it was TAP and no stray `ok`."""
        reported = self.counts.total()
        self.counts["fail"] += max((self._plan or 0) - reported, 0) if reported else 0
        if self._plan is not None:
            self.tally.add(self.summary_of(self.counts), self.since if reported == self._plan else None)
            self._streams += 1
        elif self._declared and reported and not self.tally.unconfirmed:
            self.tally.unconfirmed = self.summary_of(self.counts)
        self.reset()

    @on("Result: FAIL", "Result: FAIL")
    def _prove_verdict(self, line: Line) -> None:
        self.findings.failure_line = "prove reports `Result: FAIL`"

    @on("(Wstat: ", rf"\S++ ++\(Wstat: .{{1,80}} Tests: {N} Failed: (?P<n>{N})\)")
    def _prove_file(self, line: Line) -> None:
        self._prove_failures += int(line["n"])

    @on("Files=", rf"Files={N}, Tests=(?P<n>{N}), .*")
    def _prove_total(self, line: Line) -> None:
        self.finish()
        if not self._streams:
            self.tally.add(self.summary(int(line["n"]) - self._prove_failures, self._prove_failures))
        self._streams = self._prove_failures = 0


class Bats(Runner):
    """`bats --pretty`: `6 tests, 2 failures, 1 skipped`. Its other format is TAP.

    A test that timed out, or that never ran, has failed.
    """

    name = "bats"
    asks_for_names = "--tap"

    @on(
        " failure",
        rf"(?P<n>{N}) tests?, (?P<counts>{N} failures?(?:, {N} (?:skipped|timed out|not run))*)(?: in {N} seconds?)?",
    )
    def _summary(self, line: Line) -> None:
        self.tally.add(self.summary_of(counts(line["counts"]), total=int(line["n"])))
