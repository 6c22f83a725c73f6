"""Text for terminals: other people's words made harmless, and what a screen can show."""

import os
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from loopguard.core.words import shorten


def printable(text: str) -> str:
    """The text on one line, with every control or invisible character spelt out, so that it can only be read."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def printable_lines(text: str) -> list[str]:
    """The same, keeping the text's own lines."""
    return [printable(line.expandtabs(4)) for line in text.split("\n")]


def command_line(argv: Sequence[str], limit: int = 200) -> str:
    """A command as it would be typed."""
    return printable(shorten(shlex.join(argv), limit))


def for_job(text: str, name: str) -> str:
    """Advice in which each `loopguard` command names the job, unless it is the default one."""
    if name == "default":
        return text
    for verb in ("approve", "deny", "answer", "logs", "report", "status", "stop"):
        text = text.replace(f"`loopguard {verb}", f"`loopguard {verb} --name {shlex.quote(name)}")
    return text


class Screen(NamedTuple):
    """A terminal as it is now."""

    columns: int = 80
    rows: int = 24
    colour: bool = False
    is_ours: bool = True  # loopguard is not in the background

    @classmethod
    def of(cls, descriptor: int) -> "Screen":
        """Ask the terminal on a descriptor."""
        try:
            columns, rows = os.get_terminal_size(descriptor)
            is_ours = os.tcgetpgrp(descriptor) == os.getpgrp()
        except OSError:  # it was closed, or is not the controlling terminal
            columns, rows, is_ours = 0, 0, False
        colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM", "dumb") != "dumb"
        return cls(columns or 80, rows or 24, colour, is_ours)

    def lines(self, renderable: object) -> list[str]:
        """What rich makes of `renderable` on this screen. A string in it is never read as markup."""
        from io import StringIO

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
