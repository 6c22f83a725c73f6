"""The items that a run owes, and which of their ticks the evidence supports.

The plan's file is the agent's to edit, so what is owed is kept here. Each `PlanRead` says how the file stands, and each
check may verify the ticks in it.
"""

from collections import Counter
from enum import Enum
from typing import NamedTuple

from loopguard.core.events import Asked, Checked, Json, PlanRead
from loopguard.core.plan.items import Item, find_again, weakening
from loopguard.core.text.words import plural, shorten

CAUSE = "plan_items"
_GAINS_FROM_ADDED_ITEMS = 5  # between two of the user's own: room to split an item, and none to feign work for ever
_ITEMS_NAMED = 5


class Status(Enum):
    """Where an item stands."""

    OPEN = "open"
    TICKED = "ticked"  # and not yet supported by a check
    VERIFIED = "verified"
    EVADED = "evaded"  # deleted, reworded, demoted or cancelled while it was owed


class TrackedItem:
    """An item as it was first written, and what has become of it."""

    def __init__(self, item: Item, *, is_users: bool) -> None:
        self.item = item
        self.is_users = is_users
        self.present: Item | None = item
        self.is_verified = is_users and item.is_ticked
        self.was_ever_open = not item.is_ticked
        self.verified_in: int | None = None  # the cycle
        self.has_work: bool | None = None  # whether a change stands behind its tick; None until a check sees the tick

    def to_json(self) -> Json:
        """What the job's next run must know of it."""
        flags = {"is_users": self.is_users, "is_verified": self.is_verified, "has_work": self.has_work}
        return {"item": self.item.to_json(), "present": self.present and self.present.to_json(), **flags}

    @classmethod
    def from_json(cls, stored: Json) -> "TrackedItem":
        """The reverse of `to_json`."""
        entry = cls(Item.from_json(stored["item"]), is_users=stored["is_users"])
        entry.present = Item.from_json(stored["present"]) if stored["present"] else None
        entry.is_verified, entry.has_work = stored["is_verified"], stored["has_work"]
        return entry

    @property
    def evasion(self) -> str | None:
        """How the file now asks for less than the item did."""
        if self.present is None:
            return "deleted or reworded"
        return None if self.present == self.item else weakening(self.item, self.present)

    @property
    def status(self) -> Status:
        """Where it stands."""
        if self.is_verified:
            return Status.VERIFIED
        if self.evasion:
            return Status.EVADED
        return Status.TICKED if self.present and self.present.is_ticked else Status.OPEN

    @property
    def needs_work(self) -> bool:
        """Whether it is open, or was ticked with no change."""
        status = self.status
        return status is Status.OPEN or (status is Status.TICKED and not self.has_work)


class Standing(NamedTuple):
    """How badly a check fails."""

    passes: bool
    tests_failed: int | None
    problems: float | None
    load_failed: bool

    @classmethod
    def of(cls, checked: Checked) -> "Standing":
        """A run with no `done` command has nothing to fail."""
        problems = checked.measure if checked.unit == "problems" else None
        return cls(checked.done is not False, checked.tests_failed, problems, checked.load_failed)

    def is_no_worse_than(self, baseline: "Standing") -> bool:
        """A count that the baseline had and this check lacks is worse."""
        if self.passes or baseline.passes:
            return self.passes
        if baseline.load_failed:
            return True
        counts = ((self.tests_failed, baseline.tests_failed), (self.problems, baseline.problems))
        return not self.load_failed and all(then is None or (now is not None and now <= then) for now, then in counts)


