"""The live view: how much of each of the five caps a run has used, the measure's trend, and what it is doing."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from loopguard.core.money import name_of
from loopguard.core.state import RunState
from loopguard.core.words import dollars, duration, number, percent, quantity, size
from loopguard.views.phrases import WAITS, marked_notional, plan_standing, short_money, spending
from loopguard.views.text import Screen, printable

_SPARKS = "▁▂▃▄▅▆▇█"
_LABEL = 11
_FIGURES = 17  # `$12.34 of $20.00` fits, so that the bars keep their length
_NARROWEST_BAR = 4


class Now(NamedTuple):
    """What changes between two records."""

    at: float
    clock: float
    memory: int | None = None  # None: not known to this viewer


class Gauge(NamedTuple):
    label: str
    used: float
    cap: float | None
    text: str


def gauges(state: RunState, now: Now) -> Iterator[Gauge]:
    """The five caps, in their usual order, and then a subscription's windows."""
    caps, seconds = state.caps, state.cycle.seconds(now.clock) if state.cycle else 0.0
    yield _gauge("turns", state.turns_used, caps.turns, str)
    yield _gauge("time", seconds, caps.timeout, duration, duration(round(seconds)))
    yield _memory(state, now)
    yield _gauge("stagnation", state.progress.stagnation, caps.stagnation, str)
    yield _cost(state)
    allowed = caps.quota or 1
    for window in state.quota.windows(now.at):
        text = f"{percent(window.share)} of {percent(allowed)}, {printable(name_of(window))}"
        yield Gauge("quota", window.share, allowed, text)


def activity(state: RunState, now: Now) -> str:
    """What a live run is doing, in a phrase."""
    cycle = state.cycle
    if state.waiting:
        left = max(state.waiting_since + state.waiting.seconds - now.at, 0)
        return f"waiting {duration(round(left))} for {WAITS.get(state.waiting.why, state.waiting.why)}"
    if state.needs_reply:
        return "waiting for a person"
    if cycle is None:
        return "measuring the baseline"
    if cycle.ended:
        return f"checking cycle {cycle.number}"
    since = duration(round(now.clock - (cycle.call_clock or cycle.started_clock)))
    if cycle.is_calling:
        return f"{since} · {cycle.doing}"
    if cycle.doing:
        return f"{since} · thinking after {cycle.doing} (call {cycle.steps})"
    what = "reviewing" if cycle.is_review else "running"
    return f"{since} · {cycle.agent} is thinking" if cycle.agent else f"{since} · {what} cycle {cycle.number}"


def _gauge(label: str, used: float, cap: float | None, in_words: Callable[[Any], str], shown: str = "") -> Gauge:
    shown = shown or in_words(used)
    return Gauge(label, used, cap, f"{shown} of {in_words(cap)}" if cap else f"{shown}, no cap")


def _memory(state: RunState, now: Now) -> Gauge:
    if now.memory is not None:
        return _gauge("memory", now.memory, state.caps.memory, size)
    peak = next((past.ended.peak_memory for past in reversed(state.recent) if past.ended), None)
    return _gauge("memory", peak or 0, state.caps.memory, size, "?" if peak is None else f"{size(peak)} peak")


def _cost(state: RunState) -> Gauge:
    """Dollars or tokens, whichever is nearer to its cap."""
    usd, tokens, token_cap = state.usd.total, state.tokens.total, state.caps.tokens
    capped = []
    if state.cost_cap is not None and usd is not None:
        text = marked_notional(f"{short_money(state.capped_usd, state)} of {dollars(state.cost_cap)}", state)
        capped.append(Gauge("cost", state.capped_usd, state.cost_cap, text))
    if token_cap is not None and tokens is not None:
        capped.append(Gauge("cost", tokens, token_cap, f"{int(tokens):,} of {token_cap:,} tokens"))
    uncapped = Gauge("cost", 0, None, next(iter(spending(state)), "no usage seen"))
    return max(capped, key=lambda gauge: gauge.used / (gauge.cap or 1), default=uncapped)


def live_view(state: RunState, now: Now, screen: Screen) -> list[str]:
    """The view's lines, each narrower than the screen."""
    narrower = screen._replace(columns=max(screen.columns - 1, 1))
    caps = list(gauges(state, now))
    widest_text = max(_FIGURES, *(len(gauge.text) for gauge in caps))
    bar_width = min(narrower.columns - _LABEL - 1 - widest_text, 30)
    rows = [(gauge.label, _bar(gauge, bar_width, screen) + gauge.text) for gauge in caps]
    if state.progress.best is not None:
        rows.append(("measure", _trend(state, max(bar_width, _NARROWEST_BAR), screen)))
    if state.plan:
        rows.append(("plan", plan_standing(state)))
    rows.append(("now", printable(state.mask.text(activity(state, now)))))
    lines = [screen.paint(label.ljust(_LABEL), "dim") + text for label, text in rows]
    return [screen.rule("dim"), *narrower.crop(lines)]


def _bar(gauge: Gauge, width: int, screen: Screen) -> str:
    if width < _NARROWEST_BAR:
        return ""
    share = min(gauge.used / gauge.cap, 1) if gauge.cap else 0
    filled = round(share * width)
    if 0 < share < 1:  # empty only at zero, and full only at the cap
        filled = min(max(filled, 1), width - 1)
    return screen.paint("━" * filled, _colour(share)) + screen.paint("·" * (width - filled) + " ", "dim")


def _colour(share: float) -> str:
    if share >= 0.9:
        return "red"
    return "yellow" if share >= 0.6 else "green"


def _spark(measure: float | None, low: float, span: float) -> str:
    if measure is None:
        return "?"
    if not 0 < span < float("inf"):
        return _SPARKS[3]
    return _SPARKS[round((measure - low) / span * 7)]


def _trend(state: RunState, width: int, screen: Screen) -> str:
    measures, best = list(state.progress.history)[-width:], state.progress.best or 0
    known = [measure for measure in measures if measure is not None]
    low, span = (min(known), max(known) - min(known)) if known else (0, 0)
    sparks = "".join(_spark(measure, low, span) for measure in measures)
    latest = "?" if measures[-1] is None else quantity(measures[-1], state.progress.unit)
    return screen.paint(sparks.ljust(width), "cyan") + f" {latest} (best {number(best)})"
