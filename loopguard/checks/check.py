"""Runs `progress` and `done` as often as it takes, and makes one record of the evidence."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from loopguard.checks.definition import define
from loopguard.checks.measure import Measured, measure, pattern_of
from loopguard.checks.names import Tested, failing
from loopguard.checks.outcome import Outcome
from loopguard.checks.stages import MarkedLine
from loopguard.checks.tools import RUNNERS, TOOLS
from loopguard.checks.tools.base import WITH_JAVASCRIPT, Exemptions, Findings, Problems
from loopguard.core.events import Checked
from loopguard.core.progress.evidence import Evidence
from loopguard.core.progress.sampling import FirstReading, Sampled, sample
from loopguard.core.progress.scope import SWITCHED_OFF
from loopguard.core.words import shorten
from loopguard.errors import CannotStart
from loopguard.project.files import own_files, read_start
from loopguard.project.git import Git
from loopguard.project.tests import PYTHON

CONFIRMATIONS = 2  # of a pass on a tree that has failed
MOST_FILES = 50_000  # in a larger tree nothing is surveyed
_SHARED_CONFIGS = ("pyproject.toml", "setup.cfg", "tox.ini", "Cargo.toml")
_IGNORE_FILES = (".gitignore", ".ignore")
_LAUNCHER = r"(?:npx|uvx|(?:uv|poetry|pdm) run|p?npm exec|[\w./-]*python[\d.]* -m) "
_PYRIGHT_CALL = rf"(?:^|&&|;) *((?:{_LAUNCHER})?[\w./-]*pyright(?: [\w./=-]+)*) *(?:$|[&;|]|2>)"

# Runs a line's script, and has the line take the output. Returns the exit code, any cause of a kill, and the seconds.
Execute = Callable[[MarkedLine], tuple[int, str | None, float]]


class _Outcomes(NamedTuple):
    """One run of each command that is set. If both are the same command, it ran once."""

    progress: Outcome | None
    done: Outcome | None

    @property
    def both(self) -> list[Outcome]:
        return [outcome for outcome in (self.done, self.progress) if outcome]


@dataclass
class Check:
    """One look at the tree."""

    folder: Path
    git: Git
    evidence: Evidence
    execute: Execute
    seen: Checked  # what the workspace knows of the tree: its id, and what the cycle changed
    is_first: bool
    dispensable: Sequence[str] = ()  # if such a stage is a linter and stops its line, the line runs again without it
    tested: Tested = field(default_factory=Tested, init=False)  # by the latest run

    def run(self) -> Checked:
        """Run the commands, again where chance may have decided, and return the record."""
        outcomes = self._run_commands()
        checked = self._record(outcomes)
        if self._may_have_skipped_by_chance(checked, outcomes.done):
            again = self._record(self._run_commands())
            checked = again if (again.tests_run or 0) > (checked.tests_run or 0) else checked
        for _ in range(CONFIRMATIONS if self._may_have_passed_by_chance(checked) else 0):
            again = self._record(self._run_commands())
            if not self.evidence.passes(again):
                return again._replace(flaky=True, objection="it is flaky: it both passed and failed on the same files")
        return checked

    def _may_have_skipped_by_chance(self, checked: Checked, done: Outcome | None) -> bool:
        """Whether skips alone would make this pass a question. A test may skip when the network is slow, say."""
        evidence = self.evidence
        if checked.tests_run is None or not evidence.passes(checked) or (evidence.plan and evidence.plan.next):
            return False
        skipped = done.test_findings.tests.skipped if done and done.test_findings.tests else 0
        return bool(0 < evidence.scope.required.get("tests_run", 0) - checked.tests_run <= skipped)

    def _may_have_passed_by_chance(self, checked: Checked) -> bool:
        """Whether it passes although the check is flaky, or has failed on the same files."""
        evidence = self.evidence
        is_left_to_sampling = evidence.caps.done is None and (evidence.caps.samples == 1 or checked.spread is not None)
        if not evidence.passes(checked) or is_left_to_sampling:
            return False
        return evidence.is_flaky or evidence.has_failed_on(checked.tree, checked.changed)

    # Running the commands.

    def _run_commands(self) -> _Outcomes:
        caps = self.evidence.caps
        progress = self._run_command("progress", caps.progress) if caps.progress else None
        if caps.done == caps.progress:
            return _Outcomes(progress, progress)
        return _Outcomes(progress, self._run_command("done", caps.done) if caps.done else None)

    def _run_command(self, key: str, command: str) -> Outcome:
        """Before the first cycle, a command that cannot start is the user's error."""
        line = MarkedLine(command, define(command, self.folder), pattern_of(self.evidence.caps))
        excused = line.definition.excused if key == "done" else ()
        advisory = self.evidence.scope.advisory(excused, by_user=self.evidence.user_had_the_tree)
        outcome = Outcome(line, *self.execute(line), advisory=advisory)
        if self.is_first and outcome.not_installed:
            raise CannotStart(
                f"the {key} command cannot start: `{shorten(command, 200)}` ({shorten(outcome.not_installed, 300)})"
            )
        if outcome.code and not outcome.killed and line.unreached and line.unreached[0].follows == "&&":
            stage = line.at_work[1]
            if stage.text in self.dispensable and _only_lints(stage.text, self.folder):
                return self._run_command(key, line.without(stage))
        if not self.evidence.passed_last and Problems("pyright") in outcome.problems:
            line.output.findings.problems += self._faults_that_pyright_hides(command)
        return outcome

    def _faults_that_pyright_hides(self, command: str) -> list[Problems]:
        """Run a Pyright that is newly clean again: only with `--verbose` does it say that it found no file."""
        call = re.search(_PYRIGHT_CALL, command)
        if call is None or re.search(r"\b(?:cd|pushd) |--verbose|--outputjson", command):
            return []
        line = MarkedLine(f"{call[1]} --verbose", define(call[1], self.folder))
        self.execute(line)
        return [problems for problems in line.output.findings.problems if problems.fault]

    # Making the record.

    def _record(self, outcomes: _Outcomes) -> Checked:
        source = outcomes.both[-1]  # of the measure
        measured = measure(source, self.evidence)
        passes, objection = self._verdict(outcomes, measured)
        sampled = self._sample(source, measured)
        coverage = source.output.findings.coverage if measured.unit == "coverage" and not sampled.readings else None
        checked = self.seen._replace(
            done=passes,
            objection=objection,
            tail=_explaining_output(outcomes, measured, passes),
            killed=next((outcome.killed for outcome in outcomes.both if outcome.killed), None),
            measure=sampled.value,
            unit=measured.unit,
            stage=source.clean_linters if measured.unit == "problems" else 0,
            is_capped=any(problems.is_capped for problems in source.problems),
            failure=" ".join(filter(None, (outcome.failure for outcome in outcomes.both))) or None,
            readings=sampled.readings,
            spread=sampled.spread,
            exact_coverage=coverage.exact if coverage else None,
            tests_run=_tests_run(outcomes.done),
            progress_tests_run=_tests_run(outcomes.progress),
            tests_failed=_tests_failed(outcomes),
            tests_uncounted=any(outcome.test_findings.uncounted for outcome in outcomes.both),
            load_failed=any(each.test_findings.tests and each.test_findings.tests.unloaded for each in outcomes.both),
            excused=outcomes.done.definition.excused if outcomes.done else (),
        )
        self.tested = _tested(outcomes, checked)
        return self._surveyed(checked, outcomes, self._tools_to_satisfy(source, measured.unit, passes))

    def _verdict(self, outcomes: _Outcomes, measured: Measured) -> tuple[bool | None, str | None]:
        """Whether `done` passes, if it is set, and any objection to its exit 0 or to the measure."""
        done = outcomes.done
        passes = None if done is None else done.code == 0 and not done.killed
        if done and passes and (objection := done.objection()):
            return False, f"it exited with 0, but {objection}"
        if measured.value is None:
            measure_matters = outcomes.progress is not None or not passes
        else:
            measure_matters = self.evidence.is_on_target(measured.unit, measured.value)
        return passes, measured.objection if measure_matters else None

    def _sample(self, source: Outcome, measured: Measured) -> Sampled:
        if measured.value is None:
            return Sampled(None)

        def read_again() -> float | None:
            again = measure(self._run_command("progress", source.command), self.evidence)
            return again.value if again.unit == measured.unit else None

        first = FirstReading(measured.value, measured.unit, source.seconds, failed=source.code != 0)
        return sample(first, read_again, self.evidence)

    def _tools_to_satisfy(self, source: Outcome, unit: str | None, passes: bool | None) -> tuple[str, ...]:
        """The linters or the coverage tool whose count is the work, as the baseline showed.

        Only their exemptions are watched: in other work, a `# noqa` fakes nothing.
        """
        if known := self.evidence.scope.required.get("tools"):
            return tuple(known)
        is_the_work = self.evidence.caps.progress is not None or passes is False
        if not self.is_first or not is_the_work:
            return ()
        if unit == "problems":
            return tuple(source.linters)
        if unit != "coverage":
            return ()
        report = source.output.findings.coverage
        return (report.tool if report else "coverage.py",)  # which can print its total as a bare number

    def _surveyed(self, checked: Checked, outcomes: _Outcomes, tools: tuple[str, ...]) -> Checked:
        """Add what the project's files show, where the output cannot show that the check covers as much as before."""
        paths = list(islice(own_files(self.folder, self.git), MOST_FILES + 1)) if tools else []
        if not tools or len(paths) > MOST_FILES:
            return checked
        known = list(self.evidence.scope.required.get("culprits", ()))
        # A file that has problems later may be the agent's own.
        readings = (reading for outcome in outcomes.both for reading in (outcome.output, outcome.line.piped))
        new = {name for reading in readings for name in reading.findings.failing if self.is_first} - set(known)
        silenced, rules = _exemptions(self.folder, paths, tools)
        gone = _gone(self.folder, paths, [*known, *new])
        return checked._replace(
            tools=tools,
            silenced=silenced,
            rules=rules,
            # A file that is generated, or lies outside the folder, cannot be found, and so is not looked for later.
            culprits=tuple(sorted(new.difference(gone))),
            gone=tuple(failure for failure in gone if failure in known),
        )


