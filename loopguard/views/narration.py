"""loopguard's own lines as a run goes: the opening with its caps, and a line for each event that is news."""

import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from loopguard.core import events
from loopguard.core.cycle import Cycle
from loopguard.core.plan.tracked import Status
from loopguard.core.plan.tracking import listed
from loopguard.core.review import gave_verdict
from loopguard.core.state import RunState
from loopguard.core.stops import why_no_verdict
from loopguard.core.words import (
    cycle_name,
    dollars,
    duration,
    first_few,
    number,
    percent,
    plural,
    quantity,
    shorten,
    size,
)
from loopguard.views.phrases import WAITS, claim, money, put_off, reply, totals, used_by, what_is_read
from loopguard.views.text import Screen, command_line, printable

_MOST_REMEMBERED = 1000
_ITEM_WIDTH = 50
_ROW = re.compile(r"  \w+ +")
_STYLES = ((r"cycle [^(]*\(new best", "bold green"), ("cycle |review: ", "bold"), ("loopguard: warning", "yellow"))


def note(text: str) -> str:
    """A line of loopguard's own."""
    return f"loopguard: {printable(text)}"


def fitted(line: str, screen: Screen) -> list[str]:
    """A note, a cycle's line or a row of the opening, coloured and broken between words for a screen."""
    if row := _ROW.match(line):
        return screen.beside(row[0], line[row.end() :], has_code=True)
    style = next((style for pattern, style in _STYLES if re.match(pattern, line)), "")
    indent = 2 if len(line) > screen.columns else 0
    first, *rest = screen.wrap(line, indent, style)
    return [first, *(f"  {more}" for more in rest)]


