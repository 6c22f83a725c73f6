"""The life cycle of one launch of an agent, and what the sessions of one cycle share.

1. Launch: `prepare` rewrites the arguments and the environment, while the agent waits.
2. Find the session: a hook names its file, or `find_files` looks for it. Either calls `follow`.
3. Follow it: the cycle feeds each file's rows to its reader, and `update` runs after each round.
4. Hold: a hook waits as a `HeldCall`, and `counted_before` says when the request before it has been counted.
5. Close: the files are read to their end, and `settle` says what could not be counted.

A session reports through its cycle, and decides nothing.
"""

import json
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from loopguard.agents.hooks import (
    BEFORE_REQUEST,
    BRIEF,
    CALL,
    INHERITED_BRIEFS,
    STOP,
    SUBAGENT_END,
    SUBAGENT_START,
    context_for_model,
    hook_entry,
)
from loopguard.agents.hooks.server import HookRequest, HookServer
from loopguard.agents.launch import AgentLaunch, Origin
from loopguard.agents.reader import CallAudit, EventsReader, RowReader, hook_skipped, out_of_reach
from loopguard.agents.tail import Inotify, Tail
from loopguard.core.calls import Caller, Condition, HeldCall
from loopguard.core.events import (
    Action,
    AgentEvent,
    AgentSeen,
    Blind,
    Json,
    Notice,
    Refused,
    Rejected,
    Undercounted,
    Usage,
)
from loopguard.core.money import MAIN
from loopguard.metering.fields import text
from loopguard.metering.meter import Meter, total
from loopguard.suspension import running_time

# In the exchange folder.
EVENTS = "events.jsonl"
SOURCES = "sources.jsonl"  # where the cycle's usage can be read again after a crash of loopguard
LAUNCHES = "launches"

_MAX_BACKLOG = 20_000  # events; past it, the rest of a flood is only summed
# Whole lines, or else whole characters. Claude and Codex both cut a hook's text at about 10,000.
_BRIEFING_PIECE = rb"(?s).{1,8000}(?:\n|\Z)|.{1,8000}(?![\x80-\xbf])"

_WATCH_AFTER = 0.05  # seconds; the kernel takes about 15 ms to end a watch, which a short command should not pay
_SEARCH_EVERY = 0.02  # seconds; a flood of output must not list folders at each line
_LONGEST_COUNT = 2.0  # seconds that a model request waits for the one before it to be counted
_UNTIL_REQUEST_SHOWS = 2.0  # seconds from a subagent's hook until the session files show who is at work

_L = TypeVar("_L", bound=AgentLaunch)
_R = TypeVar("_R", bound=RowReader)


class Briefing(NamedTuple):
    """What loopguard tells the model. Any part may be empty."""

    rules: str = ""  # a subagent must know these too
    result_request: str = ""
    handover: str = ""

    def for_launch(self, launch: AgentLaunch) -> str:
        if launch.is_nested:
            return self.rules
        has_own_schema = launch.schema_option and launch.has(launch.schema_option)
        return "\n\n".join(filter(None, [self.rules, self.handover, "" if has_own_schema else self.result_request]))


@dataclass
class AgentCycle:
    """The sessions of one cycle, the files that they follow, and the events on their way out."""

    server: HookServer
    inotify: Inotify
    meter: Meter
    totals: dict[str, Usage]  # the running total of each thread. They outlive the cycle, as a thread may
    briefing: Briefing
    gate: bool

    def __post_init__(self) -> None:
        self.exchange = self.server.exchange
        self.sessions: list[AgentSession[Any, Any]] = []
        self.saw_activity = False  # there was a request, a call or output since the last poll
        self.hooked: dict[HeldCall, str] = {}  # for the audits: calls with no record yet, and the agent's id of each
        self.events_file = Tail(str(self.exchange / EVENTS))
        # By path: each file, and what turns its rows into events.
        self.followed = {self.events_file.path: (self.events_file, EventsReader(self.meter).read)}
        self._watch_from = running_time() + _WATCH_AFTER
        self._events: list[AgentEvent] = []
        self._flood = Usage()  # the sum of what the backlog had no room for
        self._complaints: set[tuple[type, AgentEvent]] = set()

    @property
    def is_behind(self) -> bool:
        """Whether a followed file may hold rows that have not been read."""
        return any(tail.is_behind for tail, _ in self.followed.values())

    def read_files(self) -> None:
        for tail, read in list(self.followed.values()):
            for row in tail.read():
                self.queue(read(row))
            if running_time() >= self._watch_from:
                self.inotify.watch(tail)

    def read_to_end(self, paths: Iterable[str]) -> None:
        """Read all that is left in files which nobody writes to any more."""
        for tail, read in [self.followed[path] for path in paths if path in self.followed]:
            for row in tail.rest():
                self.queue(read(row))

    def note_source(self, **source: object) -> None:
        """Note where usage can be found again. A full disk must not stop the metering."""
        with suppress(OSError), open(self.exchange / SOURCES, "a") as file:
            file.write(json.dumps(source) + "\n")

    def queue(self, events: Iterable[AgentEvent]) -> None:
        """Pass events on, and each complaint once a cycle."""
        for event in events:
            if isinstance(event, Blind | Notice | Refused | Undercounted):
                if (type(event), event) in self._complaints or not is_worth_telling(event, gate=self.gate):
                    continue
                self._complaints.add((type(event), event))
            self.saw_activity = True
            if len(self._events) < _MAX_BACKLOG or not isinstance(event, Usage | Action):
                self._events.append(event)
            elif isinstance(event, Usage):
                self._flood = total(self._flood, event)

    def take_events(self) -> list[AgentEvent]:
        if self._flood != Usage():
            self._events.append(self._flood._replace(correction=True, billing="api"))
        events, self._events, self._flood = self._events, [], Usage()
        return events


