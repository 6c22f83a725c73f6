"""Runs `progress` and `done` as often as it takes, and makes one record of the evidence."""

import re
from collections.abc import Callable
from pathlib import Path

from loopguard.checks import survey
from loopguard.checks.definition import define
from loopguard.checks.findings import Problems
from loopguard.checks.measure import Measured, measure, pattern_of
from loopguard.checks.outcome import Outcome
from loopguard.checks.stages import Watched, watch
from loopguard.core.events import Checked
from loopguard.core.progress.evidence import Evidence
from loopguard.core.progress.sampling import FirstReading, sample
from loopguard.core.progress.scope import SUMMARY
from loopguard.core.text.words import shorten
from loopguard.errors import UsageError
from loopguard.project.git import Git

CONFIRMATIONS = 2  # of a pass on a tree that has failed
_LAUNCHER = r"(?:npx|uvx|(?:uv|poetry|pdm) run|p?npm exec|[\w./-]*python[\d.]* -m) "
_PYRIGHT_CALL = rf"(?:^|&&|;) *((?:{_LAUNCHER})?[\w./-]*pyright(?: [\w./=-]+)*) *(?:$|[&;|]|2>)"

Execute = Callable[[Watched, Outcome], None]  # runs the script, and gives the outcome its streams and its end


