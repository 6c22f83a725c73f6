"""What a person should look at: one list, which the card, the reports, the JSON and the notification all show."""

import re
from collections.abc import Iterable

from loopguard.core.events import BranchLeft
from loopguard.core.plan.tracked import Basis, Status
from loopguard.core.plan.tracking import listed
from loopguard.core.state import RunState
from loopguard.core.words import first_few, plural, shorten
from loopguard.views import changes, phrases

# The most pressing first. Each is also the label of its entries, and is in the manual.
KINDS = ("question", "blocked", "gone", "branch", "review", "caveat", "tests", "untested", "deps", "cost", "git")

Found = Iterable[tuple[str, str]]  # kinds and texts


def concerns(state: RunState) -> list[tuple[str, str]]:
    """Each entry's kind and text, of a state that is masked. A text is whole, and not yet printable."""
    sources = (_questions, _blocked, _files, _reviews, _tests, _caveats, _untested, _spending)
    return [found for source in sources for found in source(state)]


def by_kind(found: Found, besides: str = "") -> dict[str, list[str]]:
    """The most pressing kind first, and each text once, unless the words `besides` have said it already."""
    texts: dict[str, list[str]] = {kind: [] for kind in KINDS}
    for kind, text in dict.fromkeys(found):
        if text not in besides:
            texts[kind].append(text)
    return {kind: texts[kind] for kind in KINDS if texts[kind]}


def _questions(state: RunState) -> Found:
    for asked in state.questions.unanswered:
        yield "question", "\n".join(phrases.deferred_question(asked, state)) if asked.number else asked.text
    for words in state.questions.unheard if state.ended and state.ended.reason == "done" else ():
        yield "question", f"no cycle was left to act on your word: {words}"


def _blocked(state: RunState) -> Found:
    aside = state.plan.set_aside_items if state.plan else []
    for entry in aside:
        if entry.held_by and entry.held_by is entry.parked:
            parked = entry.held_by.parked
            stuck = f"is stuck: {shorten(parked.text, 200)}"
            why = {"skip": "is skipped", "question": "waits for a reply", "stuck": stuck}[parked.cause]
            if others := [other for other in aside if other.held_by is entry.parked and other is not entry]:
                why += f". With it {plural(len(others), 'item')}: {listed(others)}"
            yield "blocked", f"{entry.item.quoted(100)} {why}"
    for each in state.parking.dropped:
        if each in state.parking.items and each.work and each.work.kept:
            yield "blocked", f"{each.item.quoted(100)} has left the plan. Its unfinished work is in {each.work.kept}"
    for entry in state.parking.left_behind:
        yield "blocked", f"{entry.item.quoted(100)} has left the plan. Its unfinished work stays in the folder"
    for item in state.plan.items if state.plan else ():
        if not item.is_required and re.match(r"~~[^~]*~~[\s>=-]*\w", item.text):
            yield "blocked", f"{item.quoted(100)} is struck out. If the rest of it is work, give that a box of its own"


def _files(state: RunState) -> Found:
    yield from (("gone", text) for text in changes.lost_files(state))
    left = state.branch or BranchLeft(is_ahead=False)
    for text in filter(None, [left.restored, *left.in_checkout, *left.not_merged, left.moved_on]):
        yield "branch", phrases.for_this_job(text, state)
    if files := state.parking.conflicts:
        yield "caveat", f"work that was set aside came back with conflict markers, in {first_few(files)}. Read those"
    for work in (each.work for each in state.parking.items if each.work and each.work.unclear):
        text = f"{first_few(work.unclear)} changed around a crash, and went with an item that was set aside"
        yield "gone", f"{text}. If one was yours, it is in {work.kept}"
    yield from (("deps", f"new in {added}") for added in state.dependencies)
    for lock in state.cycle.ended.locks if state.cycle and state.cycle.ended else ():
        yield "git", f"{lock} may keep git from committing. Remove it if no git command is running"


def _reviews(state: RunState) -> Found:
    """The findings that are still open, those that were put right, and the changed tests that it let pass."""
    entries = state.plan.entries if state.plan else []
    records = [("the work", state.reviews.task), *((entry.item.quoted(60), entry.review) for entry in entries)]
    for work, record in sorted(records, key=lambda pair: pair[1].is_accepted):
        if record.open_finding is not None:
            yield "review", f"{work} was sent back: {record.open_finding}"
        elif record.findings:
            yield "review", f"{work} was accepted, after these findings: {' — '.join(record.findings)}"
    if asked := state.reviews.accepted_question:
        lines = asked.text.partition("\n\n")[0].splitlines()  # without the diff
        yield "tests", f"{'; '.join(lines)}. The reviewer accepted that: {state.reviews.task.acceptance}"


def _tests(state: RunState) -> Found:
    tests = state.tests
    if tests is None:
        return
    if tests.changed:
        accepted = ", which was accepted" if tests.accepted else ""
        yield "tests", f"your tests were changed{accepted}: {first_few(tests.changed, tests.changed_count)}"
    if tests.gone:
        names = first_few(tests.gone, tests.gone_count)
        yield "tests", f"renamed, skipped or gone, {plural(tests.gone_count, 'test')} of yours: {names}"
    if tests.unprotected:
        files = first_few(tests.unprotected)
        yield "tests", f"tests inside the code are not protected, and these files with such tests changed: {files}"
    if tests.no_names:
        yield "tests", tests.no_names


def _caveats(state: RunState) -> Found:
    """The latest first."""
    for entry, (cycle, notes) in reversed(state.caveats.items()):
        about = f"on {entry.item.quoted(60)}" if entry else f"in cycle {cycle:,}"
        yield "caveat", f"the agent noted {about}: {notes}"


def _untested(state: RunState) -> Found:
    finished = state.plan.with_status(Status.FINISHED) if state.plan else []
    if entries := [entry for entry in finished if entry.has_lost_tests and not entry.tests]:
        titles = first_few([entry.item.quoted(60) for entry in entries], most=5)
        yield "untested", f"tests that verified {plural(len(entries), 'item')} are renamed, skipped or gone: {titles}"
    worked_on = (entry for entry in finished if entry.finished_in is not None and not entry.has_lost_tests)
    if entries := [entry for entry in worked_on if entry.basis not in (Basis.TESTS, Basis.PARTS)]:
        titles = first_few([entry.item.quoted(60) for entry in entries], most=5)
        yield "untested", f"no test shows {plural(len(entries), 'item')} to work: {titles}"


def _spending(state: RunState) -> Found:
    stop = state.ended.message if state.ended else None
    unseen = [("unmetered", state.blind.get("price")), *(("not counted", why) for why in state.uncounted)]
    for label, why in unseen:
        if why:
            yield "cost", why if why == stop else f"{label}: {why}"
    may_be_overage = state.billing.maybe_real > state.billing.real
    if may_be_overage and state.caps.cost_is_default and state.cost_cap is not None:
        yield "cost", "the agent does not show whether its subscription is in overage, so the default cap holds"
