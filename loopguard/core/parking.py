"""Going on past a blocked item: which questions are deferred, which items are parked, and when each comes back.

An item goes `Parked`, `WorkTakenOut`, `Unparked` (or a reply to its question), `WorkPutBack`. The first and the third
are decisions. The other two say that the supervisor has moved the files, so after a crash it knows what is left to do.
"""

from collections.abc import Iterator
from copy import deepcopy
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Literal

from loopguard.core.events import Asked, Event, Parked, RunStarted, Unparked, WorkPutBack, WorkTakenOut
from loopguard.core.plan.tracked import ParkedItem, Status, TrackedItem
from loopguard.core.plan.tracking import CAUSE, Plan
from loopguard.core.progress.evidence import Evidence
from loopguard.core.progress.scope import CheckScope
from loopguard.core.questions import Questions

MOST_IN_A_ROW = 3
_MOST_DEFERRED = 50  # an agent that keeps trying other held calls is not going on without them


class Parking:
    """The parked items of a job. They outlast a run, since each may hold the only copy of some work."""

    def __init__(self, evidence: Evidence, questions: Questions) -> None:
        self._evidence = evidence
        self._questions = questions
        self._started: RunStarted | None = None  # what comes before it is from an earlier run, and is no news
        self.items: list[ParkedItem] = []
        self.count = 0  # of the times that this run has parked one
        self.taken_out: ParkedItem | None = None  # whose work has left the folder since the last cycle
        self.put_back: WorkPutBack | None = None  # for the item in hand
        self.conflicts: list[str] = []  # the files that have got conflict markers in this run
        self.dropped: list[ParkedItem] = []  # those that the user has taken out of the plan in this run
        self.left_behind: list[TrackedItem] = []  # the same, with unfinished work that stays in the folder
        self.was_steered = False  # a person has skipped an item or brought one back since the run last started
        self._given: TrackedItem | None = None  # what the latest cycle or review was about
        self._asked: list[int] = []  # the numbers of the questions that came up during the work on it
        self._in_a_row = 0
        self._finished_before_row = 0
        self._clean_scope: CheckScope | None = None  # from before the work on it

    # How it stands.

    @property
    def blocked(self) -> list[TrackedItem]:
        """The items that are stuck or wait for a reply, without those that only wait for them."""
        plan = self._evidence.plan
        held = plan.with_status(Status.PARKED) if plan else []
        return [entry for entry in held if entry.parked is entry.held_by]

    @property
    def to_take_out(self) -> list[ParkedItem]:
        return [each for each in self.items if each.work is None]

    @property
    def is_too_many_in_a_row(self) -> bool:
        return self._row() >= MOST_IN_A_ROW

    @property
    def leaves_nothing_to_do(self) -> bool:
        plan = self._evidence.plan
        return plan is not None and bool(self.blocked) and plan.in_hand is None and plan.fault is None

    def for_a_question(self, run: str) -> Parked | None:
        """The verdict on an unfinished item about which the agent or the reviewer has just asked."""
        entry, deferred = self._given, self._questions.deferred
        asked = [deferred[number] for number in self._asked if number in deferred]
        asked = [each for each in asked if each.cause == "result"]
        if entry is None or entry.is_finished or entry.held_by or not asked:
            return None
        return self.verdict(entry, "question", asked[-1].text, run)

    def verdict(self, entry: TrackedItem, cause: Literal["stuck", "question", "skip"], text: str, run: str) -> Parked:
        """The event that sets an item aside. Its id begins with `run`, unless the item has one."""
        entries, item = self._evidence.plan.entries if self._evidence.plan else [], entry.item
        earlier = (other.item for other in takewhile(lambda other: other is not entry, entries))
        namesakes = sum((other.section, other.title) == (item.section, item.title) for other in earlier)
        id_ = entry.parked.id if entry.parked else f"{run}-{self.count + 1}"
        return Parked(id_, item.to_json(), cause, text, () if cause == "skip" else tuple(self._asked), namesakes)

    def for_next_run(self, *, with_questions: bool) -> Iterator[Event]:
        """A new run tries every item again, but for those that are skipped or wait for a reply."""
        deferred = self._questions.deferred if with_questions else {}
        live = {*deferred, *(asked.number for asked, _ in self._questions.undelivered if with_questions)}
        yield from deferred.values()
        for each in self.items:
            yield each.parked._replace(questions=tuple(number for number in each.parked.questions if number in live))
            waits_for = deferred.keys() & each.parked.questions
            if each.work:
                yield each.work
            if each.is_returning or not (each.is_skipped or waits_for):
                yield Unparked(each.id)

    # What changes it.

    def start(self, started: RunStarted) -> None:
        """The run starts or resumes, perhaps with another plan."""
        self._started, self.was_steered = started, False
        self._sort()

    def begin(self, entry: TrackedItem | None) -> None:
        """A cycle or a review begins, about this item."""
        plan = self._evidence.plan
        self.taken_out = None
        # A journal of an earlier release went on with a dropped item's work, which is then no longer its own.
        self.items = [each for each in self.items if each.work or each not in self.dropped]
        if entry is not self._given:
            self._given, self._asked = entry, []
        if plan and not plan.has_unfinished_work:
            self._clean_scope = deepcopy(self._evidence.scope)

    def defers(self, asked: Asked) -> bool:
        """Take a new question, if the run can go on without its reply. Say whether it can."""
        caps, questions = self._evidence.caps, self._questions
        if not asked.number:  # else it comes from an earlier run
            can_wait = asked.cause == "call" or (asked.cause == "result" and self._given is not None)
            if caps.on_blocked != "next" or caps.once or not can_wait or len(questions.deferred) >= _MOST_DEFERRED:
                return False
        number = questions.defer(asked)
        if not asked.number and number not in self._asked:
            self._asked.append(number)
        return True

    def park(self, parked: Parked) -> bool:
        """Return whether it is the item that was being worked on."""
        plan, known, is_skip = self._evidence.plan, self._by_id(parked.id), parked.cause == "skip"
        in_hand = (self._given, plan.in_hand) if plan else ()
        if known:
            if is_skip:
                self._questions.forget(lambda asked: asked.number in known.parked.questions)
            known.parked, known.is_returning = parked._replace(has_work=known.parked.has_work), False
        else:
            self.items.append(ParkedItem(parked))
            self._questions.drop(lambda asked: asked.cause == CAUSE)  # the next check asks about the ticks that remain
        self._sort()
        if self._started is None:
            return False
        self._in_a_row = 0 if is_skip else self._row() + 1
        self._finished_before_row = plan.done if plan else 0
        self.count += 1
        if is_skip:  # a person may name any item, and the judge names only the one in hand
            self.was_steered = True
            if known or not any(entry and entry.held_by is self.items[-1] for entry in in_hand):
                return False
            self._questions.drop(lambda asked: asked.cause in ("call", "result") and self._is_its_own(asked))
        if not known:
            self.items[-1].parked = parked._replace(has_work=True)
        self._given, self._asked, self.put_back = None, [], None
        return True

    def take_out(self, taken: WorkTakenOut) -> None:
        if (each := self._by_id(taken.id)) is None:
            return
        each.work = taken
        if self._started is None:
            return
        self.taken_out = each if taken.is_clean else self.taken_out
        if taken.is_clean and self._clean_scope:  # its own tests are gone with it, and are not required
            self._evidence.scope = deepcopy(self._clean_scope)
        self._evidence.note_work_taken_out(is_clean=taken.is_clean)

    def unpark(self, id_: str) -> None:
        if each := self._by_id(id_):
            each.is_returning = self.was_steered = True
            self._in_a_row = 0
            self._sort()

    def take_reply(self, asked: Asked) -> None:
        """A reply brings back the items that wait for it."""
        self._in_a_row = 0
        for each in self.items:
            if asked.number in each.parked.questions and not each.is_skipped:
                self.unpark(each.id)

    def note_put_back(self, put_back: WorkPutBack) -> None:
        if (each := self._by_id(put_back.id)) is None:
            return
        self.items.remove(each)
        self.conflicts = sorted({*self.conflicts, *put_back.conflicts})
        if self._evidence.plan and each.work and each.work.files_count:
            self._clean_scope = deepcopy(self._evidence.scope)
            self._evidence.plan.note_unfinished_work(True)
            self.put_back = put_back
        self._sort()

    def note_delivery(self) -> None:
        """A cycle has had the chance to read that its work is back."""
        self.put_back = None

    def follow_users_edit(self, plan: Plan, before: list[TrackedItem], worked_on: TrackedItem | None) -> bool:
        """Unfinished work stays with an item that is reworded, and leaves the folder with one that is dropped.

        Return whether that befell `worked_on`. A parked item that is dropped or ticked needs no reply any more.
        """
        if (started := self._started) is None:
            return False
        for each in self.items:
            if (entry := each.among(before)) is None:
                continue
            if now := _what_became_of(entry, before, plan.entries):
                each.parked = each.parked._replace(item=now.item.to_json())
            else:
                self.dropped.append(each)
        is_dropped = False
        if worked_on and not worked_on.is_finished and not _what_became_of(worked_on, before, plan.entries):
            is_dropped, self._given, self._asked, self.put_back = True, None, [], None
            if started.worktree or worked_on in plan.entries:
                self.count += 1
                parked = Parked(f"{started.run}-{self.count}", worked_on.item.to_json(), "skip", has_work=True)
                self.items.append(ParkedItem(parked, is_returning=True))  # it holds nothing up, and may be put in again
                self.dropped.append(self.items[-1])
            else:  # in their own checkout, people also delete an item that they have finished by hand
                self.left_behind.append(worked_on)
        self._sort()
        wanted = self._questions.of_parked_items.keys()
        moot = {number for each in self.items for number in each.parked.questions} - wanted
        self._questions.forget(lambda asked: asked.number in moot and asked.cause == "result")
        return is_dropped

    def _is_its_own(self, asked: Asked) -> bool:
        return not asked.number or asked.number in self._asked

    def _row(self) -> int:
        plan = self._evidence.plan
        return self._in_a_row if plan and plan.done <= self._finished_before_row else 0

    def _by_id(self, id_: str) -> ParkedItem | None:
        return next((each for each in self.items if each.id == id_), None)

    def _sort(self) -> None:
        if plan := self._evidence.plan:
            plan.set_aside(self.items)
            self._questions.of_parked_items = {
                number: entry
                for entry in plan.entries
                if entry.parked and entry.item.is_required
                for number in entry.parked.parked.questions
            }


def _what_became_of(entry: TrackedItem, before: list[TrackedItem], after: list[TrackedItem]) -> TrackedItem | None:
    """The required item that it is after an edit. New items that stand where old ones stood are their rewordings."""
    if entry not in after:
        at, blocks = before.index(entry), SequenceMatcher(None, before, after).get_opcodes()
        _, start, _, new_start, new_end = next(block for block in blocks if block[1] <= at < block[2])
        if not (new := [each for each in after[new_start:new_end] if each not in before]):
            return None
        entry = new[min(at - start, len(new) - 1)]
    return entry if entry.item.is_required else None
