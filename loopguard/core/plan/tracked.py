"""One item of a plan over a run: where it stands, and what its tick rests on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from loopguard.core.events import Json, Parked, WorkTakenOut
from loopguard.core.plan.items import Item, find_again, weakening
from loopguard.core.words import first_few, plural

ROUNDS = 2  # work that is sent back so often is blocked


class Basis(Enum):
    """Why an item counts as finished, the strongest first."""

    TESTS = "tests"  # that did not pass before it
    REVIEW = "review"
    CHANGE = "change"  # that broke nothing
    PARTS = "parts"  # the items under it
    PERSON = "person"  # the user ticked it, or approved


_BASES = {
    Basis.REVIEW: "verified by a review",
    Basis.CHANGE: "rests only on a change that broke nothing",
    Basis.PARTS: "rests on the items under it",
    Basis.PERSON: "rests on a person's word",
}


@dataclass
class ReviewRecord:
    """What the reviewer has said of one item, or of the whole task."""

    findings: list[str] = field(default_factory=list)  # its notes, each time that it sent the work back
    rounds: int = 0  # how often it did so since the work was last taken up
    acceptance: str | None = None  # its words, which may be empty

    def send_back(self, notes: str) -> None:
        self.findings.append(notes)
        self.rounds += 1
        self.acceptance = None

    @property
    def is_accepted(self) -> bool:
        return self.acceptance is not None

    @property
    def open_finding(self) -> str | None:
        """Its latest notes, unless it has accepted the work since."""
        return self.findings[-1] if self.findings and not self.is_accepted else None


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

    def among(self, entries: Sequence["TrackedItem"]) -> "TrackedItem | None":
        """Which of these it is. Plans repeat texts such as "Write tests", so its section and its turn there count."""
        item = self.item
        near = [entry for entry in entries if entry.item.section == item.section]
        found = find_again([item] * (self.parked.namesakes + 1), [entry.item for entry in near])
        return near[found[max(found)]] if found else None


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
    has_lost_tests: bool = False  # one that began to pass with it was not seen passing at the end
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
    def is_a_note(self) -> bool:
        """Whether the agent wrote it ticked. It then records a step of the item in hand, whose work goes on."""
        return not (self.is_users or self.was_ever_open)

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
            tests = f"{plural(self.test_count, 'test')} ({first_few(self.tests, self.test_count)})"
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
