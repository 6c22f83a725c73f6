"""The live view: a bar for each of the five caps, the measure's trend, and what the agent is doing."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Group
from rich.text import Text

from loopguard.core.state import RunState
from loopguard.core.words import dollars, duration, number, plural, size
from loopguard.views.phrases import spending
from loopguard.views.text import Screen, printable

_SPARKS = "▁▂▃▄▅▆▇█"
_LABEL = 11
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


class _Gauge(NamedTuple):
    label: str
    used: float
    cap: float | None
    text: str


def live_view(state: RunState, now: Now, screen: Screen) -> list[str]:
    """The view's lines, each narrower than the screen."""
    width = max(min(screen.columns - 1, 79), 1)
    gauges = list(_gauges(state, now))
    bar_width = min(width - _LABEL - 1 - max(16, *(len(gauge.text) for gauge in gauges)), 30)
    lines = [Text("─" * width, "dim"), *(_bar(gauge, bar_width) for gauge in gauges)]
    if state.progress.best is not None:
        lines.append(Text.assemble((f"{'measure':<{_LABEL}}", "dim"), _trend(state, max(bar_width, 4))))
    lines.append(Text.assemble((f"{'now':<{_LABEL}}", "dim"), printable(activity(state, now))))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return screen.lines(Group(*lines))


def activity(state: RunState, now: Now) -> str:
    """What a live run is doing, in a phrase."""
    cycle = state.cycle
    if state.questions.open:
        return "waiting for a person"
    if state.waiting:
        left = max(state.waiting_since + state.waiting.seconds - now.at, 0)
        return f"waiting {duration(round(left))} for {_WAITS.get(state.waiting.why, state.waiting.why)}"
    if cycle is None or cycle.ended:
        return f"checking cycle {cycle.number}" if cycle else "measuring the baseline"
    since = duration(round(now.clock - cycle.stirred_clock))
    if cycle.is_calling:
        return f"{since} {cycle.doing}"
    if cycle.doing:
        return f"{since} thinking, after {plural(cycle.steps, 'call')}; last {cycle.doing}"
    return f"{since} {cycle.agent} is thinking" if cycle.agent else f"{since} running cycle {cycle.number}"


def _gauges(state: RunState, now: Now) -> Iterator[_Gauge]:
    caps, cycle = state.caps, state.cycle
    yield _Gauge("turns", state.turns_used, caps.turns, _of(str(state.turns_used), caps.turns and str(caps.turns)))
    seconds = (cycle.ended.seconds if cycle.ended else now.clock - cycle.started_clock) if cycle else 0
    yield _Gauge("time", seconds, caps.timeout, _of(duration(round(seconds)), caps.timeout and duration(caps.timeout)))
    peaks = (past.ended.peak_memory for past in reversed(state.recent) if past.ended)
    memory = next(peaks, None) if now.memory is None else now.memory
    used = "?" if memory is None else size(memory) + " peak" * (now.memory is None)
    yield _Gauge("memory", memory or 0, caps.memory, _of(used, caps.memory and size(caps.memory)))
    stalled, cap = state.progress.stagnation, caps.stagnation
    yield _Gauge("stagnation", stalled, cap, _of(str(stalled), cap and str(cap)))
    usd, tokens = state.usd.total, state.tokens.total
    if state.cost_cap is not None and usd is not None:
        text = (
            f"{'≥' * state.undercounted}{dollars(usd)} of {dollars(state.cost_cap)}{' notional' * state.subscription}"
        )
        yield _Gauge("cost", usd, state.cost_cap, text)
    elif caps.tokens is not None and tokens is not None:
        yield _Gauge("cost", tokens, caps.tokens, f"{int(tokens):,} of {caps.tokens:,} tokens")
    else:
        yield _Gauge("cost", 0, state.cost_cap, next(iter(spending(state)), "no usage seen"))


def _of(used: str, cap: object) -> str:
    return f"{used} of {cap}" if cap else f"{used}, no cap"


def _bar(gauge: _Gauge, width: int) -> Text:
    share = min(gauge.used / gauge.cap, 1) if gauge.cap else 0
    filled = max(round(share * width), share > 0) if width > 0 else 0
    colour = "red" if share >= 0.9 else "yellow" if share >= 0.6 else "green"
    bar = [("█" * filled, colour), ("░" * (width - filled) + " ", "dim")] if width > 0 else []
    return Text.assemble((f"{gauge.label:<{_LABEL}}", "dim"), *bar, gauge.text)


def _trend(state: RunState, width: int) -> str:
    measures = list(state.progress.history)[-width:]
    known = [measure for measure in measures if measure is not None]
    low, span = (min(known), max(known) - min(known)) if known else (0, 0)
    sparks = "".join(
        "·" if measure is None else _SPARKS[round((measure - low) / span * 7) if 0 < span < float("inf") else 3]
        for measure in measures
    )
    latest = "?" if measures[-1] is None else number(measures[-1])
    return f"{sparks} {latest} (best {number(state.progress.best or 0)})"
