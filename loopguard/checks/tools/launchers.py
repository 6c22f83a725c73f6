"""What shells, interpreters and package managers say when a program cannot run."""

import re

from loopguard.checks.tools.base import Line, Tool, on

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
    """Tells a tool that is not installed from any other program that failed to start or crashed."""

    name = "launchers"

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
        ("unrecognized arguments", "is not installed for", "npx canceled", "determine executable"),
        r"\S*(?:pytest|__main__\.py|python[\d.]* -m pytest): error: unrecognized arguments: (?:--cov|-n|--timeout).*"
        r"|error: 'cargo-\w+' is not installed for .*"
        r"|npm (?:error|ERR!) (?:npx canceled due to missing packages|could not determine executable).*",
    )
    def _lacks_a_part(self, line: Line) -> None:
        self.tally.missing = line[0].strip()

    @on(
        ("Traceback (most", "Segmentation fault", "Killed", "Node.js v", "panic", "No such file", "fatal: "),
        r"Traceback \(most recent call last\):|(?:.*: line \d+: +\d+ )?(?:Segmentation fault|Killed)(?: .*)?"
        r"|Node\.js v[\d.]+|panic: .*|thread '.*panicked at .*"
        r"|(?:grep|rg|cat|find|wc|awk|sed|jq): .*No such file or directory.*|fatal: .*",
    )
    def _crash(self, line: Line) -> None:
        self.tally.crash = line[0].strip()
