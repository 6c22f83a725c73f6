"""The report as one HTML file, with no script and nothing to fetch.

Its plots are inline SVG of bounded size. Places in them are percentages and only the lines are stretched, so the labels
keep their size on any screen.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from loopguard.core.changes import FileChange
from loopguard.core.cycle import Cycle
from loopguard.core.words import dollars, duration, number, plural
from loopguard.views.changes import file_line
from loopguard.views.history import Piece, RunHistory
from loopguard.views.phrases import is_about_a_measure
from loopguard.views.report import CycleTable, Report, Section
from loopguard.views.text import Rows, printable_lines

MOST_MARKS = 120
_HUGE = 1e300  # beyond it, a span would overflow

_WITH_CODE = ("next", "diff", "more")  # in other rows a backtick may be part of a held command
_TAGS = {"+": "ins", "-": "del"}


def _measure_plot(history: RunHistory) -> str:
    """The measure, the best so far, each gain and the target."""
    target = history.state.caps.target
    points = [] if history.baseline is None else [(0, history.baseline)]
    bests, gains = list(points), []
    for group in _groups(history):
        measured = [(each.number, each.measure) for each in group if each.measure is not None]
        by_height = sorted(measured, key=lambda point: point[1])
        points += sorted({*by_height[:1], *by_height[-1:]})  # a spike or a dip is never averaged away
        bests += [(each.number, each.best) for each in group[-1:] if each.best is not None]
        gains += [(each.number, each.measure or 0) for each in group if each.gained][-1:]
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
    is_sparse = len(history.cycles) <= MOST_MARKS / 3
    for cycle, value in points if is_sparse else gains:
        kind = "gain" if (cycle, value) in gains else "plain"
        marks.append(
            f'<circle class="{kind}" cx="{frame.x(cycle)}%" cy="{frame.y(value)}%" r="{4 if is_sparse else 2}">'
            f"<title>{f'cycle {cycle:,}' if cycle else 'baseline'}: {number(value)}</title></circle>"
        )
    return frame.around(marks, "The measure by cycle")


def _bars(
    history: RunHistory,
    amount: Callable[[list[Cycle]], float | None],
    words: Callable[[float], str],
    units: list[float],
    name: str,
) -> str:
    """The scale counts in the largest of the `units` that fits twice into the highest bar."""
    bars = [(group, (amount(group) or 0) / len(group)) for group in _groups(history)]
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
        kind = "gain" if is_about_a_measure(history.state) and any(each.gained for each in group) else "plain"
        marks.append(
            f'<rect class="{kind}" x="{left}%" y="{top}%" '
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
        if is_about_a_measure(history.state) and (after := history.after_last_gain):
            left = self.x(after[0].number - 0.5)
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


def _groups(history: RunHistory) -> list[list[Cycle]]:
    """The cycles that share a bar or a point."""
    size = math.ceil(len(history.cycles) / MOST_MARKS)
    return [history.cycles[start : start + size] for start in range(0, len(history.cycles), size)]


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


def page(report: Report, history: RunHistory) -> str:
    job, title = escape(report.job), escape(report.title.capitalize())
    *sections, run = report.sections
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{job}: {title}</title>
<style>
{files("loopguard.views").joinpath("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<main>
<header class="{report.colour}">
<p class="job">loopguard · {job}</p>
<h1>{title}</h1>
{_definitions([*report.lead, report.next_step])}
</header>
{"".join([*map(_section, sections), *_plots(history)])}
<footer>{_definitions(run.rows)}</footer>
</main>
</body>
</html>
"""


def _definitions(rows: Rows) -> str:
    items = []
    for label, lines in rows:
        text = escape("\n".join(lines))
        if label in _WITH_CODE:
            text = re.sub("`([^`]+)`", r"<code>\1</code>", text)
        if any(lines):
            items.append(f'<dt>{label}</dt><dd class="{label}">{text}</dd>')
    return f"<dl>{''.join(items)}</dl>" if items else ""


def _section(section: Section) -> str:
    commands = (f'<p class="note">{escape(what)}</p><pre>{escape(line)}</pre>' for what, line in section.commands)
    parts = [_definitions(section.rows), *commands, *map(_piece, section.pieces)]
    return _box(section.heading, "".join(parts) + (_cycles(section.cycles) if section.cycles else ""))


def _box(heading: str, body: str) -> str:
    return f"<section><h2>{heading}</h2>{body}</section>\n"


def _piece(piece: Piece) -> str:
    style = piece.state.replace(" ", "-")  # or "not done" would be styled as done
    heading = f'<h3><span class="state {style}">{piece.state}</span> {escape(piece.title)}</h3>'
    diffs = "".join(map(_file_diff, piece.files))
    return f"<article>{heading}{_definitions(piece.rows)}{diffs}</article>\n"


def _file_diff(file: FileChange) -> str:
    _, start, hunks = file.patch.partition("\n@@")
    if not start:
        return f'<p class="file">{escape(file_line(file))}</p>'
    lines = printable_lines(f"@@{hunks}".replace("\r\n", "\n").removesuffix("\n"))
    patch = "\n".join(map(_diff_line, lines))
    return f'<details><summary class="file">{escape(file_line(file))}</summary><pre>{patch}</pre></details>'


def _diff_line(line: str) -> str:
    tag = _TAGS.get(line[:1])
    return f"<{tag}>{escape(line)}</{tag}>" if tag else escape(line)


def _cycles(table: CycleTable) -> str:
    head, rows = "".join(f"<th>{name}</th>" for name in (*table.columns, "")), []
    for cells, notes in table.rows:
        figures = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        texts = "".join(f'<p class="{style}">{escape(text)}</p>' for text, style in notes)
        rows.append(f"<tr>{figures}<td>{texts}</td></tr>\n")
    return f"<table><thead><tr>{head}</tr></thead><tbody>\n{''.join(rows)}</tbody></table>"


def _plots(history: RunHistory) -> Iterator[str]:
    state = history.state
    if not history.cycles:
        return
    keys = {"gain": "new best", "best": "best so far"}
    if state.caps.target is not None:
        keys["target"] = f"target {number(state.caps.target)}"
    if state.gains and history.after_last_gain:
        keys["after"] = "after the last gain"
    legend = "".join(f'<span><i class="{kind}"></i>{words}</span>' for kind, words in keys.items())
    if is_about_a_measure(state) and (plot := _measure_plot(history)):
        better = ", lower is better" if state.progress.main and state.progress.main.goes_down else ""
        yield _box(f"Measure by cycle{better}", f'{plot}<p class="note legend">{legend}</p>')
    size = len(_groups(history)[0])
    note = f'<p class="note">Each bar is the average of {plural(size, "cycle")}.</p>' if size > 1 else ""
    spend = _bars(history, history.usd, dollars, [0.0001], "Dollars by cycle")
    spend = spend or _bars(history, _tokens, "{:,.0f} tok".format, [1], "Tokens by cycle")
    time = _bars(history, history.seconds, duration, [0.01, 60, 3600], "Time by cycle")
    yield from (_box(f"{what} by cycle", bars + note) for what, bars in (("Spend", spend), ("Time", time)) if bars)


def _tokens(cycles: list[Cycle]) -> int:
    return sum(cycle.tokens or 0 for cycle in cycles)
