"""A question on the terminal, and the reading of what a person types back."""

from loopguard.core.events import Asked, Replied
from loopguard.core.words import duration
from loopguard.views.text import Screen, printable, printable_lines

_YES = ("a", "approve", "y", "yes", "s", "sim")
_NO = ("d", "deny", "n", "no", "não", "nao")
CURSOR = "> "


def question(asked: Asked, wait: float | None, screen: Screen) -> list[str]:
    """The lines that show the question and the choices."""
    from rich.console import Group
    from rich.padding import Padding
    from rich.table import Column, Table
    from rich.text import Text

    choices = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for index, option in enumerate(asked.options, 1):
        choices.add_row(str(index), Text(printable(option)))
    choices.add_row("a", "approve" + ", this once" * (asked.command is not None))
    choices.add_row("d [TEXT]", "deny, and say why")
    choices.add_row("TEXT", "answer the agent")
    command = [Padding(Text("\n".join(printable_lines(asked.command)), "bold"), (0, 2))] if asked.command else []
    limit = "" if wait is None else f" With no reply in {duration(wait)} the run stops, and keeps the question."
    parts = Group(
        Text("─" * min(screen.columns, 80), "yellow"),
        Text(f"loopguard needs you ({asked.kind})", "bold yellow"),
        *command,
        Text("\n".join(printable_lines(asked.text))),
        Padding(choices, (0, 2)),
        Text(f"The clock is stopped.{limit}", "dim"),
    )
    return [line.rstrip() for line in screen.lines(parts)]


def read_reply(line: str, asked: Asked) -> Replied | None:
    """What a typed line means; None for an empty one. Only a bare yes approves: `a bad idea` is an answer."""
    line = line.strip()
    word, _, rest = line.partition(" ")
    if not line:
        return None
    if line.lower() in _YES:
        return Replied("approve")
    if line.lower() in _NO or word.lower().rstrip(":,") in ("d", "deny"):
        return Replied("deny", rest.strip())
    return Replied("answer", chosen_option(line, asked))


def chosen_option(text: str, asked: Asked) -> str:
    """The option that a bare number stands for, else the text itself."""
    return {str(index): option for index, option in enumerate(asked.options, 1)}.get(text.strip(), text)
