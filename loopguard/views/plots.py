"""The report's plots, as inline SVG of bounded size.

Places are percentages and only the lines are stretched, so the labels keep their size on any screen.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape
from statistics import fmean

from loopguard.core.text.words import dollars, duration, number
from loopguard.views.history import CycleRow, RunHistory

MOST_MARKS = 120
_HUGE = 1e300  # beyond it, a span would overflow


def cycles_per_mark(history: RunHistory) -> int:
    """How many cycles share a bar or a point."""
    return max(math.ceil(len(history.rows) / MOST_MARKS), 1)


def measure_plot(history: RunHistory) -> str:
    """The measure, the best so far, each gain and the target."""
    target = history.state.caps.target
    points = [] if history.baseline is None else [(0, history.baseline)]
    bests, gains = list(points), []
    for group in _groups(history):
        measured = [(row.number, row.measure) for row in group if row.measure is not None]
        by_height = sorted(measured, key=lambda point: point[1])
        points += sorted({*by_height[:1], *by_height[-1:]})  # a spike or a dip is never averaged away
        bests += [(row.number, row.best) for row in group[-1:] if row.best is not None]
        gains += [(row.number, row.measure or 0) for row in group if row.gained][-1:]
    heights = [value for _, value in (*points, *bests)]
    if target is not None:
        heights.append(target)
    if not points:
        return ""
    frame = _Frame(history, _ticks(min(heights), max(heights)), number)
    best_line = "".join(f"H{frame.x(cycle)}V{frame.y(best)}" for cycle, best in bests)
    line = "L".join(f"{frame.x(cycle)} {frame.y(value)}" for cycle, value in points)
    start = f"M{frame.x(bests[0][0])} {frame.y(bests[0][1])}" if bests else ""
    marks = [
        '<svg viewBox="0 0 100 100" preserveAspectRatio="none">'
        f'<path class="best" d="{start}{best_line}"/><path class="line" d="M{line}"/></svg>'
    ]
    if target is not None:
        marks.append(frame.level(target, "target"))
    is_sparse = len(history.rows) <= MOST_MARKS / 3
    for cycle, value in points if is_sparse else gains:
        kind = "gain" if (cycle, value) in gains else "plain"
        marks.append(
            f'<circle class="{kind}" cx="{frame.x(cycle)}%" cy="{frame.y(value)}%" r="{4 if is_sparse else 2}">'
            f"<title>{f'cycle {cycle:,}' if cycle else 'baseline'}: {number(value)}</title></circle>"
        )
    return frame.around(marks, "The measure by cycle")


def spend_plot(history: RunHistory) -> str:
    """Each cycle's dollars, else its tokens; empty if neither is known."""
    in_dollars = _bars(history, lambda row: row.usd, dollars, [0.0001], "Dollars by cycle")
    return in_dollars or _bars(history, lambda row: row.tokens, "{:,.0f} tok".format, [1], "Tokens by cycle")


def time_plot(history: RunHistory) -> str:
    return _bars(history, lambda row: row.seconds, duration, [0.01, 60, 3600], "Time by cycle")


def _bars(
    history: RunHistory,
    amount: Callable[[CycleRow], float | None],
    words: Callable[[float], str],
    units: list[float],
    name: str,
) -> str:
    """The scale counts in the largest of the `units` that fits twice into the highest bar."""
    bars = [(group, fmean(amount(row) or 0 for row in group)) for group in _groups(history)]
    highest = max((height for _, height in bars), default=0)
    if not highest:
        return ""
    unit = max((unit for unit in units if 2 * unit <= highest), default=units[0])
    frame = _Frame(history, [tick * unit for tick in _ticks(0, math.ceil(_clamp(highest / unit)))], words)
    marks = []
    for group, height in bars:
        first, last = group[0].number, group[-1].number
        middle, half = (first + last) / 2, len(group) * 0.36
        left, top = frame.x(middle - half), frame.y(height)
        which = f"cycle {first:,}" if first == last else f"cycles {first:,}–{last:,}, on average"
        marks.append(
            f'<rect class="{"gain" if any(row.gained for row in group) else "plain"}" x="{left}%" y="{top}%" '
            f'width="{frame.x(middle + half) - left:.2f}%" height="{100 - top:.2f}%" rx="2">'
            f"<title>{which}: {words(height)}</title></rect>"
        )
    return frame.around(marks, name)


class _Frame:
    """The axes. All of a report's plots share the cycles' places."""

    def __init__(self, history: RunHistory, ticks: Sequence[float], words: Callable[[float], str]) -> None:
        self._history, self._ticks, self._words = history, ticks, words
        self._last = history.state.cycles

    def x(self, cycle: float) -> float:
        return round((cycle + 0.5) / (self._last + 1) * 100, 2)

    def y(self, value: float) -> float:
        low, high = self._ticks[0], self._ticks[-1]
        return round(100 - (_clamp(value) - low) / (high - low) * 100, 2)

    def level(self, value: float, kind: str) -> str:
        return f'<line class="{kind}" x1="0" x2="100%" y1="{self.y(value)}%" y2="{self.y(value)}%"/>'

    def around(self, marks: Iterable[str], name: str) -> str:
        history, labels = self._history, [self._words(tick) for tick in self._ticks]
        axes = []
        if history.state.progress.best is not None and history.last_gain < self._last:
            left = self.x(history.last_gain + 0.5)
            axes.append(f'<rect class="after" x="{left}%" width="{100 - left:.2f}%" height="100%"/>')
        for tick, label in zip(self._ticks, labels, strict=True):
            axes += [self.level(tick, "grid"), f'<text class="y" x="-8" y="{self.y(tick)}%">{escape(label)}</text>']
        most_labels = 10 if self._last < 100 else 4
        step = max(int(_round_step(max(self._last, 1) / most_labels)), 1)
        for cycle in range(0, self._last + 1, step):
            axes.append(f'<text class="x" x="{self.x(cycle)}%" y="100%" dy="20">{cycle:,}</text>')
        return (
            f'<div class="plot" style="padding-left:{max(7, *map(len, labels)) + 1}ch">'
            f'<svg role="img" aria-label="{escape(name)}">{"".join([*axes, *marks])}</svg></div>'
        )


def _groups(history: RunHistory) -> list[Sequence[CycleRow]]:
    size = cycles_per_mark(history)
    return [history.rows[start : start + size] for start in range(0, len(history.rows), size)]


def _ticks(low: float, high: float) -> list[float]:
    """A few round values that span the range."""
    low, high = _clamp(low), _clamp(high)
    if high - low <= max(abs(high) * 1e-9, 1 / _HUGE):  # flat: give it some room
        room = max(abs(high) / 10, 1)
        low, high = low - room, high + room
    step = _round_step((high - low) / 4)
    if low % 1 == high % 1 == 0:
        step = max(step, 1)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next((power * factor for factor in (1, 2, 5) if power * factor >= least), power * 10)


def _clamp(value: float) -> float:
    return min(max(value, -_HUGE), _HUGE)
