"""A plan in the views: where it stands, and a row for each of its items."""

from collections.abc import Sequence
from typing import NamedTuple

from loopguard.core.events import Json
from loopguard.core.plan.tracking import Plan, Status, TrackedItem
from loopguard.core.state import RunState
from loopguard.core.text.words import dollars, duration, shorten
from loopguard.views.text import printable

COLUMNS = ("state", "cycles", "time", "cost", "item")
_STATES = {Status.OPEN: "open", Status.TICKED: "unverified", Status.VERIFIED: "done", Status.EVADED: "still owed"}


class Effort(NamedTuple):
    """One cycle's part in the items that it finished, or else in the one that it was given."""

    cycle: int
    seconds: float
    usd: float | None
    changes: str


class ItemRow(NamedTuple):
    """An item's cells under `COLUMNS`, and what its cycles changed. All are printable."""

    cells: tuple[str, ...]
    changes: str


def standing(state: RunState) -> str:
    """`7/12, next: TITLE`, or nothing for a run with no plan."""
    plan = state.plan
    if plan is None or not plan.entries:
        return ""
    text = f"{plan.done}/{plan.total}"
    if added := sum(not entry.is_users for entry in plan.entries if entry.item.is_required):
        text += f" ({added} added by the agent)"
    if entry := plan.stuck_on:
        is_at_work = state.ended is None and state.cycle is not None and state.cycle.ended is None
        text += f", {'now' if is_at_work else 'next'}: {shorten(state.mask.text(entry.item.title), 200)}"
    return printable(text)


def abridged(rows: Sequence[ItemRow], most: int) -> list[ItemRow]:
    """At most so many rows, in their order: first those that a cycle worked on, then those that are left."""
    ranked = sorted(range(len(rows)), key=lambda index: (not rows[index].cells[1], rows[index].cells[0] == "done"))
    return [rows[index] for index in sorted(ranked[:most])]


def as_json(plan: Plan | None) -> Json | None:
    """The JSON field `plan`."""
    if plan is None:
        return None
    return {"done": plan.done, "total": plan.total, "next": plan.stuck_on.item.title if plan.stuck_on else None}


def item_row(entry: TrackedItem, efforts: Sequence[Effort], title: str) -> ItemRow:
    """The row of one item, whose `title` is masked."""
    state = _STATES[entry.status] if entry.item.is_required else "optional"
    known = [effort.usd for effort in efforts if effort.usd is not None]
    numbers = [str(effort.cycle) for effort in efforts]
    cells = (
        state,
        ", ".join(numbers) if len(numbers) <= 3 else f"{numbers[0]}–{numbers[-1]}",
        duration(sum(effort.seconds for effort in efforts)) if efforts else "",
        dollars(sum(known)) if known else "",
        printable(shorten(title, 200) + ("" if entry.is_users else " (added by the agent)")),
    )
    return ItemRow(
        cells, shorten("; ".join(dict.fromkeys(effort.changes for effort in efforts if effort.changes)), 300)
    )
