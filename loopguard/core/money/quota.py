"""A subscription's windows, and the share of them that loops may use."""

from collections import Counter

from loopguard.core.events import AgentSeen, QuotaUsed, Refused
from loopguard.core.money.spend import NOTIONAL
from loopguard.core.text.words import duration, percent

_LONGEST_SHORT_WINDOW = 86400
_WEEK = 7 * 86400
_ROUNDING = 1e-9


class Quota:
    """The latest word on each window of each agent's account."""

    def __init__(self) -> None:
        self._windows: dict[tuple[str, float, str], QuotaUsed] = {}
        self._commands: dict[str, int] = {}  # by agent; its fallback may have another account
        self._launches: dict[str, AgentSeen] = {}  # of the latest cycle
        self._requests: Counter[str] = Counter()  # by launch

    def begin_cycle(self) -> None:
        self._launches.clear()
        self._requests.clear()

    def note_launch(self, seen: AgentSeen) -> None:
        self._launches[seen.launch] = seen

    def note_request(self, launch: str) -> None:
        """Count a launch's request. An agent on a subscription should report its windows within the first few."""
        self._requests[launch] += 1

    def note(self, window: QuotaUsed, command: int, at: float) -> None:
        """Take a report. A window that names no end lasts for its whole length."""
        self._commands[window.agent] = command
        reset_at = window.reset_at or at + window.seconds
        self._windows[window.agent, window.seconds, window.scope] = window._replace(reset_at=reset_at)

    @property
    def has_reports(self) -> bool:
        return bool(self._windows)

    def silent_agent(self, requests: int) -> str | None:
        """An agent of the cycle that has made so many requests on a subscription, and has reported no window."""
        for launch, seen in self._launches.items():
            if seen.billing in NOTIONAL and seen.agent not in self._commands and self._requests[launch] >= requests:
                return seen.agent
        return None

    def windows(self, at: float) -> list[QuotaUsed]:
        """Those that have not been reset since their report, the shortest first."""
        return [window for _, window in sorted(self._windows.items()) if (window.reset_at or 0) > at]

    def refusal(self, command: int, allowed: float | None, at: float) -> Refused | None:
        """A usage limit, if an agent of the cycle has used the `allowed` share of a window."""
        if allowed is None:
            return None
        agents = {seen.agent for seen in self._launches.values() if self._commands.get(seen.agent) == command}
        full = [window for window in self.windows(at) if window.agent in agents and window.share >= allowed - _ROUNDING]
        if not full:
            return None
        window = max(full, key=lambda window: window.seconds)
        text = f"{window.agent} has used {percent(window.share)} of its {name_of(window)} window"
        text += f", and `quota` is {percent(allowed)}"
        may_wait = window.seconds <= _LONGEST_SHORT_WINDOW
        return Refused("usage_limit", text, window.reset_at, may_wait=may_wait, by_quota=True)


def name_of(window: QuotaUsed) -> str:
    """`5h`, `weekly`, `weekly opus`."""
    length = "weekly" if window.seconds == _WEEK else duration(window.seconds)
    return f"{length} {window.scope}".strip()