class Plan:
    """One plan file over a run."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.items: list[Item] = []  # as the file last had them
        self.entries: list[TrackedItem] = []
        self.fault: str | None = None  # why the file cannot be read now
        self.may_have_agents_edits = False  # a cycle has had the file since it was last read
        self.score = 0  # the measure: verified items, of which those that the agent added count only so far
        self.is_suite_broken = False
        self.next: TrackedItem | None = None
        self._given: TrackedItem | None = None  # the next item, as the latest cycle was told
        self._by_status: dict[Status, list[TrackedItem]] = {status: [] for status in Status}
        self._baseline: Standing | None = None
        self._has_unclaimed_work = False  # something besides the plan has changed, and no tick has followed
        self._had_unclaimed_work = False  # before the latest check
        self._credited: list[TrackedItem] = []  # the ticks that the latest check found work for
        self._checks_with_idle_ticks = 0
        self._gains_from_added_items = 0

    # How it stands.

    def with_status(self, status: Status) -> list[TrackedItem]:
        """The required items that stand so."""
        return self._by_status[status]

    @property
    def done(self) -> int:
        """The required items that are verified."""
        return len(self._by_status[Status.VERIFIED])

    @property
    def total(self) -> int:
        """The required items."""
        return sum(map(len, self._by_status.values()))

    @property
    def is_complete(self) -> bool:
        """Whether every required item is verified."""
        return self.fault is None and self.done == self.total

    @property
    def stuck_on(self) -> TrackedItem | None:
        """The item that stands between the run and its end."""
        return self.next or next(iter(self._unsupported()), None)

    @property
    def doubt(self) -> Asked | None:
        """The question for a person, once no item is left that work could finish."""
        evaded, ticked = self._by_status[Status.EVADED], self._by_status[Status.TICKED]
        if self.fault or self._by_status[Status.OPEN] or not (evaded or ticked):
            return None
        # A last item may rightly change no file. An agent that has finished nothing gets no such benefit.
        if ticked and not (self._has_finished_an_item and self._checks_with_idle_ticks > 1):
            return None
        named = listed(self._unsupported())
        return Asked("decision", f"all that is left of {self.file} cannot count as finished: {named}", CAUSE)

    # What changes it.

    def splice_to(self, items: list[Item], *, by_user: bool) -> PlanRead:
        """The event that makes these the file's items. It holds only the stretch that differs."""
        old, start, same_end = self.items, 0, 0
        while start < min(len(old), len(items)) and old[start] == items[start]:
            start += 1
        while same_end < min(len(old), len(items)) - start and old[-1 - same_end] == items[-1 - same_end]:
            same_end += 1
        added = tuple(item.to_json() for item in items[start : len(items) - same_end])
        return PlanRead(by_user, start, len(old) - same_end - start, added)

    def begin_cycle(self) -> None:
        """The file is the agent's now."""
        self.may_have_agents_edits, self._given = True, self.next

    def read(self, read: PlanRead) -> None:
        """Take in the file as it stands now."""
        is_repair = self.fault is not None  # the agent's edits are in the file too, and cannot be told from the user's
        self.may_have_agents_edits, self.fault = False, read.fault
        if not (read.removed or read.added):
            return
        self.items[read.start : read.start + read.removed] = map(Item.from_json, read.added)
        # The user's items are looked for first, so that no item of the agent's takes the place of one.
        known = sorted(self.entries, key=lambda entry: not entry.is_users)
        found = find_again([entry.item for entry in known], self.items)
        take_edit = self._take_users_edit if read.by_user and not is_repair else self._take_agents_edit
        gone = {
            entry
            for index, entry in enumerate(known)
            if not take_edit(entry, self.items[found[index]] if index in found else None)
        }
        by_position = {position: known[index] for index, position in found.items()}
        missing = [entry for entry in self.entries if entry.present is None and entry not in gone]
        in_file = (
            by_position.get(at) or TrackedItem(item, is_users=read.by_user) for at, item in enumerate(self.items)
        )
        self.entries = [*missing, *in_file]
        self._sort()
        if read.by_user:
            self.score = self.done

    def check(self, checked: Checked, cycle: int) -> None:
        """Verify the ticks that a check supports."""
        standing = Standing.of(checked)
        self._baseline = self._baseline or standing
        self._had_unclaimed_work = self._has_unclaimed_work
        self._has_unclaimed_work |= checked.worked
        self.is_suite_broken = bool(checked.killed) or not standing.is_no_worse_than(self._baseline)
        self._credited = [] if self.fault else self._credit_work()
        if self.fault or self.is_suite_broken or not self._by_status[Status.TICKED]:
            self._checks_with_idle_ticks = 0
        elif supported := self._supported_ticks():
            self._checks_with_idle_ticks = 0
            self._verify(supported, cycle)
        else:
            self._checks_with_idle_ticks += 1
        self._sort()

    def forget_last_cycle(self) -> None:
        """Its files were put back, so its work supports no tick."""
        self._has_unclaimed_work, self.is_suite_broken = self._had_unclaimed_work, False
        for entry in self._credited:
            self.score -= entry.is_verified
            entry.is_verified = entry.has_work = False
        self._sort()

    def accept(self) -> None:
        """A person agreed to the plan as the file has it."""
        for entry in self._unsupported():
            entry.is_verified = bool(entry.present and entry.present.is_ticked)
            if entry.present:
                entry.item = entry.present
        self.entries = [entry for entry in self.entries if entry.present or entry.is_verified]
        self._sort()
        self.score = self.done

    def to_json(self) -> Json:
        """What the job's next run must know, or a tick that this run refused would pass there for the user's."""
        entries = [entry.to_json() for entry in self.entries]
        flags = {"is_agents": self.may_have_agents_edits, "fault": self.fault, "has_work": self._has_unclaimed_work}
        return {"file": self.file, "entries": entries, "baseline": self._baseline, **flags}

    @classmethod
    def from_json(cls, stored: Json) -> "Plan":
        """The reverse of `to_json`."""
        plan = cls(stored["file"])
        plan.entries = [TrackedItem.from_json(entry) for entry in stored["entries"]]
        plan.items = [entry.present for entry in plan.entries if entry.present]
        plan.may_have_agents_edits, plan.fault, plan._has_unclaimed_work = (
            stored["is_agents"],
            stored["fault"],
            stored["has_work"],
        )
        plan._sort()
        plan.score = plan.done
        if stored["baseline"] and (plan.fault or plan.with_status(Status.TICKED)):  # ticks wait for the suite as it was
            plan._baseline = Standing(*stored["baseline"])
        return plan

    def _take_users_edit(self, entry: TrackedItem, present: Item | None) -> bool:
        """Whatever the user changed holds. Say whether the item is still known."""
        before, entry.present = entry.present, present
        if present is None:
            return before is None and not entry.is_verified
        if before is None or _meaning(before) != _meaning(present):
            is_same_tick = before is not None and before.is_ticked == present.is_ticked
            if not is_same_tick:
                entry.is_verified, entry.has_work = present.is_ticked, None
            entry.item, entry.is_users = present, True
        return True

    def _take_agents_edit(self, entry: TrackedItem, present: Item | None) -> bool:
        """The agent may take back its own items, and a tick. Say whether the item is still known."""
        entry.present = present
        if not (present and present.is_ticked):
            entry.has_work = None
        if present is None:
            return entry.is_users and entry.item.is_required
        if entry.is_verified and not present.is_ticked:
            entry.is_verified = False
            self.score -= 1
        if not entry.is_users:
            entry.item = present._replace(text=entry.item.text)
        return True

    @property
    def _has_finished_an_item(self) -> bool:
        return any(entry.was_ever_open for entry in self._by_status[Status.VERIFIED])

    def _credit_work(self) -> list[TrackedItem]:
        """Give the work that was done to the ticks that came with it, and return those that had none before.

        A tick that came with no work becomes the next item. It gets only the work of a cycle that did no other.
        """
        ticked = self._by_status[Status.TICKED]
        credited = [entry for entry in ticked if entry.has_work is None]
        is_mending = any(entry.has_work for entry in ticked)  # those wait for a broken check
        did_another = any(each.is_users and not (each.item.is_group or each.item.only_checks) for each in credited)
        given = self._given
        if given and given.status is Status.TICKED and given.has_work is False and not (did_another or is_mending):
            credited.append(given)
        has_work = self._has_unclaimed_work
        for entry in credited:
            entry.has_work = has_work
        if credited or is_mending:
            self._has_unclaimed_work = False
        return credited if has_work else []

    def _supported_ticks(self) -> list[TrackedItem]:
        """Those with work behind them, and those that need none: checks of finished work, and finished groups."""
        ticked = self._by_status[Status.TICKED]
        may_check = self._has_finished_an_item or any(entry.has_work for entry in ticked)
        parts_left = Counter(entry.item.section for entry in (*self._by_status[Status.OPEN], *self._unsupported()))
        supported = []
        for entry in ticked:  # a group comes after its parts
            if entry.item.is_group:
                needs_no_work = not parts_left[entry.item.title]
            else:
                needs_no_work = may_check and entry.is_users and entry.item.only_checks
            if entry.has_work or needs_no_work:
                supported.append(entry)
                parts_left[entry.item.section] -= 1
        return supported

    def _verify(self, entries: list[TrackedItem], cycle: int) -> None:
        for entry in entries:
            entry.is_verified, entry.verified_in = True, cycle
        added = sum(entry.was_ever_open for entry in entries if not entry.is_users)
        if users := sum(entry.is_users for entry in entries):
            self.score += users + added
            self._gains_from_added_items = 0
        elif added and self._gains_from_added_items < _GAINS_FROM_ADDED_ITEMS:
            self.score += added
            self._gains_from_added_items += 1

    def _unsupported(self) -> list[TrackedItem]:
        return [*self._by_status[Status.EVADED], *self._by_status[Status.TICKED]]

    def _sort(self) -> None:
        """Sort the required items by status, and choose the next."""
        self._by_status = {status: [] for status in Status}
        for entry in self.entries:
            if entry.item.is_required:
                self._by_status[entry.status].append(entry)
        left = [entry for entry in self.entries if entry.item.is_required and entry.needs_work]
        ids, groups = {entry.item.id for entry in left}, {entry.item.section for entry in left}
        parts = [entry for entry in left if not (entry.item.is_group and entry.item.title in groups)]
        ready = [entry for entry in parts if ids.isdisjoint(entry.item.depends_on)]
        self.next = min(ready or parts or left, key=lambda entry: entry.item.priority, default=None)


def listed(entries: list[TrackedItem], *, with_reason: bool = True) -> str:
    """The first few items for a message, each with why it does not count."""
    named = []
    for entry in entries[:_ITEMS_NAMED]:
        title = f'"{shorten(entry.item.title, 200)}"'
        reason = entry.evasion or "ticked with no change besides the plan"
        named.append(f"{title} ({reason})" if with_reason else title)
    if len(entries) > _ITEMS_NAMED:
        named.append(f"and {plural(len(entries) - _ITEMS_NAMED, 'more item')}")
    return ", ".join(named)


def _meaning(item: Item) -> tuple[object, ...]:
    """What an edit must change to be about the item, and not about its place."""
    return item.text, item.is_ticked, item.is_required, item.criteria, item.details, item.priority, item.depends_on
