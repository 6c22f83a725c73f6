"""The report as one HTML file, with no script and nothing to fetch."""

import os
import re
from collections.abc import Iterator
from html import escape
from importlib.resources import files

from loopguard.core.words import dollars, duration, number, plural
from loopguard.views import plots
from loopguard.views.report import COLUMNS, figures
from loopguard.views.sheet import Rows, Sheet
from loopguard.views.status import Sighting, identity, standing
from loopguard.views.story import Chapter, Story, Stretch
from loopguard.views.text import excerpt, printable

_MOST_CYCLES, _MOST_QUESTIONS = 200, 50


def page(story: Story, seen: Sighting) -> str:
    """The whole file."""
    started, sheet = story.state.started, standing(seen)
    assert started is not None
    job = os.path.basename(started.folder) + f" · {started.name}" * (started.name != "default")
    job, title = escape(printable(job)), escape(sheet.title.capitalize())
    sections = [_next_step(sheet), _tiles(story), *_plots(story), _checkpoint(sheet), _questions(story), _cycles(story)]
    details = [row for row in sheet.rows if row[0] in ("command", "options", "kept in")]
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
    return items and f"<dl>{items}</dl>"


def _section(heading: str, body: str) -> str:
    return body and f"<section><h2>{heading}</h2>{body}</section>\n"


def _next_step(sheet: Sheet) -> str:
    advice = re.sub("`([^`]+)`", r"<code>\1</code>", _text(dict(sheet.rows)["next"]))
    return _section("Next step", advice and f"<p>{advice}</p>")


def _checkpoint(sheet: Sheet) -> str:
    commands = (f'<p class="note">To {escape(what)}</p><pre>{escape(line)}</pre>' for what, line in sheet.commands)
    return _section("Checkpoints", "".join(commands))


def _tiles(story: Story) -> str:
    tiles = (
        f'<div><p class="note">{name}</p><b>{escape(figure)}</b><p class="note">{escape(remark)}</p></div>'
        for name, figure, remark in _headlines(story)
    )
    return f'<div class="tiles">{"".join(tiles)}</div>\n'


def _headlines(story: Story) -> Iterator[tuple[str, str, str]]:
    state, progress, after = story.state, story.state.progress, story.after_last_gain

    def money(usd: float | None) -> str:
        return "unknown" if usd is None else "≥" * state.undercounted + dollars(usd)

    if progress.best is not None:
        where = f"in cycle {progress.best_cycle:,}"
        yield "Best measure", number(progress.best), where if progress.best_cycle else "at the baseline"
    yield "Cycles", f"{state.cycles:,}", f"in {duration(state.clock)}"
    tokens = "" if state.tokens.total is None else f"{int(state.tokens.total):,} tokens"
    unseen = "no usage was seen" * (state.usd.total is None)
    yield "Spent, notionally" if state.subscription else "Spent", money(state.usd.total), tokens or unseen
    if progress.best is None or not story.chapters:
        return
    yield "Cost per gain", money(story.usd_per_gain) if state.gains else "no gain", plural(state.gains, "new best")
    spent = after.usd if after.chapters or state.usd.total is None else 0
    effort = f"{plural(len(after.chapters), 'cycle')}, {duration(after.seconds)}"
    yield "After the last gain" if state.gains else "For no gain", money(spent), effort


def _plots(story: Story) -> Iterator[str]:
    caps, size = story.state.caps, plots.cycles_per_mark(story)
    if not story.chapters:
        return
    keys = {"gain": "new best", "best": "best so far"}
    keys |= {"target": f"target {number(caps.target)}"} if caps.target is not None else {}
    keys |= {"after": "after the last gain"} if story.state.gains and story.after_last_gain.chapters else {}
    legend = "".join(f'<span><i class="{kind}"></i>{words}</span>' for kind, words in keys.items())
    plot = plots.measure_plot(story)
    better = ", lower is better" * (caps.progress is not None and caps.direction == "down")
    yield _section(f"Measure by cycle{better}", plot and f'{plot}<p class="note legend">{legend}</p>')
    note = f'<p class="note">Each bar is the average of {size:,} cycles.</p>' * (size > 1)
    for heading, bars in (("Spend by cycle", plots.spend_plot(story)), ("Time by cycle", plots.time_plot(story))):
        yield _section(heading, bars and bars + note)


def _questions(story: Story) -> str:
    left_out = len(story.exchanges) - _MOST_QUESTIONS
    items = [f'<article class="note">The text report with --all lists {left_out:,} earlier ones.</article>'] * (
        left_out > 0
    )
    for exchange in story.exchanges[-_MOST_QUESTIONS:]:
        asked = exchange.asked
        command = f"<pre>{_text(excerpt(asked.command, lines=20))}</pre>" if asked.command else ""
        items.append(
            f'<article><p class="note">{escape(exchange.title)}</p>{command}'
            f"<p>{_text(excerpt(asked.text, lines=10))}</p><p><b>{escape(exchange.outcome)}</b></p></article>"
        )
    return _section("Held calls and questions", "".join(items))


def _cycles(story: Story) -> str:
    head = "".join(f"<th>{name}</th>" for name in (*COLUMNS, "what it changed"))
    rows = "".join(map(_cycle, story.abridged(_MOST_CYCLES)))
    return _section("Cycles", rows and f"<table><thead><tr>{head}</tr></thead><tbody>\n{rows}</tbody></table>")


def _cycle(entry: Chapter | Stretch) -> str:
    if isinstance(entry, Stretch):
        kind, notes = "", {"note": entry.text}
    else:
        kind = "gained" * entry.gained + "regressed" * entry.regressed
        notes = {"changes": entry.changes, "trouble": entry.trouble, "note": entry.said}
    cells = "".join(f"<td>{escape(cell)}</td>" for cell in figures(entry))
    texts = "".join(f'<p class="{name}">{escape(text)}</p>' for name, text in notes.items() if text)
    return f'<tr class="{kind}">{cells}<td>{texts}</td></tr>\n'
