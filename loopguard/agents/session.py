"""The life cycle of one launch of an agent, and the parts of it that an agent's folder fills in.

1. Launch: `prepare` rewrites the arguments and the environment, while the agent waits.
2. Find the session: a hook names its file, or `find_files` looks for it. Either calls `follow`.
3. Follow it: the cycle feeds each file's rows to its reader, and `update` runs after each round.
4. Hold: a hook waits as a `HeldCall`, and `counted_before` says when the request before it has been counted.
5. Close: the files are read to their end, and `settle` says what could not be counted.

A session reports through its cycle, and decides nothing.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, cast

from loopguard.agents.cycle import AgentCycle, Label
from loopguard.agents.hooks.commands import BEFORE_REQUEST, CALL, SUBAGENT_END
from loopguard.agents.hooks.server import HookRequest
from loopguard.agents.launch import AgentLaunch, ToolVariables
from loopguard.agents.reader import CallAudit, RowReader
from loopguard.core.calls import Caller, Condition, HeldCall
from loopguard.core.events import AgentEvent, Blind, Json, Notice
from loopguard.core.money import MAIN
from loopguard.metering.fields import text
from loopguard.suspension import running_time

_SEARCH_EVERY = 0.02  # seconds; a flood of output must not list folders at each line
_LONGEST_COUNT = 2.0  # seconds that a model request waits for the one before it to be counted
_UNTIL_REQUEST_SHOWS = 2.0  # seconds from a subagent's hook until the session files show who is at work

_R = TypeVar("_R", bound=RowReader)
Sessions = Sequence["AgentSession[Any]"]  # all of one cycle. The list grows as they are opened


class Stage(Enum):
    """Where a session stands. It passes through these in order, and may skip to the last."""

    RUNNING = auto()
    EXITED = auto()  # its process is gone, but rows that are still unread may name more files
    ALL_FOUND = auto()
    CLOSED = auto()


class AgentSession(Generic[_R]):
    """One launch with its subagents. `launch` is None for an agent that is known only by the command's stdout."""

    name: ClassVar[str]  # as in the registry
    hooks_each_request: ClassVar[bool] = False  # if so, its `conversations` are only the requests in flight

    def __init__(self, cycle: AgentCycle, launch: AgentLaunch | None, sessions: Sessions) -> None:
        self.cycle = cycle
        self.launch = launch
        self.key = launch.key if launch else self.name
        self.is_main = not (launch and launch.is_nested)  # no agent started it, so its result is the cycle's
        main_is_taken = any(other.launch and other.is_at_work and other.main_conversation == MAIN for other in sessions)
        self.main_conversation: str = self.key if main_is_taken else MAIN  # its name in `Usage`
        self.label = Label(self.key, self.main_conversation, self.is_main)
        self.started = time.time()
        self.has_background_tasks = False  # at the end of its last turn; one that ends will wake it
        self.stage = Stage.RUNNING
        self.files: dict[str, _R] = {}  # the reader of each followed path
        self._sessions = sessions
        self._searched_at = 0.0
        self._allowed_at: dict[str, float] = {}  # by conversation: when its latest request was allowed

    # What an agent's folder fills in.

    def prepare(self, launch: AgentLaunch) -> None:
        """Add hooks and the briefing to the launch. One that `is_adopted` runs already, and cannot be changed."""

    def reach_tools(self, launch: AgentLaunch, variables: ToolVariables) -> str | None:
        """Before `prepare`: have its tools get the relay's variables, and not itself. Or say why they cannot."""
        return f"{self.name} passes no variables to its tools alone"

    def find_files(self) -> None:
        """Follow the session files that no hook names. It runs many times a second, so keep it cheap."""

    def on_output(self, row: Json) -> None:
        """Read a JSON object from the command's stdout, which may be another program's."""

    def on_stderr(self, data: bytes) -> None:
        """Read a piece of the command's stderr, which may be another program's."""

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        """A hook is about to be held. Return the condition that the model request before it has been counted."""
        return None

    def conversation_at(self, payload: Json) -> str:
        """The conversation that runs a hook, by its name in `Usage`."""
        return text(payload.get("agent_id"))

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
    def is_waiting(self) -> bool:
        """Whether, though it is finished, something that still runs may send it on."""
        return self.has_background_tasks

    @property
    def is_over(self) -> bool:
        """Whether it can be closed before the cycle ends."""
        return False

    @property
    def is_understood(self) -> bool:
        """Whether it showed its usage, or why there was none."""
        return True

    @property
    def pid(self) -> int | None:
        """The process to end if it stays after it is finished."""
        return self.launch.pid if self.launch else None

    # The life cycle.

    @property
    def is_alive(self) -> bool:
        return self.launch is None or self.launch.is_alive

    @property
    def is_at_work(self) -> bool:
        return self.stage is not Stage.CLOSED and self.is_alive

    @property
    def peers(self) -> list[Self]:
        """The cycle's sessions of this agent, this one included."""
        return [cast(Self, session) for session in self._sessions if session.name == self.name]

    def emit(self, *events: AgentEvent) -> None:
        """Report events that come from no followed file."""
        self.cycle.emit(*map(self.label.mark, events))

    def new_audit(self, if_skipped: Blind | None, refusal_prefix: str = "") -> CallAudit:
        return CallAudit(self.cycle.hooked, self.name, self.key, self.cycle.gate, if_skipped, refusal_prefix)

    def hold_call(self, request: HookRequest) -> HeldCall:
        """The tool call that waits at the pre-tool hook."""
        return request.as_call(self.caller_at(request), self.counted_before(CALL, request.payload))

    def hold_request(self, request: HookRequest) -> HeldCall:
        """The model request that follows a hook: any, or a subagent's first, or its parent's after its end."""
        caller = self.caller_at(request)
        is_counted, due = self.counted_before(request.kind, request.payload), running_time() + _LONGEST_COUNT

        def send_answer(call: HeldCall) -> None:
            if not self.hooks_each_request:
                self._allowed_at[caller.next_to_ask or MAIN] = running_time()
            self.answer_hook(request)

        return HeldCall(
            is_step=False,
            caller=caller,
            send_answer=send_answer,
            has_hung_up=lambda: request.hung_up,
            until_counted=lambda: is_counted is None or is_counted() or running_time() >= due,
        )

    def answer_hook(self, request: HookRequest) -> None:
        """Let a hook other than the pre-tool one go on."""
        request.answer("" if self.stage is Stage.CLOSED else self.on_hook(request.kind, request.payload))

    def caller_at(self, request: HookRequest) -> Caller:
        conversation = self.conversation_at(request.payload) or self.main_conversation
        if self.hooks_each_request:
            next_to_ask = conversation if request.kind == BEFORE_REQUEST else None
            return Caller(self.key, conversation, next_to_ask, parent=None)
        next_to_ask = self.main_conversation if request.kind == SUBAGENT_END else conversation
        return Caller(self.key, conversation, next_to_ask, parent=self.main_conversation)

    def expected_requests(self) -> list[str]:
        """Its `conversations`, and those whose request was allowed so recently that its files may not show it yet."""
        names = [name or self.main_conversation for name in self.conversations]
        now = running_time()
        just_allowed = {name for name, at in self._allowed_at.items() if now - at < _UNTIL_REQUEST_SHOWS}
        return [*names, *(just_allowed - set(names))]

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


