"""The life cycle of one launch of an agent, and the parts of it that an agent's folder fills in.

1. Launch: `prepare` rewrites the arguments and the environment, while the agent waits.
2. Find the session: a hook names its file, or `find_files` looks for it. Either calls `follow`.
3. Follow it: the cycle feeds each file's rows to its reader, and `update` runs after each round.
4. Catch up: `on_call` and `counted_before` hold the agent until its last request is counted.
5. Close: the files are read to their end, and `settle` says what could not be counted.

A session reports through its cycle, and decides nothing.
"""

import time
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from loopguard.agents.cycle import AgentCycle
from loopguard.agents.hooks.calls import Condition, HeldHook, ToolCall
from loopguard.agents.launch import AgentLaunch
from loopguard.agents.reader import RowReader
from loopguard.core.events import AgentEvent, AgentSeen, Blind, Json, Notice, Usage
from loopguard.core.money.spend import MAIN
from loopguard.metering.fields import text

_SEARCH_EVERY = 0.02  # seconds; a flood of output must not list folders at each line

_R = TypeVar("_R", bound=RowReader)


class Stage(Enum):
    """Where a session stands. It passes through these in order, and may skip to the last."""

    RUNNING = auto()
    EXITED = auto()  # its process is gone, but rows that are still unread may name more files
    ALL_FOUND = auto()
    CLOSED = auto()


class AgentSession(Generic[_R]):
    """One launch with its subagents. `launch` is None for an agent that is known only by the command's stdout."""

    name: ClassVar[str]  # as in the registry
    hooks_each_request: ClassVar[bool] = False  # then only requests in flight count among its `conversations`

    def __init__(self, cycle: AgentCycle, launch: AgentLaunch | None, peers: list[Self]) -> None:
        self.cycle = cycle
        self.launch = launch
        self.peers: list[Self] = peers  # the cycle's sessions of this agent, this one included
        self.key = launch.key if launch else self.name
        self.main_conversation = MAIN  # in `Usage`; one that works beside another launch has a name of its own
        self.started = time.time()
        self.is_main = not (launch and launch.is_nested)  # no agent started it, so its result is the cycle's
        self.has_background_tasks = False  # at the end of its last turn; one that ends will wake it
        self.stage = Stage.RUNNING
        self.files: dict[str, _R] = {}  # the reader of each followed path
        self._searched_at = 0.0

    # What an agent's folder fills in.

    def prepare(self, launch: AgentLaunch) -> None:
        """Add hooks and the briefing to the launch."""

    def adopt(self, launch: AgentLaunch) -> None:
        """In place of `prepare`, for a launch that is already running, and has hooks from its environment."""

    def find_files(self) -> None:
        """Follow the session files that no hook names. It runs many times a second, so keep it cheap."""

    def on_output(self, row: Json) -> None:
        """Read a JSON object from the command's stdout, which may be another program's."""

    def on_stderr(self, data: bytes) -> None:
        """Read a piece of the command's stderr, which may be another program's."""

    def on_call(self, call: ToolCall, payload: Json) -> Condition | None:
        """Take in the pre-tool hook, and return the condition that the call's request has been counted."""
        return None

    def conversation_at(self, payload: Json) -> str:
        """The conversation that runs a hook, by its name in `Usage`."""
        return text(payload.get("agent_id"))

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        """For a hook that a request follows at once: the condition that the last request has been counted."""
        return None

    def on_hook(self, kind: str, payload: Json) -> str:
        """Take in a hook other than the pre-tool one, and return what it should print."""
        return ""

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
        return False

    @property
    def final_message(self) -> str | None:
        """What the model said last, if that ended its turn."""
        return None

    @property
    def is_finished(self) -> bool:
        """Whether it gave its final result and has nothing under way, so that it should exit."""
        return False

    @property
    def is_over(self) -> bool:
        """Whether it can be closed before the cycle ends."""
        return False

    @property
    def is_understood(self) -> bool:
        """Whether it showed its usage, or why there was none."""
        return True

    # The life cycle.

    @property
    def is_alive(self) -> bool:
        """Whether its process may still be there."""
        return self.launch is None or self.launch.is_alive

    def emit(self, *events: AgentEvent) -> None:
        """Report events that come from no followed file."""
        self.cycle.emit(*map(self.label, events))

    def label(self, event: AgentEvent) -> AgentEvent:
        """Mark an event as this launch's, so that its billing and its size are not taken for another's."""
        if isinstance(event, Usage) and event.conversation == MAIN != self.main_conversation:
            event = event._replace(conversation=self.main_conversation, ends_conversation=event.closing)
            event = event._replace(closing=event.closing and self.is_main)  # the agent that started it goes on
        return event._replace(launch=self.key) if isinstance(event, Usage | AgentSeen) else event

    def describe(self, hook: HeldHook, payload: Json) -> None:
        """Tell a hook of this launch's which conversation waits at it."""
        hook.main_conversation, hook.hooks_each_request = self.main_conversation, self.hooks_each_request
        hook.conversation = self.conversation_at(payload) or self.main_conversation

    def follow(self, path: str, reader: _R, offset: int = 0) -> _R:
        """Feed a file's rows to `reader` as they come, unless an open session already reads it. Return its reader."""
        if path not in self.files:
            if other := self.follower_of(path):
                reader = other.files[path]
            else:
                self.cycle.follow(self.name, path, reader, self.label, offset)
            self.files[path] = reader
        return self.files[path]

    def follower_of(self, path: str) -> Self | None:
        """The open session that reads a file."""
        return next((peer for peer in self.peers if path in peer.files and peer.stage is not Stage.CLOSED), None)

    def poll(self, now: float) -> None:
        """Take the next step, after the cycle has read its files."""
        if self.stage in (Stage.RUNNING, Stage.EXITED) and now - self._searched_at >= _SEARCH_EVERY:
            self._searched_at = now
            if self.stage is Stage.RUNNING and not self.is_alive:
                self.stage = Stage.EXITED
            elif self.stage is Stage.EXITED and not self.cycle.is_behind:
                self.stage = Stage.ALL_FOUND
            self.find_files()
        self.update()
        if self.is_over:
            self.close(killed=False)

    def catch_up(self) -> None:
        """Read all that it has written, also in the files which that leads to."""
        self.cycle.read_to_end(self.files.values())
        self.find_files()
        self.cycle.read_to_end(self.files.values())

    def close(self, killed: bool) -> None:
        """Count what is left, and let its files go."""
        self.catch_up()
        self.stage = Stage.CLOSED
        self.cycle.unfollow(self.files.values())
        self.update()
        self.settle(killed)


