"""`failures.md`: a table with a row for each stop that needs a look."""

import re
import time

from loopguard.core.events import RunEnded
from loopguard.core.state import RunState
from loopguard.core.text.words import shorten
from loopguard.views import phrases
from loopguard.views.card import ending
from loopguard.views.text import for_job, printable

TITLE = "# Stops that need a look\n\nloopguard adds a row when a run stops badly or needs a person.\n"
HEADER = "| when | why | measure | last error | what to do |\n|---|---|---|---|---|\n"
# Whatever could start markup, a link, HTML or a new cell. An underscore inside a word cannot.
_MARKUP = r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\."


def addition(existing: str, ended: RunEnded, state: RunState) -> str:
    """What to append to the file's text: a row, under a new header unless the text ends in the table."""
    ended, state = state.mask.over((ended, state))
    last_block = re.split(r"\n\s*\n", existing.rstrip())[-1]
    if last_block.startswith(HEADER[:12]) and last_block.endswith("|") and not re.search(r"\n\s*\n\Z", existing):
        lead = "" if existing.endswith("\n") else "\n"
    elif existing.strip():
        lead = f"\n\n{HEADER}"
    else:
        lead = f"{TITLE}\n{HEADER}"
    return f"{lead}| {' | '.join(_cells(ended, state))} |\n"


def _cells(ended: RunEnded, state: RunState) -> list[str]:
    assert state.started is not None
    name, asked = state.started.name, state.questions.current
    why = f"**{ended.reason}** (exit {ended.exit_code}): {_text(ended.message)}"
    if asked and asked.command:
        why += f": {_text(asked.command)}"
    steps = [f"To {what}: `{command}`." for what, command in ending(ended, state).commands]
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(state.at))
    if name != "default":
        when += f", {_text(name)}"
    return [
        when,
        why,
        _text("; ".join(filter(None, [phrases.measures(state), phrases.totals(state)]))),
        _text(_last_error(state)[-300:]) or "none",
        " ".join([_advice(for_job(ended.advice, name)), *steps]),
    ]


def _last_error(state: RunState) -> str:
    ended = state.cycle.ended if state.cycle else None
    if ended and ended.error:
        return ended.error
    return state.evidence.failing_output


def _advice(text: str) -> str:
    """loopguard's own text, whose backticks stay markup."""
    return printable(text).replace("|", "\\|")


def _text(text: str) -> str:
    escaped = re.sub(_MARKUP, r"\\\g<0>", printable(shorten(text, 600)))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
