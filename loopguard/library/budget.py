"""Caps on steps, time, dollars and tokens."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from loopguard.core.money.spend import Consumption, would_pass
from loopguard.library.errors import BudgetExceeded, require_at_least


@dataclass
class Budget:
    """How much a loop may use. None turns a limit off."""

    max_steps: int | None = 30
    max_wall_time_sec: float | None = 120
    max_usd: float | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        require_at_least(0, **{name: value for name, value in vars(self).items() if value is not None})


class BudgetGuard:
    """Holds a loop to a budget. Its time runs from the moment it is made."""

    def __init__(self, budget: Budget | None = None, *, clock: Callable[[], float] | None = None) -> None:
        self.budget = budget or Budget()
        self.steps = 0
        self.usd = 0.0
        self.tokens = 0
        self._clock = clock or time.monotonic
        self._started = self._clock()
        self._usd_sizes, self._token_sizes = Consumption(), Consumption()
        self._lock = threading.Lock()

    @property
    def elapsed(self) -> float:
        """Seconds since the guard was made."""
        return self._clock() - self._started

    def tick(self) -> None:
        """Take a step, or raise BudgetExceeded: also if the next request may pass a cap."""
        budget = self.budget
        with self._lock:
            if budget.max_steps is not None and self.steps >= budget.max_steps:
                raise self._exceeded("max_steps", f"{self.steps} steps taken")
            self.check_time()
            usd, tokens = self._usd_sizes.reserve(), self._token_sizes.reserve()
            if budget.max_usd is not None and _has_no_room(self.usd, usd, budget.max_usd):
                raise self._exceeded("max_usd", f"${self.usd:.4f} spent, and the next request may take ${usd:.4f}")
            if budget.max_tokens is not None and _has_no_room(self.tokens, tokens, budget.max_tokens):
                raise self._exceeded("max_tokens", f"{self.tokens} used, and the next request may take {tokens:.0f}")
            self.steps += 1

    def check_time(self) -> None:
        """Raise BudgetExceeded if the time is up, without taking a step."""
        if self.budget.max_wall_time_sec is not None and self.elapsed > self.budget.max_wall_time_sec:
            raise self._exceeded("max_wall_time_sec", f"{self.elapsed:.1f} s passed")

    def charge(self, usd: float = 0.0, tokens: int = 0, *, next_usd: float | None = None) -> None:
        """Add what one request used. The next `tick` judges it, so an answer that was paid for is never lost.

        `next_usd` is what the next request may cost. Without it, that is sized by the recent ones.
        """
        require_at_least(0, usd=usd, tokens=tokens)
        with self._lock:
            self.usd += usd
            self.tokens += tokens
            self._usd_sizes.note_request(usd, next_usd)
            self._token_sizes.note_request(tokens)

    def _exceeded(self, limit: str, used: str) -> BudgetExceeded:
        return BudgetExceeded(f"{limit}={getattr(self.budget, limit)} is reached: {used}", limit)


def _has_no_room(used: float, reserve: float, cap: float) -> bool:
    return used >= cap or would_pass(used, reserve, cap)