class Trial(NamedTuple):
    """The arguments and variables with which `doctor` aims an agent at its stub model."""

    args: list[str]
    env: dict[str, str]


class StubModel(NamedTuple):
    """What `doctor` offers for a trial. The stub speaks Anthropic's Messages and OpenAI's Responses."""

    url: str
    model: str
    key: str
    home: str  # an empty folder for the agent's settings


class StdoutSource(NamedTuple):
    """For an agent whose stdout can meter it where loopguard did not start it."""

    is_its_row: Callable[[Json], bool]
    unmetered: Blind  # for a command that is this agent, and printed nothing that was understood


class Adapter(NamedTuple):
    """All that loopguard knows of one agent. Its folder's `__init__.py` defines one, named `ADAPTER`."""

    session: type[AgentSession[Any]]
    reader: type[RowReader]  # of its session files, also for `replay` and for the recount after a crash
    # Whether these arguments set a model to work. `--version` or `login` do not, and pass untouched.
    calls_a_model: Callable[[list[str]], bool]
    # Given the environment: its own folders and files, which `read_only` must leave writable.
    writable: Callable[[Mapping[str, str]], list[str]]
    # Given the arguments, the environment and whether the gate is on: what cannot be metered or gated.
    foresee: Callable[[list[str], Mapping[str, str], bool], list[Blind | Notice]]
    # Given the task (None: it comes on stdin) and whether the folder is in git: the arguments that `init` suggests.
    unattended_args: Callable[[str | None, bool], list[str]]
    # Whether a launch with these arguments does the work itself. One that hands it to a server gets no session.
    is_in_reach: Callable[[list[str]], bool] = lambda args: True
    # Whether these arguments and this environment leave it no hooks, so that only the relay could gate it.
    needs_relay: Callable[[list[str], Mapping[str, str]], bool] = lambda args, env: False
    # Given the arguments, the environment and the working folder: the variable that would send it through the relay.
    base_url_variable: Callable[[list[str], Mapping[str, str], str], str | None] = lambda args, env, cwd: None
    # Given the same, for one that loopguard did not start: where its requests go, and whether it will run hooks.
    base_url: Callable[[list[str], Mapping[str, str], str], str | None] = lambda args, env, cwd: None
    inherits_hooks: Callable[[list[str], Mapping[str, str], str], bool] = lambda args, env, cwd: False
    refuses_hooks: Callable[[list[str], Mapping[str, str], str], Blind | None] = lambda args, env, cwd: None
    stdout: StdoutSource | None = None
    trial: Callable[[StubModel], Trial] | None = None
    # For `doctor`, given the environment, the working folder and whether the gate is on: faults of the user's setup.
    check_setup: Callable[[Mapping[str, str], str, bool], list[Blind | Notice]] = lambda env, cwd, gate: []
