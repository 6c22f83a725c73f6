"""The caps that act inside a cycle. Time and memory are the keeper's, since they must act when nothing else can."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from loopguard.core.events import OTHER_JOBS
from loopguard.core.money import MAIN, NOTIONAL, Consumption, would_pass
from loopguard.core.state import RunState
from loopguard.core.words import dollars, duration

_CYCLE_CAPS = ("cycle_cost", "cycle_tokens")
_REQUESTS_THAT_SHOW_QUOTA = 3
# Requests in flight cannot be called back, so several are let go at once only if there is room for twice as many.
_PARALLEL_MARGIN = 2
# A conversation that has made no request may use any model, so its first is sized as 100,000 tokens on a dear one.
_UNSEEN = {"usd": 0.5, "tokens": 100_000}
_REQUESTS_THAT_ARE_NEAR = 6  # session files can trail the agent by a few requests


class Day(NamedTuple):
    """The cap on 24 hours, where it holds for a run."""

    cap: float
    spent: float  # by all of this user's jobs, this one included
    reserved: float  # for the other jobs' requests, in flight or next
    first_request: float = 0.0  # what this run's may cost, while it has made none to go by


class Conversations(NamedTuple):
    """A cycle's open conversations, by the names in their `Usage`."""

    at_work: tuple[str, ...] = (MAIN,)  # each may make a request with no further word from loopguard
    at_a_hook: tuple[str, ...] = ()  # waiting, with their last request counted
    can_wait: bool = False  # a hook comes before each of their requests

    @property
    def are_queued(self) -> bool:
        """Whether each request is judged at its hook, so that no cut need catch another in flight."""
        return self.can_wait and len(self.at_work) + len(self.at_a_hook) > 1

    @property
    def all(self) -> tuple[str, ...]:
        """Those that may make a request next."""
        return self.at_work + self.at_a_hook or (MAIN,)


class Moment(NamedTuple):
    """What a verdict needs from outside the run's own records."""

    at: float = 0.0
    clock: float = 0.0
    day: Day | None = None
    conversations: Conversations = Conversations()


class Cut(NamedTuple):
    """A reason to end the cycle now: a key of `events.CUTS`, or the reason that will end the run."""

    cause: str
    detail: str


class Headroom(NamedTuple):
    """What is left under one cap on spending."""

    cause: str
    unit: Literal["usd", "tokens"]
    name: str
    cap: float
    spent: float
    left: float
    others: float = 0.0  # what other jobs have reserved. It is not in `left`, and mostly comes back

    def cut(self, what_happens: str, remark: str = "") -> Cut:
        """The cut for this cap. `what_happens` leads up to its name, as "the next request would pass" does."""
        if self.unit == "tokens":
            spent, cap = f"{int(self.spent):,} tokens used", f"{int(self.cap):,}"
        else:
            spent, cap = f"{dollars(self.spent)} spent", dollars(self.cap)
        return Cut(self.cause, f"{spent}, and {what_happens} {self.name} of {cap}{remark}")


def headroom(state: RunState, moment: Moment, *, is_billed: bool = False) -> list[Headroom]:
    """What is left under each cap on dollars or tokens that is on, for whoever sizes a request before it is sent.

    A request that `is_billed` is under the default cost cap even while a subscription pays for all else.
    """
    caps, cycle = state.caps, state.cycle
    rows: list[tuple[str, Literal["usd", "tokens"], str, float | None, float | None]] = [
        ("cost", "usd", "the cost cap", caps.cost if is_billed else state.cost_cap, state.capped_usd),
        ("cost", "tokens", "the token cap", caps.tokens, state.tokens.total),
    ]
    if cycle and cycle.ended is None:
        rows.append(("cycle_cost", "usd", "the cycle's cost cap", caps.cycle_cost, cycle.usd))
        rows.append(("cycle_tokens", "tokens", "the cycle's token cap", caps.cycle_tokens, cycle.tokens))
    rooms = [
        Headroom(cause, unit, name, cap, spent or 0, cap - (spent or 0))
        for cause, unit, name, cap, spent in rows
        if cap is not None
    ]
    if day := moment.day:
        left = day.cap - day.spent - day.first_request - day.reserved
        rooms.append(
            Headroom("daily_cost", "usd", "the 24-hour cap on all jobs", day.cap, day.spent, left, day.reserved)
        )
    return rooms


def cut_now(state: RunState, moment: Moment, *, request_follows: bool = True) -> Cut | None:
    """Whether the events so far end the cycle."""
    cycle = state.cycle
    if cycle is None:
        return None
    if why := unenforceable(state):
        return Cut("error", why)
    if refusal := cycle.fatal_refusal:
        return Cut("refused", refusal.text)
    if cycle.usd is not None or cycle.tokens is not None:
        foresees = request_follows and not moment.conversations.are_queued
        cut = no_room(state, moment, moment.conversations.all if foresees else ())
        can_wait = moment.conversations.can_wait or state.metered_by == "relay"  # at its hook, or in the relay
        if cut and not (cut.cause == OTHER_JOBS and can_wait):
            return cut
    if cycle.repeat:
        return Cut("repeat", cycle.repeat)
    return _too_many_steps(state, cycle.steps)


def next_step_is_too_many(state: RunState) -> Cut | None:
    """Whether one more tool call would pass the cap on steps."""
    cycle = state.cycle
    return _too_many_steps(state, max(cycle.calls, cycle.steps) + 1) if cycle else None