def is_worth_telling(event: AgentEvent, *, gate: bool) -> bool:
    """A user who has turned the gate off hears nothing of its faults."""
    return gate or not (isinstance(event, Blind) and event.what in ("gate", "ungated"))


class Stage(Enum):
    """Where a session stands. It passes through these in order, and may skip to the last."""

    RUNNING = auto()
    EXITED = auto()  # its files have all been found and read, but its output may still be on its way
    CLOSED = auto()


class AgentSession(Generic[_L, _R]):
    """One launch with its subagents."""

    hooks_each_request: ClassVar[bool] = False  # if so, its `conversations` are only the requests in flight

    def __init__(self, cycle: AgentCycle, launch: _L) -> None:
        self.cycle = cycle
        self.launch = launch
        self.is_main = not launch.is_nested  # no agent started it, so its result is the cycle's
        others = [each for each in cycle.sessions if each.is_at_work and each.launch.origin is not Origin.STDOUT]
        main_is_taken = any(other.main_conversation == MAIN for other in others)
        self.main_conversation: str = launch.key if main_is_taken else MAIN  # its name in `Usage`
        self.started = time.time()
        self.stage = Stage.RUNNING
        self.files: dict[str, _R] = {}  # the reader of each followed path
        self.briefing = cycle.briefing.for_launch(launch)
        self.briefing_pieces = _in_pieces(self.briefing, launch)  # by the kind of hook that gives each
        self.has_hooks = launch.origin is Origin.ADOPTED or (
            launch.origin is Origin.LAUNCHER and not launch.lack_of_hooks()
        )
        if launch.origin is Origin.STDOUT:
            if_skipped: Blind | None = out_of_reach(launch.agent, "ungated")
        else:
            if_skipped = hook_skipped(launch.agent) if self.has_hooks else None
        self.audit = CallAudit(cycle.hooked, launch.key, if_skipped)
        self.last_call: HeldCall | None = None
        self._searched_at = 0.0
        self._allowed_at: dict[str, float] = {}  # by conversation: when its latest request was allowed

    # What an agent's folder fills in.

    def prepare(self) -> None:
        """Add hooks and the briefing to a launch that waits in the launcher."""

    def find_files(self) -> None:
        """Follow the session files that no hook names. It runs many times a second, so keep it cheap."""

    def on_output(self, row: Json) -> None:
        """Read a JSON object from the command's stdout, which may be another program's."""

    def on_stderr(self, data: bytes) -> None:
        """Read a piece of the command's stderr, which may be another program's."""

    def precedes_a_request(self, kind: str, payload: Json) -> bool:
        """Whether a model request may follow this hook at once, with no tool call between at which to stop."""
        has_compacted = kind == f"{BRIEF}0" and payload.get("source") == "compact"
        # A session file marks a turn's last request, so the caps have kept no room for one after it.
        may_be_sent_on = kind == STOP and bool(self.files)
        return has_compacted or may_be_sent_on or kind in (BEFORE_REQUEST, SUBAGENT_START, SUBAGENT_END)

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        """A hook is about to be held. Return the condition that the model request before it has been counted."""
        return None

    def conversation_at(self, payload: Json) -> str:
        """The conversation that runs a hook, by its name in `Usage`."""
        return text(payload.get("agent_id"))

    def on_hook(self, kind: str, payload: Json) -> str:
        """Take in a hook other than the pre-tool one, and return what it should print."""
        if kind == SUBAGENT_START:
            return context_for_model("SubagentStart", self.cycle.briefing.rules)
        return context_for_model("SessionStart", self.briefing_pieces.get(kind))

    def update(self) -> None:
        """Act on what the readers have found. It runs at each poll, and once more when the stage is CLOSED."""

    def settle(self, killed: bool) -> None:
        """Emit what is left, such as a request that was cut off. Every file has been read to its end."""

    @property
    def conversations(self) -> list[str]:
        """The conversation of each request that it may make before the next is counted. The caps leave room for all."""
        return [MAIN]

    @property
    def can_wait(self) -> bool:
        """Whether a hook comes before each subagent and each later request, and usage is counted while it waits."""
        return self.hooks_each_request and self.audit.any_hook_ran

    @property
    def final_message(self) -> str | None:
        """What the model said last, if that ended its turn."""
        return None

    @property
    def is_finished(self) -> bool:
        """Whether it gave its final result and has nothing under way, so that it should exit."""
        return False

    @property
    def is_waiting(self) -> bool:
        """Whether, though it is finished, something that still runs may send it on."""
        return False

    @property
    def is_over(self) -> bool:
        """Whether it can be closed before the cycle ends."""
        return False

    @property
    def is_understood(self) -> bool:
        """Whether it showed its usage, or why there was none."""
        return True

    # What it has to work with.

    @property
    def is_at_work(self) -> bool:
        return self.stage is not Stage.CLOSED and self.launch.is_alive

    @property
    def peers(self) -> list[Self]:
        """The cycle's sessions of this kind, this one included."""
        return [session for session in self.cycle.sessions if isinstance(session, type(self))]

    @property
    def folder(self) -> Path:
        """A folder for the launch's own files, which lasts until the next cycle begins."""
        folder = self.cycle.exchange / LAUNCHES / self.launch.key
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def hook(self, kind: str) -> Json:
        return hook_entry(self.cycle.exchange, kind, self.launch.agent, self.launch.key)

    def follow(self, path: str, reader: _R, offset: int = 0) -> _R:
        """Feed a file's rows to `reader` as they come, unless an open session already reads it. Return its reader."""
        if path not in self.files:
            if other := self.follower_of(path):
                reader = other.files[path]
            else:
                self.cycle.note_source(agent=self.launch.agent, path=path, offset=offset, since=reader.since)
                self.cycle.followed[path] = Tail(path, offset), lambda row: self.screen(reader.read(row))
            self.files[path] = reader
        return self.files[path]

    def follower_of(self, path: str) -> Self | None:
        """The open session that reads a file."""
        return next((peer for peer in self.peers if path in peer.files and peer.stage is not Stage.CLOSED), None)

    def emit(self, *events: AgentEvent) -> None:
        """Report events that come from no followed file."""
        for event in events:
            if isinstance(event, Usage):
                self.cycle.note_source(usage=event._asdict())
        self.cycle.queue(self.screen(events))

    def screen(self, events: Iterable[AgentEvent]) -> list[AgentEvent]:
        """The events as the cycle gets them. The failure of an agent that another started is only a tool's error."""
        return [self._label(event) for event in events if self.is_main or not isinstance(event, Refused | Rejected)]

    def _label(self, event: AgentEvent) -> AgentEvent:
        """Mark an event as this launch's, so that its billing and its size are not taken for another's."""
        works_beside_another = self.main_conversation != MAIN
        if isinstance(event, Usage) and event.conversation == MAIN and works_beside_another:
            closing = event.closing and self.is_main  # else the agent that started it goes on
            event = event._replace(
                conversation=self.main_conversation, ends_conversation=event.closing, closing=closing
            )
        return event._replace(launch=self.launch.key) if isinstance(event, Usage | AgentSeen) else event

    # The life cycle.

    def hold_call(self, request: HookRequest) -> HeldCall:
        """The tool call that waits at the pre-tool hook."""
        self.last_call = request.as_call(self._caller_at(request), self.counted_before(CALL, request.payload))
        return self.last_call

    def hold_request(self, request: HookRequest) -> HeldCall:
        """The model request that follows a hook."""
        caller = self._caller_at(request)
        is_counted, due = self.counted_before(request.kind, request.payload), running_time() + _LONGEST_COUNT

        def send_answer(call: HeldCall) -> None:
            if not (self.hooks_each_request or call.is_optional):
                self._allowed_at[caller.next_to_ask or MAIN] = running_time()
            self.answer_hook(request, call.refusal)

        return HeldCall(
            is_step=False,
            is_optional=request.kind == STOP,
            caller=caller,
            send_answer=send_answer,
            has_hung_up=lambda: request.hung_up,
            until_counted=lambda: is_counted is None or is_counted() or running_time() >= due,
        )

    def answer_hook(self, request: HookRequest, why_it_must_stop: str | None = None) -> None:
        """Answer a hook other than the pre-tool one. An order to stop outranks a hook that sends the agent on."""
        told = "" if self.stage is Stage.CLOSED else self.on_hook(request.kind, request.payload)
        request.answer(json.dumps({"continue": False, "stopReason": why_it_must_stop}) if why_it_must_stop else told)

    def _caller_at(self, request: HookRequest) -> Caller:
        conversation = self.conversation_at(request.payload) or self.main_conversation
        if self.hooks_each_request:
            next_to_ask = conversation if request.kind == BEFORE_REQUEST else None
            return Caller(self.launch.key, conversation, next_to_ask, parent=None)
        next_to_ask = self.main_conversation if request.kind == SUBAGENT_END else conversation
        return Caller(self.launch.key, conversation, next_to_ask, parent=self.main_conversation)

    def expected_requests(self) -> list[str]:
        """Its `conversations`, and those whose request was allowed so recently that its files may not show it yet."""
        names = [name or self.main_conversation for name in self.conversations]
        now = running_time()
        just_allowed = {name for name, at in self._allowed_at.items() if now - at < _UNTIL_REQUEST_SHOWS}
        return [*names, *(just_allowed - set(names))]

    def poll(self, now: float) -> None:
        """Take the next step, after the cycle has read its files."""
        if self.stage is Stage.RUNNING and now - self._searched_at >= _SEARCH_EVERY:
            self._searched_at = now
            if self.launch.is_alive:
                self.find_files()
            else:
                self.stage = Stage.EXITED
                self.catch_up()
        self.update()
        if self.is_over:
            self.close(killed=False)

    def catch_up(self) -> None:
        """Read all that it has written, also in the files which that leads to."""
        self.cycle.read_to_end(self.files)
        self.find_files()
        self.cycle.read_to_end(self.files)

    def close(self, killed: bool) -> None:
        """Count what is left, and let its files go."""
        self.catch_up()
        self.stage = Stage.CLOSED
        for path, reader in self.files.items():
            if self.cycle.followed.pop(path, None):
                self.emit(*reader.finish())
        self.update()
        self.settle(killed)


