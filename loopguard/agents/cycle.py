"""What the adapters of one cycle share: the followed files, the launches, and the events on their way out."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from loopguard.agents import shims
from loopguard.agents.adapter import Briefing, Launch, Reader
from loopguard.agents.calls import ToolCall
from loopguard.agents.generic import EventsReader
from loopguard.agents.ledger import Ledger, total
from loopguard.agents.recovery import EVENTS, LAUNCHES, note_source, rest_of
from loopguard.agents.switchboard import Switchboard
from loopguard.agents.tail import Tail
from loopguard.core.events import Action, AgentEvent, Blind, Json, Notice, Refused, Undercounted, Usage

MAX_BACKLOG = 20_000  # events; past it, the rest of a flood is summed when the cycle ends
MAX_HOOK_SECONDS = 2_000_000  # the agents' timers overflow at 2**31 ms


class Run(NamedTuple):
    """What outlives a cycle."""

    exchange: Path
    gate: bool
    hook_wait: float
    ledger: Ledger
    board: Switchboard
    memory: dict[Any, Any]  # for adapters: what a later cycle must know, such as a resumed thread's running total


class Cycle:
    """An adapter's view of the cycle."""

    def __init__(self, run: Run, briefing: Callable[[], Briefing]) -> None:
        self.run = run
        self.ledger = run.ledger
        self.started = time.time()
        self.final_message: str | None = None  # set by the adapters
        self.recognised: str | None = None  # the agent that the command itself is
        self.printed = False  # the command wrote to stdout
        self.stirred = False  # there was a request, a call or output since the last poll
        self.launches: dict[str, Launch] = {}
        self.calls: dict[str, ToolCall] = {}  # by the agent's id of the call
        self.events_file = Tail(str(run.exchange / EVENTS))
        self.followed: dict[Tail, Reader] = {self.events_file: EventsReader(run.ledger)}
        self._briefing = briefing
        self._receives = False
        self._events: list[AgentEvent] = []
        self._said: set[tuple[type, AgentEvent]] = set()

    def emit(self, *events: AgentEvent) -> None:
        """Report events that come from no followed file. A complaint is passed on once a cycle."""
        for event in events:
            if isinstance(event, Usage):
                note_source(self.run.exchange, {"usage": event._asdict()})
            self._queue(event)

    def follow(self, agent: str, path: str, reader: Reader, offset: int = 0) -> None:
        """Feed `reader` the rows of a session file from `offset`, as they come. The file need not exist yet."""
        note_source(self.run.exchange, {"agent": agent, "path": path, "offset": offset, "since": reader.since})
        self.followed[Tail(path, offset)] = reader

    @property
    def is_behind(self) -> bool:
        """Whether a followed file may hold rows that have not been read."""
        return any(tail.behind for tail in self.followed)

    def unfollow(self, reader: Reader) -> None:
        """Read the rest of a file that nobody writes to any more, and let it go."""
        for tail in [tail for tail, other in self.followed.items() if other is reader]:
            self._read_to_end(tail, self.followed.pop(tail))

    def keep(self, agent: str, path: Path, rows: list[Json], reader: Reader) -> None:
        """Read rows that stand in no file, and write them to `path`, where a recount will find them."""
        with suppress(OSError):  # a full disk must not stop the metering
            if not path.exists():
                note_source(self.run.exchange, {"agent": agent, "path": str(path)})
            with open(path, "a") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        for row in rows:
            for event in reader.read(row):
                self._queue(event)

    def folder(self, launch: Launch) -> Path:
        """A folder for a launch's own files, which lasts until the next cycle begins."""
        folder = self.run.exchange / LAUNCHES / launch.key
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def telemetry_endpoint(self, receive: Callable[[Json], None]) -> str | None:
        """An OTLP URL whose log records go to `receive`. None where there is no loopback to listen on."""
        from loopguard.agents.otlp import Collector

        memory = self.run.memory
        try:
            collector: Collector = memory.get(Collector) or memory.setdefault(Collector, Collector(self.run.board))
        except OSError:
            return None
        if not self._receives:  # those of earlier cycles are gone
            collector.receivers.clear()
            self._receives = True
        return collector.endpoint(receive)

    @property
    def rules(self) -> str:
        """The part of the briefing that a subagent must know too."""
        return self._full_briefing.rules

    @cached_property
    def _full_briefing(self) -> Briefing:
        return self._briefing()

    def briefing(self, launch: Launch, *, own_schema: bool = False) -> str:
        """The text that this launch's model must be given. An agent started by an agent gets only the rules."""
        rules, result_request, handover = self._full_briefing
        parts = [rules] if launch.nested else [rules, handover, "" if own_schema else result_request]
        return "\n\n".join(part for part in parts if part)

    def hook(self, kind: str, agent: str, launch: str) -> Json:
        """A hook's entry for an agent's settings. The client gives up first: an agent's own timeout runs the call."""
        seconds = int(min(self.run.hook_wait, MAX_HOOK_SECONDS)) + 30
        command = shims.hook_command(self.run.exchange, kind, agent, launch, seconds)
        return {"type": "command", "command": command, "timeout": seconds + 30}

    def read_files(self) -> None:
        """Read the next chunk of each followed file."""
        for tail, reader in list(self.followed.items()):
            for row in tail.read():
                for event in reader.read(row):
                    self._queue(event)

    def read_files_to_end(self) -> None:
        """Read all that is left, in flat memory."""
        for tail, reader in list(self.followed.items()):
            self._read_to_end(tail, reader)

    def _read_to_end(self, tail: Tail, reader: Reader) -> None:
        flood = Usage()
        for row in rest_of(tail):
            for event in reader.read(row):
                if len(self._events) < MAX_BACKLOG or not isinstance(event, Usage | Action):
                    self._queue(event)
                elif isinstance(event, Usage):
                    flood = total(flood, event)
        if flood != Usage():
            self._queue(flood._replace(correction=True))
        for event in reader.finish():
            self._queue(event)

    def take_events(self) -> list[AgentEvent]:
        """The events since the last call."""
        events, self._events = self._events, []
        return events

    def _queue(self, event: AgentEvent) -> None:
        if isinstance(event, Blind | Notice | Refused | Undercounted):
            if (type(event), event) in self._said:
                return
            self._said.add((type(event), event))
        self.stirred = True
        self._events.append(event)
