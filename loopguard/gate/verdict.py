"""How a rule says no."""

import re

from loopguard.core.events import QuestionKind

_MAX_REASON = 400
_STAND_INS = re.compile("[\ue000-\ue00f]+")


class Held(Exception):
    """Raised by the first rule that needs a person, which ends the look at the call."""

    def __init__(self, why: str, kind: QuestionKind = "irreversible") -> None:
        self.why = _STAND_INS.sub("…", why if len(why) <= _MAX_REASON else f"{why[:200]}…{why[-199:]}")
        self.kind = kind
        super().__init__(self.why)


class TooComplex(Held):
    """The call is past one of the gate's limits, so it might hide anything."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the command is {what} for the gate to read", "decision")
