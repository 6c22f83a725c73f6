"""Where a cycle's usage can be read again after a crash of loopguard, and the reading."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from loopguard.agents.adapter import Reader
from loopguard.agents.generic import EventsReader
from loopguard.agents.ledger import Ledger
from loopguard.agents.registry import KNOWN, adapter_class
from loopguard.agents.rows import amount, count, table, text
from loopguard.agents.tail import Tail
from loopguard.core.events import AgentEvent, Json, Usage

EVENTS = "events.jsonl"
SOURCES = "sources.jsonl"
LAUNCHES = "launches"


def note_source(exchange: Path, source: Json) -> None:
    """Record a followed file (`agent`, `path`, `offset`, `since`), or `usage` that stands in no file."""
    with suppress(OSError), open(exchange / SOURCES, "a") as file:  # a full disk must not stop the metering
        file.write(json.dumps(source) + "\n")


def rest_of(tail: Tail) -> Iterator[Json]:
    """Every row that is left in a file which nobody writes to any more."""
    yield from tail.read()
    while tail.behind:
        yield from tail.read()
    yield from tail.rows.flush()


def recount(exchange: Path, prices: Mapping[str, Mapping[str, float]]) -> list[Usage]:
    """All usage of the latest cycle. Call it before the next `begin_cycle`, which clears the record."""
    ledger = Ledger(prices)
    events = list(_read(Tail(str(exchange / EVENTS)), EventsReader(ledger)))
    for source in rest_of(Tail(str(exchange / SOURCES))):
        if usage := table(source, "usage"):
            events += EventsReader(ledger).read({**usage, "type": "usage"})
        elif (agent := text(source.get("agent"))) in KNOWN:
            reader = adapter_class(agent).reader(ledger, amount(source.get("since")) or 0.0)
            events += _read(Tail(text(source.get("path")), count(source.get("offset"))), reader)
    return [event for event in events if isinstance(event, Usage)]


def _read(tail: Tail, reader: Reader) -> Iterator[AgentEvent]:
    for row in rest_of(tail):
        yield from (event for event in reader.read(row) if isinstance(event, Usage))
    yield from reader.finish()
