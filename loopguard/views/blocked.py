"""Parked items and deferred questions: in what needs a look, in the JSON, and as news while the run goes on."""

from collections.abc import Iterator

from loopguard.core.events import Asked, Json, Parked
from loopguard.core.plan.items import Item
from loopguard.core.plan.tracked import Status
from loopguard.core.plan.tracking import listed
from loopguard.core.state import RunState
from loopguard.core.words import first_few, plural, shorten
from loopguard.views import phrases
from loopguard.views.text import Rows, excerpt, printable, printable_lines


def attention(state: RunState) -> Iterator[tuple[str, str]]:
    for text in [*(asked.text for asked in state.questions.open), *deferred(state)]:
        yield "question", text
    for each in as_json(state):
        if each["cause"] != "waiting":
            yield "blocked", _in_words(each, state)
    if files := state.parking.conflicts:
        yield "caveat", f"work that was set aside came back with conflict markers, in {first_few(files)}. Read those"


def deferred(state: RunState) -> list[str]:
    """Each deferred question whole, with the way to reply."""
    return [_whole(asked, state) for asked in state.questions.deferred.values()]


def question_rows(state: RunState) -> Rows:
    """Every deferred question for a card, with all of what an approval would let through."""
    rows = []
    for asked in state.questions.deferred.values():
        lines = printable_lines(_subject(asked, state) + asked.text)
        lines += excerpt(asked.command, lines=30) if asked.command else []
        reply = printable(phrases.for_this_job(how_to_reply(asked), state))
        rows.append((f"question {asked.number}", [*lines, *phrases.numbered_options(asked), reply]))
    return rows


def how_to_reply(asked: Asked) -> str:
    if asked.cause == "call":
        return f"`loopguard approve --to {asked.number}` or `loopguard deny --to {asked.number} [TEXT]`"
    return f"`loopguard answer --to {asked.number} TEXT`"


def as_json(state: RunState) -> list[Json]:
    """The items that are set aside, in the plan's order."""
    found = []
    for entry in state.plan.entries if state.plan else []:
        if (held := entry.held_by) and entry.status in (Status.PARKED, Status.SKIPPED) and entry.item.is_required:
            if held is entry.parked:
                details = {"cause": held.parked.cause, "text": held.parked.text, "kept": held.work and held.work.kept}
            else:
                details = {"cause": "waiting", "text": held.item.title, "kept": None}
            found.append({"item": entry.item.title, **details})
    return found


def news(event: Parked | Asked) -> tuple[str, str]:
    """What has just been put off, and what a person can do about it."""
    if isinstance(event, Asked):
        return f"a call was refused for now: {event.command} ({event.text})", f"Reply with {how_to_reply(event)}."
    title = f'"{shorten(Item.from_json(event.item).title, 200)}"'
    if event.cause == "skip":
        return f"{title} is skipped", ""
    if event.cause == "question":
        advice = f"Reply with `loopguard answer --to {event.questions[-1]} TEXT`."
        return f"{title} is set aside until this is answered: {event.text}", advice
    return f"{title} is set aside: {event.text}", "`loopguard skip` leaves it out. The job's next run tries it again."


def _whole(asked: Asked, state: RunState) -> str:
    parts = [_subject(asked, state) + asked.text, asked.command, *phrases.numbered_options(asked)]
    return "\n".join([*filter(None, parts), f"Reply with {phrases.for_this_job(how_to_reply(asked), state)}"])


def _subject(asked: Asked, state: RunState) -> str:
    waiting = (each for each in state.parking.items if asked.number in each.parked.questions)
    return next((f'"{shorten(each.item.title, 80)}": ' for each in waiting), "")


def _in_words(each: Json, state: RunState) -> str:
    assert state.plan is not None
    why = {"skip": "is skipped", "question": "waits for a reply"}.get(each["cause"])
    parts = [f'"{shorten(each["item"], 100)}" {why or "is stuck: " + shorten(each["text"], 200)}']
    held = [entry for entry in state.plan.entries if entry.held_by and entry.held_by is not entry.parked]
    if others := [entry for entry in held if entry.held_by and entry.held_by.item.title == each["item"]]:
        parts.append(f"With it {plural(len(others), 'item')}: {listed(others, with_reason=False)}")
    return ". ".join(parts)
