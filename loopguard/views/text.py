"""Text for terminals: other people's words made harmless, what a screen can show, and the layouts that views share."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from io import StringIO
from typing import Literal, NamedTuple

from loopguard.core.words import plural, shorten

# Ends an escape code, and undoes what a command may have left on: colour, a drawing font, no wrap, a hidden cursor.
PLAIN_TERMINAL = "\x1b[0m\x1b(B\x0f\x1b[?7h\x1b[?25h"
_NO_EDGE = 100_000  # columns, for text that is left to the terminal to wrap
_CODE = re.compile("`[^`]+`")
_UNBREAKABLE_SPACE = "\ue000"

Rows = list[tuple[str, list[str]]]  # a label, and its printable lines
Commands = Sequence[tuple[str, str]]  # what each does, and the command


def printable(text: str) -> str:
    """The text on one line, with every control or invisible character spelt out, so that it can only be read."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def printable_lines(text: str) -> list[str]:
    """Printable text that keeps its own line breaks."""
    return [printable(line.expandtabs(4)) for line in text.split("\n")]


def excerpt(text: str, lines: int) -> list[str]:
    """The printable lines of a question or its command, saying so where there are too many to show."""
    shown = "\n".join(text[: lines * 200].split("\n")[:lines])
    rest = len(text) - len(shown)
    if rest:
        shown += f"\n… and {plural(rest, 'more character')}, not shown here"
    return printable_lines(shown)


def command_line(argv: Sequence[str], limit: int = 200) -> str:
    """A command as it would be typed."""
    return printable(shorten(shlex.join(argv), limit))


def for_job(text: str, name: str) -> str:
    """Advice in which each `loopguard` command names the job, unless it is the default one."""
    if name == "default":
        return text
    for verb in ("approve", "deny", "answer", "tell", "logs", "merge", "report", "resume", "skip", "status", "stop"):
        text = text.replace(f"`loopguard {verb}", f"`loopguard {verb} --name {shlex.quote(name)}")
    return text


class Screen(NamedTuple):
    """A terminal as it is now. rich is imported only to draw on one, so a run from cron never loads it."""

    columns: int = 80
    rows: int = 24
    colour: bool = False
    is_ours: bool = True  # loopguard is not in the background
    can_redraw: bool = True

    @classmethod
    def of(cls, descriptor: int) -> "Screen":
        """Ask the terminal on a descriptor."""
        columns, rows, is_ours = 0, 0, False
        with suppress(OSError):  # it was closed
            columns, rows = os.get_terminal_size(descriptor)
            is_ours = True  # unless it is the controlling terminal, there is no background to be in
            is_ours = os.tcgetpgrp(descriptor) == os.getpgrp()
        can_redraw = (os.environ.get("TERM") or "dumb") != "dumb"
        return cls(columns or 80, rows or 24, can_redraw and not os.environ.get("NO_COLOR"), is_ours, can_redraw)

    def paint(self, text: str, style: str) -> str:
        """The text in a style of rich's, if the screen takes colour."""
        if not (self.colour and style):
            return text
        from rich.style import Style

        return Style.parse(style).render(text)

    def rule(self, style: str) -> str:
        return self.paint("─" * min(self.columns - 1, 79), style)

    def wrap(self, text: str, indent: int = 0, style: str = "", *, has_code: bool = False) -> list[str]:
        """Printable lines, broken to fit beside an `indent`. With `has_code`, what is in backticks stands out."""
        from rich.text import Text

        # Replacing its spaces keeps a command on one line. Printable text never holds the replacement.
        styled = Text(
            _CODE.sub(lambda code: code[0].replace(" ", _UNBREAKABLE_SPACE), text) if has_code else text, style
        )
        if has_code:
            styled.highlight_regex(_CODE, "cyan")
        narrower = self._replace(columns=max(self.columns - indent, 8))
        return [line.replace(_UNBREAKABLE_SPACE, " ").rstrip() for line in narrower.lines(styled)] or [""]

    def beside(
        self, margin: str, text: str, style: str = "", *, margin_style: str = "dim", has_code: bool = False
    ) -> list[str]:
        """The text wrapped in a column of its own, with `margin` before its first line."""
        first, *rest = self.wrap(text, len(margin), style, has_code=has_code)
        return [self.paint(margin, margin_style) + first, *(" " * len(margin) + line for line in rest)]

    def crop(self, lines: Sequence[str]) -> list[str]:
        """Lines that may be painted, cut off at the screen's edge."""
        from rich.console import Group
        from rich.text import Text

        return self.lines(Group(*(Text.from_ansi(line, no_wrap=True, overflow="ellipsis") for line in lines)))

    def lines(self, renderable: object) -> list[str]:
        """What rich makes of `renderable` on this screen. A string in it is never read as markup."""
        from rich.console import Console

        file = StringIO()
        console = Console(
            file=file,
            width=self.columns,
            height=self.rows,
            color_system="standard" if self.colour else None,
            force_terminal=self.colour,
            markup=False,
            emoji=False,
            highlight=False,
        )
        console.print(renderable)
        return file.getvalue().splitlines()


def heading(title: str, colour: str, screen: Screen | None) -> list[str]:
    title = f"loopguard: {title}"
    return [screen.rule(colour), *screen.wrap(title, style=f"bold {colour}")] if screen else [title]


def to_copy(commands: Commands, screen: Screen | None) -> list[str]:
    """The commands, left for the terminal to wrap."""
    if screen is None:
        return [f"  {what}: {command}" for what, command in commands]
    return [line for what, command in commands for line in (screen.paint(f"{what}:", "dim"), f"  {command}")]


def labelled(rows: Rows, screen: Screen | None) -> list[str]:
    """The rows that have something to say, with their text in one column."""
    rows = [(label, lines) for label, lines in rows if any(lines)]
    width = max([7, *(len(label) for label, _ in rows)])
    if screen is None:
        return [
            f"  {'' if index else label:<{width}}  {line}" for label, lines in rows for index, line in enumerate(lines)
        ]
    shown = []
    for label, lines in rows:
        style = "bold" if label == "command" else ""
        shown += screen.beside(label.ljust(width + 1), "\n".join(lines), style, has_code=label == "next")
    return shown


def table(rows: Sequence[Sequence[str]], justify: Literal["left", "right"] = "left") -> list[str]:
    """A plain line for each row of printable cells. The last column holds names, and is always on the left."""
    from rich.table import Column, Table

    grid = Table.grid(*(Column(justify=justify) for _ in rows[0][:-1]), Column(), padding=(0, 2))
    for cells in rows:
        grid.add_row(*cells)
    return [line.rstrip() for line in Screen(_NO_EDGE).lines(grid)]
