"""The tool calls of a reply, while the relay keeps it from the program."""

from collections.abc import Callable
from typing import Any

from loopguard.core.text.words import shorten
from loopguard.relay.messages import Judged


class WithheldCalls:
    """The calls of one reply. It goes on to the program when each has been released or refused."""

    def __init__(self, request: int, calls: list[tuple[str, Any]], answer: Callable[[Judged], None]) -> None:
        self.calls = [WithheldCall(self, tool, args) for tool, args in calls]
        self.is_abandoned = False
        self._request = request
        self._answer = answer

    def answer_if_judged(self) -> None:
        """Let the reply go on, unless a call still waits."""
        if not any(call.held for call in self.calls):
            refusals = {position: call.refusal for position, call in enumerate(self.calls) if call.refusal}
            self._answer(Judged(self._request, refusals))


class WithheldCall:
    """A call that the program has not seen. It waits until `release` or `refuse`; a second answer is ignored."""

    agent = "relay"
    cwd = ""  # the relay does not know the program's
    caught_up = True  # a request is counted before its calls are shown

    def __init__(self, reply: WithheldCalls, tool: str, args: Any) -> None:
        self.tool = tool
        self.args = args
        self.refusal: str | None = None
        self._is_released = False
        self._reply = reply

    @property
    def abandoned(self) -> bool:
        """Whether the program has hung up."""
        return self._reply.is_abandoned

    @property
    def held(self) -> bool:
        """Whether it still waits."""
        return not (self._is_released or self.abandoned) and self.refusal is None

    def release(self, warning: str | None = None) -> None:
        """Let the program have the call. A warning is lost, as a reply that is let through is not changed."""
        if self.held:
            self._is_released = True
            self._reply.answer_if_judged()

    def refuse(self, reason: str) -> None:
        """Put words in the call's place, which the model finds in its own turn."""
        if self.held:
            self.refusal = f"[loopguard withheld the call {self.tool} {shorten(str(self.args), 300)}] {reason}"
            self._reply.answer_if_judged()
