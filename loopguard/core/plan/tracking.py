"""The items that a run must finish, and which of their ticks the evidence supports.

The agent may edit the plan's file, so what is required is kept here. Each `PlanRead` says how the file stands. A tick
in it is only the agent's word: it needs a check that is no worse than the baseline, and then the reviewer's acceptance.
With no reviewer, it needs a change besides the plan, or else a person's. `Credit` names the steps on that way.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from loopguard.core.events import Asked, Checked, Json, PlanRead
from loopguard.core.plan.basis import Basis, ReviewRecord
from loopguard.core.plan.items import Item, find_again, weakening
from loopguard.core.plan.parked import ParkedItem, held_with
from loopguard.core.text.words import and_more, plural, shorten

CAUSE = "plan_items"
# Cycles in a row that count as progress by finishing only items that the agent added. That leaves room to split an
# item, and none to invent work for ever.
_GAINS_FROM_ADDED_ITEMS = 5
_ITEMS_NAMED = _TESTS_NAMED = 5
_BASES = {
    Basis.REVIEW: "verified by a review",
    Basis.CHANGE: "rests only on a change that broke nothing",
    Basis.PARTS: "rests on the items under it",
    Basis.PERSON: "rests on a person's word",
}


class Status(Enum):
    """Where an item stands, by the file and its `Credit` together."""

    OPEN = "open"
    TICKED = "ticked"  # and not yet finished
    FINISHED = "finished"
    EVADED = "evaded"  # deleted, reworded, demoted or cancelled while it was required
    PARKED = "parked"  # blocked, or waiting for an item that is
    SKIPPED = "skipped"  # by a person, or with an item that is; it is not required


class Credit(Enum):
    """What the checks have made of an item's tick."""

    UNSEEN = auto()  # no check has seen it ticked
    SEEN = auto()  # it waits for a check that is not broken
    CLAIMED = auto()  # it counts as progress, and waits for the reviewer, a person, or the items under it
    SENT_BACK = auto()  # it is handed out again, though it is ticked
    FINISHED = auto()


_Happening = Literal["seen", "checked", "finished", "sent back", "worked on again", "unticked", "deleted"]

# A state that a row does not list stays as it is.
_TRANSITIONS: dict[_Happening, dict[Credit, Credit]] = {
    "seen": {Credit.UNSEEN: Credit.SEEN},
    "checked": {Credit.SEEN: Credit.CLAIMED},
    "finished": dict.fromkeys(Credit, Credit.FINISHED),
    "sent back": dict.fromkeys(Credit, Credit.SENT_BACK),  # by the reviewer, a person or a revert
    "worked on again": {Credit.SENT_BACK: Credit.UNSEEN},
    "unticked": dict.fromkeys(Credit, Credit.UNSEEN),
    # A finished item may be tidied away.
    "deleted": dict.fromkeys((Credit.SEEN, Credit.CLAIMED, Credit.SENT_BACK), Credit.UNSEEN),
}