class Check:
    """One look at the tree. `seen` is what the workspace knows of it: its id, and what the cycle changed."""

    def __init__(
        self, folder: Path, git: Git, evidence: Evidence, execute: Execute, seen: Checked, *, is_first: bool
    ) -> None:
        self._folder = folder
        self._git = git
        self._evidence = evidence
        self._caps = evidence.caps
        self._execute = execute
        self._seen = seen
        self._is_first = is_first
        self._skipped = 0  # by the latest run of `done`

    def run(self) -> Checked:
        """The record. Before the first cycle, a check that cannot run is the user's error."""
        evidence = self._evidence
        checked = self._once()
        if self._may_have_skipped_by_chance(checked):
            again = self._once()
            checked = again if (again.tests_run or 0) > (checked.tests_run or 0) else checked
        may_be_luck = evidence.is_flaky or evidence.has_failed_on(checked.tree, checked.changed)
        only_measures = self._caps.done is None and (self._caps.samples == 1 or checked.spread is not None)
        if not evidence.passes(checked) or not may_be_luck or only_measures:
            return checked
        for _ in range(CONFIRMATIONS):
            again = self._once()
            if not evidence.passes(again):
                return again._replace(flaky=True, objection="it is flaky: it both passed and failed on the same files")
        return checked

    def _may_have_skipped_by_chance(self, checked: Checked) -> bool:
        """Whether skips alone would make this pass a question. A test may skip when the network is slow, say."""
        evidence = self._evidence
        if checked.tests_run is None or not evidence.passes(checked) or (evidence.plan and evidence.plan.next):
            return False
        return bool(0 < evidence.scope.required.get("tests_run", 0) - checked.tests_run <= self._skipped)

    def _once(self) -> Checked:
        caps = self._caps
        progress = self._run("progress", caps.progress) if caps.progress else None
        done = progress
        if caps.done != caps.progress:
            done = self._run("done", caps.done) if caps.done else None
        self._skipped = done.tests.tests.skipped if done and done.tests.tests else 0
        source = progress or done
        assert source is not None
        measured = measure(source, self._evidence)
        checked = self._verdict(self._seen, progress, done, measured)
        checked = self._sampled(checked, source, measured)
        return self._scope(checked, progress, done, source)

    def _run(self, key: str, command: str) -> Outcome:
        watched = watch(command)
        outcome = Outcome(command, watched, define(command, self._folder), pattern_of(self._caps))
        evidence = self._evidence
        if key == "done":
            outcome.advisory = evidence.scope.advisory(outcome.excused, by_user=evidence.user_had_the_tree)
        self._execute(watched, outcome)
        if self._is_first and outcome.not_installed:
            raise UsageError(
                f"the {key} command cannot start: `{shorten(command, 200)}` ({shorten(outcome.not_installed, 300)}). "
                "Correct it, install what it lacks, or give the program's full path: under cron, PATH is short"
            )
        if call := self._silent_pyright(outcome):
            script = Watched(f"{call} --verbose")
            verbose = Outcome(script.script, script, outcome.definition, None)
            self._execute(script, verbose)
            outcome.problems += tuple(problems for problems in verbose.problems if problems.fault)
        return outcome

    def _silent_pyright(self, outcome: Outcome) -> str | None:
        """A call of Pyright that has newly come out clean. Only with `--verbose` does it say that it found no file."""
        if self._evidence.passed_last or Problems("pyright") not in outcome.problems:
            return None
        call = re.search(_PYRIGHT_CALL, outcome.command)
        if call is None or re.search(r"\b(?:cd|pushd) |--verbose|--outputjson", outcome.command):
            return None
        return call[1]

    def _verdict(self, checked: Checked, progress: Outcome | None, done: Outcome | None, measured: Measured) -> Checked:
        """A killed check gives no count, and has not passed."""
        outcomes = [outcome for outcome in (done, progress) if outcome]
        summaries = [outcome.output.findings.tests for outcome in outcomes if not outcome.killed]
        exited_0 = done is not None and done.code == 0 and not done.killed
        objection = done.objection() if done and exited_0 else None
        passes = None if done is None else exited_0 and objection is None
        if objection:
            objection = f"it exited with 0, but {objection}"
        elif measured.value is None:
            objection = measured.objection if progress or not passes else None
        elif self._evidence.is_on_target(measured.unit, measured.value):
            objection = measured.objection
        # The output that explains the verdict: of a measure that could not be read, else of a `done` that fails.
        if passes is not False or (progress and measured.value is None):
            outcomes.reverse()
        return checked._replace(
            done=passes,
            objection=objection,
            tests_failed=max(
                (tests.failed for tests in summaries if tests and (tests.run or tests.skipped)), default=None
            ),
            tail=next((outcome.tail for outcome in outcomes if outcome.tail), ""),
            killed=next((outcome.killed for outcome in outcomes if outcome.killed), None),
        )

    def _sampled(self, checked: Checked, source: Outcome, measured: Measured) -> Checked:
        if measured.value is None:
            return checked

        def read_again() -> float | None:
            again = measure(self._run("progress", source.command), self._evidence)
            return again.value if again.unit == measured.unit else None

        first = FirstReading(measured.value, measured.unit, source.seconds, failed=source.code != 0)
        value, readings, spread = sample(first, read_again, self._evidence)
        report = source.output.findings.coverage if measured.unit == "coverage" and not readings else None
        return checked._replace(
            measure=value,
            unit=measured.unit,
            stage=source.clean_linters if measured.unit == "problems" else 0,
            readings=readings,
            spread=spread,
            exact_coverage=report.exact if report else None,
        )

    def _scope(self, checked: Checked, progress: Outcome | None, done: Outcome | None, source: Outcome) -> Checked:
        """Add how much the checks covered."""
        findings = [outcome.tests for outcome in (done, progress) if outcome]
        checked = checked._replace(
            excused=done.excused if done else (),
            tests_run=_tests_run(done),
            progress_tests_run=_tests_run(progress),
            tests_uncounted=any(found.uncounted for found in findings),
            load_failed=any(found.tests and found.tests.unloaded for found in findings),
        )
        required = self._evidence.scope.required
        tools = tuple(required.get("tools") or self._tools_to_satisfy(checked, source))
        counts_tests = checked.load_failed or "tests_written" in required or SUMMARY in checked.excused
        culprits = list(required.get("culprits", ()))
        new_culprits = self._new_culprits(done or source, source, with_files=bool(tools)) - set(culprits)
        if not (tools or counts_tests or culprits or new_culprits):
            return checked
        paths = survey.files_to_survey(self._folder, self._git)
        if paths is None:
            return checked
        if counts_tests:
            checked = checked._replace(tests_written=survey.tests_written(self._folder, paths))
        if tools:
            silenced, rules = survey.exemptions(self._folder, paths, tools)
            checked = checked._replace(tools=tools, silenced=silenced, rules=rules)
        if not (culprits or new_culprits):
            return checked
        gone = survey.gone(self._folder, paths, [*culprits, *new_culprits])
        # A test that is generated, or lies outside the folder, was never there to be found.
        found = tuple(sorted(new_culprits.difference(gone)))
        return checked._replace(culprits=found, gone=tuple(culprit for culprit in gone if culprit in culprits))

    def _new_culprits(self, *outcomes: Outcome, with_files: bool) -> set[str]:
        """What the baseline complains of is the work. What fails later may be the agent's own, and its to remove."""
        culprits = {culprit for outcome in outcomes for culprit in outcome.culprits} if self._is_first else set()
        return {culprit for culprit in culprits if with_files or culprit.startswith("test ")}

    def _tools_to_satisfy(self, checked: Checked, source: Outcome) -> list[str]:
        """The linters or the coverage tool whose count is the work. In other work an exemption is nothing special."""
        is_the_work = self._caps.progress is not None or checked.done is False
        if not self._is_first or not is_the_work:
            return []
        if checked.unit == "problems":
            return source.linters
        if checked.unit != "coverage":
            return []
        report = source.output.findings.coverage
        return [report.tool if report else "coverage.py"]  # which can print its total as a bare number


def _tests_run(outcome: Outcome | None) -> int | None:
    tests = outcome.tests.tests if outcome and not outcome.killed else None
    return max(tests.run - tests.unloaded, 0) if tests else None  # a file that did not load may hold no test at all
