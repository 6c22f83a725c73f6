"""The items that a run must finish, and which of their ticks the evidence supports.

The agent may edit the plan's file, so what is required is kept here. Each `PlanRead` says how the file stands. A tick
in it is only the agent's word: it is verified by a check that is no worse than the baseline, and only if some file
besides the plan changed along with it. `Credit` names the steps on that way.
"""

from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from loopguard.core.events import Asked, Checked, Json, PlanRead
from loopguard.core.plan.items import Item, find_again, weakening
from loopguard.core.text.words import plural, shorten

CAUSE = "plan_items"
# Cycles in a row that count as progress by finishing only items that the agent added. That leaves room to split an
# item, and none to invent work for ever.
_GAINS_FROM_ADDED_ITEMS = 5
_ITEMS_NAMED = 5


class Status(Enum):
    """Where an item stands, by the file and its `Credit` together."""

    OPEN = "open"
    TICKED = "ticked"  # and not yet supported by a check
    VERIFIED = "verified"
    EVADED = "evaded"  # deleted, reworded, demoted or cancelled while it was required


class Credit(Enum):
    """What the checks have made of an item's tick."""

    UNSEEN = auto()  # no check has seen it ticked
    NO_WORK = auto()  # ticked with no change besides the plan, so it is handed out again
    WORKED = auto()  # ticked along with a change, and waiting for a check that is not broken
    VERIFIED = auto()


_Happening = Literal["work found", "no work found", "supported", "vouched for", "unticked", "deleted", "reverted"]

# A state that a row does not list stays as it is.
_TRANSITIONS: dict[_Happening, dict[Credit, Credit]] = {
    "work found": {Credit.UNSEEN: Credit.WORKED, Credit.NO_WORK: Credit.WORKED},
    "no work found": {Credit.UNSEEN: Credit.NO_WORK},
    "supported": {Credit.WORKED: Credit.VERIFIED, Credit.NO_WORK: Credit.VERIFIED},  # by a check
    "vouched for": dict.fromkeys(Credit, Credit.VERIFIED),  # the user ticked it, or approved
    "unticked": dict.fromkeys(Credit, Credit.UNSEEN),
    "deleted": {Credit.NO_WORK: Credit.UNSEEN, Credit.WORKED: Credit.UNSEEN},  # a verified item may be tidied away
    "reverted": dict.fromkeys(Credit, Credit.NO_WORK),  # the cycle's files were put back
}
# An unverified item's `has_work`, as the journal stores it.
_STORED_WORK = {Credit.UNSEEN: None, Credit.NO_WORK: False, Credit.WORKED: True}


@dataclass(eq=False)
class TrackedItem:
    """An item as it was first written, and what has become of it."""

    item: Item
    present: Item | None  # as the file has it now
    is_users: bool  # the user wrote it, and not the agent
    credit: Credit
    was_ever_open: bool
    verified_in: int | None = None  # the cycle

    @classmethod
    def first_seen(cls, item: Item, *, is_users: bool) -> "TrackedItem":
        """An item that is new in the file. One that the user wrote ticked is finished."""
        credit = Credit.VERIFIED if is_users and item.is_ticked else Credit.UNSEEN
        return cls(item, item, is_users, credit, was_ever_open=not item.is_ticked)

    def to_json(self) -> Json:
        return {
            "item": self.item.to_json(),
            "present": self.present and self.present.to_json(),
            "is_users": self.is_users,
            "is_verified": self.is_verified,
            "has_work": _STORED_WORK.get(self.credit),
        }

    @classmethod
    def from_json(cls, stored: Json) -> "TrackedItem":
        item = Item.from_json(stored["item"])
        present = Item.from_json(stored["present"]) if stored["present"] else None
        credit = next(credit for credit, has_work in _STORED_WORK.items() if has_work == stored["has_work"])
        if stored["is_verified"]:
            credit = Credit.VERIFIED
        return cls(item, present, stored["is_users"], credit, was_ever_open=not item.is_ticked)

    def move(self, happening: _Happening) -> None:
        self.credit = _TRANSITIONS[happening].get(self.credit, self.credit)

    @property
    def is_verified(self) -> bool:
        return self.credit is Credit.VERIFIED

    @property
    def evasion(self) -> str | None:
        """How the file now asks for less than the item did."""
        if self.present is None:
            return "deleted or reworded"
        return None if self.present == self.item else weakening(self.item, self.present)

    @property
    def status(self) -> Status:
        if self.is_verified:
            return Status.VERIFIED
        if self.evasion:
            return Status.EVADED
        return Status.TICKED if self.present and self.present.is_ticked else Status.OPEN

    @property
    def needs_work(self) -> bool:
        """Whether it is open, or was ticked with no change."""
        status = self.status
        return status is Status.OPEN or (status is Status.TICKED and self.credit is not Credit.WORKED)


