"""A tool call or a model request that waits at a hook for the supervisor's answer."""

import json
from collections.abc import Callable
from typing import Any

from loopguard.agents.hooks.server import HookRequest
from loopguard.agents.reader import normalise
from loopguard.core.money.spend import MAIN
from loopguard.suspension import running_time

Condition = Callable[[], bool]

# The kinds of hook that a request follows at once. In a subagent, their payload has its `agent_id`.
BEFORE_REQUEST, SUBAGENT_START, SUBAGENT_END = "request", "enter", "leave"
BEFORE_EXIT = "end"


def context_for_model(event: str, text: str | None) -> str:
    """What a hook prints to put `text` before the model. It holds no decision, so it grants nothing."""
    if not text:
        return ""
    return json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})


class HeldHook:
    """A conversation that waits at a hook."""

    def __init__(self, request: HookRequest) -> None:
        self.agent = request.agent
        self.launch = request.launch
        self.kind = request.kind
        self.conversation = self.main_conversation = MAIN
        self.can_be_judged: Condition = lambda: True  # false while an argument that the hook left out may yet be read
        self.hooks_each_request = False  # its agent makes no request without a BEFORE_REQUEST hook
        self._request = request
        self._is_answered = False
        self._awaited: Condition | None = None

    @property
    def next_to_ask(self) -> str | None:
        """The conversation that makes a request once this is let go. None if another hook comes first."""
        if self.hooks_each_request and self.kind != BEFORE_REQUEST:
            return None
        return self.main_conversation if self.kind == SUBAGENT_END else self.conversation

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


class RequestHook(HeldHook):
    """A request that has not been sent: any, or a subagent's first, or its parent's next after the subagent's end."""

    def __init__(self, request: HookRequest, answer: Callable[[], None]) -> None:
        super().__init__(request)
        self.released_at: float | None = None
        self._answer = answer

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
