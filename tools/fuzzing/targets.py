"""The parsers under test. Each check takes any text, runs none of it, and raises if a promise is broken."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from loopguard.agents.claude.reader import ClaudeReader
from loopguard.agents.codex.reader import RolloutReader
from loopguard.agents.reader import EventsReader
from loopguard.agents.tail import Rows
from loopguard.checks.reading import Reading
from loopguard.core.events import Usage
from loopguard.core.result import find_result, read_result
from loopguard.errors import UsageError
from loopguard.gate import Gate
from loopguard.metering.meter import TOKEN_KINDS, Meter
from loopguard.onboarding import notes, shell_settings
from loopguard.settings import KEYS, kinds
from loopguard.settings.files import assignment
from loopguard.settings.loading import read_values
from loopguard.settings.units import Unreadable

ROOT = Path(__file__).parents[2]


class Target(NamedTuple):
    """A check, valid inputs to start from, and the modules whose strings may steer it."""

    check: Callable[[str], None]
    seeds: list[str]
    modules: str  # a glob under loopguard/


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _amount(kind: kinds.Kind, text: str) -> None:
    try:
        value = kind.read(text)
    except Unreadable:
        return
    assert value is None or 0 < value < math.inf, "a cap is positive and finite"
    assert kind.read(kind.write(value)) == value, "what is written reads back the same"


def _measure(data: bytes, cut: int) -> tuple:
    reading = Reading()
    reading.feed(data[:cut])
    reading.feed(data[cut:])
    return (reading.closing_number(), reading.number_in_words()), reading.findings


def _summary(text: str) -> None:
    data = _bytes(text)
    numbers, findings = _measure(data, 0)
    summary = findings.tests
    assert all(number is None or math.isfinite(number) for number in numbers), "a measure is finite"
    assert summary is None or min(summary.passed, summary.failed, summary.skipped, summary.run) >= 0, "no count is < 0"
    assert _measure(data, len(data) // 2) == (numbers, findings), "where a read ends changes nothing"


def _result(text: str) -> None:
    for result, fault in (find_result(text, text[: len(text) // 3]), read_result(_bytes(text))):
        assert not (result and fault), "a result has no fault"
        assert not result or result["status"] in ("done", "need_input", "failed", "continue"), "a result has a status"
        json.dumps(result, allow_nan=False)


@cache
def _meter() -> Meter:
    return Meter({})  # its price table is slow to load


def _stream(text: str) -> None:
    splitter = Rows()
    rows = [*splitter.feed(_bytes(text)), *splitter.flush()]
    for kind in (ClaudeReader, RolloutReader, EventsReader):
        _meter().clear()
        reader = kind(_meter())
        for event in [*(event for row in rows for event in reader.read(row)), *reader.finish()]:
            if isinstance(event, Usage):
                amounts = [event.usd or 0, *(getattr(event, name) for name in TOKEN_KINDS)]
                assert all(0 <= amount < math.inf for amount in amounts), "no row gives money or tokens back"


def _assert_written_back(values: dict) -> None:
    values = {name: value for name, value in values.items() if name in KEYS and "." not in name}
    text = "\n".join(assignment(KEYS[name], value, "") for name, value in values.items())
    assert read_values(text, "written") == values, "what is written reads back the same"


def _import(read: Callable, text: str) -> None:
    if re.search("[\0\r\ud800-\udfff]", text):  # reading the file lets none of these through
        return
    try:
        values, unused = read(text)
    except UsageError:
        return
    lines = text.count("\n") + 1
    assert all(item.why and 1 <= item.line <= lines for item in unused), "an unused line has a place"
    _assert_written_back(values)


def _caps_file(text: str) -> None:
    values = {}
    with suppress(UsageError):
        values = read_values(text, "tetos.toml")
    _assert_written_back(values)


def _gate(text: str) -> None:
    hold = Gate(None).judge("Bash", {"command": text})  # with no project, no file is read
    assert hold is None or "could not judge" not in hold.why, hold and hold.why


def _texts(pattern: str) -> list[str]:
    return [path.read_text(errors="replace") for path in sorted(ROOT.glob(pattern))]


_RESULT = '{"status": "done", "deliverable": "a.py", "acceptance_checks": ["pytest"], "notes": "x"}'
_RESULTS = [
    _RESULT,
    f"Finished.\n```json\n{_RESULT}\n```\n",
    json.dumps({"type": "result", "subtype": "success", "result": f"Here: {_RESULT}"}),
    '{"status": "need_input", "deliverable": {"a": [1.5]}, "kind": "spend", "options": ["a", "b"]}',
]
_NOTES = """# Tetos
- **turnos:** 12
tempo: 1 hora e 30 min por ciclo, 8h no total
| memória | 1,5 GB |
estagnação: 3 ciclos sem avanço <!-- 5 -->
custo: US$ 5,00 por dia; 500k tokens
humano:
  - antes de `git push`
"""
_SHELL = """export MAX_CICLOS=${N:-12}; ESTAGNACAO=2 # enough
T=pytest MIN_CICLO=15 MEM="4G"
TESTE_RAPIDO='cat n'; TESTE_FINAL="$T \\"a b\\""
PROTEGIDOS=(tests 'spec/*.rb')
if true; then cat <<EOF
EOF
fi
"""
_COMMANDS = [line for text in _texts("tests/gate/to_*.txt") for line in text.splitlines() if line[:1] not in "#[>"]

TARGETS = {
    "duration": Target(partial(_amount, kinds.DURATION), ["90", ".5", "20 min", "1h30m", "1,5h"], "settings/units.py"),
    "size": Target(partial(_amount, kinds.SIZE), ["8G", "1.5 GB", "512MiB"], "settings/units.py"),
    "money": Target(partial(_amount, kinds.MONEY), ["5", "$0.50", "US$ 5,00"], "settings/units.py"),
    "caps-file": Target(_caps_file, _texts("tetos.example.toml"), "settings/*.py"),
    "notes": Target(partial(_import, notes.read), [_NOTES], "onboarding/[np][oh]*.py"),
    "shell-file": Target(partial(_import, partial(shell_settings.read, label="loop.env")), [_SHELL], "onboarding/sh*"),
    "summary": Target(_summary, _texts("tests/checks/outputs/*.txt"), "checks/tools/*.py"),
    "result": Target(_result, _RESULTS, "core/result*.py"),
    "stream": Target(_stream, _texts("tools/fuzzing/seeds/*.jsonl"), "agents/c[lo]*/*.py"),
    "gate": Target(_gate, _COMMANDS, "gate/[ls]*/*.py"),
}
