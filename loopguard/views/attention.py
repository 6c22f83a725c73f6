"""What a person should look at: one list, which the card, the reports, the JSON and the notification all show."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loopguard.core.plan.tracked import Basis, Status
from loopguard.core.state import RunState
from loopguard.core.words import and_more, plural, shorten
from loopguard.views import blocked, branch, changes, review, tests
from loopguard.views.text import Rows, for_job, printable

# The most pressing first. Each is also the label of its entries, and is in the manual.
KINDS = ("question", "blocked", "gone", "branch", "review", "caveat", "tests", "untested", "deps", "cost", "git")

_ON_A_CARD, _LONGEST_ON_A_CARD = 3, 400  # entries of one kind; characters of one
_ITEMS_NAMED = 5

Found = Iterable[tuple[str, str]]  # kinds and texts


class Concern(NamedTuple):
    """One entry of the list. Its text is whole, and not yet printable."""

    kind: str
    text: str


def concerns(state: RunState) -> list[Concern]:
    """The list, of a state that is masked."""
    sources = (
        blocked.attention,
        _lost,
        branch.concerns,
        review.concerns,
        tests.concerns,
        _caveats,
        _untested,
        _dependencies,
        _spending,
        _locks,
    )
    return in_order(found for source in sources for found in source(state))


def in_order(found: Found) -> list[Concern]:
    """The most pressing first, and each once."""
    unique = dict.fromkeys(Concern(*each) for each in found)
    return sorted(unique, key=lambda concern: KINDS.index(concern.kind))


def by_kind(entries: Iterable[Concern], besides: str = "") -> dict[str, list[str]]:
    """The texts of each kind, but for those that the words `besides` have said already."""
    texts: dict[str, list[str]] = {}
    for kind, text in entries:
        if text not in besides:
            texts.setdefault(kind, []).append(text)
    return texts


def brief(state: RunState, besides: str) -> Rows:
    """The first few of each kind, for a card."""
    name = state.started.name if state.started else "default"
    rows = []
    for kind, texts in by_kind(concerns(state), besides).items():
        lines = [printable(shorten(text, _LONGEST_ON_A_CARD)) for text in texts[:_ON_A_CARD]]
        if len(texts) > _ON_A_CARD:
            lines.append(for_job(f"and {len(texts) - _ON_A_CARD:,} more, in `loopguard report`", name))
        rows.append((kind, lines))
    return rows


def _lost(state: RunState) -> Found:
    return [(kind, line) for kind, lines in changes.lost_rows(state) for line in lines]


def _caveats(state: RunState) -> Iterator[tuple[str, str]]:
    """The latest first."""
    for entry, (cycle, text) in reversed(state.remarks.caveats.items()):
        about = f'on "{shorten(entry.item.title, 60)}"' if entry else f"in cycle {cycle:,}"
        yield "caveat", f"the agent noted {about}: {text}"


def _dependencies(state: RunState) -> Found:
    return [("deps", f"new in {added}") for added in state.remarks.dependencies]


def _untested(state: RunState) -> Iterator[tuple[str, str]]:
    finished = state.plan.with_status(Status.FINISHED) if state.plan else []
    worked_on = (entry for entry in finished if entry.finished_in is not None)
    if entries := [entry for entry in worked_on if entry.basis not in (Basis.TESTS, Basis.PARTS)]:
        titles = [f'"{shorten(entry.item.title, 60)}"' for entry in entries[:_ITEMS_NAMED]]
        yield "untested", f"no test shows {plural(len(entries), 'item')} to work: {and_more(titles, len(entries))}"


def _spending(state: RunState) -> Iterator[tuple[str, str]]:
    stop = state.ended.message if state.ended else None
    unseen = [("unmetered", state.blind.get("price")), *(("not counted", why) for why in state.remarks.uncounted)]
    for label, why in unseen:
        if why:
            yield "cost", why if why == stop else f"{label}: {why}"
    may_be_overage = state.billing.maybe_real > state.billing.real
    if may_be_overage and state.caps.cost_is_default and state.cost_cap is not None:
        yield "cost", "the agent does not show whether its subscription is in overage, so the default cap holds"


def _locks(state: RunState) -> Found:
    locks = state.cycle.ended.locks if state.cycle and state.cycle.ended else ()
    return [("git", f"{lock} may keep git from committing. Remove it if no git command is running") for lock in locks]
