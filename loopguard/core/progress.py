"""The measure over a run: its best, its history, and how long it has stood still."""

from collections import deque

from loopguard.core.caps import Caps
from loopguard.core.cycle import Cycle
from loopguard.core.events import Checked

HISTORY = 40


class Progress:
    """Starts afresh when the measure's settings change."""

    def __init__(self, caps: Caps) -> None:
        self._has_command = caps.progress is not None
        # Without `progress` the measure is the tests that `done` passes, and more is better.
        self._sign = -1 if self._has_command and caps.direction == "down" else 1
        self._suite_is_red = False
        self.first: float | None = None
        self.best: float | None = None
        self.best_cycle = 0
        self.stagnation = 0
        self.history: deque[float | None] = deque(maxlen=HISTORY)

    @property
    def is_measuring(self) -> bool:
        """Whether a cycle that gives no measure has therefore made no progress."""
        return self._has_command or self._suite_is_red

    def reaches(self, measure: float | None, target: float) -> bool:
        """Whether a measure is at the target or beyond it."""
        return measure is not None and self._sign * measure >= self._sign * target

    def measure_of(self, checked: Checked) -> float | None:
        """The measure that a check gives: a suite that stays green gives none."""
        if self._has_command or checked.measure is None:
            return checked.measure
        self._suite_is_red = bool(checked.tests_failed)
        return checked.measure if self._suite_is_red or self._beats_best(checked.measure) else None

    def improve(self, measure: float | None, cycle: int) -> bool:
        """Raise the best if the measure beats it, and say whether it did."""
        if measure is None or not self._beats_best(measure):
            return False
        if self.first is None:
            self.first = measure
        self.best, self.best_cycle, self.stagnation = measure, cycle, 0
        return True

    def count_cycle_without_gain(self, cycle: Cycle) -> None:
        """Feed the stagnation count. With no measure, only a cycle that plainly did nothing is stagnant."""
        if self.is_measuring:
            self.stagnation += 1
        elif not cycle.was_interrupted:
            self.stagnation = self.stagnation + 1 if cycle.was_cut_short or _did_nothing(cycle) else 0

    def _beats_best(self, measure: float) -> bool:
        return self.best is None or self._sign * measure > self._sign * self.best


def _did_nothing(cycle: Cycle) -> bool:
    changed_no_file = cycle.checked is not None and cycle.checked.changed == 0
    return cycle.agent is not None and (changed_no_file or (cycle.steps == 0 and not cycle.unwatched))


def measures_alike(old: Caps, new: Caps) -> bool:
    """Whether measures taken under two sets of caps can be compared."""
    if old.progress is None and new.progress is None:
        return old.done == new.done
    return (old.progress, old.direction) == (new.progress, new.direction)


class TestCounts:
    """How many tests `done` and `progress` ran at the baseline, to catch a suite that passes by shrinking."""

    __test__ = False  # pytest would take it for a test class

    def __init__(self) -> None:
        self._baseline: list[int | None] | None = None
        self._latest: list[int | None] = [None, None]

    def note(self, checked: Checked, *, by_user: bool = False) -> None:
        """Take the counts in. Tests that the user removed between runs leave the baseline too."""
        counts = [checked.tests_run, checked.progress_tests_run]
        if self._baseline is None:
            self._baseline = list(counts)
        elif by_user:
            for index, (first, before, now) in enumerate(zip(self._baseline, self._latest, counts, strict=True)):
                if first is not None and before is not None and now is not None:
                    self._baseline[index] = first - max(before - now, 0)
        self._latest = counts

    def accept(self) -> None:
        """A person agreed that the latest counts are right."""
        self._baseline = list(self._latest)

    @property
    def shortfall(self) -> tuple[int, int] | None:
        """The tests run now and at the baseline, if they are fewer now."""
        for first, now in zip(self._baseline or (), self._latest, strict=False):
            if first is not None and now is not None and now < first:
                return now, first
        return None
