"""Near a cap, lets parallel conversations make their requests in turn."""

from collections.abc import Callable

from loopguard.agents.hooks.calls import HeldHook, RequestHook
from loopguard.core import guards
from loopguard.core.guards import Conversations, Cut
from loopguard.core.money.spend import MAIN
from loopguard.supervisor.recorder import Recorder
from loopguard.suspension import running_time

_LONGEST_WAIT = 90.0  # seconds; the one at work may itself be waiting for the one that is held


class Turns:
    """Judges the request that follows a hook. A conversation is let go only with room for all that are at work."""

    def __init__(self, recorder: Recorder, conversations: Callable[[], Conversations]) -> None:
        self._recorder = recorder
        self._conversations = conversations
        self._waiting_since: float | None = None
        self._has_waited_in_vain = False

    @property
    def is_waiting(self) -> bool:
        """Whether a conversation is waiting for its turn."""
        return self._waiting_since is not None

    def must_wait(self, held: HeldHook) -> bool:
        """Whether it must wait until the others have stopped at a hook of their own."""
        now = self._recorder.conversations = self._conversations()
        waiting_since, self._waiting_since = self._waiting_since or running_time(), None
        if held.next_to_ask is None or self._has_waited_in_vain:
            return False
        if not (now.can_wait and now.at_work and held.caught_up):
            return False
        if guards.may_run_together(self._recorder.state, self._recorder.moment(), self._with(held)):
            return False
        if running_time() - waiting_since > _LONGEST_WAIT:
            self._has_waited_in_vain = True
            return False
        self._waiting_since = waiting_since
        return True

    def no_room(self, held: HeldHook) -> Cut | None:
        """Why it cannot go on, even in its turn."""
        if held.next_to_ask is None:
            return None
        if not (self._recorder.conversations.take_turns or isinstance(held, RequestHook)):
            return None  # the cycle's guard has judged the one conversation
        return guards.no_room(self._recorder.state, self._recorder.moment(), self._with(held))

    def _with(self, held: HeldHook) -> list[str]:
        """The conversations that will be at work."""
        names, its_own = list(self._recorder.conversations.at_work), held.next_to_ask or MAIN
        if held.caught_up or its_own not in names:
            names.append(its_own)
        if held.main_conversation not in names and not held.hooks_each_request:
            names.append(held.main_conversation)  # a parent that waits for its subagents may be woken at any time
        return names
