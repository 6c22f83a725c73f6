"""The closing card: why the run stopped, and the next step."""

from loopguard.core.events import RunEnded
from loopguard.core.state import RunState
from loopguard.views import phrases
from loopguard.views.text import Screen, for_job, printable, printable_lines

_MOST_LINES = 30  # of a held command


def card(ended: RunEnded, state: RunState, screen: Screen | None) -> list[str]:
    """The card's lines: plain ones, or with colour and wrapping for a `screen`."""
    if state.started is None:
        first, *rest = printable_lines(". ".join(filter(None, [ended.message, ended.advice])))
        return [f"loopguard: {'error: ' * (ended.reason == 'error')}{first}", *rest]
    if ended.reason == "exited":
        return [f"loopguard: {printable(ended.message)}"]
    title = "done" if ended.reason == "done" else f"stopped: {ended.reason}"
    heading = f"loopguard: {title} (exit {ended.exit_code})"
    commands = phrases.best_checkpoint(state)
    rows = [(label, lines) for label, lines in facts(ended, state) if any(lines)]
    if screen:
        return _dressed(heading, _colour(ended), rows, commands, screen)
    lines = [f"  {'' if index else label:<9}{line}" for label, lines in rows for index, line in enumerate(lines)]
    return [heading, *lines, *(f"  {what}: {command}" for what, command in commands)]


def facts(ended: RunEnded, state: RunState) -> list[tuple[str, list[str]]]:
    """The card's rows: a label, and its printable lines."""
    asked = state.questions.current
    held = printable_lines(asked.command) if asked and asked.command else []
    if len(held) > _MOST_LINES:
        held[_MOST_LINES:] = [f"… and {len(held) - _MOST_LINES} more lines: `loopguard status --json` has them all"]
    options = enumerate(asked.options if asked else (), 1)
    return [
        ("why", printable_lines(ended.message)),
        ("command", held),
        ("options", [f"{index}. {printable(option)}" for index, option in options]),
        ("kept in", [printable(asked.kept)] if asked and asked.kept else []),
        ("measure", [phrases.history(state)]),
        ("used", [phrases.totals(state)] if state.cycle else []),
        ("next", [printable(for_job(ended.advice, state.started.name if state.started else "default"))]),
    ]


def _colour(ended: RunEnded) -> str:
    if ended.reason == "done":
        return "green"
    return "yellow" if ended.reason in ("human", "interrupted") or ended.exit_code == 75 else "red"


def _dressed(
    heading: str, colour: str, rows: list[tuple[str, list[str]]], commands: list[tuple[str, str]], screen: Screen
) -> list[str]:
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    table = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for label, lines in rows:
        table.add_row(label, Text("\n".join(lines), style="bold" if label == "command" else ""))
    rule = Text("─" * min(screen.columns, 80), style=colour)
    lines = screen.lines(Group(rule, Text(heading, style=f"bold {colour}"), table))
    for what, command in commands:  # left for the terminal to wrap, so that they can be copied
        lines += [*screen.lines(Text(f"{what}:", style="dim")), f"  {command}"]
    return [line.rstrip() for line in lines]
