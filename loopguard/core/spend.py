"""Adding up what was spent, and foreseeing the next request."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

MAIN = ""  # the conversation that is no subagent's
RECENT_REQUESTS = 8
_ROUNDING = 1e-9  # ten requests of $0.10 must fit under $1


class _Size(NamedTuple):
    amount: float
    is_foreseen: bool  # it is the next request's, with room to grow; otherwise it is what the last one took


class Consumption:
    """One quantity, dollars or tokens, over a run and over its current cycle."""

    def __init__(self) -> None:
        self.total: float | None = None  # None until something is reported: unknown is not zero
        self.cycle: float | None = None
        self._sizes: dict[str, deque[_Size]] = {}  # of each open conversation's recent requests
        self._largest_opening = 0.0  # of a subagent
        self._is_from_last_cycle = False

    def add(self, amount: float) -> None:
        """Count an amount."""
        self.total = (self.total or 0) + amount
        self.cycle = (self.cycle or 0) + amount

    def note_request(self, amount: float, foreseen: float | None = None, conversation: str = MAIN) -> None:
        """Size a conversation's next request: as `foreseen` from its tokens, or else like this one."""
        if conversation == MAIN and self._is_from_last_cycle:
            self._is_from_last_cycle = False
            if foreseen is not None:  # the tokens tell how large this cycle's conversation is
                self._sizes.pop(MAIN, None)
        if not (size := foreseen or amount):
            return
        if conversation != MAIN and conversation not in self._sizes:
            self._largest_opening = max(self._largest_opening, size)
        self._sizes.setdefault(conversation, deque(maxlen=RECENT_REQUESTS)).append(_Size(size, foreseen is not None))

    def end_conversation(self, conversation: str) -> None:
        """Expect no more requests of it."""
        self._sizes.pop(conversation, None)

    def begin_cycle(self) -> None:
        """The main conversation may be resumed, so it keeps its size until a request shows otherwise."""
        self.cycle = None
        self._sizes = {name: sizes for name, sizes in self._sizes.items() if name == MAIN}
        self._is_from_last_cycle = True

    def reserve(self, conversations: Sequence[str] = (MAIN,), unseen: float = 0.0) -> float:
        """What the next request of each of these conversations may take, and at least that of any open one.

        One that has made no request yet is sized like the largest that is known, or as `unseen` if that is more.
        """
        if not conversations:
            return 0.0
        known = {name: _next_size(sizes) for name, sizes in self._sizes.items()}
        largest = max(known.values(), default=0.0)
        first = max(largest, self._largest_opening, unseen)
        return max(largest, sum(known.get(name, first) for name in conversations))


def _next_size(sizes: deque[_Size]) -> float:
    """The largest recent size, and a step up of at most half of it. A foreseen size grows only with a steady trend."""
    largest = max(size.amount for size in sizes)
    steps = [later.amount - earlier.amount for earlier, later in pairwise(sizes)] or [0.0]
    rise = min(steps[-2:]) if sizes[-1].is_foreseen else max(steps)
    return largest + min(max(rise, 0), largest / 2)


def would_pass(spent: float | None, reserve: float, cap: float | None) -> bool:
    """Whether spending the reserve would pass the cap. With no reserve: whether it is passed already."""
    return cap is not None and (spent or 0) + reserve > cap + _ROUNDING
