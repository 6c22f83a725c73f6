"""A report laid out for a terminal, and as the markdown of a pull request."""

import re
from collections.abc import Iterator
from itertools import accumulate

from loopguard.views.changes import file_line
from loopguard.views.history import Piece
from loopguard.views.phrases import in_markdown
from loopguard.views.report import CycleTable, Report
from loopguard.views.text import Rows, Screen, heading, labelled, to_copy

LONGEST_PULL_REQUEST = 65_536  # characters, at GitHub
_CUT = "\n\nThe rest does not fit here. `loopguard report` has it."
# After these, GitHub would see a mention, an issue or a link. It also does so in the message of a squashed commit,
# where markdown's escapes and code spans mean nothing, so an invisible space breaks them.
_REFERENCE = r"(?i)@|#|\bGH-|:(?=//)|\bwww(?=\.)"
_NARROWEST_NOTES = 30
_STYLES = {"good": "green", "trouble": "yellow", "note": "dim", "": ""}
_STATE_COLOURS = {"done": "green", "open": "dim", "optional": "dim", "skipped": "dim", "commit": "dim"}


def for_terminal(report: Report, screen: Screen | None) -> list[str]:
    paint = (screen or Screen()).paint
    lines = [*heading(report.title, report.colour, screen), *labelled([*report.lead, report.next_step], screen)]
    for section in report.sections:
        lines += ["", paint(section.heading, "bold underline"), *labelled(section.rows, screen)]
        lines += to_copy(section.commands, screen)
        for piece in section.pieces:
            lines += ["", *_piece(piece, screen)]
        if section.cycles:
            lines += ["", *_cycles(section.cycles, screen)]
    return lines


def _piece(piece: Piece, screen: Screen | None) -> list[str]:
    rows = labelled([*piece.rows, ("files", list(map(file_line, piece.files)))], screen)
    if screen is None:
        return [f"{piece.state}: {piece.title}", *rows]
    colour = _STATE_COLOURS.get(piece.state, "yellow")
    return [*screen.beside(f"{piece.state}: ", piece.title, "bold", margin_style=colour), *rows]


def _cycles(table: CycleTable, screen: Screen | None) -> list[str]:
    rows = [(table.columns, []), *table.rows]
    widths = [max(len(cells[column]) for cells, _ in rows) for column in range(len(table.columns))]
    margin = sum(widths) + 2 * len(widths)
    beside = screen is None or screen.columns - margin >= _NARROWEST_NOTES
    indent = margin if beside else widths[0] + 2
    lines = []
    for cells, notes in rows:
        row = "  ".join(map(str.rjust, cells, widths))
        texts = [
            line for text, style in notes for line in (screen.wrap(text, indent, _STYLES[style]) if screen else [text])
        ]
        lines.append(f"{row}  {texts.pop(0)}" if beside and texts else row.rstrip())
        lines += [" " * indent + text for text in texts]
    return [(screen or Screen()).paint(lines[0], "dim"), *lines[1:]]


def for_pull_request(report: Report) -> str:
    """It has no patches, which a pull request shows by itself. What does not fit is cut off the end."""
    lines = list(_markdown_lines(report))
    room = LONGEST_PULL_REQUEST - len(_CUT) - 1
    fitting = sum(size <= room for size in accumulate(len(line.encode()) + 1 for line in lines))
    return "\n".join(lines[:fitting]) + (_CUT if fitting < len(lines) else "")


def _markdown_lines(report: Report) -> Iterator[str]:
    yield from (f"**loopguard: {_inert(report.title)}**", "", *_bullets(report.lead))
    for section in report.sections:
        if not section.is_for_sharing:
            continue
        yield from ("", f"## {section.heading}", "", *_bullets(section.rows))
        for piece in section.pieces:
            yield from ("", f"### {_inert(piece.state.capitalize())}: {_inert(piece.title)}", "")
            yield from _bullets([*piece.rows, ("files", list(map(file_line, piece.files)))])
        if table := section.cycles:
            yield from ("", f"| {' | '.join(table.columns)} | |", "|---:" * len(table.columns) + "|---|")
            for cells, notes in table.rows:
                yield f"| {' | '.join(map(_inert, cells))} | {'<br>'.join(_inert(text) for text, _ in notes)} |"


def _bullets(rows: Rows) -> list[str]:
    shared = [(label, lines) for label, lines in rows if any(lines) and label not in ("diff", "kept in")]
    return [f"- **{label}:** {'<br>'.join(map(_inert, lines))}" for label, lines in shared]


def _inert(text: str) -> str:
    """Text that stays text, mentions nobody and closes no issue."""
    return in_markdown(re.sub(_REFERENCE, "\\g<0>\N{ZERO WIDTH SPACE}", text))
