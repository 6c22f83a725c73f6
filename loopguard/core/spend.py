"""Adding up what was spent, and foreseeing the next request."""

from collections import deque
from itertools import pairwise

RECENT_REQUESTS = 8
_ROUNDING = 1e-9  # ten requests of $0.10 must fit under $1


class Consumption:
    """One quantity, dollars or tokens, over a run and over its current cycle."""

    def __init__(self) -> None:
        self.total: float | None = None  # None until something is reported: unknown is not zero
        self.cycle: float | None = None
        self._recent: deque[float] = deque(maxlen=RECENT_REQUESTS)

    def add(self, amount: float, *, is_request: bool = True) -> None:
        """Count an amount. A whole request also sizes the next one."""
        self.total = (self.total or 0) + amount
        self.cycle = (self.cycle or 0) + amount
        if is_request and amount:
            self._recent.append(amount)

    def reserve(self, concurrency: int = 1) -> float:
        """What the next request of each conversation may take.

        That is the largest recent request. Where requests have been growing, the largest recent step up is added,
        to at most half as much again.
        """
        if not self._recent or not concurrency:
            return 0
        largest = max(self._recent)
        rise = max((later - earlier for earlier, later in pairwise(self._recent)), default=0)
        return largest * concurrency + min(max(rise, 0), largest / 2)


def would_pass(spent: float | None, reserve: float, cap: float | None) -> bool:
    """Whether spending the reserve would pass the cap. With no reserve: whether it is passed already."""
    return cap is not None and (spent or 0) + reserve > cap + _ROUNDING
