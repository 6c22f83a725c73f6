"""What an agent's adapter implements, and what it is given.

A `Reader` turns the rows of one file into events and does no I/O, so the live loop, a recount and `replay` share it.
An `Adapter` lives for one cycle: it rewrites each launch of its agent, tells the cycle which files to follow, and
reads the agent's output and hooks. It reports through its `Cycle` and decides nothing.
"""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from loopguard.agents.ledger import Ledger
from loopguard.core.events import AgentEvent, Blind, Json, Notice

if TYPE_CHECKING:
    from loopguard.agents.cycle import Cycle


class Briefing(NamedTuple):
    """What loopguard tells the model. Any part may be empty."""

    rules: str = ""
    result_request: str = ""  # left out when the user gave the agent a schema of their own
    handover: str = ""


class Lingering(NamedTuple):
    """A recognised agent gave its final result, and has made no request, call or output since."""

    pid: int


class Launch:
    """One start of an agent's program. `Adapter.prepare` changes `args` and `env` in place."""

    def __init__(self, key: str, args: list[str], env: dict[str, str], cwd: str, pid: int | None) -> None:
        self.key = key  # unique in the run; its hooks carry it
        self.args = args  # without the program
        self.env = env
        self.cwd = cwd
        self.pid = pid
        self.nested = False  # started by another agent of this cycle, so its result is not the cycle's
        self.finished = False  # set by the adapter: it gave its final result, and has nothing under way
        self._exited = False

    @property
    def alive(self) -> bool:
        """Whether its process is still there, as far as is known."""
        if self.pid and not self._exited:
            try:
                os.kill(self.pid, 0)
            except OSError as error:
                self._exited = isinstance(error, ProcessLookupError)
        return not self._exited


class Reader:
    """Rows of one conversation in, events out. Rows are untrusted: read them with the helpers of `rows`."""

    def __init__(self, ledger: Ledger, since: float = 0.0) -> None:
        self.ledger = ledger
        self.since = since  # wall time; older rows are history that was paid for before

    def read(self, row: Json) -> list[AgentEvent]:
        """The events that `row` adds; none for a row of an unknown kind."""
        raise NotImplementedError

    def finish(self) -> list[AgentEvent]:
        """What was held back for rows that never came."""
        return []


class Adapter:
    """One kind of agent during one cycle. Every method has a default that does nothing."""

    name: ClassVar[str]
    reader: ClassVar[type[Reader]] = Reader  # for its session files; a recount builds it anew

    def __init__(self, cycle: "Cycle") -> None:
        self.cycle = cycle

    @classmethod
    def writable(cls, env: Mapping[str, str]) -> list[str]:
        """The agent's own folders and files, which it cannot work without writing."""
        return []

    @classmethod
    def works(cls, args: list[str]) -> bool:
        """Whether these arguments set a model to work. `--version` or `login` do not, and pass untouched."""
        return True

    @classmethod
    def foresee(cls, args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
        """What these arguments and this environment put out of sight. Asked before the run, and at each launch."""
        return []

    def prepare(self, launch: Launch) -> None:
        """Add hooks and the briefing to a launch, which waits meanwhile."""

    def on_output(self, row: Json) -> None:
        """Read a JSON object from the command's stdout. It may be another program's."""

    def on_stderr(self, data: bytes) -> None:
        """Read a piece of the command's stderr. It may be another program's."""

    def counted_before(self, launch: Launch, kind: str, payload: Json) -> Callable[[], bool] | None:
        """For a hook that a request follows at once: a test of whether the one before has been counted."""
        return None

    def on_hook(self, launch: Launch, kind: str, payload: Json) -> str:
        """Take in a hook other than the pre-tool one, and return what it should print."""
        return ""

    def on_call(self, launch: Launch, payload: Json) -> Callable[[], bool] | None:
        """Take in the pre-tool hook, and return a test of whether the call's request has been counted."""
        return None

    def poll(self, now: float) -> None:
        """Look for new session files, and update `Launch.finished`. Runs a few times a second, so keep it cheap."""

    def conversations(self) -> int:
        """How many conversations may have a request in flight."""
        return 1

    def finish(self, killed: bool) -> None:
        """Emit what is left. The tree is dead, and every followed file has been read to its end."""
