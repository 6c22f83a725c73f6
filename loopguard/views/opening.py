"""The opening lines: every cap, and what enforces it."""

from collections.abc import Iterator, Sequence, Set

from loopguard.core.state import RunState
from loopguard.core.text.words import dollars, duration, number, percent, plural, shorten, size
from loopguard.views.narration import note
from loopguard.views.phrases import totals
from loopguard.views.text import command_line, printable

_BACKENDS = {
    "systemd": "systemd (the kernel, no swap)",
    "watchdog": "the watchdog",
    "rlimit": "the rlimit backend (a psutil watchdog)",
}


def opening(
    state: RunState,
    unseen: Set[str],
    relayed: Sequence[str],
    containment: Sequence[str],
    protect: Sequence[str],
    min_free: Sequence[int],
) -> list[str]:
    """The lines for a run that has just started or resumed.

    `unseen` holds each `Blind.what` that is foreseen, and `relayed` the origins whose requests the relay reads.
    """
    state = state.mask.over(state)
    started, caps = state.started, state.caps
    assert started is not None
    resumed = f" goes on after {totals(state)}" if state.cycle else ""
    memory = "off"
    if started.memory_backend and caps.memory is not None:
        memory = f"{size(caps.memory)}, by {_BACKENDS.get(started.memory_backend, started.memory_backend)}"
    is_relayed = bool(relayed and started.relayed)
    rows = {
        "turns": _listed(_turns(state)),
        "time": _listed(_time(state)),
        "memory": "; ".join([memory, *containment]),
        "disk": f"stops if it takes a disk under {' or '.join(map(size, min_free))} free" if min_free else "off",
        "stagnation": "" if caps.once else _stagnation(state),
        "cost": _cost(state, started.agent, unseen, is_relayed=is_relayed),
        "gate": _gate(state, started.agent, unseen, is_relayed=is_relayed),
        "relay": _relay(relayed, is_relayed=is_relayed),
        "worktree": f"{started.worktree}, on {started.branch}" if started.worktree else "",
        "protect": ", ".join(protect),
        "done": "" if caps.once else _done(state),
    }
    heading = note(f"run {started.run}{resumed}: {command_line(started.command, 100)}")
    return [heading, *(f"  {name:<11}{printable(text)}" for name, text in rows.items() if text)]


def _listed(parts: Iterator[str]) -> str:
    return ", ".join(parts) or "off"


def _turns(state: RunState) -> Iterator[str]:
    caps = state.caps
    if caps.turns is not None:
        yield "1 (--once)" if caps.once else str(caps.turns)
    if caps.steps is not None:
        yield f"{plural(caps.steps, 'tool call')} a cycle"


def _time(state: RunState) -> Iterator[str]:
    caps = state.caps
    for seconds, what in ((caps.timeout, "a cycle"), (caps.idle, "of silence"), (caps.total_time, "in all")):
        if seconds is not None:
            yield f"{duration(seconds)} {what}"


def _stagnation(state: RunState) -> str:
    caps = state.caps
    if caps.stagnation is None:
        return "off"
    cycles = plural(caps.stagnation, "cycle")
    if caps.progress is not None:
        text = f"{cycles} without a new {'low' if caps.direction == 'down' else 'best'} from {_quoted(caps.progress)}"
        return f"{text} or a newly finished item" if caps.plan else text
    if caps.plan is not None:
        return f"{cycles} without a newly finished item"
    if caps.done is not None:
        return f"{cycles} without a better count from the `done` command"
    return f"{cycles} that are cut short or do nothing; there is no measure, so set `progress` to catch more"


def _cost(state: RunState, agent: str | None, unseen: Set[str], *, is_relayed: bool) -> str:
    caps = state.caps
    in_dollars = ((state.cost_cap, "a run"), (caps.cycle_cost, "a cycle"), (caps.daily_cost, "in 24 h over all jobs"))
    in_tokens = ((caps.tokens, "a run"), (caps.cycle_tokens, "a cycle"))
    parts = [f"{dollars(cap)} {what}" for cap, what in in_dollars if cap is not None]
    parts += [f"{cap:,} tokens {what}" for cap, what in in_tokens if cap is not None]
    if caps.quota is not None:
        parts.append(f"{percent(caps.quota)} of a subscription's windows")
    limits = ", ".join(parts)
    if not parts:
        return "off"
    if "usage" in unseen:
        return f"off ({limits} cannot be enforced)"
    if is_relayed:
        return f"{limits}, by the relay, for the requests that come through it"
    if agent:
        return f"{limits}, by metering {agent}"
    if caps.wants_usage:
        return f"{limits}, by the usage that the command reports or an agent inside it shows"
    return f"off until the command reports usage or starts a known agent; then {limits}"


def _gate(state: RunState, agent: str | None, unseen: Set[str], *, is_relayed: bool) -> str:
    if not state.caps.gate:
        return "off"
    if unseen & {"gate", "ungated"}:
        return f"{agent or 'the agent'} is not gated: a call can only stop the run after it has run"
    if is_relayed:
        return "holds the tool calls in relayed replies; commands that a program reads out of prose are not gated"
    if agent:
        return f"holds {agent}'s calls before they run"
    return "the command itself is not gated, only a known agent inside it, and `loopguard ask`"


def _relay(origins: Sequence[str], *, is_relayed: bool) -> str:
    if not origins:
        return ""
    secure = ", ".join(origin.removeprefix("https://") for origin in origins if origin.startswith("https:"))
    plain = ", ".join(origin for origin in origins if origin.startswith("http:"))
    read = " and ".join(filter(None, [secure and f"TLS to {secure}", plain and f"requests to {plain}"]))
    whose = "" if is_relayed else ", for the checks and the agent's tools"
    return f"reads {read} on this machine{whose}; `--relay off` turns that off"


def _done(state: RunState) -> str:
    caps = state.caps
    if caps.plan is not None and not caps.has_check:
        return f"when every item of {caps.plan} is ticked. No check is set, so ticks are the agent's word"
    if not caps.has_check:
        return "no check is set, so only the agent's word (a `done` result) can finish the run"
    conditions = [] if caps.done is None else [f"{_quoted(caps.done)} passes"]
    if caps.plan is not None:
        conditions.insert(0, f"every item of {caps.plan} is finished")
    if caps.target is not None:
        conditions.append(f"the measure reaches {number(caps.target)}")
    if caps.until == "both":
        conditions.append("the agent says so")
    return "when " + " and ".join(conditions)


def _quoted(command: str) -> str:
    return f"`{shorten(command, 60)}`"
