"""Each test's outcome by name, from the reports that one run of a check's command writes.

A report is JUnit XML or, from the runners that cannot write that unaided, .NET's TRX or the JSON of Jest and RSpec.
"""

import json
import os
import re
import secrets
import shlex
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import IO, NamedTuple

from loopguard.checks.definition import Definition
from loopguard.checks.names import Verdict, group_of, joined, worst
from loopguard.checks.tools.base import Findings, Summary
from loopguard.project.runner_config import pytest_options

AUTO = "auto"
LARGEST = 128 << 20  # bytes in one report

_LONGEST_SKIP = 500  # characters kept of what a report says of one
_MAVEN = ("**/target/surefire-reports/TEST-*.xml", "**/target/failsafe-reports/TEST-*.xml")
_GRADLE = "**/build/test-results/*/TEST-*.xml"
_OWN_PYTEST_REPORT = r"""--junit-?xml[=\s"',]+([^\s"',;&|)]+)"""
# pytest expands the variable, which is set only inside a test. So a pytest that a test starts writes somewhere else.
_PYTEST_REPORT = "pytest/report${PYTEST_CURRENT_TEST}.xml"
_VERDICTS: dict[str, Verdict] = {"passed": "passed", "failed": "failed", "error": "failed", "timeout": "failed"}


class _Case(NamedTuple):
    name: str
    verdict: Verdict
    path: str = ""  # of its file, or else something that leads to no file
    skip: str | None = None  # a line with the reason, and then what else the report says of the skip


class ReportFiles:
    """The reports of one run of a command. `place` is a folder for them, and `patterns` the setting `results`."""

    def __init__(self, place: Path, folder: Path, patterns: Sequence[str], definition: Definition) -> None:
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True, exist_ok=True)
        self._place, self._folder, self._definition = place, folder, definition
        self._from_pytest = os.path.expandvars(place / _PYTEST_REPORT)
        self._collected = 0
        self._patterns = [pattern for pattern in patterns if pattern != AUTO]
        self.variables = {"LOOPGUARD_JUNIT": str(place / f"{secrets.token_hex(16)}.xml")}
        if AUTO in patterns:
            self._ask_pytest(definition)
            self._look_to_build_tools(definition)
        self._stale = self._in_project()

    def collect(self) -> None:
        """Move pytest's report aside, so that a second pytest in the command does not write over it. Call it often."""
        with suppress(OSError):
            os.rename(self._from_pytest, self._place / f"pytest-{self._collected}.xml")
            self._collected += 1

    def read_into(self, findings: Findings) -> list[str]:
        """Add what was written since the start to what was printed. Return why any report was not read.

        Where two reports name a test, the later one holds. Their counts serve only if the command printed none.
        """
        self.collect()
        own = _versions([*self._place.glob("*.xml"), *self._place.rglob("*.trx")])
        fresh = {path: version for path, version in self._in_project().items() if self._stale.get(path) != version}
        counted: dict[str, list[Verdict]] = {}
        cases: list[_Case] = []
        refusals = []
        for path, _ in sorted((own | fresh).items(), key=lambda item: item[1]):
            try:
                cases += (in_report := _read(path))
            except _Refused as refusal:
                name = "the check's report" if path in own else f"the report {os.path.relpath(path, self._folder)}"
                refusals.append(f"{name} is not read: {refusal}")
                continue
            verdicts = _verdicts(in_report)
            findings.by_name |= {name: worst(*several) for name, several in verdicts.items()}
            if not (path in own and path.name.startswith("pytest-")):  # the user's command did not ask for that one
                counted |= verdicts
        if not findings.tests and (counts := Counter(verdict for several in counted.values() for verdict in several)):
            failed = counts["failed"] + counts["broken"]
            findings.tests = Summary("the runner", counts["passed"], failed, counts["skipped"])
        findings.files = self._located({case.name: case.path for case in cases})
        findings.skips = {case.name: case.skip for case in cases if case.skip is not None}
        return refusals

    def _located(self, paths: dict[str, str]) -> dict[str, str]:
        """Keep the paths that lead to a file. A runner gives them from its own folder, which may be another."""
        top = Path(os.path.realpath(self._folder))
        named = sorted(folder for folder in _folders_named(self._definition, top) if os.path.isdir(folder))
        files: dict[str, str] = {}
        for path in set(paths.values()):
            candidates = (os.path.join(folder, path) for folder in (top, *reversed(named)))
            if found := next((each for each in candidates if os.path.isfile(each)), None):
                files[path] = os.path.relpath(os.path.realpath(found), top)
        return {name: files[path] for name, path in paths.items() if path in files}

    def _ask_pytest(self, definition: Definition) -> None:
        """pytest writes only one report, so where the user asks for one, that is read."""
        options = os.environ.get("PYTEST_ADDOPTS", "")
        settings = {folder: pytest_options(folder) for folder in _folders_named(definition, self._folder)}
        settings[self._folder] += f"\n{options}\n{definition.text}"
        own = [str(at / path) for at, text in settings.items() for path in re.findall(_OWN_PYTEST_REPORT, text)]
        self._patterns += own
        if not own and not any("no:junitxml" in text for text in settings.values()):
            # Under the default family, `record_property` warns, which fails a suite that makes errors of warnings.
            ours = shlex.join([f"--junitxml={self._place / _PYTEST_REPORT}", "--override-ini=junit_family=xunit1"])
            self.variables["PYTEST_ADDOPTS"] = f"{options} {ours}".lstrip()

    def _look_to_build_tools(self, definition: Definition) -> None:
        if definition.names(r"mvn[wd]?"):
            self._patterns += _MAVEN
        if definition.names(r"gradlew?"):
            self._patterns.append(_GRADLE)
            # While its last reports are there, Gradle runs no test on files that the agent has just tested.
            for path in self._folder.glob(_GRADLE):
                with suppress(OSError):
                    path.unlink()

    def _in_project(self) -> dict[Path, tuple[int, int]]:
        patterns = (
            f"{pattern}/**/*.xml" if (self._folder / pattern).is_dir() else pattern for pattern in self._patterns
        )
        found = (path for pattern in patterns for path in glob(pattern, root_dir=self._folder, recursive=True))
        return _versions([self._folder / path for path in found])