@dataclass(eq=False)
class TrackedItem:
    """An item as it was first written, and what has become of it."""

    item: Item
    present: Item | None  # as the file has it now
    is_users: bool  # the user wrote it, and not the agent
    credit: Credit
    was_ever_open: bool
    has_work: bool = False  # something besides the plan changed along with its tick
    tests: tuple[str, ...] = ()  # the first few of those that began to pass with it
    test_count: int = 0
    review: ReviewRecord = field(default_factory=ReviewRecord)
    finished_in: int | None = None  # the cycle whose tick stood
    parked: ParkedItem | None = None  # its own record, also while it is returning
    held_by: ParkedItem | None = None  # that record, or that of the item that it waits for

    @classmethod
    def first_seen(cls, item: Item, *, is_users: bool) -> "TrackedItem":
        """An item that is new in the file. One that the user wrote ticked is finished."""
        credit = Credit.FINISHED if is_users and item.is_ticked else Credit.UNSEEN
        return cls(item, item, is_users, credit, was_ever_open=not item.is_ticked)

    def to_json(self) -> Json:
        return {
            "item": self.item.to_json(),
            "present": self.present and self.present.to_json(),
            "is_users": self.is_users,
            "is_verified": self.is_finished,
            "has_work": None if self.credit is Credit.UNSEEN else self.has_work,
            "is_sent_back": self.credit is Credit.SENT_BACK,
            "tests": self.tests,
            "test_count": self.test_count,
            "findings": self.review.findings,
            "acceptance": self.review.acceptance,
        }

    @classmethod
    def from_json(cls, stored: Json) -> "TrackedItem":
        item = Item.from_json(stored["item"])
        present = Item.from_json(stored["present"]) if stored["present"] else None
        if stored["is_verified"]:
            credit = Credit.FINISHED
        elif stored.get("is_sent_back"):
            credit = Credit.SENT_BACK
        else:
            credit = Credit.UNSEEN if stored["has_work"] is None else Credit.SEEN
        return cls(
            item,
            present,
            stored["is_users"],
            credit,
            was_ever_open=not item.is_ticked,
            has_work=bool(stored["has_work"]),
            tests=tuple(stored.get("tests", ())),
            test_count=stored.get("test_count", 0),
            review=ReviewRecord(list(stored.get("findings", ())), acceptance=stored.get("acceptance")),
        )

    def move(self, happening: _Happening) -> None:
        self.credit = _TRANSITIONS[happening].get(self.credit, self.credit)

    def forget_work(self) -> None:
        """What it rested on no longer stands."""
        self.has_work, self.tests, self.test_count, self.finished_in = False, (), 0, None
        if self.review.is_accepted:
            self.review = ReviewRecord()

    @property
    def is_finished(self) -> bool:
        return self.credit is Credit.FINISHED

    @property
    def is_progress(self) -> bool:
        return self.credit in (Credit.CLAIMED, Credit.FINISHED)

    @property
    def basis(self) -> Basis | None:
        """What it rests on, once it is finished."""
        if not self.is_finished:
            return None
        if self.test_count:
            return Basis.TESTS
        if self.review.is_accepted:
            return Basis.REVIEW
        if self.has_work:
            return Basis.CHANGE
        return Basis.PARTS if self.item.is_group else Basis.PERSON

    @property
    def is_verified(self) -> bool:
        return self.basis in (Basis.TESTS, Basis.REVIEW)

    @property
    def rests_on(self) -> str:
        """Its basis in words, such as `verified by a review`. Empty until it is finished."""
        if self.basis is Basis.TESTS:
            tests = f"{plural(self.test_count, 'test')} ({and_more(list(self.tests), self.test_count)})"
            return f"verified by {tests}" + (" and a review" if self.review.is_accepted else "")
        return _BASES[self.basis] if self.basis else ""

    @property
    def evasion(self) -> str | None:
        """How the file now asks for less than the item did."""
        if self.present is None:
            return "deleted or reworded"
        return None if self.present == self.item else weakening(self.item, self.present)

    @property
    def status(self) -> Status:
        if self.is_finished:
            return Status.FINISHED
        if self.held_by:
            return Status.SKIPPED if self.held_by.is_skipped else Status.PARKED
        if self.evasion:
            return Status.EVADED
        return Status.TICKED if self.present and self.present.is_ticked else Status.OPEN

    @property
    def needs_work(self) -> bool:
        """Whether it is open, or was sent back."""
        status = self.status
        return status is Status.OPEN or (status is Status.TICKED and self.credit is Credit.SENT_BACK)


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
        self.score = 0  # the measure: the items that are progress, with a limit on those that the agent added
        self.is_reviewed = False  # each item needs the reviewer's acceptance
        self.users_edits = 0  # how often the user was found to have changed the items
        self.is_suite_broken = False  # the latest check is worse than the baseline
        self.next: TrackedItem | None = None
        self._given: TrackedItem | None = None  # the item that the latest cycle was told to do
        self._by_status: dict[Status, list[TrackedItem]] = {status: [] for status in Status}
        self._parked: list[ParkedItem] = []
        self._baseline: Standing | None = None
        self._has_unclaimed_work = False  # something besides the plan has changed, and no tick has followed
        self._had_unclaimed_work = False  # before the latest check
        self._credited: list[TrackedItem] = []  # the ticks that the latest check found work for
        self._gains_from_added_items = 0

    # How it stands.

    def with_status(self, status: Status) -> list[TrackedItem]:
        return self._by_status[status]

    @property
    def done(self) -> int:
        """How many required items are finished."""
        return len(self._by_status[Status.FINISHED])

    @property
    def total(self) -> int:
        return sum(map(len, self._by_status.values())) - len(self._by_status[Status.SKIPPED])

    @property
    def is_complete(self) -> bool:
        return self.fault is None and self.done == self.total

    @property
    def to_review(self) -> list[TrackedItem]:
        """The ticks that wait for the reviewer."""
        if not self.is_reviewed or self.fault or self.is_suite_broken:
            return []
        claimed = (entry for entry in self._by_status[Status.TICKED] if entry.credit is Credit.CLAIMED)
        return [entry for entry in claimed if entry.has_work or not entry.item.is_group]

    @property
    def stuck_on(self) -> TrackedItem | None:
        """The next item to do or, with none, the first that cannot count as finished."""
        return self.next or next(iter(self._unsupported()), None)

    @property
    def in_hand(self) -> TrackedItem | None:
        """The item whose work is in the folder: one that is ticked and does not count yet, or else the next."""
        return next((entry for entry in self._by_status[Status.TICKED] if entry.has_work), self.next)

    @property
    def has_unfinished_work(self) -> bool:
        """Whether the folder holds changes that belong to no finished item."""
        return self._has_unclaimed_work or any(entry.has_work for entry in self._by_status[Status.TICKED])

    @property
    def doubt(self) -> Asked | None:
        """The question for a person, once no item is left that work could finish."""
        is_all_claimed = all(entry.credit is Credit.CLAIMED for entry in self._by_status[Status.TICKED])
        must_mend = self.fault or (self.is_suite_broken and self._by_status[Status.TICKED])
        if self.next or self.to_review or must_mend or not is_all_claimed or not self._unsupported():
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

    def set_aside(self, parked: list[ParkedItem]) -> None:
        """Hand out none of these items, and nothing that depends on one."""
        self._parked = parked
        self._sort()

    def note_unfinished_work(self, is_there: bool) -> None:
        """A parked item's work was put into the folder, or taken out."""
        self._has_unclaimed_work = is_there
        self._score_anew()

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
            self.users_edits += 1
            self._score_anew()

    def check(self, checked: Checked, cycle: int) -> None:
        """Finish the ticks that a check supports."""
        standing = Standing.of(checked)
        self._baseline = self._baseline or standing
        self._had_unclaimed_work = self._has_unclaimed_work
        self._has_unclaimed_work |= checked.worked
        self.is_suite_broken = bool(checked.killed) or not standing.is_no_worse_than(self._baseline)
        self._credited = [] if self.fault else self._credit_work()
        self._credit_tests(checked)
        if not (self.fault or self.is_suite_broken):
            self._claim([entry for entry in self._by_status[Status.TICKED] if entry.credit is Credit.SEEN], cycle)
            ticked = self._by_status[Status.TICKED]
            worked = [entry for entry in ticked if entry.credit is Credit.CLAIMED and entry.has_work]
            self.finish([] if self.is_reviewed else worked)
        self._sort()

    def finish(self, entries: list[TrackedItem]) -> None:
        """Finish these items, and each ticked group that has no part left."""
        for entry in entries:
            entry.move("finished")
        left = [entry for status in Status if status is not Status.SKIPPED for entry in self._by_status[status]]
        parts_left = Counter(entry.item.section for entry in left if not entry.is_finished)
        for entry in self._by_status[Status.TICKED]:  # a group comes after its parts
            is_bare_group = entry.item.is_group and entry.credit is Credit.CLAIMED and not entry.has_work
            if is_bare_group and not parts_left[entry.item.title]:
                entry.move("finished")
                parts_left[entry.item.section] -= 1
        self._sort()

    def send_back(self, entries: list[TrackedItem]) -> None:
        """Hand these items out again, before any other."""
        for entry in entries:
            self.score -= entry.is_progress
            entry.move("sent back")
        self._sort()

    def note_rework(self) -> None:
        """A cycle has worked on its item. If that was sent back, its tick stands again, as do those sent with it."""
        if (given := self._given) is None:
            return
        finding = given.review.open_finding
        for entry in self._by_status[Status.TICKED]:
            if entry is given or (finding is not None and entry.review.open_finding == finding):
                entry.move("worked on again")

    def forget_last_cycle(self) -> None:
        """The last cycle's files were put back, so its work supports no tick."""
        self._has_unclaimed_work, self.is_suite_broken = self._had_unclaimed_work, False
        in_hand = [self._given] if self._given and self._given.status is Status.OPEN else []
        for entry in (*self._credited, *in_hand):
            entry.forget_work()
        self.send_back(self._credited)

    def accept(self) -> None:
        """A person agreed to the plan as the file has it."""
        for entry in self._unsupported():
            if entry.present:
                entry.item = entry.present
                if entry.present.is_ticked:
                    entry.move("finished")
        self.entries = [entry for entry in self.entries if entry.present or entry.is_finished]
        self._sort()
        self._score_anew()

    def to_json(self) -> Json:
        """What the job's next run must know. Without it, that run would take an unfinished tick for the user's."""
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
        # Ticks that wait for a broken check must not count because the new run takes that check as its baseline.
        may_have_waiting_ticks = plan.fault or plan.with_status(Status.TICKED)
        if stored["baseline"] and may_have_waiting_ticks:
            plan._baseline = Standing(*stored["baseline"])
        return plan

    def _take_users_edit(self, entry: TrackedItem, present: Item | None) -> bool:
        """Whatever the user changed holds. Return whether the item is still tracked."""
        before, entry.present = entry.present, present
        if present is None:
            return before is None and not entry.is_finished
        if before is None or _meaning(before) != _meaning(present):
            is_same_tick = before is not None and before.is_ticked == present.is_ticked
            if not is_same_tick:
                entry.move("finished" if present.is_ticked else "unticked")
                entry.forget_work()
            entry.item, entry.is_users = present, True
        return True

    def _take_agents_edit(self, entry: TrackedItem, present: Item | None) -> bool:
        """The agent may change or delete its own items, and untick any. Return whether the item is still tracked."""
        entry.present = present
        if present is None:
            entry.move("deleted")
            return entry.is_users and entry.item.is_required
        if not present.is_ticked and entry.credit is not Credit.UNSEEN:
            self.score -= entry.is_progress
            entry.move("unticked")
            entry.forget_work()
        if not entry.is_users:
            entry.item = present._replace(text=entry.item.text)
        return True

    def _credit_work(self) -> list[TrackedItem]:
        """Give the changes made since the last tick to the new ticks. Return the items that got some."""
        ticked = self._by_status[Status.TICKED]
        credited = [entry for entry in ticked if entry.credit is Credit.UNSEEN]
        was_mending = any(entry.credit is Credit.SEEN for entry in ticked)
        has_work = self._has_unclaimed_work
        for entry in credited:
            entry.move("seen")
            entry.has_work |= has_work
        if credited or was_mending:
            self._has_unclaimed_work = False
        return credited if has_work else []

    def _credit_tests(self, checked: Checked) -> None:
        """Give the tests that pass for the first time to the new ticks or, with none, to the item in hand.

        Nothing says which of several items a test is for, so they share the tests only if there is one for each.
        """
        entries = [entry for entry in self._by_status[Status.TICKED] if entry.credit is Credit.SEEN and entry.has_work]
        if not entries and self._given and self._given.status is Status.OPEN:
            entries = [self._given]
        parts = [entry for entry in entries if not entry.item.is_group] or entries
        if checked.newly_passing_count >= len(parts):
            for entry in parts:
                entry.tests = (*entry.tests, *checked.newly_passing)[:_TESTS_NAMED]
                entry.test_count += checked.newly_passing_count

    def _claim(self, entries: list[TrackedItem], cycle: int) -> None:
        """Count ticks as progress. One with no change does too, since an item may only ask for a look."""
        for entry in entries:
            entry.move("checked")
            entry.finished_in = cycle
        added = sum(entry.was_ever_open for entry in entries if not entry.is_users)
        if users := sum(entry.is_users for entry in entries):
            self.score += users + added
            self._gains_from_added_items = 0
        elif added and self._gains_from_added_items < _GAINS_FROM_ADDED_ITEMS:
            self.score += added
            self._gains_from_added_items += 1

    def _score_anew(self) -> None:
        self.score = self.done + sum(entry.is_progress for entry in self._by_status[Status.TICKED])

    def _unsupported(self) -> list[TrackedItem]:
        return [*self._by_status[Status.EVADED], *self._by_status[Status.TICKED]]

    def _sort(self) -> None:
        """Sort the required items by status, and choose the next."""
        self._mark_parked()
        self._by_status = {status: [] for status in Status}
        for entry in self.entries:
            if entry.item.is_required:
                self._by_status[entry.status].append(entry)
        left = [entry for entry in self.entries if entry.item.is_required and entry.needs_work]
        ids_left = {entry.item.id for entry in left}
        groups_with_parts_left = {entry.item.section for entry in left}
        parts = [entry for entry in left if not (entry.item.is_group and entry.item.title in groups_with_parts_left)]
        is_busy = self._given is not None and not (self._given.is_progress or self._given.held_by)
        if is_busy or self.has_unfinished_work:  # a returning item brings work of its own, and must wait its turn
            parts = [entry for entry in parts if entry.parked is None] or parts
        ready = [entry for entry in parts if ids_left.isdisjoint(entry.item.depends_on)]
        sent_back = [entry for entry in parts if entry.review.open_finding is not None]
        self.next = min(sent_back or ready or parts or left, key=lambda entry: entry.item.priority, default=None)

    def _mark_parked(self) -> None:
        for entry in self.entries:
            entry.parked = entry.held_by = None
        unfinished = [entry for entry in self.entries if not entry.is_finished]
        items = [entry.item for entry in unfinished]
        for parked in sorted(self._parked, key=lambda parked: parked.is_skipped):  # a skip goes over the others
            if (index := parked.index_in(items)) is None:
                continue
            unfinished[index].parked = parked
            for at in () if parked.is_returning else held_with(index, items, is_skipped=parked.is_skipped):
                if at == index or parked.is_skipped or unfinished[at].held_by is None:
                    unfinished[at].held_by = parked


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
