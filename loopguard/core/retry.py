"""When to try again after a failure: the circuit breaker, the back-off, and which command takes over."""

from typing import NamedTuple

from loopguard.core.events import Refused

FIRST_BACKOFF, LONGEST_BACKOFF = 30.0, 600.0
PAST_THE_RESET = 1.0  # the provider's clock is not ours


def backoff(refusals: int) -> float:
    """The seconds to leave a provider alone that has refused so many times in a row, and has named no time."""
    return float(min(FIRST_BACKOFF * 2 ** min(refusals - 1, 10), LONGEST_BACKOFF))


class _Refusal(NamedTuple):
    refused: Refused
    retry_at: float
    in_a_row: int


class Fallback:
    """Only a provider's refusal moves a run on to another command, and only until that refusal may have ended."""

    def __init__(self, commands: int = 1) -> None:
        self._commands = commands
        self._refusals: dict[int, _Refusal] = {}
        # Refused since the last wait or cycle of work. Without it, two slow refusals would take turns for ever.
        self._tried: set[int] = set()

    def note_refusal(self, command: int, refused: Refused, at: float) -> None:
        earlier = self._refusals.get(command)
        in_a_row = earlier.in_a_row + 1 if earlier else 1
        if refused.reset_at is not None and refused.reset_at > at:
            retry_at = refused.reset_at + PAST_THE_RESET
        else:
            retry_at = at + backoff(in_a_row)
        self._refusals[command] = _Refusal(refused, retry_at, in_a_row)
        self._tried.add(command)

    def note_work(self, command: int) -> None:
        """The provider served this command."""
        self._refusals.pop(command, None)
        self._tried.clear()

    def note_wait(self) -> None:
        """The run has waited, so each command may be tried once more."""
        self._tried.clear()

    def ready(self, at: float) -> int | None:
        """The first command that is worth a try now."""
        for command in range(self._commands):
            refusal = self._refusals.get(command)
            if command not in self._tried and (refusal is None or refusal.retry_at <= at):
                return command
        return None

    def choice(self, at: float) -> int:
        """The command for a cycle that starts now."""
        ready = self.ready(at)
        return self._soonest() if ready is None else ready

    def soonest_refusal(self) -> Refused:
        """The refusal to wait for, while no command is ready."""
        return self._refusals[self._soonest()].refused

    def _soonest(self) -> int:
        return min(self._refusals, key=lambda command: self._refusals[command].retry_at)


class Breaker:
    """Opens at `threshold` failures in a row; a failure while open is a failed trial."""

    def __init__(self, threshold: int | None) -> None:
        self.threshold = threshold
        self.failures = 0

    def record(self, *, failed: bool) -> None:
        """Count one outcome. Any success closes the breaker."""
        self.failures = self.failures + 1 if failed else 0

    @property
    def is_open(self) -> bool:
        """Whether the next attempt must wait for the cool-down, and is a trial."""
        return self.threshold is not None and self.failures >= self.threshold

    @property
    def trial_failed(self) -> bool:
        """Whether an attempt failed after the breaker had opened."""
        return self.threshold is not None and self.failures > self.threshold
