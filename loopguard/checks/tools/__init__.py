"""The output of test runners, linters and coverage tools. Each line goes to the tools that ask for it."""

import re

from loopguard.checks.tools.base import MOST_BY_NAME, Findings, Line, LineRule, Tally, Tool, added, on, without_retries
from loopguard.checks.tools.coverage import CoveragePy, GoCover, Istanbul, NodeCover
from loopguard.checks.tools.javascript import Ava, Bun, Deno, Jest, Mocha, Node, Playwright, Vitest
from loopguard.checks.tools.linters import Biome, Clippy, Eslint, Golangci, Mypy, Pylint, Pyright, Ruff, Tsc
from loopguard.checks.tools.others import Cargo, Ctest, Go, Nextest, Phpunit, Rspec
from loopguard.checks.tools.python import Pytest, Unittest
from loopguard.checks.tools.tap import Bats, Tap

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
            self.tally.missing = line[0].strip()
        else:
            self.tally.crash = line[0].strip()

    @on(
        ("Traceback (most", "Segmentation fault", "Killed", "Node.js v", "panic", "No such file", "fatal: "),
        r"Traceback \(most recent call last\):|(?:.*: line \d+: +\d+ )?(?:Segmentation fault|Killed)(?: .*)?"
        r"|Node\.js v[\d.]+|panic: .*|thread '.*panicked at .*"
        r"|(?:grep|rg|cat|find|wc|awk|sed|jq): .*No such file or directory.*|fatal: .*",
    )
    def _crash(self, line: Line) -> None:
        self.tally.crash = line[0].strip()


LINTERS = (Biome, Ruff, Pylint, Mypy, Pyright, Tsc, Eslint, Clippy, Golangci)  # of one line, Biome has the first look
_JAVASCRIPT = (Jest, Vitest, Mocha, Node, Ava, Bun, Deno, Playwright)
RUNNERS = (Pytest, Unittest, Tap, Bats, *_JAVASCRIPT, Go, Cargo, Nextest, Rspec, Ctest, Phpunit)
COVERAGE_TOOLS = (CoveragePy, Istanbul, NodeCover, GoCover)
TOOLS: tuple[type[Tool], ...] = (*RUNNERS, *LINTERS, *COVERAGE_TOOLS, Launchers)
MAX_LABELS = 256

_RULES = [(tool, name, rule) for tool in TOOLS for name, rule in vars(tool).items() if isinstance(rule, LineRule)]
_HINT_CHARACTERS = {character for _, _, rule in _RULES for hint in rule.hints for character in hint}


class _LabelledStream:
    """The lines that bear one label. Tools that run commands side by side mix their lines, but label them."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.tools: dict[type[Tool], Tool] = {}
        self._last_taken: dict[type[Tool], tuple[int, str]] = {}

    def take(self, kind: type[Tool], name: str, rule: LineRule, line: Line, offset: int) -> None:
        tool = self.tools.get(kind) or self.tools.setdefault(kind, kind(self.tally))
        start = self.tally.at = offset + line.start()
        end, previous = self._last_taken.get(kind, (0, ""))
        tool.previous = previous if end == start or line["label"] else ""
        if rule.method:
            rule.method(tool, line)
        self._last_taken[kind] = (offset + line.end(), name)


class OutputScanner:
    """Finds the tools' reports in blocks of whole lines."""

    def __init__(self) -> None:
        self._streams: dict[str | None, _LabelledStream] = {None: _LabelledStream()}
        self._offset = 0
        self._text_end = 0  # where the last line that is not blank ends
        self._line_without_count_end = -1

    def scan(self, text: str) -> None:
        if words := text.rstrip():
            self._text_end = self._offset + 1 + len(words)
        block = "\n" + text
        # A search for one character is far quicker than one for a word, and rules out most hints.
        absent = {character for character in _HINT_CHARACTERS if character not in block}
        found = [
            (line, kind, name, rule)
            for kind, name, rule in _RULES
            if any(absent.isdisjoint(hint) and hint in block for hint in rule.hints)
            for line in rule.regex.finditer(block)
        ]
        found.sort(key=lambda item: item[0].start())
        for line, kind, name, rule in found:
            if stream := self._stream(line["label"]):
                stream.tally.line_has_no_count = False
                stream.take(kind, name, rule, line, self._offset)
                if stream.tally.line_has_no_count:
                    self._line_without_count_end = self._offset + line.end()
        self._offset += len(text)

    def finish(self, *, retries: bool = False) -> Findings:
        """What all the streams reported. With `retries`, a run that follows a failed one is its second try."""
        for stream in self._streams.values():
            stream.tally.at = self._offset
            for tool in stream.tools.values():
                tool.finish()
        tallies = [stream.tally for stream in self._streams.values()]
        summaries = [summary for tally in tallies for summary in tally.summaries()]
        summaries = summaries or [tally.unconfirmed for tally in tallies if tally.unconfirmed]
        if retries:
            summaries = without_retries(summaries)
        reports = [tally.coverage for tally in tallies if tally.coverage]
        counted = {runner for summary in summaries for runner in summary.runner.split("+")}
        named = (tests for tally in tallies for runner, tests in tally.by_name.items() if runner in counted)
        return Findings(
            by_name={name: verdict for tests in named if len(tests) <= MOST_BY_NAME for name, verdict in tests.items()},
            tests=added(summaries) if summaries else None,
            problems=tuple(problems for tally in tallies for problems in tally.problems.values()),
            coverage=min(reports, key=lambda report: report.percent, default=None),
            failure_line=next((tally.failure_line for tally in tallies if tally.failure_line), None),
            uncounted=any(tally.uncounted for tally in tallies),
            missing=next((tally.missing for tally in tallies if tally.missing), None),
            crash=next((tally.crash for tally in tallies if tally.crash), None),
            failing=tuple(sorted({name for tally in tallies for name in tally.failing})),
            ends_without_count=self._line_without_count_end >= self._text_end,
        )

    def _stream(self, label: str | None) -> _LabelledStream | None:
        if label not in self._streams and len(self._streams) < MAX_LABELS:
            self._streams[label] = _LabelledStream()
        return self._streams.get(label)
