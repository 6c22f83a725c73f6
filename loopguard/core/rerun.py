"""What a new `loopguard run` does about the job's previous run."""

from typing import Literal

from loopguard.core.caps import Caps
from loopguard.core.reasons import is_bad_stop, is_unfinished
from loopguard.core.state import RunState

Plan = Literal["new", "expired", "resume", "ask_again", "stay_stopped"]


def plan(previous: RunState, command: list[str], caps: Caps, at: float, *, stay_stopped: bool) -> Plan:
    """`expired` is a new run in the place of an unfinished one; `stay_stopped` is one only if its check now passes."""
    started, ended = previous.started, previous.ended
    if started is None:
        return "new"
    if any(asked.cause != "refused" for asked in previous.questions.open):
        return "ask_again" if ended and ended.reason == "human" else "resume"
    if ended and not is_unfinished(ended):
        return "stay_stopped" if stay_stopped and is_bad_stop(ended, had_check=previous.caps.has_check) else "new"
    if caps.expires is not None and at - previous.first_at >= caps.expires:
        return "expired"
    return "new" if ended and ended.by_person and command != started.command else "resume"
