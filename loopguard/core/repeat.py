"""The repeat guard: tells an agent that goes round in circles from one that works.

A step is *stale* when the same call gave the same output within the window, or longer ago with nearly nothing new
since. Two rules stop a cycle:

1. One step comes `limit` times with only stale steps between.
2. Five sixths of the window are stale, and the latest step is on its third round: a second look is not yet a loop.
"""

from collections import Counter, OrderedDict, deque
from typing import NamedTuple

from loopguard.core.events import Step

_REMEMBERED = 512  # distinct steps, and so the longest round that is recognised
_NEARLY = 6  # "nearly all" leaves out one in this many
_ROUNDS = 3
_ADVICE = "Do something different, or end with a result that says what blocks you. To poll, sleep between tries."

_Key = tuple[str, str, bool]


class _Placed(NamedTuple):
    """A step, and where the cycle stood when it came."""

    step: Step
    key: _Key
    position: int
    new_steps: int  # steps so far that had never been seen
    round: int  # 1, plus the times in a row that it was stale
    times: int  # what rule 1 counts

    @property
    def stale(self) -> bool:
        """Whether the step told the agent nothing."""
        return self.round > 1


class RepeatTracker:
    """Watches the steps of one cycle, in bounded memory.

    A `limit` of None turns the guard off. With `compare="action"` outputs play no part, and rule 1 counts the call
    in the window whatever came between. `circles=False` leaves out rule 2.
    """

    def __init__(self, limit: int | None, window: int, compare: str = "action+output", *, circles: bool = True) -> None:
        self._limit = limit or 0
        self._window = window
        self._by_action = compare == "action"
        self._circles = circles
        self._recent: deque[_Placed] = deque(maxlen=window)
        self._last: OrderedDict[_Key, _Placed] = OrderedDict()
        self._since_news: Counter[_Key] = Counter()
        self._position = 0
        self._new_steps = 0

    def add(self, step: Step) -> str | None:
        """Count a step. Returns the repeat in words if it stops the cycle."""
        if not self._limit:
            return None
        placed = self._place(step)
        if step.paused:
            self._recent.clear()
            self._since_news.clear()
            self._last.clear()
        if step.exempt and (step.paused or self._by_action or placed.key in self._last):
            return None  # an exempt step counts only where it brings news
        stop = None if step.exempt else self._stop(placed)
        self._remember(placed)
        return stop

    def has_seen(self, action: str) -> bool:
        """Whether the window holds a call with this digest."""
        return any(seen.step.action == action for seen in self._recent)

    def warning(self, action: str) -> str | None:
        """What to tell the model if this call, with its last output, would leave it one step from the stop."""
        step = next((seen.step for seen in reversed(self._last.values()) if seen.step.action == action), None)
        return self.warning_for(step) if step else None

    def warning_for(self, step: Step) -> str | None:
        """The same, for a step whose output is known and that has not been added yet."""
        placed = self._place(step)
        if step.exempt or not placed.stale or self._stop(placed):
            return None
        if placed.times == self._limit - 1:
            unless = "" if self._by_action else " with the same output"
            return (
                f"loopguard: you have now made this call {placed.times} times ({step.summary}). "
                f"Repeating it once more{unless} will stop you. {_ADVICE}"
            )
        if self._is_circle(self._stale_among(placed, self._window - 1), to_come=1):
            return (
                "loopguard: nearly all of your recent calls repeat earlier ones, and told you nothing new. "
                f"One more such call may stop you. {_ADVICE}"
            )
        return None

    def _place(self, step: Step) -> _Placed:
        """Place a step as the next one, changing nothing."""
        key = (step.action, "", False) if self._by_action else (step.action, step.outcome, step.error)
        last = self._last.get(key)
        stale = last is not None and self._is_stale(last)
        if self._by_action:
            times = 1 + sum(seen.key == key for seen in self._latest(self._window - 1))
        else:
            times = 1 + self._since_news[key] if stale else 1
        round_ = last.round + 1 if last and stale else 1
        return _Placed(step, key, self._position + 1, self._new_steps + (last is None), round_, times)

    def _is_stale(self, last: _Placed) -> bool:
        between = self._position - last.position
        if between < self._window:
            return True
        return not self._by_action and (self._new_steps - last.new_steps) * _NEARLY <= between

    def _remember(self, placed: _Placed) -> None:
        self._position, self._new_steps = placed.position, placed.new_steps
        self._recent.append(placed)
        self._last[placed.key] = placed
        self._last.move_to_end(placed.key)
        if len(self._last) > max(_REMEMBERED, self._window):
            self._last.popitem(last=False)
        if not placed.stale:
            self._since_news.clear()
        self._since_news[placed.key] += 1

    def _stop(self, placed: _Placed) -> str | None:
        summary = placed.step.summary
        if placed.times >= self._limit:
            if self._by_action:
                return f"the same call came {placed.times} times in {self._window} steps: {summary}"
            return f"the same call gave the same output {placed.times} times, with nothing new between: {summary}"
        if placed.round >= _ROUNDS and self._is_circle(stale := self._stale_among(placed, self._window)):
            return f"{len(stale)} of the last {self._window} calls repeated earlier ones, the last being {summary}"
        return None

    def _is_circle(self, stale: list[_Key], to_come: int = 0) -> bool:
        # One call over and over is rule 1's, so that a raised limit holds.
        enough = len(stale) + to_come >= self._window - self._window // _NEARLY
        return self._circles and enough and len(set(stale)) > 1

    def _stale_among(self, placed: _Placed, count: int) -> list[_Key]:
        """The stale steps among the last `count`, were `placed` added."""
        return [seen.key for seen in (*self._latest(count - 1), placed) if seen.stale]

    def _latest(self, count: int) -> list[_Placed]:
        return list(self._recent)[-count:] if count > 0 else []
