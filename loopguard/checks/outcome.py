"""One run of a check's command, and what it shows: its quantities, and whether its exit status can be believed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from signal import SIGPIPE

from loopguard.checks.definition import Definition, names_program
from loopguard.checks.findings import Findings, Problems
from loopguard.checks.reading import Reading
from loopguard.checks.stages import InstrumentedLine, LineStage, split_reports
from loopguard.checks.tools.scanner import LINTERS
from loopguard.core.text.words import last_line, plural, shorten

CANNOT_START = (126, 127)
_LINTERS_CALL = r"(?:\S+ ){0,3}(?:\S*/)?(?:ruff check|mypy|tsc|eslint|cargo clippy)(?: [-.].*| \S+)?"
_CHATTER = (
    r"[>$] |npm (?i:warn|notice)|yarn run |Done in |g?make(?:\[\d+\])?: |\(node:\d+\) |\(Use `node"
    r"|(?:Checking|Compiling|Finished|Download\w+|Updating|Locking|Blocking|Adding) "
)
_SEARCHES = r"[ef]?grep|rg|ag|ack|pgrep|expr|diff"  # these exit with 1 when they have worked
_FOUND_NOTHING = (1, 123)  # the second is how xargs passes the first on


class Streams:
    """Reads a command's two streams while it runs. `pattern` is the user's own `measure`."""

    def __init__(self, pattern: str | None = None, *, retries: bool = False) -> None:
        self.output = Reading(pattern, retries=retries)
        self.piped = Reading(retries=retries)  # what the first stages of its pipelines printed
        self.statuses: dict[int, int] = {}  # by stage; of one in a loop, the first failure

    def take(self, stream: int, data: bytes) -> None:
        """Receive a piece of the output (1), or of the stages' reports (2)."""
        if stream == 1:
            self.output.feed(data)
            return
        copied, reports = split_reports(data)
        self.piped.feed(copied)
        for stage, status in reports:
            self.statuses[stage] = self.statuses.get(stage) or status


