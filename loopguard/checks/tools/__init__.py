"""The output of test runners, linters and coverage tools. Each line goes to the tools that ask for it."""

import re
from collections import defaultdict

from loopguard.checks.tools.base import MOST_BY_NAME, Findings, Line, LineRule, Tally, Tool, added, on, without_retries
from loopguard.checks.tools.coverage import CoveragePy, GoCover, Istanbul, NodeCover
from loopguard.checks.tools.javascript import Ava, Bun, Deno, Jest, Mocha, Node, Playwright, Vitest
from loopguard.checks.tools.linters import Biome, Clippy, Eslint, Golangci, Mypy, Pylint, Pyright, Ruff, Tsc
from loopguard.checks.tools.others import Bats, Cargo, Ctest, Go, Nextest, Phpunit, Rspec, Tap
from loopguard.checks.tools.python import Pytest, Unittest

# Only these are surely not the code that the agent is still to write.
CHECKING_PROGRAMS = (
    r"(?:pytest|py\.test|unittest|nose2|tox|nox|coverage|ruff|flake8|pylint|mypy|pyright|black|isort|python[\d.]*"
    r"|uv|poetry|pdm|pipenv|hatch|node|npm|npx|pnpm|yarn|bun|deno|jest|vitest|mocha|nyc|c8|tsc|eslint|prettier"
    r"|go|golangci-lint|cargo|clippy|nextest|bundle|rspec|rubocop|bats|prove|shellcheck|make|mvn|gradle|dotnet"
    r"|gotestsum|rake|php|phpunit|composer|mix|cmake|ctest|swift|dart|flutter|turbo|playwright|ava|tsx|biome|docker)"
)
_NOT_FOUND = (
    r"[^\s:]++: (?:(?:line )?\d+: )?(?:exec: )?(?P<shell>[^\s:]++): (?:(?:command )?not found|Permission denied)"
    r"|(?:\S*/)?(?:g?make(?:\[\d+\])?|env|xargs): ['‘]?(?P<started>[^\s:'’]++)['’]?: No such file or directory"
    r"|(?:\S*python[\d.]*|ModuleNotFoundError): No module named '?(?P<module>[\w.]++)'?"
    r"|error: (?:no such command|Failed to spawn): `(?P<command>[^`\n]++)`"
)


class Launchers(Tool):
    """What shells and package managers say when a program cannot run. It tells a missing tool from any other crash."""

    name = "launchers"
    _lacks_a_part = on(
        ("unrecognized arguments", "is not installed for", "npx canceled", "determine executable"),
        r"\S*(?:pytest|__main__\.py|python[\d.]* -m pytest): error: unrecognized arguments: (?:--cov|-n|--timeout).*"
        r"|error: 'cargo-\w+' is not installed for .*"
        r"|npm (?:error|ERR!) (?:npx canceled due to missing packages|could not determine executable).*",
        Tool.is_missing,
    )

    @on(
        ("not found", "Permission denied", "No such file", "No module named", "no such command", "to spawn"), _NOT_FOUND
    )
    def _not_found(self, line: Line) -> None:
        program = line["shell"] or line["started"] or line["module"] or line["command"]
        if re.fullmatch(CHECKING_PROGRAMS, program.rpartition("/")[2]):
            self.is_missing(line)
        else:
            self.findings.crash = line[0].strip()

    @on(
        ("Traceback (most", "Segmentation fault", "Killed", "Node.js v", "panic", "No such file", "fatal: "),
        r"Traceback \(most recent call last\):|(?:.*: line \d+: +\d+ )?(?:Segmentation fault|Killed)(?: .*)?"
        r"|Node\.js v[\d.]+|panic: .*|thread '.*panicked at .*"
        r"|(?:grep|rg|cat|find|wc|awk|sed|jq): .*No such file or directory.*|fatal: .*",
    )
    def _crash(self, line: Line) -> None:
        self.findings.crash = line[0].strip()


LINTERS = (Biome, Ruff, Pylint, Mypy, Pyright, Tsc, Eslint, Clippy, Golangci)  # of one line, Biome has the first look
_JAVASCRIPT = (Jest, Vitest, Mocha, Node, Ava, Bun, Deno, Playwright)
RUNNERS = (Pytest, Unittest, Tap, Bats, *_JAVASCRIPT, Go, Cargo, Nextest, Rspec, Ctest, Phpunit)
COVERAGE_TOOLS = (CoveragePy, Istanbul, NodeCover, GoCover)
TOOLS: tuple[type[Tool], ...] = (*RUNNERS, *LINTERS, *COVERAGE_TOOLS, Launchers)
MAX_LABELS = 256

_RULES = [(tool, rule) for tool in TOOLS for rule in vars(tool).values() if isinstance(rule, LineRule)]
_HINT_CHARACTERS = {character for _, rule in _RULES for hint in rule.hints for character in hint}


class OutputScanner:
    """Finds the tools' reports in blocks of whole lines.

    Programs that run commands side by side mix their lines, but label them. So each label is a stream of its own.
    """

    def __init__(self) -> None:
        self._findings = Findings()
        self._tallies: defaultdict[str | None, Tally] = defaultdict(Tally, {None: Tally()})
        self._tools: dict[tuple[str | None, type[Tool]], Tool] = {}
        self._offset = 0

    def scan(self, text: str) -> None:
        block = "\n" + text
        # A search for one character is far quicker than one for a word, and rules out most hints.
        absent = {character for character in _HINT_CHARACTERS if character not in block}
        found = [
            (line, kind, rule)
            for kind, rule in _RULES
            if any(absent.isdisjoint(hint) and hint in block for hint in rule.hints)
            for line in rule.regex.finditer(block)
        ]
        for line, kind, rule in sorted(found, key=lambda item: item[0].start()):
            label = line["label"]
            if label in self._tallies or len(self._tallies) < MAX_LABELS:
                if (label, kind) not in self._tools:
                    self._tools[label, kind] = kind(self._tallies[label], self._findings)
                self._tools[label, kind].take(rule, line, self._offset)
        self._offset += len(text)

    def finish(self, *, retries: bool = False) -> Findings:
        """What all the streams reported. With `retries`, a run that follows a failed one is its second try."""
        findings, tallies = self._findings, self._tallies.values()
        for tool in self._tools.values():
            tool.tally.at = self._offset
            tool.finish()
        summaries = [summary for tally in tallies for _, summary in tally.entries]
        summaries = summaries or [tally.unconfirmed for tally in tallies if tally.unconfirmed]
        if summaries:
            findings.tests = added(without_retries(summaries) if retries else summaries)
            for tool in self._tools.values():
                if tool.name in findings.tests.runner.split("+") and len(tool.by_name) <= MOST_BY_NAME:
                    findings.by_name |= tool.by_name
        reports = (tally.coverage for tally in tallies if tally.coverage)
        findings.coverage = min(reports, key=lambda report: report.percent, default=None)
        return findings
