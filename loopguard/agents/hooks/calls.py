"""A tool call that waits at the hook for the supervisor's word."""

import json
from collections.abc import Callable
from typing import Any

from loopguard.agents.hooks.server import HookRequest
from loopguard.agents.reader import normalise

Condition = Callable[[], bool]


def context_for_model(event: str, text: str | None) -> str:
    """What a hook prints to put `text` before the model. It holds no decision, so it grants nothing."""
    if not text:
        return ""
    return json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})


class ToolCall:
    """A call that has not run yet. It waits until `release` or `refuse`; a second answer is ignored."""

    def __init__(self, request: HookRequest, tool: str, args: Any, cwd: str) -> None:
        self.agent = request.agent
        self.tool, self.args = normalise(tool, args)
        self.cwd = cwd
        self.released = False
        self.refusal: str | None = None
        self._request = request
        self._awaited: Condition | None = None

    def __repr__(self) -> str:
        return f"ToolCall({self.agent!r}, {self.tool!r}, {self.args!r})"

    @property
    def abandoned(self) -> bool:
        """Whether its hook went away without an answer."""
        return self._request.hung_up

    @property
    def held(self) -> bool:
        """Whether it still waits."""
        return not (self.released or self.abandoned) and self.refusal is None

    @property
    def caught_up(self) -> bool:
        """Whether the model request that asked for it, and the actions before it, have been emitted."""
        return self._awaited is None

    def wait_for(self, counted: Condition | None) -> None:
        """Do not count as caught up until `counted` holds."""
        self._awaited = counted

    def refresh(self) -> None:
        """Bring `caught_up` up to date with the events emitted so far."""
        if self._awaited and self._awaited():
            self._awaited = None

    def release(self, warning: str | None = None) -> None:
        """Leave the call to the agent's own permissions. The model reads `warning` with the call's result."""
        if self.held:
            self.released = True
            self._request.answer(context_for_model("PreToolUse", warning))

    def refuse(self, reason: str) -> None:
        """Keep the call from running, and tell the model why."""
        if self.held:
            self.refusal = reason.strip() or "loopguard refused this call."  # Codex runs a call refused with no text
            self._request.answer(self.refusal, refuse=True)
