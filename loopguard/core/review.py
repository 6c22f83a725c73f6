"""The reviews of a run: what waits for one, and what each verdict does.

A review is a cycle that bears the number of the one that it judges, and uses no turn.
"""

from typing import Literal, NamedTuple

from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Json
from loopguard.core.plan.basis import ROUNDS, ReviewRecord
from loopguard.core.plan.tracking import TrackedItem
from loopguard.core.progress.evidence import Evidence
from loopguard.core.text.words import cut_to_bytes

# The questions that a reviewer's acceptance settles. It never answers the gate or a protected path.
ABOUT_TESTS: tuple[str, ...] = ()
_LONGEST_NOTES = 4000


class Verdict(NamedTuple):
    """What one review decided."""

    outcome: Literal["accepted", "sent_back"]
    cycle: int
    items: tuple[str, ...]  # their titles; none for the whole task
    notes: str


class Reviews:
    """The records of the items are the plan's. That of the whole task is here."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.task = ReviewRecord()
        self.items: list[TrackedItem] = []  # what the latest review was about; none for the whole task
        self.latest: Verdict | None = None
        self.accepted = self.sent_back = 0  # how many reviews ended so
        self.failures = 0  # reviews in a row that gave no verdict
        self.accepted_tests: list[Asked] = []  # the questions about the user's tests that the reviewer settled
        self.has_unreviewed_work = False  # a cycle has begun since work was last accepted
        self._awaits_rework = False  # the whole task was sent back, and no cycle has worked on it since

    @property
    def is_on(self) -> bool:
        return self._evidence.caps.review is not None

    @property
    def is_satisfied(self) -> bool:
        """Whether done needs no further review. A plan's items were each reviewed in their turn."""
        is_accepted = self.task.is_accepted or self._evidence.plan is not None
        return not self.is_on or (is_accepted and not self.has_unreviewed_work and not self._awaits_rework)

    @property
    def is_blocked(self) -> bool:
        """Whether the latest review sent `items`, or the whole task, back once too often."""
        return self.is_on and any(record.rounds >= ROUNDS for record in self._records)

    @property
    def open_findings(self) -> list[str]:
        """What the next cycle must put right."""
        plan = self._evidence.plan
        records = [self.task, *([plan.next.review] if plan and plan.next else [])]
        return [record.open_finding for record in records if record.open_finding is not None] if self.is_on else []

    def is_due(self, cycle: Cycle | None, asked: list[Asked]) -> bool:
        """Whether the next cycle is a review. `asked` are the open questions."""
        evidence = self._evidence
        if not self.is_on or evidence.current is None or any(each.cause not in ABOUT_TESTS for each in asked):
            return False
        if evidence.plan and evidence.plan.to_review:
            return True
        if self._awaits_rework:
            return False
        return bool(asked) or (not self.is_satisfied and evidence.done_by(cycle) is not None)

    def unblock(self) -> None:
        """What was sent back gets its rounds anew."""
        for record in self._records:
            record.rounds = 0

    def begin_work(self) -> None:
        self.has_unreviewed_work = True
        if self.task.is_accepted:
            self.task = ReviewRecord()

    def note_rework(self) -> None:
        """A cycle had its chance at what was sent back. One that failed and changed nothing uses up no round."""
        self._awaits_rework = False
        if self._evidence.plan:
            self._evidence.plan.note_rework()

    def begin(self) -> None:
        plan = self._evidence.plan
        self.items = plan.to_review if plan else []

    def end(self, review: Cycle) -> Verdict | None:
        """Take the verdict of a review that has ended, if it gave one."""
        result = (review.ended.result if review.ended else None) or {}
        notes = cut_to_bytes(str(result.get("notes") or result.get("deliverable") or ""), _LONGEST_NOTES)
        titles = tuple(entry.item.title for entry in self.items)
        if review.claims_done:
            self._accept(notes)
            self.latest = Verdict("accepted", review.number, titles, notes)
        elif review.status == "continue" and review.is_counted:
            self._send_back(notes)
            self.latest = Verdict("sent_back", review.number, titles, notes)
        else:
            self.failures += review.is_counted and not review.was_interrupted
            return None
        self.failures = 0
        return self.latest

    def for_next_run(self) -> Json:
        """Without it, running the job again would be a way round the reviewer."""
        return {
            "findings": [] if self.task.is_accepted else self.task.findings,
            "has_unreviewed_work": self.has_unreviewed_work,
            "awaits_rework": self._awaits_rework,
        }

    def inherit(self, stored: Json) -> None:
        self.task = ReviewRecord(list(stored["findings"]))
        self.has_unreviewed_work, self._awaits_rework = stored["has_unreviewed_work"], stored["awaits_rework"]

    @property
    def _records(self) -> list[ReviewRecord]:
        return [entry.review for entry in self.items] or [self.task]

    def _accept(self, words: str) -> None:
        self.accepted += 1
        self.has_unreviewed_work = False
        for record in self._records:
            record.accept(words)
        if self.items and self._evidence.plan:
            self._evidence.plan.finish(self.items)

    def _send_back(self, notes: str) -> None:
        self.sent_back += 1
        for record in self._records:
            record.send_back(notes)
        if self.items:
            self._evidence.send_back(self.items)
        else:
            self._awaits_rework = True
            self._evidence.progress.stagnation = 0
