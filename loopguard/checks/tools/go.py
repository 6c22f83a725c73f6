"""`go test -v` and `go test -json`. Plain `go test` prints no count."""

from collections import Counter

from loopguard.checks.names import ByName, Verdict, joined
from loopguard.checks.tools.base import MOST_BY_NAME, Line, Tool, note_name, on

_VERDICTS: dict[str, Verdict] = {"pass": "passed", "fail": "failed", "skip": "skipped"}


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

    @on("=== RUN ", r"=== RUN   (?P<test>[^\s/]++)")
    def _run(self, line: Line) -> None:
        self._start(line["test"])

    # A test's own output may lack a line end, so the result need not start its line.
    @on("--- ", r".*?--- (?P<outcome>PASS|FAIL|SKIP): (?P<test>[^\s/]{1,500}+) \([\d.]+s\)")
    def _result(self, line: Line) -> None:
        self._end(line["test"], line["outcome"])

    @on("=== RUN ", r"=== RUN   (?P<test>\S{1,500}+)")
    def _run_by_name(self, line: Line) -> None:
        if len(self._verdicts) <= MOST_BY_NAME:
            self._verdicts[line["test"]] = "failed"

    @on("--- ", r".*?--- (?P<outcome>PASS|SKIP): (?P<test>\S{1,500}+) \([\d.]+s\)")
    def _result_by_name(self, line: Line) -> None:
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