@dataclass(frozen=True)
class Outcome:
    """A command that has ended. In the docstrings below, "it" is the command."""

    line: InstrumentedLine
    definition: Definition
    streams: Streams
    code: int
    killed: str | None = None
    seconds: float = 0.0
    advisory: Sequence[str] = ()  # linters whose problems do not count beside a runner's verdict
    hidden_faults: tuple[Problems, ...] = ()  # which a linter told of only when it was asked again

    @property
    def command(self) -> str:
        return self.line.command

    @property
    def output(self) -> Reading:
        return self.streams.output

    @property
    def tail(self) -> str:
        """Its last lines, after those of a known tool whose output went into a pipe."""
        piped, shown = self.streams.piped.findings, self.output.findings
        is_hidden = bool(piped.tests or piped.problems or piped.missing) and not (shown.tests or shown.problems)
        is_syntax_error = self.code != 0 and not self.streams.statuses and self.output.is_empty
        if is_hidden or is_syntax_error:
            return f"{self.streams.piped.tail}\n{self.output.tail}".strip("\n")
        return self.output.tail

    @cached_property
    def test_findings(self) -> Findings:
        """The findings that tell of the tests, also where a pipe took the runner's lines."""
        piped = self.streams.piped.findings
        return piped if piped.tests or piped.uncounted else self.output.findings

    @property
    def failing(self) -> tuple[str, ...]:
        """The tests and files that its tools complain of."""
        return (*self.output.findings.failing, *self.streams.piped.findings.failing)

    @cached_property
    def problems(self) -> tuple[Problems, ...]:
        return (*self._linters_in(self.output.findings), *self.hidden_faults)

    @cached_property
    def linters(self) -> list[str]:
        """The linters that the command names, or that its output shows."""
        return list(dict.fromkeys([*self.definition.linters, *(problems.tool for problems in self.problems)]))

    @property
    def clean_linters(self) -> int:
        """In a chain of linters that stops at the first to fail: how many came before that one."""
        text = self.definition.text
        if "&&" not in text or len(self.linters) < 2 or self.output.closing_number() is not None:
            return 0
        failing = {problems.tool for problems in self.problems if problems.errors}
        places = {linter.name: re.search(linter.programs, text) for linter in LINTERS if linter.name in self.linters}
        in_order = sorted((found.start(), name) for name, found in places.items() if found)
        return next((index for index, (_, name) in enumerate(in_order) if name in failing), len(in_order))

    @property
    def counts_a_linters_lines(self) -> bool:
        """Whether it is of the kind `ruff check | wc -l`."""
        return bool(self.linters) and re.search(r"\|\s*(?:wc -l|grep +-\w*c\w* [^|]*)\s*$", self.command) is not None

    @property
    def is_silently_clean(self) -> bool:
        """Whether it succeeded in every stage, which is how tsc, ESLint and Clippy report no problems."""
        return self.code == 0 and not self._failed_stages and not self.output.findings.crash

    @property
    def says_nothing(self) -> bool:
        """Whether it printed only what make, cargo and package managers print around a command."""
        lines = (line.strip() for line in self.output.tail.splitlines())
        return all(re.match(_CHATTER, line) or self._is_echoed_recipe(line) for line in lines if line)

    @property
    def failure(self) -> str | None:
        """A digest of how it failed. None if it passed or said nothing, or if a count of failed tests tells of it."""
        tests = self.output.findings.tests
        has_failed = self.code != 0 or self.killed or self.objection()
        if not has_failed or self.says_nothing or (tests and tests.run > tests.unloaded and tests.failed):
            return None
        return self.output.digest

    @property
    def unreached_command(self) -> str | None:
        """The command after its last `&&`, if an earlier failure kept that from running."""
        has_reported = len(self.line.stages) - 1 in self.streams.statuses
        return None if has_reported else self.line.last_command

    @cached_property
    def not_installed(self) -> str | None:
        """The line that shows a program of the check itself to be missing."""
        if self.killed:
            return None
        if self.code in CANNOT_START:
            return last_line(self.tail) or "no output"
        for findings in self._findings_of_failures():
            if findings.missing and not (findings.tests or findings.problems or findings.uncounted):
                return findings.missing
        for stage, status in self._failed_stages:
            if status in CANNOT_START and stage.is_piped:
                return self.output.findings.crash or f"`{shorten(stage.text, 100)}` exited with {status}"
        return None

    @cached_property
    def fault(self) -> str | None:
        """Why no number in it is a measure: a part of it could not run."""
        if self.killed:
            return None
        if self.not_installed:
            return f"a part of it cannot run ({shorten(self.not_installed, 200)})"
        for problems in (*self.problems, *self._linters_in(self.streams.piped.findings)):
            if problems.fault:
                return f"{problems.tool} could not check everything ({shorten(problems.fault, 200)})"
        for stage, status in self._failed_stages:
            if stage.is_piped and self._could_not_run(stage, status):
                return f"`{shorten(stage.text, 100)}` exited with {status} before it gave a result"
        return None

    def doubt_about_zero(self, *, zero_is_best: bool) -> str | None:
        """Why a printed 0 may only mean that the counting failed, as `missing-tool | wc -l` prints 0."""
        crashes = (findings.crash for findings in self._findings_of_failures() if not findings.tests)
        if crash := next(filter(None, crashes), None):
            return f"it printed 0 after an error ({shorten(crash, 200)})"
        found_nothing = self.code == 1 and self.definition.names(_SEARCHES)
        if zero_is_best and self.code and not found_nothing:
            return f"it printed 0, but exited with {self.code}"
        return None

    def failed_tests(self, findings: Findings | None = None) -> str | None:
        """The failures that its runner reports, in words."""
        findings = findings or self.output.findings
        if findings.tests and findings.tests.failed:
            return f"{findings.tests.runner} reports {plural(findings.tests.failed, 'failure')}"
        if findings.tests and findings.tests.unloaded:
            return f"{findings.tests.runner} could not load its tests"
        return findings.failure_line

    def objection(self) -> str | None:
        """Why its exit 0 is no pass."""
        if self.command.startswith("! "):  # it is meant to fail, as a test that reproduces a bug is
            return self.fault
        tests_a_count = "$(" in self.command or "`" in self.command  # which may allow some failures
        if reason := self.failed_tests(None if tests_a_count else self.test_findings) or self.fault:
            return reason
        for problems in self.problems:
            if problems.errors and "--exit-zero" not in self.definition.text:
                return f"{problems.tool} reports {plural(problems.errors, 'error')}"
        for stage, status in self._failed_stages:
            if stage.is_the_verdict:
                return f"`{shorten(stage.text, 100)}` exited with {status}"
        return None

    @cached_property
    def _failed_stages(self) -> list[tuple[LineStage, int]]:
        """The stages that failed, with their statuses. SIGPIPE only means that `head`, say, had read enough."""
        statuses = ((stage, self.streams.statuses.get(index, 0)) for index, stage in enumerate(self.line.stages))
        return [(stage, status) for stage, status in statuses if status not in (0, 128 + SIGPIPE)]

    def _findings_of_failures(self) -> Iterator[Findings]:
        """Where to look for errors. Piped output counts only if a stage failed: `cat log` may print any error."""
        yield self.output.findings
        if self._failed_stages:
            yield self.streams.piped.findings

    def _is_echoed_recipe(self, line: str) -> bool:
        return re.fullmatch(_LINTERS_CALL, line) is not None or f"\t{line}\n" in f"{self.definition.text}\n"

    def _linters_in(self, findings: Findings) -> tuple[Problems, ...]:
        """The linters' reports that count.

        A test may print a linter's lines, and rustc prints lines like Clippy's. So beside tests, and for Clippy, a
        report counts only if the command names the linter.
        """
        advisory = self.advisory if findings.tests or findings.uncounted else ()
        return tuple(
            problems
            for problems in findings.problems
            if problems.tool not in advisory
            and (self.definition.names(problems.tool) or not (findings.tests or problems.tool == "clippy"))
        )

    def _could_not_run(self, stage: LineStage, status: int) -> bool:
        """Whether a piped stage that failed gave no result.

        Two failures are results: a linter's that lists its problems, and a search's that finds nothing.
        """
        if status > 128:
            return True
        if names_program(stage.text, "ls") or (status in _FOUND_NOTHING and names_program(stage.text, _SEARCHES)):
            return False
        if not stage.is_first:
            return status not in _FOUND_NOTHING
        if not self.streams.piped.is_empty:
            piped = self.streams.piped.findings
            has_crashed = piped.crash is not None and not (piped.tests or piped.problems)
            return has_crashed or bool(piped.tests and piped.tests.unloaded and not piped.tests.run)
        has_complained = "\n" in self.output.tail or "2>" in stage.text
        return status > 1 or has_complained
