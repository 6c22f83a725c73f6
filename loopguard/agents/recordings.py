"""Read what an agent left behind with the readers of a live run: for `replay`, and to count again after a crash."""

import codecs
import heapq
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from loopguard.agents.reader import EventsReader, RowReader, time_of
from loopguard.agents.recognition import adapter_of
from loopguard.agents.session import EVENTS, SOURCES
from loopguard.agents.tail import CHUNK, Rows, Tail
from loopguard.core.calls import AGENTS
from loopguard.core.events import Action, AgentEvent, Json, Undercounted, Usage
from loopguard.core.money import MAIN
from loopguard.core.words import plural
from loopguard.errors import UsageError
from loopguard.metering.fields import amount, count, table, text
from loopguard.metering.meter import Meter

GENERIC = "events"
_RESUMING = ("resume", "task_id")  # arguments with which a call goes on with an earlier subagent
_FORMATS = (
    "Give it uncompressed UTF-8 JSON: lines as for LOOPGUARD_EVENTS, "
    f"or the transcript or JSON output of {', '.join([*AGENTS][:-1])} or {[*AGENTS][-1]}"
)


class NewCycle:
    """The agent was started anew, or given another prompt."""


@dataclass(frozen=True)
class Unanswered:
    """A tool call that has no result in the recording, as when the agent was stopped there."""

    tool: str
    args: Any


Recorded = AgentEvent | NewCycle | Unanswered


class Recording:
    """One file (`-` is stdin), with the files of its subagents. Its attributes fill in as `events` is read."""

    def __init__(self, path: str, prices: Mapping[str, Mapping[str, float]]) -> None:
        self.agent: str | None = None  # GENERIC or an agent's name; None for an empty file
        self.project: str | None = None  # the folder that the agent was started in, if the file names it
        self.cwd: str | None = None  # the folder of the latest event
        self.skipped = 0  # lines that held no JSON object
        self._path = path
        self._meter = Meter(prices)

    def events(self) -> Iterator[Recorded]:
        """All that happened, in order and in flat memory."""
        main = _RecordedFile(self._meter, is_main=True)
        sources = [main.read(self._rows(self._path))]
        for reader in _readers().values() if Path(self._path).is_file() else ():
            for path in reader.subagent_files(Path(self._path)):
                sources.append(_RecordedFile(self._meter, is_main=False).read(self._rows(str(path))))
        with_usage: set[str] = set()
        for file, event in heapq.merge(*sources, key=lambda pair: pair[0].at):
            self.agent, self.project, self.cwd = main.agent, main.project, file.cwd
            if isinstance(event, Usage) and event.tokens and event.conversation != MAIN:
                with_usage.add(event.conversation)
            yield event
        if (missing := main.subagents - len(with_usage)) > 0:
            yield Undercounted(f"it lacks the usage of {missing} of its {plural(main.subagents, 'subagent')}")
        self.agent = main.agent
        if self.agent is None and (self.skipped or main.has_rows):
            what = "none of its JSON is in a format that replay knows" if main.has_rows else "it holds no JSON"
            raise UsageError(f"{what}. {_FORMATS}")

    def _rows(self, path: str) -> Iterator[Json]:
        rows = Rows()
        try:
            with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
                yield from rows.feed(file.read(CHUNK).removeprefix(codecs.BOM_UTF8))
                while data := file.read(CHUNK):
                    yield from rows.feed(data)
        except OSError as error:
            which = "it" if path == self._path else path
            raise UsageError(f"{which} cannot be read: {error.strerror}. Name a recorded file") from None
        yield from rows.flush()
        self.skipped += rows.skipped


class _RecordedFile:
    """The rows of one file. A log of a whole night may hold many sessions, of several agents."""

    def __init__(self, meter: Meter, *, is_main: bool) -> None:
        self.agent: str | None = None
        self.project: str | None = None
        self.cwd: str | None = None
        self.at = 0.0
        self.has_rows = False
        self._started: Counter[RowReader] = Counter()  # subagents
        self._meter = meter
        self._is_main = is_main
        self._session = ""
        self._readers: dict[tuple[str, str], RowReader] = {}  # a resumed session's totals include its past

    @property
    def subagents(self) -> int:
        """How many it started, beside those that a total of the agent's own covers."""
        return sum(number for reader, number in self._started.items() if not reader.has_total)

    def read(self, rows: Iterator[Json]) -> Iterator[tuple["_RecordedFile", Recorded]]:
        reader = None
        for row in rows:
            self.has_rows = True
            self.agent = next((agent for agent, kind in _readers().items() if kind.recognises(row)), self.agent)
            if self.agent is None:
                continue
            if self._is_main and self._reader(self.agent).opens_a_cycle(row):
                yield from ((self, event) for event in _unanswered(reader))
                yield self, NewCycle()
                if (session := self._reader(self.agent).session_opened_by(row)) is not None:
                    self._session, self.project = session, None
            reader = self._reader(self.agent)
            if self.agent != GENERIC:
                self._locate(row, reader)
            for event in reader.read(row):
                if isinstance(event, Action) and event.tool in reader.subagent_tools and not event.error:
                    self._started[reader] += not any(map(table(event.args).get, _RESUMING))
                yield self, event
        yield from ((self, event) for event in _unanswered(reader))

    def _locate(self, row: Json, reader: RowReader) -> None:
        self.at = time_of(row) or self.at
        if (folder := reader.folder_of(row)).startswith("/") and "\0" not in folder:
            self.project, self.cwd = self.project or folder, folder

    def _reader(self, agent: str) -> RowReader:
        key = (agent, self._session)
        if key not in self._readers:
            self._readers[key] = _readers()[agent](self._meter)
        return self._readers[key]


def calls_in(tool: str, args: Any) -> list[tuple[str, Any]]:
    """The calls for the gate to judge: those that a recorded script spells out, or else the call itself."""
    for reader in _readers().values():
        if (calls := reader.scripted_calls(tool, args)) is not None:
            return calls
    return [(tool, args)]


def recount(exchange: Path, prices: Mapping[str, Mapping[str, float]]) -> list[Usage]:
    """All usage of the latest cycle. Call it before the next `begin_cycle`, which clears the record."""
    meter = Meter(prices)
    found = _usage_in(Tail(str(exchange / EVENTS)).rest(), EventsReader(meter))
    for source in Tail(str(exchange / SOURCES)).rest():
        if usage := table(source, "usage"):
            found += _usage_in([usage | {"type": "usage"}], EventsReader(meter))
        elif (agent := text(source.get("agent"))) in AGENTS:
            file = Tail(text(source.get("path")), count(source.get("offset")))
            rows = [table(source, "row")] if "row" in source else file.rest()
            found += _usage_in(rows, adapter_of(agent).reader(meter, amount(source.get("since")) or 0.0))
    return found


def _usage_in(rows: Iterable[Json], reader: RowReader) -> list[Usage]:
    return [event for row in rows for event in reader.read(row) if isinstance(event, Usage)]


@cache
def _readers() -> dict[str, type[RowReader]]:
    return {GENERIC: EventsReader} | {agent: adapter_of(agent).reader for agent in AGENTS}


def _unanswered(reader: RowReader | None) -> list[Unanswered]:
    return [Unanswered(call.tool, call.args) for call in reader.take_open_calls()] if reader else []
