"""The messages of the commits that loopguard makes: named after the work, with its evidence in the body."""

from textwrap import fill

from loopguard.core.changes import first_few
from loopguard.core.cycle import Cycle
from loopguard.core.state import RunState
from loopguard.core.text.words import plural, quantity, shorten
from loopguard.views.text import printable

_WIDTH = 72


def cycle_message(state: RunState, files: list[str]) -> str:
    """For the latest cycle's work. Only an item that its check has credited gives a commit its name."""
    state, cycle = state.mask.over((state, state.cycle))
    assert cycle is not None
    items = (
        [entry.item.title for entry in state.plan.entries if entry.finished_in == cycle.number] if state.plan else []
    )
    said = _deliverable(cycle)
    subject = "; ".join(items) or f"Change {first_few(files)}"
    if said and not items:
        subject, said = (f"Unfinished: {said}" if state.plan else said), ""
    return message(subject, said, _evidence(cycle))


def later_message(state: RunState, files: list[str]) -> str:
    """For what changed after a cycle's own commit."""
    if parked := state.mask.over(state.parking.taken_out):
        return message(f"Set aside: {parked.item.title}", "Its unfinished work is taken out.", parked.parked.text)
    if state.cycle and state.cycle.was_reverted:
        return message(f"Undo the change to {first_few(files)}", "It made the result of the check worse.")
    return message(f"Change {first_few(files)}")


def squash_message(state: RunState, subjects: list[str], branch: str) -> str:
    """For all of a branch's commits as one. `subjects` are theirs, oldest first."""
    state = state.mask.over(state)
    if len(subjects) == 1:
        return message(subjects[0])
    if state.plan:
        subject = f"Finish {plural(state.plan.done, 'item')} of {state.plan.file}"
    else:
        subject = (state.cycle and _deliverable(state.cycle)) or f"Take in the work of {branch}"
    return message(subject) + "\n\n" + "\n".join(f"- {printable(each)}" for each in dict.fromkeys(subjects))


def message(subject: str, *paragraphs: str) -> str:
    """A subject that is too long for one line is cut, and stands whole in the body."""
    subject = " ".join(subject.split())
    body = [subject if len(subject) > _WIDTH else "", *paragraphs]
    filled = (fill(printable(shorten(text, 2000)), _WIDTH, break_long_words=False) for text in body if text)
    return "\n\n".join([printable(shorten(subject.removesuffix("."), _WIDTH)), *filled])


def _deliverable(cycle: Cycle) -> str:
    """What the agent says that it made. With another status, that field holds a question or an excuse."""
    result = cycle.ended.result if cycle.ended and cycle.status in ("done", "continue") else None
    return str(result.get("deliverable") or "").strip() if result else ""


def _evidence(cycle: Cycle) -> str:
    checked, facts = cycle.checked, []
    if cycle.ended and cycle.failed:
        facts.append(f"The cycle failed ({cycle.outcome}).")
    if checked is None:
        return " ".join([*facts, "Not checked."])
    if checked.done is not None:
        facts.append("The check passes." if checked.done else "The check fails.")
    if checked.objection:
        facts.append(f"It does not count: {checked.objection}.")
    if checked.tests_run:
        facts.append(f"{plural(checked.tests_run, 'test')} ran, and {checked.tests_failed or 'none'} failed.")
    if checked.measure is not None and checked.unit != "tests":
        facts.append(f"The measure is {quantity(checked.measure, checked.unit)}.")
    return " ".join(facts)
