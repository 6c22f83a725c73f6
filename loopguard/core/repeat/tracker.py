"""The repeat guard: tells an agent that goes round in circles from one that works.

A step is *stale* when the same call gave the same output within the window, or longer ago with nearly nothing new
since. Three rules stop a cycle:

1. One step comes `limit` times with only stale steps between.
2. Five sixths of the window are stale, and the latest step is on its third round: a second look is not yet a loop.
3. Three more than `limit` calls in a row fail with the same error, whatever their arguments.

Where ten edits each leave the same failure, the agent is only told: some such runs succeed.
"""

from collections import Counter, OrderedDict, deque
from typing import NamedTuple

from loopguard.core.events import Step

_REMEMBERED = 512  # distinct steps, and so the longest round that is recognised
_NEARLY = 6  # "nearly all" leaves out one in this many
_ROUNDS = 3
_MORE_ERRORS = 3  # than `limit`, for rule 3
_LARGEST_BATCH = 32  # calls that one reply of the model is believed to hold
_FRUITLESS_EDITS = 10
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


class _Failures:
    """Counts the same failure: in calls that follow each other, and after edits."""

    def __init__(self) -> None:
        self.in_a_row = 0
        self.after_edits = 0  # the edits that the latest step's failure has outlasted, if one came just before it
        self.unchanged: Step | None = None  # a failure that has outlasted many edits, and is still there
        self._outcome: str | None = None
        self._batch: int | None = None  # calls since the model last replied; None if its replies cannot be seen
        self._edits = 0
        self._outlasted: OrderedDict[str, tuple[int, int]] = OrderedDict()  # `_edits` when last seen, and the count

    @property
    def is_near_advice(self) -> bool:
        """Whether the next outputs may call for a word to the agent."""
        counts = (count for _, count in self._outlasted.values())
        return self.in_a_row > 1 or any((count + 1) % _FRUITLESS_EDITS == 0 for count in counts)

    def note_reply(self) -> None:
        self._batch = 0

    def add(self, step: Step, is_stale: bool) -> None:
        # Calls of one reply count once: the model had not seen the first one's error when it made the others.
        is_informed = self._batch is None or not 0 < self._batch < _LARGEST_BATCH
        if self._batch is not None:
            self._batch += 1
        if not (step.error and step.reports_failure) or step.edits or step.exempt:
            self._outcome, self.in_a_row = None, 0
        elif step.outcome != self._outcome:
            self._outcome, self.in_a_row = step.outcome, 1
        elif is_informed:
            self.in_a_row += 1
        if step.edits and not is_stale:
            self._edits += 1
        self._count_edits(step)

    def _count_edits(self, step: Step) -> None:
        self.after_edits = 0
        if self.unchanged and step.action == self.unchanged.action and step.outcome != self.unchanged.outcome:
            self.unchanged = None
        if not step.reports_failure or step.exempt:
            return
        edits, count = self._outlasted.pop(step.outcome, (0, 0))
        if self._edits > edits:
            count = self.after_edits = count + 1
        self._outlasted[step.outcome] = (self._edits, count)
        if len(self._outlasted) > _FRUITLESS_EDITS:
            self._outlasted.popitem(last=False)
        if count >= _FRUITLESS_EDITS:
            self.unchanged = step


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
        self._failures = _Failures()
        self._position = 0
        self._new_steps = 0

    def add(self, step: Step) -> str | None:
        """Count a step. Returns the repeat in words if it stops the cycle."""
        if not self._limit:
            return None
        placed = self._place(step)
        if not self._by_action:
            self._failures.add(step, placed.stale)
        if step.paused:
            self._recent.clear()
            self._since_news.clear()
            self._last.clear()
        if step.exempt and (step.paused or self._by_action or placed.key in self._last):
            return None  # an exempt step counts only where it brings news
        stop = None if step.exempt else self._stop(placed)
        self._remember(placed)
        if stop is None and self._failures.in_a_row >= self._limit + _MORE_ERRORS:
            return f"{self._failures.in_a_row} calls in a row failed with the same error, the last being {step.summary}"
        return stop

    def note_reply(self) -> None:
        """Note that the model has replied, and so has seen the outputs so far."""
        self._failures.note_reply()

    @property
    def unchanged_failure(self) -> str | None:
        """The call whose failure ten edits or more have not changed, if there is one."""
        return self._failures.unchanged.summary if self._failures.unchanged else None

    @property
    def advice(self) -> str | None:
        """What to tell the model about the steps so far, whatever it calls next."""
        errors, edits = self._failures.in_a_row, self._failures.after_edits
        if errors > self._limit:
            return (
                f"loopguard: your last {errors} calls failed with the same error, though their arguments differed. "
                f"At {self._limit + _MORE_ERRORS} in a row you will be stopped. {_ADVICE}"
            )
        if edits and edits % _FRUITLESS_EDITS == 0:
            return (
                f"loopguard: {edits} edits have each left this failure exactly as it was ({self.unchanged_failure}). "
                "Check that it runs the code that you are editing, and question your diagnosis before the next edit."
            )
        return None

    def depends_on_outputs(self, action: str) -> bool:
        """Whether outputs that have not come in yet may stop a call with this digest, or call for a warning."""
        return self._failures.is_near_advice or any(seen.step.action == action for seen in self._recent)

    def warning(self, action: str) -> str | None:
        """What to tell the model if this call, with its last output, would leave it one step from the stop."""
        step = next((seen.step for seen in reversed(self._last.values()) if seen.step.action == action), None)
        return (self.warning_for(step) if step else None) or self.advice

    def warning_for(self, step: Step) -> str | None:
        """The warning for a step whose output is known, and that has not been added yet."""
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
        # A single call made over and over is left to rule 1, so that a user who raises `limit` gets that many.
        enough = len(stale) + to_come >= self._window - self._window // _NEARLY
        return self._circles and enough and len(set(stale)) > 1

    def _stale_among(self, placed: _Placed, count: int) -> list[_Key]:
        """The stale steps among the last `count`, were `placed` added."""
        return [seen.key for seen in (*self._latest(count - 1), placed) if seen.stale]

    def _latest(self, count: int) -> list[_Placed]:
        return list(self._recent)[-count:] if count > 0 else []
