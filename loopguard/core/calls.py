"""Calls between the supervisor and the layers below it, which cannot import it.

The agents and the relay hand it events, and calls that wait for its answer. It lends them a way to run a helper
program, such as git, without their knowing what contains it.
"""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from loopguard.core.events import AgentEvent
from loopguard.core.money import MAIN
from loopguard.shell.model import SHELLS

Condition = Callable[[], bool]

# A row and a folder of the same name under `agents/` are all that an agent takes.
# The name of each agent's program, and its npm package, by which `npx` and `node` start it; None if it has none.
AGENTS: dict[str, str | None] = {
    "claude": "@anthropic-ai/claude-code",
    "codex": "@openai/codex",
    "gemini": "@google/gemini-cli",
    "opencode": "opencode-ai",
}
_SHELL_TOOLS = {"Bash", "bash", "shell", "shell_command", "exec_command", "local_shell", "run_shell_command"}
_FOLDER_KEYS = ("workdir", "dir_path", "directory", "working_directory")


class Caller(NamedTuple):
    """The conversation that waits at an agent's hook. Conversations have the names that they have in `Usage`."""

    launch: str
    conversation: str = MAIN
    # The conversation that makes a request once the call is allowed. None if that request has a hook of its own.
    next_to_ask: str | None = MAIN
    # The main conversation, if a subagent's end can wake it with no hook at which to hold it.
    parent: str | None = MAIN


@dataclass(eq=False, kw_only=True)
class HeldCall:
    """A tool call or a model request that waits, at a hook or in the relay, until `allow` or `refuse`.

    Only the first answer counts. A call that gets none waits until its program is dead.
    """

    tool: str = ""  # empty for a model request
    args: Any = None
    cwd: str = ""
    is_step: bool = True  # a model request is not, nor is a command from `loopguard ask`
    is_optional: bool = False  # a request that may not follow. With no room it is refused, and the cycle is not cut
    caller: Caller | None = None
    reply: int | None = None  # shared by calls of which none runs until all are answered
    send_answer: Callable[["HeldCall"], None] = field(repr=False)
    has_hung_up: Condition = field(repr=False)
    # What its source has yet to read. `refresh` drops each once it is met.
    until_counted: Condition | None = field(default=None, repr=False)
    until_complete: Callable[["HeldCall"], bool] | None = field(default=None, repr=False)  # it may add to `args`

    is_allowed: bool = field(default=False, init=False)
    warning: str | None = field(default=None, init=False)
    refusal: str | None = field(default=None, init=False)

    @property
    def is_request(self) -> bool:
        return not self.tool

    @property
    def is_answered(self) -> bool:
        return self.is_allowed or self.refusal is not None

    @property
    def is_waiting(self) -> bool:
        return not (self.is_answered or self.has_hung_up())

    @property
    def is_counted(self) -> bool:
        """Whether the model request before it, and that request's actions, have come as events."""
        return self.until_counted is None

    @property
    def is_complete(self) -> bool:
        """Whether it has all the arguments that the gate needs. A hook may leave some out."""
        return self.until_complete is None

    def refresh(self) -> None:
        """Bring `is_counted` and `is_complete` up to date. Call it just after a poll, whose events they go by."""
        if self.until_counted and self.is_waiting and self.until_counted():
            self.until_counted = None
        if self.until_complete and self.until_complete(self):
            self.until_complete = None

    def allow(self, warning: str | None = None) -> None:
        """Leave it to the program's own permissions. Where it can, the model reads `warning` with the result."""
        if self.is_waiting:
            self.is_allowed, self.warning = True, warning
            self.send_answer(self)

    def refuse(self, reason: str) -> None:
        """Keep it from running, and tell the model why."""
        if self.is_waiting:
            self.refusal = reason.strip() or "loopguard refused this call."  # Codex runs a call refused with no text
            self.send_answer(self)


@dataclass(frozen=True)
class Polled:
    """What has happened since the last poll. The events came before the calls."""

    events: list[AgentEvent] = field(default_factory=list)
    calls: list[HeldCall] = field(default_factory=list)


def normalise(tool: str, args: Any) -> tuple[str, Any]:
    """A call's tool and arguments without what varies between agents, or between two equal calls."""
    if not isinstance(args, dict):
        return tool, args
    command = args.get("command", args.get("cmd"))
    if tool in _SHELL_TOOLS and isinstance(command, str | list):
        script = command if isinstance(command, str) else _script([str(word) for word in command])
        folders = (args.get(key) for key in _FOLDER_KEYS)
        folder = next((each for each in folders if isinstance(each, str) and each not in ("", ".")), None)
        return "Bash", {"command": script, "workdir": folder} if folder else {"command": script}
    if tool.startswith("mcp__"):  # there, a description is data
        return tool, args
    return tool, {key: value for key, value in args.items() if key != "description"}


def _script(argv: list[str]) -> str:
    if len(argv) == 3 and argv[0].rpartition("/")[2] in SHELLS and argv[1] in ("-c", "-lc"):
        return argv[2]
    return shlex.join(argv)


class Finished(NamedTuple):
    """How a helper program ended. By now all that it started is gone too."""

    code: int  # as a shell gives it; never 0 when there is a `fault`
    stdout: bytes
    stderr: bytes  # only its end, if it was long
    fault: str | None = None  # why it did not start, or was ended, in words that follow its name


class RunProgram(Protocol):
    """Runs a program to its end, and never raises.

    A program that cannot start, passes `timeout`, or is still running when the run must end, comes back with a `fault`.
    """

    def __call__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = "/",
        stdin: bytes = b"",
        timeout: float | None = None,
    ) -> Finished:
        """Run `argv`. `env` is its whole environment, and loopguard's own if it is None."""