class InheritedHooks:
    """Reaches an agent that loopguard does not start, through its environment. These defaults do not."""

    def offer(self, exchange: Path) -> dict[str, str]:
        """The variables that lead any process of this agent's to loopguard's hooks."""
        return {}

    def foresee(self, argv: list[str]) -> list[Blind]:
        """The complaint if the command will start this agent where the hooks cannot be offered."""
        return []

    def will_run(self, launch: AgentLaunch) -> bool:
        return False

    def refusal(self, launch: AgentLaunch) -> Blind | None:
        """The complaint if the launch has its hooks off."""
        return None

    def is_driven(self, launch: AgentLaunch) -> bool:
        """Whether a program talks to the launch through an SDK, so that its reply is not the cycle's result."""
        return False


@dataclass(frozen=True)
class Adapter:
    """All that loopguard knows of one agent. Its folder's `__init__.py` defines one, named `ADAPTER`."""

    session: Callable[[AgentCycle, AgentLaunch | None, Sessions], AgentSession[Any]]
    reader: type[RowReader]  # of its session files, also for `replay` and for the recount after a crash
    # Whether these arguments set a model to work. `--version` or `login` do not, and pass untouched.
    calls_a_model: Callable[[list[str]], bool]
    # Given the environment: its own folders and files, which `read_only` must leave writable.
    writable: Callable[[Mapping[str, str]], list[str]]
    # Given the arguments, the environment and whether the gate is on: what cannot be metered or gated.
    foresee: Callable[[list[str], Mapping[str, str], bool], list[Blind | Notice]]
    # Given whether the folder is in git: the arguments that `init` writes. The task comes on stdin.
    unattended_args: Callable[[bool], list[str]]
    # Given a run's arguments: those that start it afresh and read-only, on the same model, with its task on stdin.
    reviewing_args: Callable[[list[str]], list[str]] = lambda args: []
    # A prompt as it must be given, for the agent to take all of it as text.
    escaped: Callable[[str], str] = lambda prompt: prompt
    # Whether a launch with these arguments does the work itself. One that hands it to a server gets no session.
    is_in_reach: Callable[[list[str]], bool] = lambda args: True
    # Whether these arguments and this environment leave it no hooks, so that only the relay could gate it.
    needs_relay: Callable[[list[str], Mapping[str, str]], bool] = lambda args, env: False
    # Given the arguments, the environment and the working folder: where its requests go, if the relay could take them.
    model_url: Callable[[list[str], Mapping[str, str], str], str | None] = lambda args, env, cwd: None
    # Given the environment: the provider to whose model host it may send the token of a login.
    login: Callable[[Mapping[str, str]], str | None] = lambda env: None
    inherited: InheritedHooks = field(default_factory=InheritedHooks)
    stdout: StdoutSource | None = None
    trial: Callable[[StubModel], Trial] | None = None
    # For `doctor`, given the environment, the working folder and whether the gate is on: faults of the user's setup.
    check_setup: Callable[[Mapping[str, str], str, bool], list[Blind | Notice]] = lambda env, cwd, gate: []
