"""An item that is set aside, and the items that must wait with it."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopguard.core.events import Parked, WorkTakenOut
from loopguard.core.plan.items import Item, find_again


@dataclass(eq=False)
class ParkedItem:
    """From when an item is set aside until its work is back in the folder."""

    parked: Parked
    work: WorkTakenOut | None = None  # None until the folder has been cleared of it
    is_returning: bool = False  # it may be handed out again

    @property
    def id(self) -> str:
        return self.parked.id

    @property
    def item(self) -> Item:
        return Item.from_json(self.parked.item)

    @property
    def is_skipped(self) -> bool:
        return self.parked.cause == "skip" and not self.is_returning

    def index_in(self, items: Sequence[Item]) -> int | None:
        """Where it is among these. Only its own section counts, since plans repeat texts such as "Write tests"."""
        item = self.item
        near = [index for index, other in enumerate(items) if other.section == item.section]
        found = find_again([item], [items[index] for index in near])
        return near[found[0]] if found else None


def held_with(index: int, items: Sequence[Item], *, is_skipped: bool) -> set[int]:
    """An item, its parts, and all that depends on one of them. A group waits for a part, unless that is skipped."""
    held: set[int] = set()
    waiting = [(index, True)]
    while waiting:
        at, with_parts = waiting.pop()
        if at in held:
            continue
        held.add(at)
        item = items[at]
        for other_at, other in enumerate(items):
            is_part = with_parts and item.is_group and other.section == item.title
            if is_part or (item.id and item.id in other.depends_on):
                waiting.append((other_at, True))
            elif other.is_group and other.title == item.section and not is_skipped:
                waiting.append((other_at, False))
    return held
