"""A question on the terminal, and the reading of what a person types back."""

from loopguard.core.events import Asked, Replied
from loopguard.core.text.words import duration
from loopguard.views.phrases import numbered_options
from loopguard.views.text import Screen, excerpt, for_job, printable

_YES = ("a", "approve", "y", "yes", "s", "sim")
_NO = ("d", "deny", "n", "no", "não", "nao")
CURSOR = "> "
_MOST_LINES = 200
_OTHER_LINES = 12  # of the question, around the command


def question(asked: Asked, wait: float | None, screen: Screen) -> list[str]:
    """The lines that show the question and the choices."""
    command = []
    # A wrapped line is marked, so that it is not taken for a second command.
    begins, goes_on = screen.paint("│", "yellow"), screen.paint("↪", "yellow")
    for line in excerpt(asked.command, _MOST_LINES) if asked.command else ():
        first, *rest = screen.wrap(line, 4, "bold")
        command += [f"  {begins} {first}", *(f"  {goes_on} {more}" for more in rest)]
    why = asked.text
    if len(command) > screen.rows - _OTHER_LINES:
        why += "\nThe command is long: scroll up, or see `loopguard status --json`, to read all of it."
    choices = [(str(index), printable(option)) for index, option in enumerate(asked.options, 1)]
    choices += [
        ("a", "approve" if asked.command is None else "approve: run it, this once"),
        ("d [TEXT]", "deny, and say why"),
        ("TEXT", "answer the agent"),
    ]
    limit = "" if wait is None else f" With no reply in {duration(wait)} the run stops, and keeps the question."
    lines = [screen.rule("yellow"), *screen.wrap(f"loopguard needs you ({printable(asked.kind)})", style="bold yellow")]
    if command:
        lines += ["", *command, ""]
    lines += [*screen.wrap("\n".join(excerpt(why, _MOST_LINES))), ""]
    for key, meaning in choices:
        lines += screen.beside(f"  {key:<10}", meaning, margin_style="bold cyan")
    return [*lines, "", *screen.wrap(f"Type one, then Enter. The clock is stopped.{limit}", style="dim")]


def waiting_lines(asked: Asked, wait: float | None, job_name: str) -> list[str]:
    """What a run with no terminal prints when it begins to wait."""
    how_long = "" if wait is None else f" up to {duration(wait)}"
    commands = for_job("`loopguard approve`, `loopguard deny [TEXT]` or `loopguard answer TEXT`", job_name)
    details = [*excerpt(asked.command, 10)] if asked.command else []
    details += numbered_options(asked)
    return [
        f"loopguard: a person is needed: {printable(asked.text)}",
        *(f"    {line}" for line in details),
        printable(f"loopguard: waiting{how_long} for {commands}"),
    ]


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
