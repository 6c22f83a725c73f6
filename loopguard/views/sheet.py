"""A heading over labelled rows: the shape of the card, of `status` and of the report's head."""

from typing import NamedTuple

from loopguard.views.text import Screen

Rows = list[tuple[str, list[str]]]  # a label, and its printable lines


class Sheet(NamedTuple):
    """What there is to say of a run, before it is laid out."""

    title: str
    colour: str
    rows: Rows
    commands: list[tuple[str, str]]  # what each does, and the command

    def lines(self, screen: Screen | None) -> list[str]:
        """Plain lines, or with colour and wrapping for a `screen`."""
        return [*self.heading(screen), *labelled(self.rows, screen), *self.command_lines(screen)]

    def heading(self, screen: Screen | None) -> list[str]:
        """The title, under a rule on a screen."""
        title = f"loopguard: {self.title}"
        if screen is None:
            return [title]
        return [screen.rule(self.colour), *(screen.paint(line, f"bold {self.colour}") for line in screen.wrap(title))]

    def command_lines(self, screen: Screen | None) -> list[str]:
        """The commands, left for the terminal to wrap so that they can be copied."""
        if screen is None:
            return [f"  {what}: {command}" for what, command in self.commands]
        return [line for what, command in self.commands for line in (screen.paint(f"{what}:", "dim"), f"  {command}")]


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
        wrapped = screen.wrap("\n".join(lines), width + 1, style, has_code=label == "next")
        margins = [screen.paint(label.ljust(width), "dim"), *[" " * width] * len(wrapped)]
        shown += [f"{margin} {line}" for margin, line in zip(margins, wrapped, strict=False)]
    return shown
