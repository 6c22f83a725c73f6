"""What the sessions of one cycle share: the followed files, the briefing, and the events on their way out."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from loopguard.agents.hooks.calls import ToolCall
from loopguard.agents.hooks.commands import hook_entry
from loopguard.agents.hooks.server import HookServer
from loopguard.agents.launch import AgentLaunch
from loopguard.agents.reader import EventsReader, RowReader
from loopguard.agents.tail import Tail
from loopguard.core.events import Action, AgentEvent, Blind, Json, Notice, Refused, Undercounted, Usage
from loopguard.metering.meter import Meter, total

if TYPE_CHECKING:
    from loopguard.agents.hooks.telemetry import Collector

# In the exchange folder.
EVENTS = "events.jsonl"
SOURCES = "sources.jsonl"  # where the cycle's usage can be read again after a crash of loopguard
_LAUNCHES = "launches"

Label = Callable[[AgentEvent], AgentEvent]  # marks an event as a session's own

_MAX_BACKLOG = 20_000  # events; past it, the rest of a flood is summed when the cycle ends


class Briefing(NamedTuple):
    """What loopguard tells the model. Any part may be empty."""

    rules: str = ""
    result_request: str = ""  # left out when the user gave the agent a schema of their own
    handover: str = ""


class RelayVariables(Protocol):
    """The relay, as far as an agent's environment is concerned."""

    variables: dict[str, str]  # what a program that is no known agent is given

    def take_out(self, environment: dict[str, str]) -> None:
        """Put the user's own variables back."""

    def put_in(self, environment: dict[str, str], variable: str) -> bool:
        """Point a base URL at the relay. False if the relay cannot serve this environment."""


class AgentRun:
    """What outlives a cycle."""

    def __init__(self, exchange: Path, prices: Mapping[str, Mapping[str, float]], gate: bool) -> None:
        self.exchange = exchange
        self.gate = gate
        self.meter = Meter(prices)
        self.server = HookServer(exchange)
        self.collector: Collector | None = None  # made for the first agent that needs it
        self.memory: dict[Any, Any] = {}  # what a later cycle must know, such as a resumed thread's running total

    def clear(self) -> None:
        """Forget the last cycle's requests and files."""
        self.meter.clear()
        if self.collector:
            self.collector.receivers.clear()
        with suppress(FileNotFoundError):
            os.unlink(f"{self.exchange}/{SOURCES}")
        shutil.rmtree(f"{self.exchange}/{_LAUNCHES}", ignore_errors=True)
        events = f"{self.exchange}/{EVENTS}"
        if not os.path.isfile(events) or os.path.getsize(events):
            with suppress(FileNotFoundError):
                os.unlink(events)
            os.close(os.open(events, os.O_CREAT | os.O_WRONLY, 0o666))


