"""How much of each of the five caps a live run has used, and what it is doing."""

from collections.abc import Iterator
from typing import NamedTuple

from loopguard.core.state import RunState
from loopguard.core.words import dollars, duration, size
from loopguard.views.phrases import spending

_WAITS = {
    "usage_limit": "the usage limit to reset",
    "unavailable": "the provider",
    "breaker": "the breaker to cool down",
    "pause": "the next cycle",
}


class Now(NamedTuple):
    """What changes between two records."""

    at: float
    clock: float
    memory: int | None = None  # None: not known to this viewer


class Gauge(NamedTuple):
    """One cap."""

    label: str
    used: float
    cap: float | None
    text: str


def gauges(state: RunState, now: Now) -> Iterator[Gauge]:
    """The five caps, in their usual order."""
    caps, cycle = state.caps, state.cycle
    yield Gauge("turns", state.turns_used, caps.turns, _of(str(state.turns_used), caps.turns and str(caps.turns)))
    seconds = (cycle.ended.seconds if cycle.ended else now.clock - cycle.started_clock) if cycle else 0
    yield Gauge("time", seconds, caps.timeout, _of(duration(round(seconds)), caps.timeout and duration(caps.timeout)))
    peaks = (past.ended.peak_memory for past in reversed(state.recent) if past.ended)
    memory = next(peaks, None) if now.memory is None else now.memory
    used = "?" if memory is None else size(memory) + " peak" * (now.memory is None)
    yield Gauge("memory", memory or 0, caps.memory, _of(used, caps.memory and size(caps.memory)))
    stalled, cap = state.progress.stagnation, caps.stagnation
    yield Gauge("stagnation", stalled, cap, _of(str(stalled), cap and str(cap)))
    yield _cost(state)


def activity(state: RunState, now: Now) -> str:
    """What a live run is doing, in a phrase."""
    cycle = state.cycle
    if state.waiting:
        left = max(state.waiting_since + state.waiting.seconds - now.at, 0)
        return f"waiting {duration(round(left))} for {_WAITS.get(state.waiting.why, state.waiting.why)}"
    if state.questions.open:
        return "waiting for a person"
    if cycle is None or cycle.ended:
        return f"checking cycle {cycle.number}" if cycle else "measuring the baseline"
    since = duration(round(now.clock - cycle.stirred_clock))
    if cycle.is_calling:
        return f"{since} · {cycle.doing}"
    if cycle.doing:
        return f"{since} · thinking after {cycle.doing} (call {cycle.steps})"
    return f"{since} · {cycle.agent} is thinking" if cycle.agent else f"{since} · running cycle {cycle.number}"


def _cost(state: RunState) -> Gauge:
    """Dollars or tokens, whichever is nearer to its cap."""
    usd, tokens, token_cap = state.usd.total, state.tokens.total, state.caps.tokens
    capped = []
    if state.cost_cap is not None and usd is not None:
        text = f"{'≥' * state.undercounted}{dollars(usd)} of {dollars(state.cost_cap)}"
        capped.append(Gauge("cost", usd, state.cost_cap, text + " notional" * state.subscription))
    if token_cap is not None and tokens is not None:
        capped.append(Gauge("cost", tokens, token_cap, f"{int(tokens):,} of {token_cap:,} tokens"))
    uncapped = Gauge("cost", 0, None, next(iter(spending(state)), "no usage seen"))
    return max(capped, key=lambda gauge: gauge.used / (gauge.cap or 1), default=uncapped)


def _of(used: str, cap: object) -> str:
    return f"{used} of {cap}" if cap else f"{used}, no cap"
