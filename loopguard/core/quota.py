"""A subscription's windows, and the share of them that loops may use."""

from loopguard.core.events import QuotaUsed, Refused
from loopguard.core.words import duration

_LONGEST_SHORT_WINDOW = 86400
_WEEK = 7 * 86400
_ROUNDING = 1e-9


class Quota:
    """The latest word on each window of each agent's account."""

    def __init__(self) -> None:
        self._windows: dict[tuple[str, float, str], QuotaUsed] = {}
        self._commands: dict[str | None, int] = {}  # by agent; its fallback may have another account

    def note(self, window: QuotaUsed, command: int, at: float) -> None:
        """Take a report. A window that names no end lasts for its whole length."""
        self._commands[window.agent] = command
        reset_at = window.reset_at or at + window.seconds
        self._windows[window.agent, window.seconds, window.scope] = window._replace(reset_at=reset_at)

    def has_reports(self, agent: str | None = None) -> bool:
        """Whether this agent, or any, has reported a window."""
        return any(agent in (None, window.agent) for window in self._windows.values())

    def windows(self, at: float) -> list[QuotaUsed]:
        """Those that have not been reset since their report, the shortest first."""
        return [window for _, window in sorted(self._windows.items()) if (window.reset_at or 0) > at]

    def refusal(self, agent: str | None, command: int, allowed: float | None, at: float) -> Refused | None:
        """A usage limit, if the agent has used the `allowed` share of a window. A long one is not waited for."""
        if allowed is None or self._commands.get(agent) != command:
            return None
        full = [window for window in self.windows(at) if window.agent == agent and window.share >= allowed - _ROUNDING]
        if not full:
            return None
        window = full[-1]
        text = f"{agent} has used {percent(window.share)} of its {name_of(window)} window"
        text += f", and `quota` is {percent(allowed)}"
        may_wait = window.seconds <= _LONGEST_SHORT_WINDOW
        return Refused("usage_limit", text, window.reset_at, may_wait=may_wait, by_quota=True)


def name_of(window: QuotaUsed) -> str:
    """`5h`, `weekly`, `weekly opus`."""
    length = "weekly" if window.seconds == _WEEK else duration(window.seconds)
    return f"{length} {window.scope}".strip()


def percent(share: float) -> str:
    """`80%`, `41.5%`."""
    return f"{round(share * 100, 1):g}%"
