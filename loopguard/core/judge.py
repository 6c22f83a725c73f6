"""The verdicts: after a check, whether to stop, wait or go on; at a new start, what to do about the previous run."""

from typing import Literal

from loopguard.core import stops
from loopguard.core.caps import Caps
from loopguard.core.cycle import Cycle
from loopguard.core.events import OTHER_JOBS, Inherited, Parked, Refused, RunEnded, Waiting, is_bad_stop, is_unfinished
from loopguard.core.guards import Cut, Moment, no_room_for_a_cycle, time_left, unenforceable
from loopguard.core.plan.tracked import TrackedItem
from loopguard.core.progress import scope
from loopguard.core.progress.evidence import ABOUT_FINISHED_WORK
from loopguard.core.retry import PAST_THE_RESET, backoff
from loopguard.core.state import PROVIDER_REFUSALS, RunState

_CAPS_ON_THE_RUN = ("cost", "daily_cost", "total_time", "expired")
_KILLS = ("timeout", "idle", "memory")
_WAIT_FOR_OTHER_JOBS = 5.0  # seconds
_REVIEWS_WITHOUT_VERDICT = 3

Choice = Literal[
    "new",
    "expired",  # a new run, in the place of an unfinished one that is too old
    "resume",
    "ask_again",  # repeat the stop for the open question
    "stay_stopped",  # repeat the bad stop, unless the check now passes
]


def judge(state: RunState, moment: Moment) -> RunEnded | Waiting | Parked | None:
    """What to do after a check. None starts the next cycle, which is a review if the state needs one."""
    if state.questions.open:
        return stops.for_a_question(state)
    if why := unenforceable(state):
        return stops.unenforceable(why)
    if state.caps.once and state.cycle:
        return _judge_single_cycle(state.cycle)
    if parked := state.parking.for_a_question(state.run_id):
        return parked
    if state.needs_review:
        hindrance = _out_of_money_or_time(state, moment) or _provider_wait(state, moment) or _reviewer_stuck(state)
        return hindrance or _make_way(state, moment)
    if state.reviews.is_blocked:
        return _blocked(state, stops.sent_back(state), next(iter(state.reviews.items), None))
    done = stops.blocked(state) if state.is_blocked else stops.done(state) if state.done_by else None
    # Work that is done gets one more cycle to act on a person's word, unless a cap forbids that cycle.
    if done and not state.questions.unheard:
        return done
    verdict: RunEnded | Waiting | Parked | None = _out_of_money_or_time(state, moment)
    refusal = state.latest_cycle.refusal if state.latest_cycle else None
    if refusal and refusal.by_quota:  # the cycle may have used the last turn, and then there is nothing to wait for
        verdict = verdict or _stuck(state)
    verdict = verdict or _provider_wait(state, moment) or _stuck(state) or _rest(state) or _make_way(state, moment)
    return done if done and isinstance(verdict, RunEnded) else verdict


def _blocked(state: RunState, ended: RunEnded, entry: TrackedItem | None) -> RunEnded | Parked:
    """No more is spent on this item: it is parked, or the run ends."""
    if entry is None:
        return ended
    if state.caps.on_blocked == "next":
        return state.parking.verdict(entry, "stuck", ended.message, state.run_id)
    return ended._replace(advice=f"{ended.advice} {stops.PAST_AN_ITEM}")


def _judge_single_cycle(cycle: Cycle) -> RunEnded:
    refusal = cycle.refusal
    quota_came_too_late = refusal is not None and refusal.by_quota and cycle.cut != "quota"
    if refusal and refusal.cause in PROVIDER_REFUSALS and not quota_came_too_late:
        return stops.provider(refusal)
    if cycle.was_cut_short:
        return stops.cut_short(cycle)
    assert cycle.ended is not None
    if cycle.cut == "quota":  # its window has been reset since
        return stops.provider(Refused("usage_limit", cycle.ended.detail or "", by_quota=True))
    cause = "daily_cost" if cycle.cut == OTHER_JOBS else cycle.cut
    return stops.spent(Cut(cause, cycle.ended.detail or "")) if cause else stops.exited(cycle)


def _out_of_money_or_time(state: RunState, moment: Moment) -> RunEnded | None:
    cycle = state.latest_cycle
    if (cut := no_room_for_a_cycle(state, moment)) and cut.cause != OTHER_JOBS:
        return stops.spent(cut)
    # The totals may still be under a cap that cut the cycle: the cut also counted the requests in flight, or went by
    # the keeper's clock. It stands until the run is started again.
    if cycle and cycle.ended and cycle.cut in _CAPS_ON_THE_RUN and not cycle.predates_restart:
        return stops.spent(Cut(cycle.cut, cycle.ended.detail or ""))
    return next((stops.spent(cut) for left, cut in time_left(state, moment) if left <= 0), None)


def _provider_wait(state: RunState, moment: Moment) -> RunEnded | Waiting | None:
    refusal = state.latest_cycle.refusal if state.latest_cycle else None
    if refusal is None or refusal.cause not in PROVIDER_REFUSALS or state.waiting:
        return None
    if state.latest_fallback.ready(moment.at) is not None:
        return None
    refusal = state.latest_fallback.soonest_refusal()
    longest = state.caps.usage_wait
    left = float("inf") if longest is None else longest - state.refused_seconds
    until_reset = _until_reset(refusal, state, moment)
    if not refusal.may_wait or left <= 0 or (until_reset is not None and until_reset > left):
        return stops.provider(refusal)
    if until_reset is not None:
        return Waiting(refusal.cause, until_reset + PAST_THE_RESET)
    return Waiting(refusal.cause, min(backoff(state.refusals), left))