def _explaining_output(outcomes: _Outcomes, measured: Measured, passes: bool | None) -> str:
    """The last lines of a `done` that fails, unless `progress` gave no measure. Otherwise those of `progress`."""
    lacks_measure = outcomes.progress is not None and measured.value is None
    in_order = outcomes.both if passes is False and not lacks_measure else reversed(outcomes.both)
    tail = next((outcome.tail for outcome in in_order if outcome.tail), "")
    return re.sub(r"(?m)^-+ generated xml file: .*PYTEST_CURRENT_TEST.*\n?", "", tail)  # loopguard asked for that one


def _only_lints(stage: str, folder: Path) -> bool:
    """Whether a stage calls a linter and builds nothing. After a failed build, an earlier one's tests would run."""
    definition = define(stage, folder)
    if "tsc" in definition.linters:
        return re.search(r"\bnoEmit\b", f"{definition.text}\n{read_start(folder / 'tsconfig.json')}") is not None
    return bool(definition.linters)


def _tested(outcomes: _Outcomes, checked: Checked) -> Tested:
    first, last = outcomes.both[0], outcomes.both[-1]
    by_name, ran = first.test_findings.by_name | first.output.findings.by_name, _tests_run(first)
    is_whole = not checked.load_failed and (ran is not None or bool(by_name) or checked.done is not False)
    return Tested(
        by_name,
        ran,
        is_red=bool(checked.tests_failed or failing(by_name)) or not is_whole,
        is_whole=is_whole,
        files=last.output.findings.files | first.output.findings.files,
        skips=first.output.findings.skips,
        other_stages=first.stages_without_tests,
        no_names=None if by_name else _lack_of_names(first.test_findings),
    )


