"""What the reviewer said: for the list of what needs a look, and as JSON."""

from collections.abc import Iterator

from loopguard.core.events import Json
from loopguard.core.plan.tracked import ReviewRecord
from loopguard.core.state import RunState
from loopguard.core.words import shorten


def concerns(state: RunState) -> Iterator[tuple[str, str]]:
    """The findings that are still open, those that were put right, and the changed tests that it let pass."""
    records = sorted(_records(state), key=lambda pair: pair[1].is_accepted)
    for title, record in records:
        work = f'"{shorten(title, 60)}"' if title else "the work"
        if record.open_finding is not None:
            yield "review", f"{work} was sent back: {record.open_finding}"
        elif record.findings:
            yield "review", f"{work} was accepted, after these findings: {' — '.join(record.findings)}"
    if asked := state.reviews.accepted_question:
        lines = asked.text.partition("\n\n")[0].splitlines()  # without the diff
        yield "tests", f"{'; '.join(lines)}. The reviewer accepted that: {state.reviews.task.acceptance}"


def as_json(state: RunState) -> Json | None:
    """The latest verdict, and how many of each there were."""
    reviews = state.reviews
    if not reviews.is_on:
        return None
    latest = reviews.latest
    return {
        "verdict": latest.outcome if latest and not reviews.failures else None,
        "notes": latest.notes if latest else None,
        "items": list(latest.items) if latest else [],
        "accepted": reviews.accepted,
        "sent_back": reviews.sent_back,
        "usd": round(reviews.usd, 6),
    }


def _records(state: RunState) -> list[tuple[str, ReviewRecord]]:
    entries = state.plan.entries if state.plan else []
    return [("", state.reviews.task), *((entry.item.title, entry.review) for entry in entries)]
