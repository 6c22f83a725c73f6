"""The verdict between cycles: stop, wait, or go on."""

from loopguard.core import stops
from loopguard.core.cycle import Cycle
from loopguard.core.events import Refused, RunEnded, Waiting
from loopguard.core.guards import Cut, Moment, no_room_for_a_cycle, time_left, unenforceable
from loopguard.core.retry import PAST_THE_RESET, backoff
from loopguard.core.state import PROVIDER_REFUSALS, RunState

_CAPS_ON_THE_RUN = ("cost", "daily_cost", "total_time", "expired")


def judge(state: RunState, moment: Moment) -> RunEnded | Waiting | None:
    """What to do after a check. None starts the next cycle."""
    if asked := state.questions.current:
        return stops.for_person(asked, once=state.caps.once)
    if why := unenforceable(state):
        return stops.unenforceable(why)
    if state.caps.once and state.cycle:
        return _judge_single_cycle(state.cycle)
    done = stops.done(state) if state.done_by else None
    # Work that is done gets one more cycle to make a call that a person approved, unless a cap forbids that cycle.
    if done and not state.questions.has_unused_approval:
        return done
    verdict: RunEnded | Waiting | None = _out_of_money_or_time(state, moment)
    refusal = state.cycle.refusal if state.cycle else None
    if refusal and refusal.by_quota:  # the cycle may have used the last turn, and then there is nothing to wait for
        verdict = verdict or _stuck(state)
    verdict = verdict or _provider_wait(state, moment) or _stuck(state) or _rest(state)
    return done if done and isinstance(verdict, RunEnded) else verdict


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
    return stops.spent(Cut(cycle.cut, cycle.ended.detail or "")) if cycle.cut else stops.exited(cycle)


def _out_of_money_or_time(state: RunState, moment: Moment) -> RunEnded | None:
    cycle = state.cycle
    if cut := no_room_for_a_cycle(state, moment):
        return stops.spent(cut)
    # The totals may still be under a cap that cut the cycle: the cut also counted the requests in flight, or went by
    # the keeper's clock. It stands until the run is started again.
    if cycle and cycle.ended and cycle.cut in _CAPS_ON_THE_RUN and not cycle.predates_restart:
        return stops.spent(Cut(cycle.cut, cycle.ended.detail or ""))
    return next((stops.spent(cut) for left, cut in time_left(state, moment) if left <= 0), None)


def _provider_wait(state: RunState, moment: Moment) -> RunEnded | Waiting | None:
    refusal = state.cycle.refusal if state.cycle else None
    if refusal is None or refusal.cause not in PROVIDER_REFUSALS or state.waiting:
        return None
    if state.fallback.ready(moment.at) is not None:
        return None
    refusal = state.fallback.soonest_refusal()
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


def _stuck(state: RunState) -> RunEnded | None:
    caps, cycle = state.caps, state.cycle
    if cycle is None:
        return None
    fruitless = not cycle.gained and cycle.is_counted
    if caps.on_kill == "stop" and cycle.cut in ("timeout", "idle", "memory") and cycle.is_counted:
        return stops.cut_short(cycle)
    if fruitless and cycle.status == "failed":
        return stops.gave_up(cycle)
    if fruitless and cycle.cut == "repeat":
        return stops.cut_short(cycle)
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
    return stops.cut_short(cycle, on_top_of=ended) if fruitless and cycle.was_cut_short else ended


def _rest(state: RunState) -> Waiting | None:
    caps = state.caps
    if state.waiting or state.cycle is None or state.cycle.predates_restart:
        return None
    if state.breaker.is_open:
        return Waiting("breaker", max(caps.breaker_cooldown, caps.pause or 0))
    return Waiting("pause", caps.pause) if caps.pause else None