def _lack_of_names(found: Findings) -> str | None:
    if not (found.uncounted or (found.tests and found.tests.run)):
        return None
    runners = [each for each in RUNNERS if found.tests and each.name in found.tests.runner.split("+")]
    flags = (f"give {each.name} {each.asks_for_names}" for each in runners if each.asks_for_names)
    cure = next(flags, 'have it write JUnit XML to "$LOOPGUARD_JUNIT"')
    return f"the check does not name its tests, so one could be swapped for another. For names, {cure}"


def _tests_run(outcome: Outcome | None) -> int | None:
    tests = outcome.test_findings.tests if outcome and not outcome.killed else None
    return max(tests.run - tests.unloaded, 0) if tests else None  # a file that did not load may hold no test at all


def _tests_failed(outcomes: _Outcomes) -> int | None:
    summaries = (outcome.output.findings.tests for outcome in outcomes.both if not outcome.killed)
    return max((tests.failed for tests in summaries if tests and (tests.run or tests.skipped)), default=None)


def _gone(folder: Path, paths: list[str], failures: Sequence[str]) -> list[str]:
    """Those of some faulty files, each as "file NAME", that are no longer there to be checked. Moving one is fine."""
    modules = {_module(os.path.basename(path)) for path in paths}
    ignored = {os.path.basename(line) for name in _IGNORE_FILES for line in read_start(folder / name).split()}
    files = {failure: failure.removeprefix("file ") for failure in failures if failure.startswith("file ")}
    return [failure for failure, name in files.items() if _module(name) not in modules or name in ignored]


def _module(name: str) -> tuple[str, object]:
    """A file's stem and language. a.js may become a.ts, while no linter reads a.js.off."""
    suffix = os.path.splitext(name)[1]
    return name.partition(".")[0], next((kind for kind in (PYTHON, WITH_JAVASCRIPT) if suffix in kind), suffix)


def _exemptions(folder: Path, paths: list[str], tools: Sequence[str]) -> tuple[int, dict[str, str]]:
    """For these tools: the comments that exempt a line, and by path what exempts more."""
    kinds = [tool.exemptions for tool in TOOLS if tool.name in tools and tool.exemptions]
    silenced, rules = 0, {}
    for path in paths:
        if sources := [kind for kind in kinds if path.endswith(kind.suffixes)]:
            text = read_start(folder / path)
            silenced += len(re.findall("|".join(kind.line for kind in sources), text))
            if comments := [found for kind in sources if kind.file for found in re.findall(f"(?m){kind.file}", text)]:
                rules[path] = f"{SWITCHED_OFF} {_digest(comments)}"
        if settings := [text for kind in kinds for text in _settings(folder / path, kind)]:
            rules[path] = _digest(settings)
    return silenced, rules


def _settings(path: Path, kind: Exemptions) -> Iterator[str]:
    if re.fullmatch(kind.config_files, path.name):
        yield read_start(path)
    elif kind.sections and path.name in _SHARED_CONFIGS:
        yield from re.findall(rf"(?m)^\[+(?:{kind.sections}).*(?:\n(?!\[).*)*", read_start(path))


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("".join("".join(texts).split()).encode()).hexdigest()[:12]