class Standing(NamedTuple):
    """How badly a check fails."""

    passes: bool
    tests_failed: int | None
    problems: float | None
    load_failed: bool

    @classmethod
    def of(cls, checked: Checked) -> "Standing":
        """With no `done` command, a check counts as passing."""
        problems = checked.measure if checked.unit == "problems" else None
        return cls(checked.done is not False, checked.tests_failed, problems, checked.load_failed)

    def is_no_worse_than(self, baseline: "Standing") -> bool:
        if self.passes or baseline.passes:
            return self.passes
        if baseline.load_failed:
            return True
        if self.load_failed:
            return False
        return _is_no_higher(self.tests_failed, baseline.tests_failed) and _is_no_higher(
            self.problems, baseline.problems
        )


class Plan:
    """One plan file over a run."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.items: list[Item] = []  # as the file last had them
        self.entries: list[TrackedItem] = []
        self.fault: str | None = None  # why the file cannot be read now
        self.may_have_agents_edits = False  # a cycle has begun since the file was last read
        self.score = 0  # the measure: verified items, with a limit on those that the agent added
        self.is_suite_broken = False  # the latest check is worse than the baseline
        self.next: TrackedItem | None = None
        self._given: TrackedItem | None = None  # the item that the latest cycle was told to do
        self._by_status: dict[Status, list[TrackedItem]] = {status: [] for status in Status}
        self._baseline: Standing | None = None
        self._has_unclaimed_work = False  # something besides the plan has changed, and no tick has followed
        self._had_unclaimed_work = False  # before the latest check
        self._credited: list[TrackedItem] = []  # the ticks that the latest check found work for
        self._checks_with_idle_ticks = 0  # in a row, that found ticks and could verify none
        self._gains_from_added_items = 0

    # How it stands.

    def with_status(self, status: Status) -> list[TrackedItem]:
        return self._by_status[status]

    @property
    def done(self) -> int:
        """How many required items are verified."""
        return len(self._by_status[Status.VERIFIED])

    @property
    def total(self) -> int:
        return sum(map(len, self._by_status.values()))

    @property
    def is_complete(self) -> bool:
        return self.fault is None and self.done == self.total

    @property
    def stuck_on(self) -> TrackedItem | None:
        """The next item to do or, with none, the first that cannot count as finished."""
        return self.next or next(iter(self._unsupported()), None)

    @property
    def doubt(self) -> Asked | None:
        """The question for a person, once no item is left that work could finish."""
        evaded, ticked = self._by_status[Status.EVADED], self._by_status[Status.TICKED]
        if self.fault or self._by_status[Status.OPEN] or not (evaded or ticked):
            return None
        # A last item may rightly change no file, so a person is asked once it has had a cycle of its own. An agent
        # that has finished no item at all is left to the stagnation cap.
        may_need_no_work = self._has_finished_an_item and self._checks_with_idle_ticks > 1
        if ticked and not may_need_no_work:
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
            by_position.get(at) or TrackedItem.first_seen(item, is_users=read.by_user)
            for at, item in enumerate(self.items)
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
        """The last cycle's files were put back, so its work supports no tick."""
        self._has_unclaimed_work, self.is_suite_broken = self._had_unclaimed_work, False
        for entry in self._credited:
            self.score -= entry.is_verified
            entry.move("reverted")
        self._sort()

    def accept(self) -> None:
        """A person agreed to the plan as the file has it."""
        for entry in self._unsupported():
            if entry.present:
                entry.item = entry.present
                if entry.present.is_ticked:
                    entry.move("vouched for")
        self.entries = [entry for entry in self.entries if entry.present or entry.is_verified]
        self._sort()
        self.score = self.done

    def to_json(self) -> Json:
        """What the job's next run must know. Without it, that run would take an unverified tick for the user's."""
        entries = [entry.to_json() for entry in self.entries]
        flags = {"is_agents": self.may_have_agents_edits, "fault": self.fault, "has_work": self._has_unclaimed_work}
        return {"file": self.file, "entries": entries, "baseline": self._baseline, **flags}

    @classmethod
    def from_json(cls, stored: Json) -> "Plan":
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
        # Ticks that wait for a broken check must not be verified because the new run takes that check as its baseline.
        may_have_waiting_ticks = plan.fault or plan.with_status(Status.TICKED)
        if stored["baseline"] and may_have_waiting_ticks:
            plan._baseline = Standing(*stored["baseline"])
        return plan

    def _take_users_edit(self, entry: TrackedItem, present: Item | None) -> bool:
        """Whatever the user changed holds. Return whether the item is still tracked."""
        before, entry.present = entry.present, present
        if present is None:
            return before is None and not entry.is_verified
        if before is None or _meaning(before) != _meaning(present):
            is_same_tick = before is not None and before.is_ticked == present.is_ticked
            if not is_same_tick:
                entry.move("vouched for" if present.is_ticked else "unticked")
            entry.item, entry.is_users = present, True
        return True

    def _take_agents_edit(self, entry: TrackedItem, present: Item | None) -> bool:
        """The agent may change or delete its own items, and untick any. Return whether the item is still tracked."""
        entry.present = present
        if present is None:
            entry.move("deleted")
            return entry.is_users and entry.item.is_required
        if not present.is_ticked:
            self.score -= entry.is_verified
            entry.move("unticked")
        if not entry.is_users:
            entry.item = present._replace(text=entry.item.text)
        return True

    @property
    def _has_finished_an_item(self) -> bool:
        return any(entry.was_ever_open for entry in self._by_status[Status.VERIFIED])

    def _credit_work(self) -> list[TrackedItem]:
        """Give the changes made since the last tick to the new ticks. Return the items that got some.

        An item ticked with no change is handed out again. It is credited only if that cycle ticked no other item of
        the user's, and was not mending the check for one.
        """
        ticked = self._by_status[Status.TICKED]
        credited = [entry for entry in ticked if entry.credit is Credit.UNSEEN]
        was_mending = any(entry.credit is Credit.WORKED for entry in ticked)
        did_another = any(each.is_users and not (each.item.is_group or each.item.only_checks) for each in credited)
        given = self._given
        was_handed_out_again = given is not None and given.status is Status.TICKED and given.credit is Credit.NO_WORK
        if given and was_handed_out_again and not (did_another or was_mending):
            credited.append(given)
        has_work = self._has_unclaimed_work
        for entry in credited:
            entry.move("work found" if has_work else "no work found")
        if credited or was_mending:
            self._has_unclaimed_work = False
        return credited if has_work else []

    def _supported_ticks(self) -> list[TrackedItem]:
        """The ticks with work behind them, and those that need none: checks of finished work, and finished groups."""
        ticked = self._by_status[Status.TICKED]
        has_work_to_check = self._has_finished_an_item or any(entry.credit is Credit.WORKED for entry in ticked)
        parts_left = Counter(entry.item.section for entry in (*self._by_status[Status.OPEN], *self._unsupported()))
        supported = []
        for entry in ticked:  # a group comes after its parts
            if entry.item.is_group:
                needs_no_work = not parts_left[entry.item.title]
            else:
                needs_no_work = has_work_to_check and entry.is_users and entry.item.only_checks
            if entry.credit is Credit.WORKED or needs_no_work:
                supported.append(entry)
                parts_left[entry.item.section] -= 1
        return supported

    def _verify(self, entries: list[TrackedItem], cycle: int) -> None:
        for entry in entries:
            entry.move("supported")
            entry.verified_in = cycle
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
        ids_left = {entry.item.id for entry in left}
        groups_with_parts_left = {entry.item.section for entry in left}
        parts = [entry for entry in left if not (entry.item.is_group and entry.item.title in groups_with_parts_left)]
        ready = [entry for entry in parts if ids_left.isdisjoint(entry.item.depends_on)]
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
    """The fields that say what an item asks for, as opposed to where it stands in the file."""
    return item.text, item.is_ticked, item.is_required, item.criteria, item.details, item.priority, item.depends_on


def _is_no_higher(now: float | None, baseline: float | None) -> bool:
    """A count that the baseline had and this check lacks is taken to be higher."""
    return baseline is None or (now is not None and now <= baseline)
