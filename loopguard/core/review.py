"""The reviews of a run: what waits for one, and what each verdict does.

A review is a cycle that bears the number of the one that it judges, and uses no turn.
"""

from typing import Literal, NamedTuple

from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Json
from loopguard.core.plan.tracked import ROUNDS, ReviewRecord, TrackedItem
from loopguard.core.progress.evidence import Evidence
from loopguard.core.words import cut_to_bytes

_LONGEST_NOTES = 4000


class Verdict(NamedTuple):
    """What one review decided."""

    outcome: Literal["accepted", "sent_back"]
    cycle: int
    items: tuple[str, ...]  # their titles; none for the whole task
    notes: str


def gave_verdict(review: Cycle) -> bool:
    """A script may well exit with 1 as it sends work back. Only one that ends cleanly accepts."""
    return review.claims_done or (review.status == "continue" and review.is_counted)


class Reviews:
    """The records of the items are the plan's. That of the whole task is here."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.task = ReviewRecord()
        self.items: list[TrackedItem] = []  # what the latest review was about; none for the whole task
        self.latest: Verdict | None = None
        self.accepted = self.sent_back = 0  # how many reviews ended so
        self.usd = 0.0
        self.held_calls: list[str] = []  # the reviewer's own commands, since its last verdict
        self.failures = 0  # reviews in a row that gave no verdict
        # The question about the user's changed tests goes to the reviewer, and not to a person. No other does.
        self.question: Asked | None = None
        self.accepted_question: Asked | None = None
        self.has_unreviewed_work = False  # a cycle has begun since work was last accepted
        self._awaits_rework = False  # the whole task was sent back, and no cycle has worked on it since

    @property
    def is_on(self) -> bool:
        return self._evidence.caps.review is not None

    @property
    def is_satisfied(self) -> bool:
        """Whether done needs no further review. A plan's items were each reviewed in their turn."""
        is_accepted = self.task.is_accepted or self._evidence.plan is not None
        return not self.is_on or (
            is_accepted and not (self.has_unreviewed_work or self._awaits_rework or self.question)
        )

    @property
    def records(self) -> list[ReviewRecord]:
        """Those of the work that the latest review was about."""
        return [entry.review for entry in self.items] or [self.task]

    @property
    def is_blocked(self) -> bool:
        """Whether the latest review sent `items`, or the whole task, back once too often."""
        return self.is_on and any(record.rounds >= ROUNDS for record in self.records)

    @property
    def open_findings(self) -> list[str]:
        """What the next cycle must put right."""
        plan = self._evidence.plan
        records = [self.task, *([plan.next.review] if plan and plan.next else [])]
        return [record.open_finding for record in records if record.open_finding is not None] if self.is_on else []

    @property
    def is_later_round(self) -> bool:
        """Whether the review before the present one sent the same work back."""
        notes = self.latest.notes if self.latest else None
        return any(record.open_finding is not None and record.open_finding == notes for record in self.records)

    def is_due(self, cycle: Cycle | None) -> bool:
        """Whether some work waits for a review."""
        evidence = self._evidence
        if not self.is_on or evidence.current is None:
            return False
        if evidence.plan and evidence.plan.to_review:
            return True
        return not (self.is_satisfied or self._awaits_rework) and evidence.done_by(cycle) is not None

    def unblock(self) -> None:
        """What was sent back gets its rounds anew."""
        for record in self.records:
            record.rounds = 0

    def begin_work(self) -> None:
        self.has_unreviewed_work = True
        self.question = self.accepted_question = None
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
        self.usd += review.usd or 0
        if not gave_verdict(review):
            self.failures += review.is_counted and not review.was_interrupted
            return None
        notes = cut_to_bytes(review.said("notes") or review.said("deliverable"), _LONGEST_NOTES)
        if review.claims_done:
            self._accept(notes)
        else:
            self._send_back(notes)
        titles = tuple(entry.item.title for entry in self.items)
        self.latest = Verdict("accepted" if review.claims_done else "sent_back", review.number, titles, notes)
        self.failures, self.question = 0, None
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

    def _accept(self, words: str) -> None:
        self.accepted += 1
        self.accepted_question = self.question
        self.has_unreviewed_work = False
        for record in self.records:
            record.acceptance = words
        if self.items and self._evidence.plan:
            self._evidence.plan.finish(self.items)

    def _send_back(self, notes: str) -> None:
        self.sent_back += 1
        for record in self.records:
            record.send_back(notes)
        if self.items:
            self._evidence.send_back(self.items)
        else:
            self._awaits_rework = True
            self._evidence.progress.stagnation = 0
