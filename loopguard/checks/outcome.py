"""One run of a check's command, and what it shows: its quantities, and whether its exit status can be believed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from loopguard.checks.definition import PROGRAMS, Definition, names_program
from loopguard.checks.reading import Reading
from loopguard.checks.stages import SEARCHES, LineStage, MarkedLine
from loopguard.checks.tools.base import Findings, Problems
from loopguard.core.words import last_line, plural, shorten

CANNOT_START = (126, 127)
_LINTERS_CALL = rf"(?:\S+ ){{0,3}}(?:\S*/)?(?:{'|'.join(PROGRAMS.values())})(?: check| run)?(?: [-.].*| \S+)?"
_CHATTER = (
    r"[>$] |npm (?i:warn|notice)|yarn run |Done in |g?make(?:\[\d+\])?: |\(node:\d+\) |\(Use `node"
    r"|(?:Checking|Compiling|Finished|Download\w+|Updating|Locking|Blocking|Adding) "
)
_HAVE_THRESHOLDS = ("pylint", "golangci-lint")  # their settings may let them exit with 0 despite errors
_FOUND_NOTHING = (1, 123)  # the second is how xargs passes the first on


@dataclass(frozen=True)
class Outcome:
    """A command that has ended. In the docstrings below, "it" is the command."""

    line: MarkedLine
    code: int
    killed: str | None = None
    seconds: float = 0.0
    advisory: Sequence[str] = ()  # linters whose problems do not count beside a runner's verdict

    @property
    def command(self) -> str:
        return self.line.command

    @property
    def definition(self) -> Definition:
        return self.line.definition

    @property
    def output(self) -> Reading:
        return self.line.output

    @property
    def tail(self) -> str:
        """Its last lines, after those of a known tool whose output went into a pipe."""
        piped, shown = self.line.piped.findings, self.output.findings
        is_hidden = bool(piped.tests or piped.problems or piped.missing) and not (shown.tests or shown.problems)
        is_syntax_error = self.code != 0 and not self.line.at_work and self.output.is_empty
        if is_hidden or is_syntax_error:
            return f"{self.line.piped.tail}\n{self.output.tail}".strip("\n")
        return self.output.tail

    @cached_property
    def test_findings(self) -> Findings:
        """The findings that tell of the tests, also where a pipe took the runner's lines."""
        piped = self.line.piped.findings
        return piped if piped.shows_tests else self.output.findings

    @property
    def problems(self) -> list[Problems]:
        return self._linters_in(self.output.findings)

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
        places = {name: re.search(PROGRAMS[name], text) for name in self.linters}
        in_order = sorted((found.start(), name) for name, found in places.items() if found)
        return next((index for index, (_, name) in enumerate(in_order) if name in failing), len(in_order))

    @property
    def counts_a_linters_lines(self) -> bool:
        """Whether it is of the kind `ruff check | wc -l`."""
        return bool(self.linters) and re.search(r"\|\s*(?:wc -l|grep +-\w*c\w* [^|]*)\s*$", self.command) is not None

    @property
    def is_silently_clean(self) -> bool:
        """Whether it succeeded in every stage, which is how tsc, ESLint and Clippy report no problems."""
        return self.code == 0 and not self._hidden_failures and not self.output.findings.crash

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
    def stages_without_tests(self) -> list[str]:
        """If it shows no tests at all, any stage but a linter's own call may run some."""
        if not self.test_findings.shows_tests:
            return [stage.text for stage in self._stages if stage.is_only(*PROGRAMS.values())]
        shown = {stage.text: stage.output.findings for stage in self._stages}
        return [text for text, findings in shown.items() if not findings.shows_tests]

    @cached_property
    def not_installed(self) -> str | None:
        """The line that shows a program of the check itself to be missing."""
        if self.killed:
            return None
        if self.code in CANNOT_START:
            return last_line(self.tail) or "no output"
        for findings in self._findings_of_failures():
            if findings.missing and not (findings.shows_tests or findings.problems):
                return findings.missing
        for stage in self._hidden_failures:
            if stage.status in CANNOT_START and stage.is_piped:
                return self.output.findings.crash or stage.exit
        return None

    @cached_property
    def fault(self) -> str | None:
        """Why no number in it is a measure: a part of it could not run."""
        if self.killed:
            return None
        if self.not_installed:
            return f"a part of it cannot run ({shorten(self.not_installed, 200)})"
        for problems in (*self.problems, *self._linters_in(self.line.piped.findings)):
            if problems.fault:
                return f"{problems.tool} could not check everything ({shorten(problems.fault, 200)})"
        for stage in self._hidden_failures:
            if stage.is_piped and self._could_not_run(stage):
                return f"{stage.exit} before it gave a result"
        return None

    def doubt_about_zero(self, *, zero_is_best: bool) -> str | None:
        """Why a printed 0 may only mean that the counting failed, as `missing-tool | wc -l` prints 0."""
        crashes = (findings.crash for findings in self._findings_of_failures() if not findings.tests)
        if crash := next(filter(None, crashes), None):
            return f"it printed 0 after an error ({shorten(crash, 200)})"
        found_nothing = self.code == 1 and self.definition.names(SEARCHES)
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
        """Why its exit 0 is no pass: the first stage that failed and has no excuse of its own."""
        if reason := self._unexcused_tests() or self.fault:
            return reason
        for stage in self._stages:
            for problems in () if stage.is_piped or stage.is_excused else stage.output.findings.problems:
                has_errors = problems.errors and self._counts(problems, self.output.findings)
                if has_errors and not self._excuses(stage, problems):
                    return f"{problems.tool} reports {plural(problems.errors, 'error')}"
        for stage in self._hidden_failures:
            if stage.is_the_verdict and not (stage.is_only(*self._advisory_programs) or self._is_a_chore(stage)):
                return stage.exit
        return None

    @cached_property
    def _stages(self) -> list[LineStage]:
        """The stages that ran. The last ended as the line did, and a line with no marks is one stage."""
        last = self.line.at_work.get(1)
        if last is None:
            return [LineStage(self.command, self.output, status=self.code)]
        return [*(stage for stage in self.line.stages if stage.status is not None), replace(last, status=self.code)]

    @property
    def _hidden_failures(self) -> list[LineStage]:
        """The stages whose failure matters although the line's status need not show it."""
        return [stage for stage in self._stages if stage.has_failed and (stage.is_piped or stage.is_the_verdict)]

    def _unexcused_tests(self) -> str | None:
        """The failures of its runners. Those of an excused stage are meant, as in a test that reproduces a bug."""
        whole = self.failed_tests(self.test_findings) or self.failed_tests()  # here a retry has been settled
        if whole and any(stage.is_excused and not stage.output.is_empty for stage in self._stages):
            judged = (self.failed_tests(stage.output.findings) for stage in self._stages if not stage.is_excused)
            return next(filter(None, judged), None)
        return whole

    def _excuses(self, stage: LineStage, problems: Problems) -> bool:
        """Whether a linter's errors are allowed: by its own status, or by what stands in its own call."""
        program = PROGRAMS[problems.tool]
        may_ignore = program in self._advisory_programs
        if stage.is_only(program):
            if stage.status != 0 and not may_ignore:
                return False
            if problems.tool in _HAVE_THRESHOLDS and problems.tool not in self.definition.excused:
                return True
        # A script does not say which of its calls printed what, so each excuse covers one report.
        excuses = self.definition.excuses(program, or_true=may_ignore)
        return any(excuses) and (all(excuses) or problems.failed_runs <= sum(excuses))

    def _is_a_chore(self, stage: LineStage) -> bool:
        """Whether it has a `|| true` all to itself, beside a runner's verdict, as in `pytest; pkill server || true`."""
        others = (other for other in self._stages if other is not stage and not other.is_piped)
        has_verdict = any(other.output.findings.shows_tests for other in others)
        is_a_linter = stage.is_only(*PROGRAMS.values())  # those have been settled at the baseline
        return stage.is_alone_before_or and has_verdict and not is_a_linter

    @property
    def _advisory_programs(self) -> list[str]:
        """The linters that `|| true` may excuse. Without a runner's verdict, that would leave nothing to check."""
        return [PROGRAMS[name] for name in self.advisory if name in PROGRAMS and self.test_findings.shows_tests]

    def _findings_of_failures(self) -> Iterator[Findings]:
        """Where to look for errors. Piped output counts only if its stage failed: `cat log` may print any error."""
        yield self.output.findings
        yield from (stage.output.findings for stage in self._hidden_failures if stage.is_piped)

    def _is_echoed_recipe(self, line: str) -> bool:
        return re.fullmatch(_LINTERS_CALL, line) is not None or f"\t{line}\n" in f"{self.definition.text}\n"

    def _linters_in(self, findings: Findings) -> list[Problems]:
        """The linters' reports that make up the measure."""
        reports = (problems for problems in findings.problems if self._counts(problems, findings))
        return [problems for problems in reports if PROGRAMS[problems.tool] not in self._advisory_programs]

    def _counts(self, problems: Problems, beside: Findings) -> bool:
        """A test may print a linter's lines, and rustc prints lines like Clippy's. There the linter must be named."""
        return self.definition.names(PROGRAMS[problems.tool]) or not (beside.tests or problems.tool == "clippy")

    def _could_not_run(self, stage: LineStage) -> bool:
        """Whether a piped stage that failed gave no result.

        Two failures are results: a linter's that lists its problems, and a search's that finds nothing.
        """
        status, findings = stage.status or 0, stage.output.findings
        if status > 128:
            return True
        if names_program(stage.text, "ls") or (status in _FOUND_NOTHING and names_program(stage.text, SEARCHES)):
            return False
        if stage.follows == "|":
            return status not in _FOUND_NOTHING
        if not stage.output.is_empty:
            has_crashed = findings.crash is not None and not (findings.tests or findings.problems)
            return has_crashed or bool(findings.tests and findings.tests.unloaded and not findings.tests.run)
        has_complained = "\n" in self.output.tail or "2>" in stage.text
        return status > 1 or has_complained
