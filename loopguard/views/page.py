"""The report as one HTML file, with no script and nothing to fetch."""

import os
import re
from collections.abc import Iterator
from html import escape
from importlib.resources import files

from loopguard.core.changes import CycleChanges, FileChange, RunChanges
from loopguard.core.state import RunState
from loopguard.core.text.words import duration, number, plural, quantity
from loopguard.views import plots
from loopguard.views.changes import command_for_run, counts, run_rows, with_diff_command
from loopguard.views.history import ITEM_COLUMNS, CycleRange, CycleRow, RunHistory
from loopguard.views.phrases import short_money
from loopguard.views.report import COLUMNS, figures
from loopguard.views.status import SeenRun, identity, status_sheet
from loopguard.views.text import Rows, Sheet, excerpt, printable, printable_lines

_MOST_CYCLES, _MOST_QUESTIONS, _MOST_ITEMS = 200, 50, 300

_TAGS = {"+": "ins", "-": "del"}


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
    caps, size = history.state.caps, plots.cycles_per_mark(history)
    if not history.rows:
        return
    keys = {"gain": "new best", "best": "best so far"}
    if caps.target is not None:
        keys["target"] = f"target {number(caps.target)}"
    if history.state.gains and history.after_last_gain.rows:
        keys["after"] = "after the last gain"
    legend = "".join(f'<span><i class="{kind}"></i>{words}</span>' for kind, words in keys.items())
    if plot := plots.measure_plot(history):
        main = history.state.progress.main
        better = ", lower is better" if main and main.goes_down else ""
        yield _section(f"Measure by cycle{better}", f'{plot}<p class="note legend">{legend}</p>')
    note = f'<p class="note">Each bar is the average of {size:,} cycles.</p>' if size > 1 else ""
    for heading, bars in (("Spend by cycle", plots.spend_plot(history)), ("Time by cycle", plots.time_plot(history))):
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
