"""What a new `loopguard run` does about the job's previous run."""

from typing import Literal

from loopguard.core.caps import Caps
from loopguard.core.events import Inherited
from loopguard.core.progress import scope
from loopguard.core.reasons import is_bad_stop, is_unfinished
from loopguard.core.state import RunState

Choice = Literal["new", "expired", "resume", "ask_again", "stay_stopped"]


def plan(
    previous: RunState, command: list[str], caps: Caps, at: float, *, stay_stopped: bool, waits: bool = False
) -> Choice:
    """`expired` is a new run in the place of an unfinished one; `stay_stopped` is one only if its check now passes.

    A start that `waits` for replies puts an open question again, and does not just repeat its stop.
    """
    started, ended = previous.started, previous.ended
    if started is None:
        return "new"
    if any(asked.cause != "refused" for asked in previous.questions.open):
        return "ask_again" if ended and ended.reason == "human" and not waits else "resume"
    if ended and not is_unfinished(ended):
        return "stay_stopped" if stay_stopped and is_bad_stop(ended, had_check=previous.caps.has_goal) else "new"
    if caps.expires is not None and at - previous.first_at >= caps.expires:
        return "expired"
    return "new" if ended and ended.by_person and command != started.command else "resume"


def inheritance(previous: RunState, *, fresh: bool) -> Inherited | None:
    """What a new run must know of the previous one's checks.

    `--fresh` while a question about a weaker check is open is the user's way to accept that check, so nothing is kept.
    """
    evidence = previous.evidence
    has_checks = any(evidence.commands) or evidence.plan is not None
    accepts_the_check = fresh and any(map(previous.questions.knows_of, scope.CAUSES))
    if not has_checks or accepts_the_check:
        return None
    was_done = previous.ended is not None and previous.ended.reason == "done"
    return evidence.for_next_run(previous.cycle, goes_on=not (fresh or was_done))
