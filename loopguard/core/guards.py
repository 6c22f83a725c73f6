"""The caps that act inside a cycle. Time and memory are the keeper's, since they must act when nothing else can."""

from typing import Literal, NamedTuple

from loopguard.core.spend import would_pass
from loopguard.core.state import RunState
from loopguard.core.words import dollars, duration

_DAILY_CAP = "the 24-hour cap on all jobs"
_REQUESTS_THAT_ARE_NEAR = 6  # session files can trail the agent by a few requests


class Moment(NamedTuple):
    """What a verdict needs from outside the run's own records."""

    at: float = 0.0
    clock: float = 0.0
    daily_spent: float = 0.0  # by all of this user's jobs, this one included
    daily_reserved: float = 0.0  # for the other jobs' next requests
    concurrency: int = 1


class Cut(NamedTuple):
    """A reason to end the cycle now: a key of `reasons.CUTS`, or the reason that will end the run."""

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

    def cut(self, what_happens: str) -> Cut:
        """The cut for this cap. The words go on with its name, as in "the next request would pass"."""
        if self.unit == "tokens":
            spent, cap = f"{int(self.spent):,} tokens used", f"{int(self.cap):,}"
        else:
            spent, cap = f"{dollars(self.spent)} spent", dollars(self.cap)
        return Cut(self.cause, f"{spent}, and {what_happens} {self.name} of {cap}")


def headroom(state: RunState, moment: Moment) -> list[Headroom]:
    """What is left under each cap on dollars or tokens that is on, for whoever sizes a request before it is sent."""
    caps, usd, tokens = state.caps, state.usd, state.tokens
    rows: list[tuple[str, Literal["usd", "tokens"], str, float | None, float | None, float]] = [
        ("cost", "usd", "the cost cap", state.cost_cap, usd.total, 0),
        ("cost", "tokens", "the token cap", caps.tokens, tokens.total, 0),
        ("daily_cost", "usd", _DAILY_CAP, caps.daily_cost, moment.daily_spent, moment.daily_reserved),
    ]
    if state.cycle and state.cycle.ended is None:
        rows.append(("cycle_cost", "usd", "the cycle's cost cap", caps.cycle_cost, usd.cycle, 0))
        rows.append(("cycle_tokens", "tokens", "the cycle's token cap", caps.cycle_tokens, tokens.cycle, 0))
    return [
        Headroom(cause, unit, name, cap, spent or 0, cap - (spent or 0) - reserved)
        for cause, unit, name, cap, spent, reserved in rows
        if cap is not None
    ]


def cut_now(state: RunState, moment: Moment, *, request_follows: bool = True) -> Cut | None:
    """Whether the events so far end the cycle."""
    cycle = state.cycle
    if cycle is None:
        return None
    if why := unenforceable(state):
        return Cut("error", why)
    if cycle.refusal and cycle.refusal.cause != "permission":
        return Cut("refused", cycle.refusal.text)
    if cycle.usd is not None or cycle.tokens is not None:
        requests = moment.concurrency if request_follows else 0
        if cut := run_spend(state, moment, requests) or _cycle_spend(state, requests):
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
    return next((text for what, text in state.blind.items() if needed.get(what)), None)


def run_spend(state: RunState, moment: Moment, requests: int) -> Cut | None:
    """Whether `requests` more requests would pass a cap on the run or the day."""
    caps, usd, tokens = state.caps, state.usd, state.tokens
    reserve = usd.reserve(requests)
    if would_pass(usd.total, reserve, state.cost_cap):
        return Cut("cost", _dollar_words(usd.total, state.cost_cap, "the cost cap"))
    if would_pass(tokens.total, tokens.reserve(requests), caps.tokens):
        return Cut("cost", _token_words(tokens.total, caps.tokens, "the token cap"))
    if would_pass(moment.daily_spent, reserve + (moment.daily_reserved if requests else 0), caps.daily_cost):
        return Cut("daily_cost", _dollar_words(moment.daily_spent, caps.daily_cost, _DAILY_CAP))
    return None


def _cycle_spend(state: RunState, requests: int) -> Cut | None:
    caps, usd, tokens = state.caps, state.usd, state.tokens
    if would_pass(usd.cycle, usd.reserve(requests), caps.cycle_cost):
        return Cut("cycle_cost", _dollar_words(usd.cycle, caps.cycle_cost, "the cycle's cost cap"))
    if would_pass(tokens.cycle, tokens.reserve(requests), caps.cycle_tokens):
        return Cut("cycle_tokens", _token_words(tokens.cycle, caps.cycle_tokens, "the cycle's token cap"))
    return None


def is_near_a_cap(state: RunState, moment: Moment) -> bool:
    """Whether a tool call should wait until the request that asked for it is counted."""
    if state.tokens.total is None:  # nothing sizes a request yet
        return state.cost_cap is not None or state.caps.wants_usage
    requests = _REQUESTS_THAT_ARE_NEAR * moment.concurrency
    return bool(run_spend(state, moment, requests) or _cycle_spend(state, requests))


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


def _dollar_words(spent: float | None, cap: float | None, name: str) -> str:
    return _spend_words(f"{dollars(spent or 0)} spent", f"{name} of {dollars(cap or 0)}", would_pass(spent, 0, cap))


def _token_words(spent: float | None, cap: float | None, name: str) -> str:
    return _spend_words(f"{int(spent or 0):,} tokens used", f"{name} of {cap:,}", would_pass(spent, 0, cap))


def _spend_words(spent: str, cap: str, passed: bool) -> str:
    return f"{spent}, which is past {cap}" if passed else f"{spent}, and the next request would pass {cap}"
