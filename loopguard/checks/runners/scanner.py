"""Hand each line of an output to the runners that ask for it."""

from loopguard.checks.runners.base import Line, Rule, Runner
from loopguard.checks.runners.cargo import Cargo
from loopguard.checks.runners.go import Go
from loopguard.checks.runners.jest import Jest
from loopguard.checks.runners.ledger import Ledger
from loopguard.checks.runners.mocha import Mocha
from loopguard.checks.runners.nextest import Nextest
from loopguard.checks.runners.node import Node
from loopguard.checks.runners.pytest import Pytest
from loopguard.checks.runners.rspec import Rspec
from loopguard.checks.runners.tap import Tap
from loopguard.checks.runners.unittest import Unittest
from loopguard.checks.runners.vitest import Vitest
from loopguard.checks.summary import Summary, added

RUNNERS = (Pytest, Unittest, Jest, Vitest, Mocha, Tap, Node, Go, Cargo, Nextest, Rspec)
MAX_LANES = 256

_RULES: list[tuple[type[Runner], Rule]] = [
    (runner, method.rule) for runner in RUNNERS for method in vars(runner).values() if hasattr(method, "rule")
]


class _Lane:
    """The lines that bear one label. Tools that run commands side by side mix their lines, but label them."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.runners: dict[type[Runner], Runner] = {}
        self._last_taken: dict[type[Runner], tuple[int, str]] = {}

    def take(self, kind: type[Runner], rule: Rule, line: Line, offset: int) -> None:
        runner = self.runners.get(kind) or self.runners.setdefault(kind, kind(self.ledger))
        start = self.ledger.at = offset + line.start()
        end, method = self._last_taken.get(kind, (0, ""))
        runner.previous = method if end == start or line["label"] else ""
        rule.method(runner, line)
        self._last_taken[kind] = (offset + line.end(), rule.method.__name__)


class Scanner:
    """Finds the runners' summaries in blocks of whole lines."""

    def __init__(self) -> None:
        self._lanes: dict[str | None, _Lane] = {None: _Lane()}
        self._offset = 0
        self._words_end = 0
        self._countless_end = -1

    def scan(self, text: str) -> None:
        """Take the next lines."""
        if words := text.rstrip():
            self._words_end = self._offset + 1 + len(words)
        block = "\n" + text
        found = [
            (line, kind, rule)
            for kind, rule in _RULES
            if any(hint in block for hint in rule.hints)
            for line in rule.regex.finditer(block)
        ]
        found.sort(key=lambda item: item[0].start())
        for line, kind, rule in found:
            if lane := self._lane(line["label"]):
                lane.ledger.countless = False
                lane.take(kind, rule, line, self._offset)
                if lane.ledger.countless:
                    self._countless_end = self._offset + line.end()
        self._offset += len(text)

    def finish(self) -> Summary | None:
        """The sum of the summaries that count."""
        for lane in self._lanes.values():
            lane.ledger.at = self._offset
            for runner in lane.runners.values():
                runner.finish()
        ledgers = [lane.ledger for lane in self._lanes.values()]
        found = [summary for ledger in ledgers for summary in ledger.summaries()]
        found = found or [ledger.lone for ledger in ledgers if ledger.lone]
        return added(found) if found else None

    def ends_without_count(self) -> bool:
        """Whether the last line is a runner's own, whose only number is a time or a percentage."""
        return self._countless_end >= self._words_end

    def _lane(self, label: str | None) -> _Lane | None:
        if label not in self._lanes and len(self._lanes) < MAX_LANES:
            self._lanes[label] = _Lane()
        return self._lanes.get(label)