class Narrator:
    """Says what an event means, after the state has applied it."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._said: set[str] = set()
        self._command = 0

    def is_old_news(self, event: events.Event) -> bool:
        """Whether this is a notice that has been given already."""
        return isinstance(event, events.Notice) and event.text in self._said

    def tell(self, event: events.Event) -> tuple[list[str], bool]:
        """The lines for an event, and whether `--quiet` shows them too."""
        state, cycle = self._state, self._state.cycle
        match event:
            case events.Notice():
                return self._once(event.text), event.urgent
            case events.Blind():
                is_unmetered = event.what in ("usage", "price") and state.cost_cap is not None
                return self._once(f"warning: {event.text}{_default_cap_is_off(event, state)}"), is_unmetered
            case events.Undercounted():
                return self._once(f"the totals are lower bounds: {event.why}"), False
            case events.AgentSeen(billing="subscription"):
                return self._once(_subscription(event.agent, state)), False
            case events.AgentSeen(billing="overage"):
                return self._once(f"{event.agent}'s subscription is in overage: its dollars are real"), True
            case events.Usage(billing="overage", tier="fast"):
                return self._once("fast mode is billed on top of a subscription: its dollars are real"), True
            case events.Usage(estimated=True, source="agent" | "report"):
                return self._once(_estimate(event)), True
            case events.Usage(source="relay") if state.caps.once and state.started:  # it had no opening lines
                return self._once(f"the relay {what_is_read(state.started.relayed)}"), False
            case events.CycleStarted() if event.command != self._command:
                self._command = event.command
                why = "the provider refuses, so it falls back on" if event.command else "it goes back to"
                return [note(f"{why} {event.program}")], False
            case events.Told() if state.started:
                who = "every later cycle" if event.always else "the next cycle"
                return [note(f"{who} is told: {shorten(event.text, 200)}")], False
            case events.Parked() if state.started:
                return [note(put_off(event)[0])], False
            case events.Asked() if state.started and (deferred_as := state.questions.number_of(event)):
                return self._once(put_off(state.questions.deferred[deferred_as])[0]), False
            case events.WorkTakenOut() if state.started and event.files_count:
                where = f", and kept in {event.kept}" if event.kept else ""
                return [note(f"taken out of the folder{where}: {first_few(event.files, event.files_count)}")], False
            case events.ReviewStarted():
                who = f", with fallback {event.command}" if event.command else ""
                return [note(f"reviewing {listed(state.reviews.items) or 'the work'}{who}")], False
            case events.CycleEnded() if state.review:
                return [_review_line(state.review, state)], False
            case events.CycleEnded() if cycle and cycle.was_interrupted:
                return [cycle_line(cycle, state)], False
            case events.Checked() if cycle and cycle.checked is event:
                return [cycle_line(cycle, state)], False
            case events.Checked() if _is_checked(state):
                return [_baseline(event, state)], False
            case events.Regressed(reverted=True):
                best = cycle_name(event.best_cycle)
                return [note(f"cycle {state.cycles} is taken back: the files are as they were at {best}")], False
            case events.Replied() if cycle:
                return [note(reply(event))], False
            case events.Waiting(why="other_jobs"):
                return self._once(f"waiting for {WAITS[event.why]}"), False
            case events.Waiting() if event.why != "pause":
                return [note(f"waiting {duration(event.seconds)} for {WAITS[event.why]}")], False
        return [], False

    def _once(self, text: str) -> list[str]:
        if text in self._said:
            return []
        if len(self._said) < _MOST_REMEMBERED:
            self._said.add(text)
        return [note(text)]


def cycle_line(cycle: Cycle, state: RunState) -> str:
    """`cycle 2/10: 41 (best 41, no progress 2/3) · 3m12s · 1.2G · $0.84`, for the cycle that has just ended."""
    ended = cycle.ended
    assert ended is not None
    is_checked = _is_checked(state)
    parts = [_outcome(cycle, state)] if cycle.checked and is_checked else []
    if cycle.cut or ended.exit_code != 0 or not parts:
        parts.append(cycle.outcome)
    if cycle.checked and not is_checked and state.progress.stagnation:
        parts[-1] += f" ({_standstill(state)})"
    item = cycle.entry.item.quoted(_ITEM_WIDTH) if cycle.entry else ""
    parts += filter(None, [claim(cycle), item, cycle.worker, *used_by(cycle, state)])
    return printable(f"{_heading(cycle, state)}: {' · '.join([*parts, *ended.debris])}")


def line_of_a_cut_cycle(state: RunState) -> list[str]:
    """For `--once`, whose opening lines come only after its cycle."""
    cycle = state.mask.over(state.cycle)
    return [cycle_line(cycle, state)] if cycle and cycle.cut and not cycle.was_interrupted else []


def _review_line(review: Cycle, state: RunState) -> str:
    """`review: sent back: export() is a stub · 41s · $0.12`."""
    assert review.ended is not None
    if verdict := state.reviews.latest if gave_verdict(review) else None:
        said = ": ".join(filter(None, [verdict.outcome.replace("_", " "), shorten(verdict.notes, 300)]))
    elif review.status == "need_input":
        said = f"it asks: {shorten(review.said('question', 'deliverable'), 300)}"
    else:
        said = f"no verdict: {why_no_verdict(review)}"
    parts = [said, duration(review.ended.seconds), "" if review.usd is None else money(review.usd, state)]
    return printable(f"review: {' · '.join(filter(None, [*parts, *review.ended.debris]))}")


def _is_checked(state: RunState) -> bool:
    return bool(state.caps.progress or state.caps.done or state.plan)


def _heading(cycle: Cycle, state: RunState) -> str:
    """A cycle that stops for a person or is refused by the provider uses no turn, so the two counts can differ."""
    turns = state.caps.turns
    if turns is None:
        return f"cycle {cycle.number}"
    if not cycle.is_counted:
        return f"cycle {cycle.number}, no turn used"
    if cycle.number == state.turns_used:
        return f"cycle {cycle.number}/{turns}"
    return f"cycle {cycle.number}, turn {state.turns_used}/{turns}"


def _outcome(cycle: Cycle, state: RunState) -> str:
    checked, best = cycle.checked, state.progress.best
    assert checked is not None
    remarks = [] if cycle.regressed_from is None else ["regression"]
    if cycle.broke_check:
        remarks.append("the check no longer passes")
    if cycle.plan_fault:
        remarks.append("it left the plan unreadable")
    if best is not None:
        remarks.append("new best" if cycle.gained else f"best {number(best)}")
    if state.progress.stagnation and cycle.is_counted:
        remarks.append(_standstill(state))
    finding = _finding(cycle.measure, checked, state)
    if remarks:
        finding += f" ({', '.join(remarks)})"
    return finding + _objection(checked)


def _finding(measure: float | None, checked: events.Checked, state: RunState) -> str:
    plan = state.plan
    if plan is None:
        return _checks_finding(measure, checked, state)
    parts = [f"{plan.done}/{plan.total} items"]
    for status, words in ((Status.TICKED, "ticked but not yet accepted"), (Status.EVADED, "taken out but still owed")):
        if entries := plan.with_status(status):
            parts.append(f"{len(entries)} {words}")
    if state.caps.progress is not None:
        parts.append(_checks_finding(measure, checked, state))
    elif checked.done is False:
        parts.append(_checks_finding(None, checked, state))
    return ", ".join(parts)


def _checks_finding(measure: float | None, checked: events.Checked, state: RunState) -> str:
    if measure is not None:
        main = state.progress.main
        noise = f" ±{main.spread:.3g}" if checked.spread is not None and main and main.spread else ""
        return quantity(measure, checked.unit) + noise
    if checked.killed:
        return f"could not measure, the check was killed for {checked.killed}"
    if state.caps.progress is not None:
        return "could not measure"
    return "the check passes" if checked.done else "the check fails"


def _objection(checked: events.Checked) -> str:
    return f"; {checked.objection}" if checked.objection else ""


def _standstill(state: RunState) -> str:
    cap = state.caps.stagnation
    return f"no progress {state.progress.stagnation}" + ("" if cap is None else f"/{cap}")


def _baseline(checked: events.Checked, state: RunState) -> str:
    text = f"{'as it stands' if state.cycle else 'baseline'}: {_finding(checked.measure, checked, state)}"
    text += _objection(checked)
    if checked.spread is not None:
        text += f"; it is noisy, so each measure is the median of {len(checked.readings)} readings"
        text += ", and a gain must clear that spread"
    if not state.progress.is_measuring and not checked.done and state.caps.stagnation is not None:
        text += "; it gives no measure, so a cycle is stagnant if it repeats a failure, is cut short or does nothing"
    return note(text)


def _default_cap_is_off(blind: events.Blind, state: RunState) -> str:
    if blind.what in ("usage", "price") and state.caps.cost_is_default and state.cost_cap is not None:
        return f". Until then the default cost cap of {dollars(state.cost_cap)} is off for it"
    return ""


def _subscription(agent: str, state: RunState) -> str:
    text = f"{agent} runs on a subscription: tokens are quota and dollars are notional"
    if state.caps.cost is not None and state.caps.cost_is_default:
        return f"{text}, so the default cost cap of {dollars(state.caps.cost)} counts only overage"
    return text


def _estimate(usage: events.Usage) -> str:
    name = (usage.model or "")[:80]
    return f'no price is listed for {name} as it is used, so its dollars are estimated. See [prices."{name}"]'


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
        conditions.append(f"`{shorten(caps.done, 60)}` passes")
    if caps.target is not None:
        conditions.append(f"the measure reaches {number(caps.target)}")
    if caps.until == "both" or not caps.has_goal:
        conditions.append("the agent says so")
    if caps.review is not None:
        conditions.append("a reviewer accepts")
    return f"when {' and '.join(conditions)}"
