"""How a rule says no."""

from loopguard.core.events import QuestionKind


class Held(Exception):
    """Raised by the first rule that needs a person, which ends the look at the call."""

    def __init__(self, why: str, kind: QuestionKind = "irreversible") -> None:
        super().__init__(why)
        self.why = why
        self.kind = kind


class TooComplex(Held):
    """The call is past one of the gate's limits, so it might hide anything."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the command is {what} for the gate to read", "decision")
