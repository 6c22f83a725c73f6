"""What the agent is told about its plan."""

from collections.abc import Iterator

from loopguard.core.plan import Plan, Status, listed
from loopguard.core.plan_items import Item
from loopguard.core.words import shorten


def for_the_agent(plan: Plan) -> Iterator[str]:
    """What is wrong with the plan or its ticks, and the next item."""
    yield f"The work is the plan in {plan.file}: {plan.done} of {plan.total} items are verified."
    if plan.fault:
        yield f"- The plan was left unreadable: {plan.fault}. Repair it first, with all of its items."
    if evaded := plan.with_status(Status.EVADED):
        yield f"- Still owed: {listed(evaded)}. Put each back as the user wrote it, and do it."
    if ticked := plan.with_status(Status.TICKED):
        named = listed(ticked, with_reason=False)
        if plan.is_suite_broken:
            yield f"- Ticked on a broken check, so not counted yet: {named}. Mend the check first."
        elif not plan.fault:
            yield (
                f"- Ticked with no change besides the plan, so not counted: {named}. Each needs a cycle of its own: "
                "do its work, or add a test that shows it to be done."
            )
    if plan.next:
        yield from _described(plan.next.item)
        yield (
            "Do this item, keep the check passing, mark the item as finished in the plan, and then stop: the next "
            "cycle takes the next item. Go on only if this item changes no file, or leaves the check failing as tests "
            "that are written first do. You may append notes and add items, but do not reword or remove one."
        )
    elif plan.is_complete:
        yield "What is left is to make the check pass."


def _described(item: Item) -> Iterator[str]:
    place = f" (under: {shorten(item.section, 200)})" if item.section else ""
    yield f"Next item{place}: {shorten(item.title, 1000)}"
    if item.criteria:
        yield "Its criteria:"
        yield from (f"- {shorten(criterion, 500)}" for criterion in item.criteria[:30])
    if item.details:
        yield item.details[:1500]