class AgentCycle:
    """A session's view of the cycle."""

    def __init__(self, run: AgentRun, briefing: Callable[[], Briefing]) -> None:
        self.run = run
        self.meter = run.meter
        self.saw_activity = False  # there was a request, a call or output since the last poll
        self.calls: dict[str, ToolCall] = {}  # by the agent's id of the call
        self.events_file = Tail(str(run.exchange / EVENTS))
        self.tails: dict[RowReader, Tail] = {EventsReader(run.meter): self.events_file}
        self._labels: dict[RowReader, Label] = {}
        self._compose_briefing = briefing
        self._events: list[AgentEvent] = []
        self._complaints: set[tuple[type, AgentEvent]] = set()

    @property
    def rules(self) -> str:
        """The part of the briefing that a subagent must know too."""
        return self._briefing.rules

    def briefing(self, launch: AgentLaunch, *, own_schema: bool = False) -> str:
        """The text that this launch's model must be given. An agent started by an agent gets only the rules."""
        rules, result_request, handover = self._briefing
        if launch.is_nested:
            return rules
        parts = [rules, handover] if own_schema else [rules, handover, result_request]
        return "\n\n".join(part for part in parts if part)

    def folder(self, launch: AgentLaunch) -> Path:
        """A folder for a launch's own files, which lasts until the next cycle begins."""
        folder = self.run.exchange / _LAUNCHES / launch.key
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def hook(self, kind: str, agent: str, launch: AgentLaunch) -> Json:
        """A hook's entry for the settings of one launch."""
        return hook_entry(self.run.exchange, kind, agent, launch.key)

    def telemetry_endpoint(self, launch: AgentLaunch, receive: Callable[[Json], None]) -> str | None:
        """An OTLP URL whose log records go to `receive`. None if the launch cannot reach a port on loopback."""
        from loopguard.agents.hooks.telemetry import Collector, proxies_loopback

        if proxies_loopback(launch.env):
            return None
        try:
            self.run.collector = self.run.collector or Collector(self.run.server)
        except OSError:
            return None
        return self.run.collector.endpoint(receive)

    def emit(self, *events: AgentEvent) -> None:
        """Report events that come from no followed file. A complaint is passed on once a cycle."""
        for event in events:
            if isinstance(event, Usage):
                self._note_source({"usage": event._asdict()})
        self._queue(events)

    def follow(self, agent: str, path: str, reader: RowReader, label: Label, offset: int = 0) -> None:
        """Feed `reader` the rows of a session file from `offset`, as they come. The file need not exist yet."""
        self._note_source({"agent": agent, "path": path, "offset": offset, "since": reader.since})
        self.tails[reader], self._labels[reader] = Tail(path, offset), label

    def save_and_read(self, agent: str, path: Path, rows: list[Json], reader: RowReader, label: Label) -> None:
        """Read rows that stand in no file, and write them to `path`, where a recount will find them."""
        with suppress(OSError):  # a full disk must not stop the metering
            if not path.exists():
                self._note_source({"agent": agent, "path": str(path)})
            with open(path, "a") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        for row in rows:
            self._queue(map(label, reader.read(row)))

    @property
    def is_behind(self) -> bool:
        """Whether a followed file may hold rows that have not been read."""
        return any(tail.is_behind for tail in self.tails.values())

    def read_files(self) -> None:
        """Read the next chunk of each followed file."""
        for reader, tail in list(self.tails.items()):
            for row in tail.read():
                self._queue(self._read(reader, row))

    def read_to_end(self, readers: Iterable[RowReader]) -> None:
        """Read all that is left in files which nobody writes to any more, in flat memory."""
        for reader in [reader for reader in readers if reader in self.tails]:
            flood = Usage()
            for event in (event for row in self.tails[reader].rest() for event in self._read(reader, row)):
                if len(self._events) < _MAX_BACKLOG or not isinstance(event, Usage | Action):
                    self._queue([event])
                elif isinstance(event, Usage):
                    flood = total(flood, event)
            if flood != Usage():
                self._queue([flood._replace(correction=True, billing="api")])

    def unfollow(self, readers: Iterable[RowReader]) -> None:
        """Let files go, and report what their readers held back."""
        for reader in readers:
            if self.tails.pop(reader, None):
                self._queue(reader.finish())

    def take_events(self) -> list[AgentEvent]:
        """The events since the last call."""
        events, self._events = self._events, []
        return events

    @cached_property
    def _briefing(self) -> Briefing:
        return self._compose_briefing()

    def _read(self, reader: RowReader, row: Json) -> Iterable[AgentEvent]:
        label = self._labels.get(reader)
        return map(label, reader.read(row)) if label else reader.read(row)

    def _queue(self, events: Iterable[AgentEvent]) -> None:
        for event in events:
            if isinstance(event, Blind | Notice | Refused | Undercounted):
                if (type(event), event) in self._complaints:
                    continue
                self._complaints.add((type(event), event))
            self.saw_activity = True
            self._events.append(event)

    def _note_source(self, source: Json) -> None:
        # A full disk must not stop the metering.
        with suppress(OSError), open(self.run.exchange / SOURCES, "a") as file:
            file.write(json.dumps(source) + "\n")
