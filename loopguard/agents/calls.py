"""A tool call that waits for the supervisor's word, and the one spelling that calls and actions share."""

import json
import os
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loopguard.agents.switchboard import Caller

_SHELL_TOOLS = {"Bash", "bash", "shell", "shell_command", "exec_command", "local_shell", "run_shell_command"}
_SHELLS = {"sh", "bash", "zsh", "dash"}


def normalise(tool: str, args: Any) -> tuple[str, Any]:
    """A call's tool and arguments without what varies between agents, or between two equal calls."""
    if not isinstance(args, dict):
        return tool, args
    command = args.get("command", args.get("cmd"))
    if tool in _SHELL_TOOLS and isinstance(command, str | list):
        return "Bash", {"command": command if isinstance(command, str) else _script([str(word) for word in command])}
    if tool.startswith("mcp__"):  # there, a description is data
        return tool, args
    return tool, {key: value for key, value in args.items() if key != "description"}


def _script(argv: list[str]) -> str:
    if len(argv) == 3 and os.path.basename(argv[0]) in _SHELLS and argv[1] in ("-c", "-lc"):
        return argv[2]
    return shlex.join(argv)


def context_for_model(event: str, text: str) -> str:
    """What a hook prints to put `text` before the model. It holds no decision, so it grants nothing."""
    return json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})


class ToolCall:
    """A call that has not run yet. It waits until `release` or `refuse`; a second answer is ignored."""

    def __init__(
        self, agent: str, tool: str, args: Any, cwd: str, caller: "Caller", counted: Callable[[], bool] | None = None
    ) -> None:
        self.agent = agent
        self.tool, self.args = normalise(tool, args)
        self.cwd = cwd
        self.caught_up = counted is None  # the request that asked for it, and the actions before it, were emitted
        self.released = False
        self.refusal: str | None = None
        self._caller = caller
        self._counted = counted

    def __repr__(self) -> str:
        return f"ToolCall({self.agent!r}, {self.tool!r}, {self.args!r})"

    @property
    def abandoned(self) -> bool:
        """Whether its hook went away without an answer."""
        return self._caller.gone

    @property
    def held(self) -> bool:
        """Whether it still waits."""
        return not (self.released or self.abandoned) and self.refusal is None

    def refresh(self) -> None:
        """Bring `caught_up` up to date with the events emitted so far."""
        self.caught_up = self.caught_up or (self._counted is not None and self._counted())

    def release(self, warning: str | None = None) -> None:
        """Leave the call to the agent's own permissions. The model reads `warning` with the call's result."""
        if self.held:
            self.released = True
            self._caller.answer(context_for_model("PreToolUse", warning) if warning else "")

    def refuse(self, reason: str) -> None:
        """Keep the call from running, and tell the model why."""
        if self.held:
            self.refusal = reason.strip() or "loopguard refused this call."  # Codex runs a call refused with no text
            self._caller.answer(self.refusal, refuse=True)