def _versions(paths: list[Path]) -> dict[Path, tuple[int, int]]:
    """For each that is a file with something in it, when it was last written and its size."""
    versions = {}
    for path in paths:
        with suppress(OSError):
            if path.is_file() and (status := path.stat()).st_size:
                versions[path] = status.st_ctime_ns, status.st_size
    return versions


def _folders_named(definition: Definition, top: Path) -> set[Path]:
    """Where a pytest in the command may find its settings: in the folders that the command names, and above."""
    words = re.findall(r"[\w@+./-]+", definition.text)[:500]
    named = [top, *(top / word for word in words if not word.startswith("/") and os.path.exists(top / word))]
    return {folder for path in named for folder in (path, *path.parents)}


class _Refused(Exception):
    """A report cannot be read. The message gives the cause and the cure."""


def _read(path: Path) -> list[_Case]:
    from defusedxml import DefusedXmlException

    try:
        if path.stat().st_size > LARGEST:
            raise _Refused(f"it is larger than {LARGEST >> 20}M. Keep the tests' output out of it")
        with path.open("rb") as file:
            return list(_json_cases(file) if file.peek(1).startswith(b"{") else _xml_cases(file))
    except DefusedXmlException:
        raise _Refused("it declares XML entities, which can grow without bound. Write it without them") from None
    except (OSError, SyntaxError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _Refused(f"it is no whole JUnit XML ({error}). See what the runner writes there") from None


def _verdicts(cases: list[_Case]) -> dict[str, list[Verdict]]:
    """Tests may share a name, so each name has a list."""
    verdicts: dict[str, list[Verdict]] = defaultdict(list)
    for case in cases:
        verdicts[case.name].append(case.verdict)
    # A runner reports a file or a class that did not load as one failed test, under a name of its own making.
    sizes = Counter(map(group_of, verdicts))
    for name, several in verdicts.items():
        if several == ["failed"] and sizes[group_of(name)] == 1 and (name != group_of(name) or "." in name):
            several[0] = "broken"
    return verdicts


def _xml_cases(file: IO[bytes]) -> Iterator[_Case]:
    from defusedxml.ElementTree import iterparse

    skip = None
    for _, element in iterparse(file):
        tag = element.tag.rpartition("}")[2]
        if tag == "skipped" and "message" in element.attrib:
            skip = f"{element.get('message')}\n{element.text or ''}"[:_LONGEST_SKIP]
        elif tag == "testcase":
            marks = {child.tag for child in element}
            group = element.get("classname", "")
            name, where = joined(group, element.get("name", "")), element.get("file", group)
            if marks & {"failure", "error"}:
                yield _Case(name, "failed", where)
            elif "skipped" in marks or element.get("status") == "disabled":
                yield _Case(name, "skipped", where, skip)
            else:
                yield _Case(name, "passed", where)
            skip = None
        elif tag == "UnitTestResult":
            yield _Case(element.get("testName", ""), _VERDICTS.get(element.get("outcome", "").lower(), "skipped"))
        element.clear()


def _json_cases(file: IO[bytes]) -> Iterator[_Case]:
    report = json.load(file)
    for suite in report.get("testResults", ()):  # Jest
        for test in suite["assertionResults"]:
            name = joined(os.path.basename(suite["name"]), test["fullName"])
            yield _Case(name, _VERDICTS.get(test["status"], "skipped"), suite["name"])
    for test in report.get("examples", ()):  # RSpec
        name = joined(test["file_path"], test["full_description"])
        yield _Case(name, _VERDICTS.get(test["status"], "skipped"), test["file_path"])
