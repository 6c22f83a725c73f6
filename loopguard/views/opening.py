"""The opening lines: the caps, what ends the run, and whatever is not enforced."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from loopguard.core.changes import first_few
from loopguard.core.state import RunState
from loopguard.core.text.words import dollars, duration, number, percent, plural, shorten, size
from loopguard.views.narration import note
from loopguard.views.phrases import totals, what_is_read
from loopguard.views.text import command_line, printable


class OpeningFacts(NamedTuple):
    """What the opening says beyond the run's state."""

    caps_file: str | None  # as seen from where the command was typed
    unseen: Set[str]  # each `Blind.what` that is foreseen
    relayed: Sequence[str]  # the origins whose requests the relay reads
    containment: Sequence[str]
    protect: Sequence[str]
    keep_passing: Sequence[str]


def opening(state: RunState, facts: OpeningFacts) -> list[str]:
    """The lines for a run that has just started or resumed."""
    state = state.mask.over(state)
    started, caps = state.started, state.caps
    assert started is not None
    is_relayed = bool(facts.relayed and started.relayed)
    is_watched = is_relayed or started.agent is not None
    whose = "" if is_relayed else ", for the checks and the agent's tools"
    rows = {
        "caps": " · ".join([*_caps(state), *facts.containment]),
        "done": "" if caps.once else "; ".join([_done(state), *_guarded_paths(facts)]),
        "off": "; ".join(_gaps(state, facts.unseen, is_watched=is_watched)),
        "relay": what_is_read(facts.relayed, whose) if facts.relayed else "",
    }
    resumed = f" goes on after {totals(state)}" if state.cycle else ""
    place = f" on {started.branch}" if started.branch else ""
    place += f", with {facts.caps_file}" if facts.caps_file else ""
    heading = note(f"run {started.run}{resumed}{place}: {command_line(started.command, 100)}")
    return [heading, *(f"  {name:<7}{printable(text)}" for name, text in rows.items() if text)]


def _caps(state: RunState) -> Iterator[str]:
    caps, backend = state.caps, state.started.memory_backend if state.started else None
    if caps.turns is not None and not caps.once:
        yield plural(caps.turns, "turn")
    if caps.steps is not None:
        yield f"{plural(caps.steps, 'tool call')} a cycle"
    times = ((caps.timeout, "a cycle"), (caps.idle, "of silence"), (caps.total_time, "in all"))
    yield from (f"{duration(seconds)} {what}" for seconds, what in times if seconds is not None)
    if caps.stagnation is not None:
        yield f"stagnation {caps.stagnation}"
    in_dollars = ((state.cost_cap, "a run"), (caps.cycle_cost, "a cycle"), (caps.daily_cost, "a day"))
    yield from (f"{dollars(cap)} {what}" for cap, what in in_dollars if cap is not None)
    in_tokens = ((caps.tokens, "a run"), (caps.cycle_tokens, "a cycle"))
    yield from (f"{cap:,} tokens {what}" for cap, what in in_tokens if cap is not None)
    if caps.quota is not None:
        yield f"{percent(caps.quota)} of the quota"
    if backend and caps.memory is not None:
        yield f"{size(caps.memory)}, by {'systemd' if backend == 'systemd' else f'the {backend}'}"


def _gaps(state: RunState, unseen: Set[str], *, is_watched: bool) -> Iterator[str]:
    """What is turned off, or cannot be enforced."""
    caps = state.caps
    has_cost_cap = state.cost_cap is not None or caps.daily_cost is not None or caps.wants_usage
    values = {
        "turns": caps.turns,
        "timeout": caps.timeout,
        "memory": state.started and state.started.memory_backend,
        "stagnation": caps.once or caps.stagnation,
        "cost": has_cost_cap,
        "the gate": caps.gate,
    }
    if turned_off := [name for name, value in values.items() if not value]:
        yield ", ".join(turned_off)
    if has_cost_cap and "usage" in unseen:
        yield "cost cannot be enforced"
    elif has_cost_cap and not is_watched:
        yield "cost, until the command reports usage or starts a known agent"
    if caps.gate and unseen & {"gate", "ungated"}:
        yield "the agent is not gated: a call can only stop the run after it has run"
    elif caps.gate and not is_watched:
        yield "the command itself is not gated"


def _guarded_paths(facts: OpeningFacts) -> Iterator[str]:
    for what, paths in (("protected", facts.protect), ("must keep passing", facts.keep_passing)):
        if paths:
            yield f"{what}: {first_few(paths)}"


def _done(state: RunState) -> str:
    caps = state.caps
    if not caps.has_check and caps.review is None:
        if caps.plan is not None:
            return f"when every item of {caps.plan} is ticked. No check is set, so ticks are the agent's word"
        return "no check is set, so only the agent's word (a `done` result) can finish the run"
    conditions = [] if caps.plan is None else [f"every item of {caps.plan} is finished"]
    if caps.done is not None:
        conditions.append(f"{_quoted(caps.done)} passes")
    if caps.target is not None:
        conditions.append(f"the measure reaches {number(caps.target)}")
    if caps.until == "both" or not caps.has_goal:
        conditions.append("the agent says so")
    if caps.review is not None:
        conditions.append("a reviewer accepts")
    return f"when {' and '.join(conditions)}"


def _quoted(command: str) -> str:
    return f"`{shorten(command, 60)}`"
