"""What is sent to a phone: a question with its buttons, and a run's end. Every text in it is masked."""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from loopguard.core.events import Asked, Replied
from loopguard.core.progress.evidence import ABOUT_FINISHED_WORK
from loopguard.core.state import RunState
from loopguard.core.words import cut_to_bytes, duration, shorten
from loopguard.views import attention, changes, phrases
from loopguard.views.text import printable, printable_lines

LOW, DEFAULT, HIGH = 2, 3, 4  # ntfy's priorities
_BUTTONS_IN_ONE = 3  # ntfy refuses a fourth
_LONGEST_REASON, _SHORTEST_REASON, _LONGEST_OPTION = 600, 200, 200  # in bytes
_ROUTINE, _NEWS = 0.5, 0.2  # for `spares`: routine leaves room for bad news, and that for questions
_ABRIDGED = r"… \(sha256 \w+\)"  # how the gate ends a tool's long argument
_TOO_LONG = "The command is cut short here, so no button approves it. See `loopguard status --json`."
_STILL_OPEN = "The question's buttons still work: `loopguard resume`, with the same `ask_via`, takes the reply up."


class Button(NamedTuple):
    """Pressing it sends `reply` to the topic."""

    label: str
    reply: str


class Notification(NamedTuple):
    title: str
    text: str
    priority: int = DEFAULT
    buttons: tuple[Button, ...] = ()
    spares: float = 0  # it is not sent once only this share of the day's messages is left


def question(
    state: RunState, token: str, wait: float | None, arrives_whole: Callable[[Notification], bool]
) -> list[Notification]:
    """The run's open question. Options beyond the buttons of one message follow in further messages."""
    asked = state.mask.over(state.questions.current)
    assert asked is not None
    reason, command = printable(asked.text), "\n".join(printable_lines(asked.command or ""))
    limit = "" if wait is None else f" With no reply in {duration(wait)} the run stops."
    how = f'To reply in words, send "{token} YOUR ANSWER" to this topic.{limit}'
    title, priority = _title(state, f"needs you ({printable(asked.kind)})"), HIGH
    if asked.cause in ABOUT_FINISHED_WORK:  # no work waits for the reply, so it is worth nobody's sleep
        title, priority = _title(state, "is finished, with a question"), LOW
    approve, deny = Button("Approve", f"{token} approve"), Button("Deny", f"{token} deny")
    (options, buttons), *more = _option_groups(asked, token) or [("", (approve, deny))]

    def versions() -> Iterator[Notification]:
        """Ever shorter. The reason gives way first, since only a whole command may be approved."""
        if not re.search(_ABRIDGED, command):
            for room in (_LONGEST_REASON, _SHORTEST_REASON):
                yield Notification(title, _joined(cut_to_bytes(reason, room), command, options, how), priority, buttons)
        warning = phrases.for_this_job(_TOO_LONG, state) if command else ""
        safe = tuple(button for button in buttons if not (command and button == approve))
        for room in range(_LONGEST_REASON, 0, -50):
            why, *rest = (cut_to_bytes(part, room) for part in (reason, command, options))
            yield Notification(title, _joined(why, warning, *rest, how), priority, safe)

    *longer, shortest = versions()
    first = next(filter(arrives_whole, longer), shortest)
    return [first, *(Notification(f"{title}: more options", text, LOW, buttons) for text, buttons in more)]


def receipt(state: RunState, replied: Replied) -> Notification:
    """Says that a reply was taken, from wherever it came."""
    text = _paragraph(phrases.reply(state.mask.over(replied)))
    return Notification(_title(state, "goes on"), text, LOW, spares=_ROUTINE)


def going_on(state: RunState, message: str, advice: str) -> Notification:
    """An item or a call was put off. Its buttons come once the run has done all else."""
    text = _joined(_paragraph(message), _paragraph(phrases.for_this_job(advice, state)))
    return Notification(_title(state, "goes on with other work"), text, LOW, spares=_NEWS)


def ending(state: RunState) -> Notification:
    """Why the run has ended, what needs a look, what it used, and the next step."""
    state = state.mask.over(state)
    ended, asked = state.ended, state.questions.current
    assert ended is not None
    kinds = attention.by_kind(attention.concerns(state), besides=ended.message)
    looks = (f"{kind}: {shorten('; '.join(texts), _LONGEST_REASON)}" for kind, texts in kinds.items())
    shares = (_paragraph(line, _LONGEST_REASON // len(kinds)) for line in looks)  # no kind crowds out another
    rest = [
        phrases.totals(state) if state.cycle else "",
        phrases.for_this_job(ended.advice, state),
        *(f"To {what}: {command}" for what, command in changes.lost_commands(state)),
        phrases.for_this_job(_STILL_OPEN, state) if state.questions.token_digests else "",
    ]
    text = _joined(_paragraph(ended.message), "\n".join(shares), *map(_paragraph, rest))
    outcome = "is done" if ended.reason == "done" else f"stopped: {ended.reason}"
    priority = LOW if asked and asked.cause in ABOUT_FINISHED_WORK else DEFAULT
    spares = _NEWS if ended.exit_code else _ROUTINE
    return Notification(_title(state, f"{outcome} (exit {ended.exit_code})"), text, priority, spares=spares)


def _option_groups(asked: Asked, token: str) -> list[tuple[str, tuple[Button, ...]]]:
    numbered = list(enumerate(phrases.numbered_options(asked), 1))
    groups = []
    for start in range(0, len(numbered), _BUTTONS_IN_ONE):
        group = numbered[start : start + _BUTTONS_IN_ONE]
        text = "\n".join(cut_to_bytes(line, _LONGEST_OPTION) for _, line in group)
        groups.append((text, tuple(Button(shorten(line, 30), f"{token} {number}") for number, line in group)))
    return groups


def _title(state: RunState, news: str) -> str:
    assert state.started is not None
    job = os.path.basename(state.started.folder)
    if state.started.name != "default":
        job += f" ({state.started.name})"
    return f"loopguard: {shorten(printable(state.mask.text(job)), 80)} {news}"


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs)).strip()


def _paragraph(text: str, most_bytes: int = _LONGEST_REASON) -> str:
    return cut_to_bytes(printable(text), most_bytes)
