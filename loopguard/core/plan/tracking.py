"""The items that a run must finish, and which of their ticks the evidence supports.

The agent may edit the plan's file, so what is required is kept here. Each `PlanRead` says how the file stands. A tick
in it is only the agent's word: it needs a check that is no worse than the baseline, and then the reviewer's acceptance.
With no reviewer, it needs a change besides the plan, or else a person's. `Credit` names the steps on that way.
"""

from typing import NamedTuple

from loopguard.core.events import Asked, Checked, Json, PlanRead
from loopguard.core.plan.items import Item, find_again, held_with
from loopguard.core.plan.tracked import Credit, ParkedItem, Status, TrackedItem
from loopguard.core.plan.worklist import Worklist
from loopguard.core.words import first_few

CAUSE = "plan_items"
# Cycles in a row that count as progress by finishing only items that the agent added. That leaves room to split an
# item, and none to invent work for ever.
_GAINS_FROM_ADDED_ITEMS = 5
_ITEMS_NAMED = _TESTS_NAMED = 5
_TICKED_ONLY = "ticked with no change besides the plan"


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
        self.given: TrackedItem | None = None  # the item that the latest cycle was told to do
        self._worklist = Worklist([])
        self._parked: list[ParkedItem] = []
        self._baseline: Standing | None = None
        self._has_unclaimed_work = False  # something besides the plan has changed, and no tick has followed
        self._had_unclaimed_work = False  # before the latest check
        self._credited: list[TrackedItem] = []  # the ticks that the latest check found work for
        self._gains_from_added_items = 0

    # How it stands.

    def with_status(self, status: Status) -> list[TrackedItem]:
        return self._worklist.with_status(status)

    @property
    def done(self) -> int:
        """How many required items are finished."""
        return self._worklist.count(Status.FINISHED)

    @property
    def total(self) -> int:
        return sum(self._worklist.count(status) for status in Status if status is not Status.SKIPPED)

    @property
    def is_complete(self) -> bool:
        return self.fault is None and self.done == self.total

    @property
    def set_aside_items(self) -> list[TrackedItem]:
        """Those that are parked or skipped, by themselves or with another."""
        return self._worklist.with_status(Status.PARKED, Status.SKIPPED)

    @property
    def to_review(self) -> list[TrackedItem]:
        """The ticks that wait for the reviewer."""
        if not self.is_reviewed or self.fault or self.is_suite_broken:
            return []
        claimed = (entry for entry in self.with_status(Status.TICKED) if entry.credit is Credit.CLAIMED)
        return [entry for entry in claimed if entry.has_work or not entry.item.is_group]

    @property
    def stuck_on(self) -> TrackedItem | None:
        """The next item to do or, with none, the first that cannot count as finished."""
        return self.next or next(iter(self._unsupported()), None)

    @property
    def in_hand(self) -> TrackedItem | None:
        """The item whose work is in the folder: one that is ticked and does not count yet, or else the next."""
        return next((entry for entry in self.with_status(Status.TICKED) if entry.has_work), self.next)

    @property
    def has_unfinished_work(self) -> bool:
        """Whether the folder holds changes that belong to no finished item."""
        return self._has_unclaimed_work or any(entry.has_work for entry in self.with_status(Status.TICKED))

    @property
    def doubt(self) -> Asked | None:
        """The question for a person, once no item is left that work could finish."""
        is_all_claimed = all(entry.credit is Credit.CLAIMED for entry in self.with_status(Status.TICKED))
        must_mend = self.fault or (self.is_suite_broken and self.with_status(Status.TICKED))
        if self.next or self.to_review or must_mend or not is_all_claimed or not self._unsupported():
            return None
        named = listed(self._unsupported(), with_reason=True)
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
        self.may_have_agents_edits, self.given = True, self.next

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
        added = list(map(Item.from_json, read.added))
        first = len(self.entries) - len(self.items) + read.start  # those that are not in the file come first
        edited = self.entries[first : first + read.removed]
        self.items[read.start : read.start + read.removed] = added
        if not read.by_user and _are_the_same(edited, added):
            for entry, item in zip(edited, added, strict=True):
                self._take_agents_edit(entry, item)
            self._file(edited)
            return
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
            self._claim([entry for entry in self.with_status(Status.TICKED) if entry.credit is Credit.SEEN], cycle)
            ticked = self.with_status(Status.TICKED)
            worked = [entry for entry in ticked if entry.credit is Credit.CLAIMED and entry.has_work]
            self.finish([] if self.is_reviewed else worked)
        self._file(self.with_status(Status.TICKED))

    def finish(self, entries: list[TrackedItem]) -> None:
        """Finish these items, and each ticked group that has no part left."""
        for entry in entries:
            entry.move("finished")
        self._file(entries)
        for entry in self.with_status(Status.TICKED):  # a group comes after its parts
            is_bare_group = entry.item.is_group and entry.credit is Credit.CLAIMED and not entry.has_work
            if is_bare_group and not self._worklist.has_unfinished_parts(entry.item):
                entry.move("finished")
                self._file([entry])

    def send_back(self, entries: list[TrackedItem]) -> None:
        """Hand these items out again, before any other."""
        for entry in entries:
            self.score -= entry.is_progress
            entry.move("sent back")
        self._file(entries)

    def note_rework(self) -> None:
        """A cycle has worked on its item. If that was sent back, its tick stands again, as do those sent with it."""
        if (given := self.given) is None:
            return
        finding = given.review.open_finding
        for entry in self.with_status(Status.TICKED):
            if entry is given or (finding is not None and entry.review.open_finding == finding):
                entry.move("worked on again")

    def forget_last_cycle(self) -> None:
        """The last cycle's files were put back, so its work supports no tick."""
        self._has_unclaimed_work, self.is_suite_broken = self._had_unclaimed_work, False
        in_hand = [self.given] if self.given and self.given.status is Status.OPEN else []
        for entry in (*self._credited, *in_hand):
            entry.forget_work()
        self._file(in_hand)
        self.send_back(self._credited)

    def forget_tests(self, dropped: tuple[str, ...]) -> None:
        """These no longer pass, so the items that they began to pass with are not verified by tests any more."""
        names = set(dropped)
        for entry in self.entries:
            if not names.isdisjoint(entry.tests):
                entry.tests, entry.test_count, entry.has_lost_tests = (), 0, True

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
        plan.may_have_agents_edits, plan.fault = stored["is_agents"], stored["fault"]
        plan._has_unclaimed_work = stored["has_work"]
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
        ticked = self.with_status(Status.TICKED)
        credited = [entry for entry in ticked if entry.credit is Credit.UNSEEN]
        was_mending = any(entry.credit is Credit.SEEN for entry in ticked)
        has_work = self._has_unclaimed_work
        for entry in credited:
            entry.move("seen")
            entry.has_work |= has_work
        if was_mending or not all(entry.is_a_note for entry in credited):
            self._has_unclaimed_work = False
        return credited if has_work else []

    def _credit_tests(self, checked: Checked) -> None:
        """Give the tests that pass for the first time to the new ticks or, with none, to the item in hand.

        Nothing says which of several items a test is for, so they share the tests only if there is one for each.
        """
        entries = [entry for entry in self.with_status(Status.TICKED) if entry.credit is Credit.SEEN and entry.has_work]
        if not entries and self.given and self.given.status is Status.OPEN:
            entries = [self.given]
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
        self.score = self.done + sum(entry.is_progress for entry in self.with_status(Status.TICKED))

    def _unsupported(self) -> list[TrackedItem]:
        return [*self.with_status(Status.EVADED), *self.with_status(Status.TICKED)]

    def _sort(self) -> None:
        """File all the items anew, and choose the next."""
        self._mark_parked()
        self._worklist = Worklist(self.entries)
        self._file([])

    def _file(self, changed: list[TrackedItem]) -> None:
        """File the items that have changed, and choose the next."""
        changed = [entry for entry in changed if entry in self._worklist.filed]
        if self._parked and any(map(self._bears_on_parked, changed)):
            self._sort()
            return
        for entry in changed:
            self._worklist.file(entry)
        is_busy = self.given is not None and not (self.given.is_progress or self.given.held_by)
        # A returning item brings work of its own, and must wait its turn.
        self.next = self._worklist.choose(returning_waits=is_busy or self.has_unfinished_work)

    def _bears_on_parked(self, entry: TrackedItem) -> bool:
        """Whether its change may alter which items are set aside."""
        before = self._worklist.filed[entry]
        is_reopened = before.status is Status.FINISHED and not entry.is_finished
        return bool(entry.parked or entry.held_by) or is_reopened or _meaning(before.item) != _meaning(entry.item)

    def _mark_parked(self) -> None:
        for entry in self.entries:
            entry.parked = entry.held_by = None
        unfinished = [entry for entry in self.entries if not entry.is_finished]
        items = [entry.item for entry in unfinished]
        for parked in sorted(self._parked, key=lambda parked: parked.is_skipped):  # a skip goes over the others
            if (own := parked.among(self.entries)) is None or own.is_finished:
                continue
            own.parked, index = parked, unfinished.index(own)
            for at in () if parked.is_returning else held_with(index, items, is_skipped=parked.is_skipped):
                if at == index or parked.is_skipped or unfinished[at].held_by is None:
                    unfinished[at].held_by = parked


def listed(entries: list[TrackedItem], *, with_reason: bool = False) -> str:
    """The first few items for a message, if wanted each with why it does not count."""
    named = [entry.item.quoted(150) for entry in entries[:_ITEMS_NAMED]]
    if with_reason:
        named = [f"{name} ({entry.evasion or _TICKED_ONLY})" for name, entry in zip(named, entries, strict=False)]
    return first_few(named, len(entries))


def _are_the_same(entries: list[TrackedItem], items: list[Item]) -> bool:
    """Whether each entry is found again in its own place, so that no other item needs looking for."""
    found = find_again([entry.item for entry in entries], items)
    return len(entries) == len(items) and all(found.get(index) == index for index in range(len(items)))


def _meaning(item: Item) -> tuple[object, ...]:
    """The fields that say what an item asks for, as opposed to where it stands in the file."""
    return item.text, item.is_ticked, item.is_required, item.criteria, item.details, item.priority, item.depends_on


def _is_no_higher(now: float | None, baseline: float | None) -> bool:
    """A count that the baseline had and this check lacks is taken to be higher."""
    return baseline is None or (now is not None and now <= baseline)