def _in_pieces(briefing: str, launch: AgentLaunch) -> dict[str, str]:
    """The briefing in pieces that each fit one hook. There is always one."""
    pieces = [piece.decode() for piece in re.findall(_BRIEFING_PIECE, briefing.encode(errors="replace"))] or [""]
    if launch.origin is Origin.ADOPTED:  # its hooks were written before the briefing, so the last takes all the rest
        pieces[INHERITED_BRIEFS - 1 :] = ["".join(pieces[INHERITED_BRIEFS - 1 :])]
    return {f"{BRIEF}{number}": piece for number, piece in enumerate(pieces)}


class StubModel(NamedTuple):
    """What `doctor` offers for a trial. The stub speaks Anthropic's Messages and OpenAI's Responses."""

    url: str
    model: str
    key: str
    home: str  # an empty folder for the agent's settings


class Adapter(NamedTuple):
    """All that loopguard knows of one agent. Its folder's `__init__.py` defines one, named `ADAPTER`."""

    launch: type[AgentLaunch]
    session: Callable[[AgentCycle, Any], AgentSession[Any, Any]]  # given a launch of that class
    reader: type[RowReader]  # of its session files, also for `replay` and for the recount after a crash
    # For an agent that its stdout can meter: the complaint if it is the command, and no row was understood.
    unread_stdout: Blind | None = None
    trial: Callable[[StubModel], AgentLaunch] | None = None  # aims it at the stub model of `doctor`
    # For an agent that can be reached where loopguard does not start it. The first, given the exchange folder, has the
    # variables that lead it to the hooks. The second, given the command, has the complaint if those will not do.
    offer_hooks: Callable[[Path], dict[str, str]] = lambda exchange: {}
    foresee_in_script: Callable[[list[str]], list[Blind]] = lambda command: []
