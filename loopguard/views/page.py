"""The report as one HTML file, with no script and nothing to fetch.

Its plots are inline SVG of bounded size. Places in them are percentages and only the lines are stretched, so the labels
keep their size on any screen.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from statistics import fmean

from loopguard.core.changes import CycleChanges, FileChange, RunChanges
from loopguard.core.state import RunState
from loopguard.core.text.words import dollars, duration, number, plural, quantity
from loopguard.views.changes import command_for_run, counts, run_rows, with_diff_command
from loopguard.views.history import ITEM_COLUMNS, CycleRange, CycleRow, RunHistory
from loopguard.views.phrases import short_money
from loopguard.views.report import COLUMNS, figures
from loopguard.views.status import SeenRun, identity, status_sheet
from loopguard.views.text import Rows, Sheet, excerpt, printable, printable_lines

MOST_MARKS = 120
_HUGE = 1e300  # beyond it, a span would overflow

_MOST_CYCLES, _MOST_QUESTIONS, _MOST_ITEMS = 200, 50, 300

_TAGS = {"+": "ins", "-": "del"}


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


def page(history: RunHistory, seen: SeenRun, changes: RunChanges | None = None) -> str:
    started, sheet = history.state.started, with_diff_command(status_sheet(seen), changes, seen.state)
    assert started is not None
    job = os.path.basename(started.folder)
    if started.name != "default":
        job += f" · {started.name}"
    job, title = escape(printable(job)), escape(sheet.title.capitalize())
    sections = [
        _next_step(sheet),
        _tiles(history),
        *_plots(history),
        _checkpoint(sheet),
        _questions(history),
        _told(history),
        _items(history),
        _cycles(history),
        _section("Changes", _definitions(run_rows(changes)) + _folded_diffs(changes, seen.state)),
    ]
    details = [row for row in sheet.rows if row[0] in ("command", "options", "kept in", "gone")]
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
<header class="{sheet.colour}">
<p class="job">loopguard · {job}</p>
<h1>{title}</h1>
<p class="why">{_text(dict(sheet.rows)["why"])}</p>
{_definitions(details)}
</header>
{"".join(sections)}
<footer>{_definitions([*identity(seen), *(row for row in sheet.rows if row[0] == "used")])}</footer>
</main>
</body>
</html>
"""


def _text(lines: list[str]) -> str:
    return escape("\n".join(lines))


def _definitions(rows: Rows) -> str:
    items = "".join(f"<dt>{label}</dt><dd>{_text(lines)}</dd>" for label, lines in rows if any(lines))
    return f"<dl>{items}</dl>" if items else ""


def _section(heading: str, body: str) -> str:
    return f"<section><h2>{heading}</h2>{body}</section>\n" if body else ""


def _next_step(sheet: Sheet) -> str:
    advice = re.sub("`([^`]+)`", r"<code>\1</code>", _text(dict(sheet.rows)["next"]))
    return _section("Next step", f"<p>{advice}</p>" if advice else "")


def _checkpoint(sheet: Sheet) -> str:
    commands = (f'<p class="note">To {escape(what)}</p><pre>{escape(line)}</pre>' for what, line in sheet.commands)
    return _section("Checkpoints", "".join(commands))


def _tiles(history: RunHistory) -> str:
    tiles = (
        f'<div><p class="note">{name}</p><b>{escape(figure)}</b><p class="note">{escape(remark)}</p></div>'
        for name, figure, remark in _headlines(history)
    )
    return f'<div class="tiles">{"".join(tiles)}</div>\n'


def _headlines(history: RunHistory) -> Iterator[tuple[str, str, str]]:
    state, progress, after = history.state, history.state.progress, history.after_last_gain

    def money(usd: float | None) -> str:
        return "unknown" if usd is None else short_money(usd, state)

    if progress.best is not None:
        where = f"in cycle {progress.best_cycle:,}"
        yield (
            "Best measure",
            quantity(progress.best, progress.unit),
            where if progress.best_cycle else "at the baseline",
        )
    yield "Cycles", f"{state.cycles:,}", f"in {duration(state.clock)}"
    tokens = "" if state.tokens.total is None else f"{int(state.tokens.total):,} tokens"
    unseen = "no usage was seen" if state.usd.total is None else ""
    yield "Spent, notionally" if state.billing.is_all_notional else "Spent", money(state.usd.total), tokens or unseen
    if progress.best is None or not history.rows:
        return
    yield "Cost per gain", money(history.usd_per_gain) if state.gains else "no gain", plural(state.gains, "new best")
    spent = after.usd if after.rows or state.usd.total is None else 0
    effort = f"{plural(len(after.rows), 'cycle')}, {duration(after.seconds)}"
    yield "After the last gain" if state.gains else "For no gain", money(spent), effort