def _too_many_steps(state: RunState, calls: int) -> Cut | None:
    cap = state.caps.steps
    return Cut("steps", f"it went past {cap} tool calls") if cap is not None and calls > cap else None


def unenforceable(state: RunState) -> str | None:
    """Why a cap that the user set, or the gate, cannot be kept."""
    caps = state.caps
    needed = {
        "gate": caps.gate,
        "ungated": caps.gate and not caps.gate_is_default,
        "usage": caps.wants_usage,
        "price": caps.wants_dollars,
        "relay": True,
    }
    return next((text for what, text in state.blind.items() if needed.get(what)), None) or _unseen_quota(state)


def _unseen_quota(state: RunState) -> str | None:
    """Why `quota` cannot be kept: an agent has made enough requests to report its windows, and has not.

    Once any agent has reported one, only agents on a subscription must. One on an API key uses no quota.
    """
    cycle = state.cycle
    if state.caps.quota is None or cycle is None or cycle.predates_restart:
        return None
    was_stopped = cycle.cut or cycle.refusal or cycle.rejection or cycle.was_interrupted
    has_finished = cycle.ended is not None and not was_stopped and (cycle.requests or not cycle.failed)
    enough = 0 if has_finished else _REQUESTS_THAT_SHOW_QUOTA
    if reporters := state.quota.reporters:
        launches = [seen for seen in state.billing.launches.values() if cycle.requests[seen.launch] >= enough]
        silent = [seen.agent for seen in launches if seen.billing in NOTIONAL and seen.agent not in reporters]
    else:
        silent = [cycle.agent or "the command"] if cycle.requests.total() >= enough else []
    if not silent:
        return None
    return (
        f"`quota` cannot be kept, as {silent[0]} reports no windows of a subscription. "
        "Only `claude -p` and `codex exec` do, on a login and in a recent version. Use one, or remove `quota`"
    )


def out_of_quota(state: RunState, moment: Moment) -> Cut | None:
    """Whether the cycle's agent may start no more work, since it has used its share of a window."""
    refusal = state.quota_refusal(moment.at)
    return Cut("quota", refusal.text) if refusal else None


def no_room(state: RunState, moment: Moment, conversations: Sequence[str]) -> Cut | None:
    """Whether the next request of each of these conversations would pass a cap. With none: whether one is passed."""
    return _first_passed(state, headroom(state, moment), conversations)


def no_room_for_a_cycle(state: RunState, moment: Moment) -> Cut | None:
    """Whether a new cycle's first request would pass a cap on the run or the day."""
    return _first_passed(state, [room for room in headroom(state, moment) if room.cause not in _CYCLE_CAPS], [MAIN])


def may_run_together(state: RunState, moment: Moment, conversations: Sequence[str]) -> bool:
    """Whether these conversations may each have a request in flight at once."""
    return _has_room_for(_PARALLEL_MARGIN, state, moment, conversations)


def is_near_a_cap(state: RunState, moment: Moment) -> bool:
    """Whether a tool call should wait until the request that asked for it is counted."""
    if state.caps.quota is not None:  # any reply may tell that it is reached, or fail to tell of it
        return True
    if state.tokens.total is None:  # nothing sizes a request yet
        return state.cost_cap is not None or state.caps.wants_usage
    return not _has_room_for(_REQUESTS_THAT_ARE_NEAR, state, moment, moment.conversations.all)


def _has_room_for(requests: int, state: RunState, moment: Moment, conversations: Sequence[str]) -> bool:
    return all(
        requests * _consumption(state, room).reserve(conversations, _UNSEEN[room.unit]) <= room.left
        for room in headroom(state, moment)
    )


def _first_passed(state: RunState, rooms: list[Headroom], conversations: Sequence[str]) -> Cut | None:
    for room in rooms:
        if would_pass(room.spent, 0, room.cap):
            return room.cut("that is past")
        reserve = _consumption(state, room).reserve(conversations)
        if conversations and would_pass(0, reserve, room.left):
            price = f" at the {dollars(reserve)} that it may cost" if reserve and room.unit == "usd" else ""
            if would_pass(0, reserve, room.left + room.others):
                return room.cut("the next request would pass", price)
            return room._replace(cause=OTHER_JOBS).cut("other jobs have reserved the rest of")
    return None


def _consumption(state: RunState, room: Headroom) -> Consumption:
    return state.usd if room.unit == "usd" else state.tokens


def deadline(state: RunState, moment: Moment) -> tuple[float, Cut] | None:
    """The seconds that a cycle starting now may take, and the cap that ends it then."""
    caps = state.caps
    limits = time_left(state, moment)
    if caps.timeout is not None:
        limits.append((caps.timeout, Cut("timeout", f"it ran into the {duration(caps.timeout)} timeout")))
    return min(limits, key=lambda limit: limit[0], default=None)


def time_left(state: RunState, moment: Moment) -> list[tuple[float, Cut]]:
    """The seconds left under each cap on the whole run's time."""
    caps, limits = state.caps, []
    if caps.total_time is not None:
        cut = Cut("total_time", f"the run has worked for its {duration(caps.total_time)} of total time")
        limits.append((caps.total_time - moment.clock, cut))
    if caps.expires is not None:
        cut = Cut("expired", f"the run has reached its age limit of {duration(caps.expires)}")
        limits.append((state.first_at + caps.expires - moment.at, cut))
    return limits
