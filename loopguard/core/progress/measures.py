"""The measures over a run: their best values, the best cycle, and how long they have stood still."""

from collections import deque
from enum import Enum

from loopguard.core.caps import Caps

HISTORY = 40
_SPREADS_KEPT = 4  # noise grows and shrinks with the measure, so only recent checks tell of it


class Comparison(Enum):
    """How a tree compares with the best so far."""

    BETTER = "better"
    LEVEL = "level"
    WORSE = "worse"
    UNKNOWN = "unknown"


def lower_is_better(caps: Caps, unit: str | None, first: float) -> bool:
    """Which way a measure should go, given its first value."""
    if unit == "items" or (caps.progress is None and unit in ("tests", None)):
        return False
    if caps.direction != "auto":
        return caps.direction == "down"
    if unit in ("tests", "coverage", "exact coverage"):
        return False
    # Every count is at or above 0, so going up to a target of 0 would be done before any work.
    return unit == "problems" or (caps.target == 0 and first >= 0)


class Measure:
    """One quantity over a run."""

    def __init__(self, caps: Caps, unit: str | None, first: float) -> None:
        self.unit = unit
        self.goes_down = lower_is_better(caps, unit, first)
        self.first = self.best = first
        self.largest_gain = 0.0
        self._spreads: deque[float] = deque(maxlen=_SPREADS_KEPT)

    @property
    def is_noisy(self) -> bool:
        """Whether two readings of one tree have ever differed."""
        return bool(self._spreads)

    @property
    def spread(self) -> float:
        """The difference that noise alone can make."""
        return sum(self._spreads) / len(self._spreads) if self._spreads else 0.0

    def note_spread(self, spread: float) -> None:
        self._spreads.append(spread)

    def gain(self, value: float, over: float) -> float:
        """By how much one value is better than another; negative if it is worse."""
        return over - value if self.goes_down else value - over

    def compare(self, value: float) -> Comparison:
        """A value against the best. A difference counts only if it clears the spread."""
        gain = self.gain(value, self.best)
        if abs(gain) <= self.spread:
            return Comparison.LEVEL
        return Comparison.BETTER if gain > 0 else Comparison.WORSE

    def set_best(self, value: float) -> None:
        self.largest_gain = max(self.largest_gain, self.gain(value, self.best))
        self.best = value


class Progress:
    """All the measures of a run, by unit. `main` is the one that the views show."""

    def __init__(self) -> None:
        self.measures: dict[str | None, Measure] = {}
        self.main: Measure | None = None
        self.history: deque[float | None] = deque(maxlen=HISTORY)  # of the main measure
        self.best_cycle = 0  # of equally good cycles, the latest
        self.stagnation = 0
        self.is_measuring = False  # some measure can show progress, so a cycle without a gain is stagnant

    @property
    def best(self) -> float | None:
        return self.main.best if self.main else None

    @property
    def unit(self) -> str | None:
        """What the main measure counts: tests, coverage, problems or items. None for a plain number."""
        return self.main.unit if self.main and self.main.unit != "number" else None

    def compare(self, values: dict[str | None, float]) -> Comparison:
        """The values of one check against the best. A loss in any is worse, and a first value is a gain."""
        changes = {
            self.measures[unit].compare(value) if unit in self.measures else Comparison.BETTER
            for unit, value in values.items()
        }
        for change in (Comparison.WORSE, Comparison.BETTER, Comparison.LEVEL):
            if change in changes:
                return change
        return Comparison.UNKNOWN

    def raise_bests(self, caps: Caps, values: dict[str | None, float]) -> bool:
        """Keep each value that beats its measure's best, and say whether any did."""
        gained = False
        for unit, value in values.items():
            if unit not in self.measures:
                self.measures[unit] = Measure(caps, unit, value)
                gained = True
            elif self.measures[unit].compare(value) is Comparison.BETTER:
                self.measures[unit].set_best(value)
                gained = True
        return gained

    def show(self, unit: str | None) -> None:
        """Make a measure the main one. Values in another unit would mislead in its history."""
        measure = self.measures.get(unit)
        if measure is None or measure is self.main:
            return
        if self.main is not None:
            self.history.clear()
        self.main = measure