def _plots(history: RunHistory) -> Iterator[str]:
    caps, size = history.state.caps, cycles_per_mark(history)
    if not history.rows:
        return
    keys = {"gain": "new best", "best": "best so far"}
    if caps.target is not None:
        keys["target"] = f"target {number(caps.target)}"
    if history.state.gains and history.after_last_gain.rows:
        keys["after"] = "after the last gain"
    legend = "".join(f'<span><i class="{kind}"></i>{words}</span>' for kind, words in keys.items())
    if plot := measure_plot(history):
        main = history.state.progress.main
        better = ", lower is better" if main and main.goes_down else ""
        yield _section(f"Measure by cycle{better}", f'{plot}<p class="note legend">{legend}</p>')
    note = f'<p class="note">Each bar is the average of {size:,} cycles.</p>' if size > 1 else ""
    for heading, bars in (("Spend by cycle", spend_plot(history)), ("Time by cycle", time_plot(history))):
        if bars:
            yield _section(heading, bars + note)


def _told(history: RunHistory) -> str:
    items = [
        f'<article><p class="note">{escape(row.title)}</p><p>{_text(excerpt(row.text, lines=20))}</p></article>'
        for row in history.told.values()
    ]
    return _section("What a person told", "".join(items))


def _questions(history: RunHistory) -> str:
    left_out = len(history.questions) - _MOST_QUESTIONS
    items = []
    if left_out > 0:
        items.append(f'<article class="note">The text report with --all lists {left_out:,} earlier ones.</article>')
    for question in history.questions[-_MOST_QUESTIONS:]:
        asked = question.asked
        command = f"<pre>{_text(excerpt(asked.command, lines=20))}</pre>" if asked.command else ""
        items.append(
            f'<article><p class="note">{escape(question.title)}</p>{command}'
            f"<p>{_text(excerpt(asked.text, lines=10))}</p><p><b>{escape(question.outcome)}</b></p></article>"
        )
    return _section("Held calls and questions", "".join(items))


def _items(history: RunHistory) -> str:
    if not history.items:
        return ""
    head = "".join(f"<th>{name}</th>" for name in ITEM_COLUMNS)
    rows = []
    for row in history.abridged_items(_MOST_ITEMS):
        *cells, title = map(escape, row.cells)
        figures = "".join(f"<td>{cell}</td>" for cell in cells)
        rows.append(f'<tr>{figures}<td><p>{title}</p><p class="note">{escape(row.changes)}</p></td></tr>\n')
    table = f"<table><thead><tr>{head}</tr></thead><tbody>\n{''.join(rows)}</tbody></table>"
    if len(history.items) > _MOST_ITEMS:
        table += f'<p class="note">The text report with --all lists all {len(history.items):,} items.</p>'
    return _section("The plan", table)


def _cycles(history: RunHistory) -> str:
    head = "".join(f"<th>{name}</th>" for name in (*COLUMNS, "what it changed"))
    rows = "".join(map(_cycle, history.abridged(_MOST_CYCLES)))
    if not rows:
        return ""
    return _section("Cycles", f"<table><thead><tr>{head}</tr></thead><tbody>\n{rows}</tbody></table>")


def _cycle(entry: CycleRow | CycleRange) -> str:
    if isinstance(entry, CycleRange):
        kind, notes = "", {"note": entry.text}
    else:
        kind = {"new best": "gained", "regression": "regressed"}.get(entry.trend, "")
        changes = " · ".join(filter(None, [entry.worker, entry.changes]))
        notes = {"changes": changes, "trouble": entry.trouble, "note": entry.said}
    cells = "".join(f"<td>{escape(cell)}</td>" for cell in figures(entry))
    texts = "".join(f'<p class="{name}">{escape(text)}</p>' for name, text in notes.items() if text)
    return f'<tr class="{kind}">{cells}<td>{texts}</td></tr>\n'


def _folded_diffs(changes: RunChanges | None, state: RunState) -> str:
    """A fold for each cycle that changed a file."""
    return "".join(_cycle_diff(cycle, state) for cycle in changes.cycles) if changes else ""


def _cycle_diff(cycle: CycleChanges, state: RunState) -> str:
    body = "".join(map(_file_diff, cycle.files))
    if cycle.file_count > len(cycle.files) or not all(file.patch or file.note for file in cycle.files):
        whole = escape(command_for_run(f"diff {cycle.since} {cycle.cycle}", state))
        body += f'<p class="note">Not all of it fits here. See <code>{whole}</code></p>'
    return f"<details><summary>cycle {cycle.cycle:,}: {plural(cycle.file_count, 'file')}</summary>{body}</details>\n"


def _file_diff(file: FileChange) -> str:
    heading = f'<p class="changes">{file.letter} {escape(printable(file.path))} · {escape(counts(file))}</p>'
    _, start, hunks = file.patch.partition("\n@@")
    if not start:
        return heading
    lines = printable_lines(f"@@{hunks}".replace("\r\n", "\n").removesuffix("\n"))
    return heading + "<pre>" + "\n".join(map(_diff_line, lines)) + "</pre>"


def _diff_line(line: str) -> str:
    tag = _TAGS.get(line[:1])
    return f"<{tag}>{escape(line)}</{tag}>" if tag else escape(line)
