"""What a piece of work rests on: tests by name, a review, or less."""

from dataclasses import dataclass, field
from enum import Enum

ROUNDS = 2  # work that is sent back so often is blocked


class Basis(Enum):
    """Why an item counts as finished, the strongest first."""

    TESTS = "tests"  # that did not pass before it
    REVIEW = "review"
    CHANGE = "change"  # that broke nothing
    PARTS = "parts"  # the items under it
    PERSON = "person"  # the user ticked it, or approved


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

    def accept(self, words: str) -> None:
        self.acceptance = words

    @property
    def is_accepted(self) -> bool:
        return self.acceptance is not None

    @property
    def open_finding(self) -> str | None:
        """Its latest notes, unless it has accepted the work since."""
        return self.findings[-1] if self.findings and not self.is_accepted else None
