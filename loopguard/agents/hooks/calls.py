"""A tool call, or a subagent's start or end, that waits at a hook for the supervisor's word."""

import json
from collections.abc import Callable
from typing import Any

from loopguard.agents.hooks.server import HookRequest
from loopguard.agents.reader import normalise
from loopguard.core.spend import MAIN
from loopguard.suspension import running_time

Condition = Callable[[], bool]


def context_for_model(event: str, text: str | None) -> str:
    """What a hook prints to put `text` before the model. It holds no decision, so it grants nothing."""
    if not text:
        return ""
    return json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})


class HeldHook:
    """A conversation that waits at a hook. A model request follows once it is let go."""

    def __init__(self, request: HookRequest) -> None:
        self.agent = request.agent
        self.launch = request.launch
        self.conversation = MAIN
        self.can_be_judged: Condition = lambda: True  # false while an argument that the hook left out may yet be read
        self._request = request
        self._is_answered = False
        self._awaited: Condition | None = None

    @property
    def next_to_ask(self) -> str:
        """The conversation that makes that request."""
        return self.conversation

    @property
    def abandoned(self) -> bool:
        """Whether its hook went away without an answer."""
        return self._request.hung_up

    @property
    def held(self) -> bool:
        """Whether it still waits."""
        return not (self._is_answered or self.abandoned)

    @property
    def caught_up(self) -> bool:
        """Whether the model request before it, and that request's actions, have been emitted."""
        return self._awaited is None

    def wait_for(self, counted: Condition | None) -> None:
        """Do not count as caught up until `counted` holds."""
        self._awaited = counted

    def refresh(self) -> None:
        """Bring `caught_up` up to date with the events emitted so far."""
        if self._awaited and self._awaited():
            self._awaited = None


class SubagentHook(HeldHook):
    """A subagent's start, which its first request follows, or its end, which its parent's next one follows."""

    def __init__(self, request: HookRequest, subagent: str, answer: Callable[[], None], *, is_end: bool) -> None:
        super().__init__(request)
        self.conversation = subagent
        self.released_at: float | None = None
        self._is_end = is_end
        self._answer = answer

    @property
    def next_to_ask(self) -> str:
        """The conversation that makes that request."""
        return MAIN if self._is_end else self.conversation

    def release(self) -> None:
        """Let it go on."""
        if self.held:
            self._is_answered, self.released_at = True, running_time()
            self._answer()


class ToolCall(HeldHook):
    """A call that has not run yet. It waits until `release` or `refuse`; a second answer is ignored."""

    def __init__(self, request: HookRequest, tool: str, args: Any, cwd: str) -> None:
        super().__init__(request)
        self.tool, self.args = normalise(tool, args)
        self.cwd = cwd
        self.released = False
        self.refusal: str | None = None
        self.warning: str | None = None

    def __repr__(self) -> str:
        return f"ToolCall({self.agent!r}, {self.tool!r}, {self.args!r})"

    def release(self, warning: str | None = None) -> None:
        """Leave the call to the agent's own permissions. The model reads `warning` with the call's result."""
        if self.held:
            self.released = self._is_answered = True
            self.warning = warning
            self._request.answer(context_for_model("PreToolUse", warning))

    def refuse(self, reason: str) -> None:
        """Keep the call from running, and tell the model why."""
        if self.held:
            self._is_answered = True
            self.refusal = reason.strip() or "loopguard refused this call."  # Codex runs a call refused with no text
            self._request.answer(self.refusal, refuse=True)
