"""What a run learns on its way that changes no verdict, and that a person should still hear of at its end."""

from typing import NamedTuple

from loopguard.core.cycle import Cycle
from loopguard.core.plan.tracked import TrackedItem
from loopguard.core.text.words import as_text

_MOST_REASONS = 10


class Caveat(NamedTuple):
    """The `notes` of an agent's result."""

    cycle: int
    text: str


class Remarks:
    def __init__(self) -> None:
        self.caveats: dict[TrackedItem | None, Caveat] = {}  # the latest on each item; None stands for the whole task
        self.uncounted: list[str] = []  # why some spending was not seen
        self.dependencies: tuple[str, ...] = ()  # as in `DependenciesAdded`

    def take_notes(self, cycle: Cycle, item: TrackedItem | None) -> None:
        """Those of a question are part of it, and those of a reviewer are its findings."""
        notes = cycle.ended.result.get("notes") if cycle.ended and cycle.ended.result else None
        text = "\n".join(map(as_text, notes if isinstance(notes, list) else [notes or ""])).strip()
        if text and cycle.status != "need_input" and not cycle.is_review:
            self.caveats.pop(item, None)
            self.caveats[item] = Caveat(cycle.number, text)

    def note_uncounted(self, why: str) -> None:
        if why not in self.uncounted and len(self.uncounted) < _MOST_REASONS:
            self.uncounted.append(why)
