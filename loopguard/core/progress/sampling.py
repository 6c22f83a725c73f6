"""How often to read a measure, so that neither noise nor luck passes for progress."""

from collections.abc import Callable
from typing import NamedTuple

from loopguard.core.progress.evidence import Evidence
from loopguard.core.progress.measures import Comparison, Measure

NOISY_READINGS = 5
QUICK = 30.0  # seconds; a slower command is not read again merely to learn whether it is steady
_COUNTED_UNITS = ("tests", "problems", "coverage")
_SPREAD_MARGIN = 1.6  # times the range of the readings; bench/noise.py counts the false and the missed gains
_LEAP_SHARE = 0.15  # of the best value
_LEAP_FACTOR = 3  # times the largest gain so far
_SMALLEST_COUNTED_LEAP = 10


class FirstReading(NamedTuple):
    """What one run of the command gave."""

    value: float
    unit: str | None
    seconds: float = 0.0
    failed: bool = False  # the command exited non-zero


class Sampled(NamedTuple):
    """A measure, and the readings behind it."""

    value: float | None
    readings: tuple[float, ...] = ()  # if there was more than one
    spread: float | None = None  # if they are known to vary


def sample(first: FirstReading, read_again: Callable[[], float | None], evidence: Evidence) -> Sampled:
    """The measure of one tree. `read_again` runs the command once more, and gives None if that measures nothing."""
    wanted = evidence.caps.samples
    may_be_noisy = evidence.caps.progress is not None and first.unit not in _COUNTED_UNITS
    if wanted == 1 or (wanted is None and not may_be_noisy):
        return Sampled(first.value)
    measure = evidence.progress.measures.get(first.unit)
    is_noisy = measure is not None and measure.is_noisy
    readings: list[float | None] = [first.value]
    if wanted is None and not is_noisy:
        if not _needs_second_reading(first, measure):
            return Sampled(first.value)
        readings.append(read_again())
        if readings[0] == readings[1]:
            return Sampled(first.value, (first.value, first.value))
    count = wanted or NOISY_READINGS
    readings += [read_again() for _ in range(count - len(readings))]
    sampled = _median_of(readings, is_noisy=is_noisy)
    if sampled.spread is not None and evidence.is_on_target(first.unit, sampled.value):
        again = _median_of([read_again() for _ in range(count)], is_noisy=True)
        if not evidence.is_on_target(first.unit, again.value):
            return again
    return sampled


def _needs_second_reading(first: FirstReading, measure: Measure | None) -> bool:
    if measure is None:
        return first.seconds <= QUICK or first.failed
    return measure.compare(first.value) is Comparison.BETTER and (first.failed or _is_leap(first.value, measure))


def _is_leap(value: float, measure: Measure) -> bool:
    gain = measure.gain(value, measure.best)
    is_small_count = gain < _SMALLEST_COUNTED_LEAP and value % 1 == 0 and measure.best % 1 == 0
    if is_small_count or measure.best == 0:
        return False
    return gain > _LEAP_SHARE * abs(measure.best) and gain > _LEAP_FACTOR * measure.largest_gain


def _median_of(readings: list[float | None], *, is_noisy: bool) -> Sampled:
    values = tuple(value for value in readings if value is not None)
    if 2 * len(values) <= len(readings):
        return Sampled(None)
    ordered = sorted(values)
    middle = ordered[(len(values) - 1) // 2] / 2 + ordered[len(values) // 2] / 2
    if ordered[0] == ordered[-1] and not is_noisy:
        return Sampled(middle, values)
    usual = sorted(values, key=lambda value: abs(value - middle))
    if len(usual) > 3:
        usual.pop()  # one wild reading says nothing of the next
    return Sampled(middle, values, _SPREAD_MARGIN * (max(usual) - min(usual)))
