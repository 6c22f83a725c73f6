"""What the sessions of one cycle share: the followed files, the briefing, and the events on their way out."""

import json
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from loopguard.agents.hooks.commands import hook_entry
from loopguard.agents.hooks.server import HookServer
from loopguard.agents.launch import AgentLaunch
from loopguard.agents.reader import EventsReader, RowReader
from loopguard.agents.tail import Tail
from loopguard.core.calls import HeldCall
from loopguard.core.events import Action, AgentEvent, AgentSeen, Blind, Json, Notice, Refused, Undercounted, Usage
from loopguard.core.money import MAIN
from loopguard.metering.meter import Meter, total

# In the exchange folder.
EVENTS = "events.jsonl"
SOURCES = "sources.jsonl"  # where the cycle's usage can be read again after a crash of loopguard
_LAUNCHES = "launches"

_MAX_BACKLOG = 20_000  # events; past it, the rest of a flood is summed when the cycle ends


class Briefing(NamedTuple):
    """What loopguard tells the model. Any part may be empty."""

    rules: str = ""
    result_request: str = ""  # left out when the user gave the agent a schema of their own
    handover: str = ""


class RelayVariables(Protocol):
    """The relay, as far as an agent's environment is concerned."""

    def variables(self, environment: Mapping[str, str], *, is_aside: bool = False) -> dict[str, str]:
        """What leads a program with this environment to the relay."""

    def take_out(self, environment: dict[str, str]) -> None:
        """Put the user's own variables back."""

    def gates(self, url: str, environment: Mapping[str, str]) -> bool:
        """Whether a program with this environment has its requests to the URL metered and gated."""


class Label(NamedTuple):
    """Marks an event as one launch's, so that its billing and its size are not taken for another's."""

    launch: str
    main_conversation: str  # MAIN, unless the launch works beside another
    is_main: bool  # no agent started it

    def mark(self, event: AgentEvent) -> AgentEvent:
        works_beside_another = self.main_conversation != MAIN
        if isinstance(event, Usage) and event.conversation == MAIN and works_beside_another:
            closing = event.closing and self.is_main  # else the agent that started it goes on
            event = event._replace(
                conversation=self.main_conversation, ends_conversation=event.closing, closing=closing
            )
        return event._replace(launch=self.launch) if isinstance(event, Usage | AgentSeen) else event


def clear_exchange(exchange: Path) -> None:
    """Remove the last cycle's files, after which it can no longer be counted again."""
    (exchange / SOURCES).unlink(missing_ok=True)
    shutil.rmtree(exchange / _LAUNCHES, ignore_errors=True)
    events = exchange / EVENTS
    if not events.is_file() or events.stat().st_size:
        events.unlink(missing_ok=True)
        events.touch()


class AgentCycle:
    def __init__(
        self, server: HookServer, meter: Meter, totals: dict[tuple[str, str], Usage], briefing: Briefing, *, gate: bool
    ) -> None:
        self.server = server
        self.exchange = server.exchange
        self.meter = meter
        self.totals = totals  # by agent and thread: its running total. They outlive the cycle, as a thread may
        self.gate = gate
        self.rules = briefing.rules  # a subagent must know these too
        self.saw_activity = False  # there was a request, a call or output since the last poll
        self.hooked: dict[HeldCall, str] = {}  # for the audits: calls with no record yet, and the agent's id of each
        self.events_file = Tail(str(self.exchange / EVENTS))
        self.tails: dict[RowReader, Tail] = {EventsReader(meter): self.events_file}
        self._labels: dict[RowReader, Label] = {}
        self._briefing = briefing
        self._events: list[AgentEvent] = []
        self._complaints: set[tuple[type, AgentEvent]] = set()

    def briefing(self, launch: AgentLaunch, *, own_schema: bool = False) -> str:
        """The text that this launch's model must be given. An agent started by an agent gets only the rules."""
        if launch.is_nested:
            return self.rules
        result_request = "" if own_schema else self._briefing.result_request
        return "\n\n".join(filter(None, [self.rules, self._briefing.handover, result_request]))

    def folder(self, launch: AgentLaunch) -> Path:
        """A folder for a launch's own files, which lasts until the next cycle begins."""
        folder = self.exchange / _LAUNCHES / launch.key
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def hook(self, kind: str, agent: str, launch: AgentLaunch) -> Json:
        return hook_entry(self.exchange, kind, agent, launch.key)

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
            self._queue(map(label.mark, reader.read(row)))

    @property
    def is_behind(self) -> bool:
        """Whether a followed file may hold rows that have not been read."""
        return any(tail.is_behind for tail in self.tails.values())

    def read_files(self) -> None:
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
        events, self._events = self._events, []
        return events

    def _read(self, reader: RowReader, row: Json) -> Iterable[AgentEvent]:
        label = self._labels.get(reader)
        return map(label.mark, reader.read(row)) if label else reader.read(row)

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
        with suppress(OSError), open(self.exchange / SOURCES, "a") as file:
            file.write(json.dumps(source) + "\n")
