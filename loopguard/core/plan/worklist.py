"""A plan's required items by status, and the choice of the next.

Every view folds a whole run, so a change to one item must not cost a pass over all the others.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from loopguard.core.plan.items import Item
from loopguard.core.plan.tracked import Status, TrackedItem

_Rank = tuple[bool, float, int]  # whether the reviewer has no finding on it, its priority and its place


class Filed(NamedTuple):
    """How an item stood when it was last filed."""

    item: Item
    status: Status
    rank: _Rank | None  # None if it needs no work


class Worklist:
    """Holds the same entries for life. Whoever changes one must `file` it again."""

    def __init__(self, entries: list[TrackedItem]) -> None:
        self.filed: dict[TrackedItem, Filed] = {}
        self._entries = list(entries)
        self._places = {entry: place for place, entry in enumerate(entries)}
        self._by_status: dict[Status, set[int]] = {status: set() for status in Status}
        self._queue: list[_Rank] = []  # sorted
        self._ids_queued: Counter[str] = Counter()
        self._parts_queued: Counter[str] = Counter()  # by section
        self._parts_unfinished: Counter[str] = Counter()
        for entry in entries:
            self.file(entry)

    def file(self, entry: TrackedItem) -> None:
        place = self._places[entry]
        if (before := self.filed.get(entry)) and before.item.is_required:
            self._count(before, -1)
            self._by_status[before.status].remove(place)
            if before.rank:
                del self._queue[bisect_left(self._queue, before.rank)]
        rank = (entry.review.open_finding is None, entry.item.priority, place) if entry.needs_work else None
        now = self.filed[entry] = Filed(entry.item, entry.status, rank)
        if now.item.is_required:
            self._count(now, 1)
            self._by_status[now.status].add(place)
            if rank:
                insort(self._queue, rank)

    def with_status(self, *statuses: Status) -> list[TrackedItem]:
        places = chain.from_iterable(self._by_status[status] for status in statuses)
        return [self._entries[place] for place in sorted(places)]

    def count(self, status: Status) -> int:
        return len(self._by_status[status])

    def has_unfinished_parts(self, group: Item) -> bool:
        return self._parts_unfinished[group.title] > 0

    def choose(self, *, returning_waits: bool) -> TrackedItem | None:
        """What was sent back comes first, then what depends on nothing that is left, and a group after its parts.

        With `returning_waits`, an item that was set aside is taken only if there is no other.
        """
        ready = filter(self._is_ready, self._parts())
        candidates: Iterator[TrackedItem] = chain(ready, self._parts())
        if returning_waits and any(entry.parked is None for entry in self._parts()):
            candidates = (entry for entry in candidates if entry.parked is None)
        return next(chain(candidates, (self._entries[place] for *_, place in self._queue)), None)

    def _parts(self) -> Iterator[TrackedItem]:
        """The queue, without the groups whose parts are in it."""
        entries = (self._entries[place] for *_, place in self._queue)
        return (entry for entry in entries if not (entry.item.is_group and self._parts_queued[entry.item.title]))

    def _is_ready(self, entry: TrackedItem) -> bool:
        return entry.review.open_finding is not None or not any(self._ids_queued[id_] for id_ in entry.item.depends_on)

    def _count(self, filed: Filed, step: int) -> None:
        if filed.status not in (Status.FINISHED, Status.SKIPPED):
            self._parts_unfinished[filed.item.section] += step
        if filed.rank:
            self._ids_queued[filed.item.id] += step
            self._parts_queued[filed.item.section] += step
