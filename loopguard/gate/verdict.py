"""The gate's answer when a call needs a person."""

import re
from typing import NamedTuple

from loopguard.core.events import QuestionKind

_MAX_REASON = 400
_STAND_INS = re.compile("[\ue000-\ue00f]+")


class Hold(NamedTuple):
    """Why a call must wait for a person. `command` names the call exactly: it is what the person approves."""

    kind: QuestionKind
    why: str
    command: str
    is_refusal: bool = False  # the agent is told why the call did not run, and no person is asked


class Process(NamedTuple):
    """A process that the agent's calls must not signal. `role` is "loopguard" or "the agent itself"."""

    role: str
    name: str
    command_line: str


class Held(Exception):
    """Raised by the first rule that needs a person, which ends the inspection of the call."""

    def __init__(self, why: str, kind: QuestionKind = "irreversible") -> None:
        self.why = _STAND_INS.sub("…", why if len(why) <= _MAX_REASON else f"{why[:200]}…{why[-199:]}")
        self.kind = kind
        super().__init__(self.why)


class RefusedCall(Held):
    """Raised for a mistake that the agent can mend by itself."""

    def __init__(self, why: str) -> None:
        super().__init__(why, "decision")
