"""The report as text: why the run stopped, each cycle, the questions, and the next step."""

from loopguard.core.changes import RunChanges
from loopguard.core.text.words import dollars, duration, number, plural
from loopguard.views.changes import run_rows, with_diff_command
from loopguard.views.history import ITEM_COLUMNS, CycleRange, CycleRow, ItemRow, RunHistory
from loopguard.views.status import SeenRun, identity, status_sheet
from loopguard.views.text import Screen, excerpt, labelled

MOST_CYCLES, MOST_QUESTIONS, MOST_ITEMS = 40, 20, 60
COLUMNS = ("cycle", "measure", "time", "cost")
_NARROWEST_NOTES = 30


def report(
    history: RunHistory, seen: SeenRun, screen: Screen | None, changes: RunChanges | None = None, *, whole: bool = False
) -> list[str]:
    """The report's lines. Unless it is to be `whole`, a long run is abridged."""
    sheet = with_diff_command(status_sheet(seen), changes, seen.state)
    *facts, next_step = sheet.rows
    sections = [
        [
            *sheet.heading(screen),
            *labelled([*identity(seen), *facts, *history.gain_rows(), *run_rows(changes)], screen),
        ],
        _items(history, screen, len(history.items) if whole else MOST_ITEMS),
        _cycles(history, screen, len(history.rows) if whole else MOST_CYCLES),
        _questions(history, screen, len(history.questions) if whole else MOST_QUESTIONS),
        labelled([("told", excerpt(f"{row.title}: {row.text}", lines=20)) for row in history.told.values()], screen),
        [*labelled([next_step], screen), *sheet.command_lines(screen)],
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def figures(entry: CycleRow | CycleRange) -> tuple[str, str, str, str]:
    cost = "" if entry.usd is None else dollars(entry.usd)
    if isinstance(entry, CycleRange):
        return "…", "", duration(entry.seconds), cost
    unmeasured = "" if entry.best is None else "?"
    measure = unmeasured if entry.measure is None else number(entry.measure)
    tokens = "" if entry.tokens is None else f"{entry.tokens:,} tok"
    return f"{entry.number:,}", measure, duration(entry.seconds), cost or tokens


def _notes(entry: CycleRow | CycleRange) -> list[tuple[str, str]]:
    if isinstance(entry, CycleRange):
        return [(entry.text, "dim")]
    work = " · ".join(filter(None, [entry.worker, entry.trend, entry.changes]))
    notes = [(work, "green" if entry.gained else ""), (entry.trouble, "yellow"), (entry.said, "dim")]
    return [note for note in notes if note[0]]


def _items(history: RunHistory, screen: Screen | None, most: int) -> list[str]:
    if not history.items:
        return []
    rows = [ItemRow(ITEM_COLUMNS, ""), *history.abridged_items(most)]
    widths = [max(len(row.cells[column]) for row in rows) for column in range(len(ITEM_COLUMNS) - 1)]
    indent = sum(widths) + 2 * len(widths)
    lines = []
    for row in rows:
        *cells, title = row.cells
        notes = [(text, style) for text, style in ((title, ""), (row.changes, "dim")) if text]
        first, *rest = (
            line for text, style in notes for line in (screen.wrap(text, indent, style) if screen else [text])
        )
        lines.append("  ".join([*(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), first]))
        lines += [" " * indent + line for line in rest]
    if len(history.items) > most:
        lines += labelled([("more", [f"--all lists all {len(history.items):,} items"])], screen)
    return [(screen or Screen()).paint(lines[0], "dim"), *lines[1:]]


def _cycles(history: RunHistory, screen: Screen | None, most: int) -> list[str]:
    if not history.rows:
        return []
    entries = list(history.abridged(most))
    table = [(figures(entry), _notes(entry)) for entry in entries]
    if history.baseline is not None:
        table.insert(0, (("start", number(history.baseline), "", ""), []))
    used = [column for column in range(len(COLUMNS)) if any(cells[column] for cells, _ in table)]
    table.insert(0, (COLUMNS, []))
    widths = {column: max(len(cells[column]) for cells, _ in table) for column in used}
    margin = sum(widths.values()) + 2 * len(widths)
    beside = screen is None or screen.columns - margin >= _NARROWEST_NOTES
    indent = margin if beside else widths[0] + 2
    lines = []
    for cells, notes in table:
        row = "  ".join(cells[column].rjust(width) for column, width in widths.items())
        texts = [line for text, style in notes for line in (screen.wrap(text, indent, style) if screen else [text])]
        lines.append(f"{row}  {texts.pop(0)}" if beside and texts else row.rstrip())
        lines += [" " * indent + text for text in texts]
    if len(entries) < len(history.rows):
        lines += labelled([("more", ["--all lists every cycle"])], screen)
    return [(screen or Screen()).paint(lines[0], "dim"), *lines[1:]]


def _questions(history: RunHistory, screen: Screen | None, most: int) -> list[str]:
    left_out = len(history.questions) - most
    lines = []
    if left_out > 0:
        lines += labelled([("more", [f"--all lists {plural(left_out, 'earlier question')}"])], screen)
    for question in history.questions[-most:]:
        rows = [
            ("asked", excerpt(f"{question.title}: {question.asked.text}", lines=10)),
            ("command", excerpt(question.asked.command or "", lines=10)),
            ("reply", [question.outcome]),
        ]
        if lines:
            lines.append("")
        lines += labelled(rows, screen)
    return lines
