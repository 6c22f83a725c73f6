"""The repeat guard: tells an agent that goes round in circles from one that works.

A step is *stale* when the same call gave the same output within the window, or longer ago with nearly nothing new
since. Two rules stop a cycle:

1. One step comes `limit` times with only stale steps between.
2. Five sixths of the window are stale, and the latest step is on its third round: a second look is not yet a loop.
"""

from collections import Counter, OrderedDict, deque
from typing import NamedTuple

from loopguard.core.events import Step
from loopguard.core.fingerprint import action_digest, fingerprint

__all__ = ["RepeatTracker", "action_digest", "fingerprint"]

_REMEMBERED = 512  # distinct steps, and so the longest round that is recognised
_NEARLY = 6  # "nearly all" leaves out one in this many
_ROUNDS = 3
_ADVICE = "Do something different, or end with a result that says what blocks you. To poll, sleep between tries."

_Key = tuple[str, str, bool]


class _Sighting(NamedTuple):
    """A step, and where the cycle stood when it came."""

    step: Step
    key: _Key
    position: int
    novelties: int  # steps so far that had never been seen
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
        self._recent: deque[_Sighting] = deque(maxlen=window)
        self._last: OrderedDict[_Key, _Sighting] = OrderedDict()
        self._since_news: Counter[_Key] = Counter()
        self._position = 0
        self._novelties = 0

    def add(self, step: Step) -> str | None:
        """Count a step. Returns the repeat in words if it stops the cycle."""
        if not self._limit:
            return None
        sighting = self._sight(step)
        if step.paused:
            self._recent.clear()
            self._since_news.clear()
            self._last.clear()
        if step.exempt and (step.paused or self._by_action or sighting.key in self._last):
            return None  # an exempt step counts only where it brings news
        stop = None if step.exempt else self._stop(sighting)
        self._remember(sighting)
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
        sighting = self._sight(step)
        if step.exempt or not sighting.stale or self._stop(sighting):
            return None
        if sighting.times == self._limit - 1:
            unless = "" if self._by_action else " with the same output"
            return (
                f"loopguard: you have now made this call {sighting.times} times ({step.summary}). "
                f"Repeating it once more{unless} will stop you. {_ADVICE}"
            )
        if self._is_circle(self._stale_among(sighting, self._window - 1), to_come=1):
            return (
                "loopguard: nearly all of your recent calls repeat earlier ones, and told you nothing new. "
                f"One more such call may stop you. {_ADVICE}"
            )
        return None

    def _sight(self, step: Step) -> _Sighting:
        """Place a step as the next one, changing nothing."""
        key = (step.action, "", False) if self._by_action else (step.action, step.outcome, step.error)
        last = self._last.get(key)
        stale = last is not None and self._is_stale(last)
        if self._by_action:
            times = 1 + sum(seen.key == key for seen in self._latest(self._window - 1))
        else:
            times = 1 + self._since_news[key] if stale else 1
        round_ = last.round + 1 if last and stale else 1
        return _Sighting(step, key, self._position + 1, self._novelties + (last is None), round_, times)

    def _is_stale(self, last: _Sighting) -> bool:
        between = self._position - last.position
        if between < self._window:
            return True
        return not self._by_action and (self._novelties - last.novelties) * _NEARLY <= between

    def _remember(self, sighting: _Sighting) -> None:
        self._position, self._novelties = sighting.position, sighting.novelties
        self._recent.append(sighting)
        self._last[sighting.key] = sighting
        self._last.move_to_end(sighting.key)
        if len(self._last) > max(_REMEMBERED, self._window):
            self._last.popitem(last=False)
        if not sighting.stale:
            self._since_news.clear()
        self._since_news[sighting.key] += 1

    def _stop(self, sighting: _Sighting) -> str | None:
        summary = sighting.step.summary
        if sighting.times >= self._limit:
            if self._by_action:
                return f"the same call came {sighting.times} times in {self._window} steps: {summary}"
            return f"the same call gave the same output {sighting.times} times, with nothing new between: {summary}"
        if sighting.round >= _ROUNDS and self._is_circle(stale := self._stale_among(sighting, self._window)):
            return f"{len(stale)} of the last {self._window} calls repeated earlier ones, the last being {summary}"
        return None

    def _is_circle(self, stale: list[_Key], to_come: int = 0) -> bool:
        # One call over and over is rule 1's, so that a raised limit holds.
        enough = len(stale) + to_come >= self._window - self._window // _NEARLY
        return self._circles and enough and len(set(stale)) > 1

    def _stale_among(self, sighting: _Sighting, count: int) -> list[_Key]:
        """The stale steps among the last `count`, were `sighting` added."""
        return [seen.key for seen in (*self._latest(count - 1), sighting) if seen.stale]

    def _latest(self, count: int) -> list[_Sighting]:
        return list(self._recent)[-count:] if count > 0 else []