def _until_reset(refusal: Refused, state: RunState, moment: Moment) -> float | None:
    """The seconds to wait. None if no reset time is given, or if it has passed and the provider still refuses."""
    if refusal.reset_at is None or (refusal.reset_at <= moment.at and state.refusals > 1):
        return None
    return max(refusal.reset_at - moment.at, 0.0)


def _stuck(state: RunState) -> RunEnded | Parked | None:
    caps, cycle = state.caps, state.cycle
    if cycle is None:
        return None
    fruitless = not cycle.gained and cycle.is_counted and not cycle.was_given_up
    if caps.on_kill == "stop" and cycle.cut in _KILLS and cycle.is_counted:
        return stops.cut_short(cycle)
    if fruitless and cycle.status == "failed":
        return _blocked(state, stops.gave_up(cycle), state.in_hand)
    if fruitless and cycle.cut == "repeat":
        return _blocked(state, stops.cut_short(cycle), state.in_hand)
    if caps.stagnation is not None and state.progress.stagnation >= caps.stagnation:
        ended = stops.stagnation(state)
    elif state.breaker.trial_failed:
        ended = stops.breaker(state)
    elif caps.turns is not None and state.turns_used >= caps.turns:
        ended = stops.turns(state)
    else:
        return None
    if fruitless and cycle.rejection and not cycle.was_cut_short:
        return stops.rejected(cycle)
    is_stagnant = ended.reason == "stagnation"
    if fruitless and cycle.was_cut_short:
        ended = stops.cut_short(cycle, on_top_of=ended)
    return _blocked(state, ended, state.in_hand) if is_stagnant else ended


def _reviewer_stuck(state: RunState) -> RunEnded | None:
    """A review with no verdict is a cycle with no progress. With `stagnation` off, reviews must still end."""
    caps, review, failures = state.caps, state.review, state.reviews.failures
    if review is None or not failures:
        return None
    was_killed = caps.on_kill == "stop" and review.cut in _KILLS
    is_hopeless = was_killed or review.status == "failed" or review.cut == "repeat"
    if is_hopeless or failures >= (caps.stagnation or _REVIEWS_WITHOUT_VERDICT):
        return stops.no_verdict(review, failures)
    return None


def _rest(state: RunState) -> Waiting | None:
    caps = state.caps
    if state.waiting or state.cycle is None or state.cycle.predates_restart:
        return None
    if state.breaker.is_open:
        return Waiting("breaker", max(caps.breaker_cooldown, caps.pause or 0))
    return Waiting("pause", caps.pause) if caps.pause else None


def _make_way(state: RunState, moment: Moment) -> Waiting | None:
    """A job that waits holds no reserve, so two never wait for each other."""
    return Waiting(OTHER_JOBS, _WAIT_FOR_OTHER_JOBS) if no_room_for_a_cycle(state, moment) else None


def judge_new_start(
    previous: RunState, command: list[str], caps: Caps, at: float, *, stay_stopped: bool, waits: bool = False
) -> Choice:
    """What a new `loopguard run` does about the job's previous run. `waits`: it can wait for a reply."""
    started, ended = previous.started, previous.ended
    if started is None:
        return "new"
    needs_reply = any(asked.cause != "refused" for asked in previous.questions.open)
    if needs_reply:
        return "ask_again" if ended and ended.reason == "human" and not waits else "resume"
    if ended and not is_unfinished(ended):
        stays = stay_stopped and not previous.parking.was_steered
        return "stay_stopped" if stays and is_bad_stop(ended, had_check=previous.caps.has_goal) else "new"
    if caps.expires is not None and at - previous.first_at >= caps.expires:
        return "expired"
    was_stopped_for_another_command = ended is not None and ended.by_person and command != started.command
    return "new" if was_stopped_for_another_command else "resume"


def inheritance(previous: RunState, *, fresh: bool, is_on_its_branch: bool = False) -> Inherited | None:
    """What a new run must know of the previous one's checks. On that run's branch, even a fresh one goes on with it.

    `--fresh` while a question about a weaker check is open is the user's way to accept that check, so nothing is kept.
    """
    evidence, cycle = previous.evidence, previous.cycle
    has_checks = any(evidence.commands) or evidence.plan is not None or previous.reviews.is_on or previous.task
    accepts_the_check = fresh and any(map(previous.questions.knows_of, scope.CAUSES))
    if not has_checks or accepts_the_check:
        return None
    was_done = previous.ended is not None and previous.ended.reason == "done"
    takes_the_files = fresh and (not is_on_its_branch or any(map(previous.questions.knows_of, ABOUT_FINISHED_WORK)))
    goes_on = not (takes_the_files or was_done)
    # The next run takes what differs from `latest` for the user's doing. After an unchecked cycle it is not.
    left_unchecked = cycle is not None and cycle.checked is None
    return Inherited(
        commands=evidence.commands,
        owed=evidence.scope.after_the_work() if evidence.done_by(cycle) else evidence.scope.required,
        latest={} if left_unchecked else evidence.scope.latest,
        failed_trees=tuple(evidence.failed_trees),
        plan=evidence.plan.to_json() if evidence.plan and goes_on and not fresh else None,
        goes_on=goes_on,
        review=previous.reviews.for_next_run() if goes_on else None,
    )
