"""The phrases that several views share."""

import os
import re
from collections.abc import Sequence

from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Parked, Replied
from loopguard.core.money import name_of
from loopguard.core.plan.items import Item
from loopguard.core.state import RunState
from loopguard.core.words import (
    cycle_name,
    dollars,
    duration,
    first_few,
    percent,
    plural,
    quantity,
    series,
    shorten,
    size,
)
from loopguard.views.changes import command_for_run
from loopguard.views.text import Commands, for_job, printable

_MEASURES_SHOWN = 12

WAITS = {
    "usage_limit": "the usage limit to reset",
    "unavailable": "the provider, which is unavailable",
    "other_jobs": "other jobs to leave room under the 24-hour cap",
    "breaker": "the breaker to cool down",
    "pause": "the next cycle",
}

# Whatever could start markup, a link, HTML or a new cell. An underscore inside a word cannot.
_MARKUP = r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\."


def in_markdown(text: str) -> str:
    """A printable text, escaped so that it stays text inside a line of markdown."""
    return re.sub(_MARKUP, r"\\\g<0>", text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def money(usd: float, state: RunState) -> str:
    """Dollars, saying so where they are a lower bound, estimated or notional."""
    text = f"at least {dollars(usd)}" if state.undercounted else dollars(usd)
    return marked_notional(f"{text} estimated" if state.estimated else text, state)


def short_money(usd: float, state: RunState) -> str:
    """Dollars for a narrow place, with `≥` where they are a lower bound and `~` where they are estimated."""
    if state.undercounted:
        return f"≥{dollars(usd)}"
    return f"~{dollars(usd)}" if state.estimated else dollars(usd)


def marked_notional(amount: str, state: RunState) -> str:
    """An amount of dollars, saying so where a subscription pays for it."""
    return f"{amount} notional" if state.billing.is_all_notional else amount


def quota_windows(state: RunState, at: float) -> str:
    """`5h 41% (resets in 2h10m) · weekly 12% (resets in 3d)`; empty where no agent reported any."""
    windows = state.quota.windows(at)
    has_several_agents = len({window.agent for window in windows}) > 1
    parts = []
    for window in windows:
        name = f"{window.agent} {name_of(window)}" if has_several_agents else name_of(window)
        parts.append(f"{name} {percent(window.share)} (resets in {duration((window.reset_at or at) - at)})")
    return printable(" · ".join(parts))


def job_name(folder: str, name: str) -> str:
    """`~/shop`, or `~/shop --name nightly`; printable."""
    home = os.path.expanduser("~")
    if folder.startswith(home + "/"):
        folder = "~" + folder[len(home) :]
    return printable(folder if name == "default" else f"{folder} --name {name}")


def for_this_job(advice: str, state: RunState) -> str:
    """Advice whose commands name the run's job."""
    return for_job(advice, state.started.name) if state.started else advice


def numbered_options(asked: Asked) -> list[str]:
    """`1. the free one`; printable."""
    return [f"{number}. {printable(option)}" for number, option in enumerate(asked.options, 1)]


def deferred_question(asked: Asked, state: RunState) -> list[str]:
    """All of its parts: the item and the question, what an approval would let through, and the way to reply."""
    waiting = (each for each in state.parking.items if asked.number in each.parked.questions)
    subject = next((f"{each.item.quoted(80)}: " for each in waiting), "")
    how = for_this_job(_how_to_reply(asked.number, is_call=asked.cause == "call"), state)
    return [subject + asked.text, *filter(None, [asked.command]), *numbered_options(asked), how]


def put_off(event: Parked | Asked) -> tuple[str, str]:
    """What has just been put off, and what a person can do about it."""
    if isinstance(event, Asked):
        refused = f"a call was refused for now: {event.command} ({event.text})"
        return refused, _how_to_reply(event.number, is_call=True)
    title = Item.from_json(event.item).quoted()
    if event.cause == "skip":
        return f"{title} is skipped", ""
    if event.cause == "question":
        return f"{title} is set aside until this is answered: {event.text}", _how_to_reply(event.questions[-1])
    return f"{title} is set aside: {event.text}", "`loopguard skip` leaves it out. The job's next run tries it again."


def _how_to_reply(number: int, *, is_call: bool = False) -> str:
    if is_call:
        return f"Reply with `loopguard approve --to {number}` or `loopguard deny --to {number} [TEXT]`."
    return f"Reply with `loopguard answer --to {number} TEXT`."


def passing_tests(state: RunState) -> list[str]:
    """What "done" rests on, once the work looks done; printable."""
    tests = state.tests
    if tests is None:
        return []
    lines = [] if not tests.passed else [plural(tests.passed, "test")]
    if tests.fixed:
        lines.append(f"{tests.fixed_count:,} went from failing to passing: {first_few(tests.fixed, tests.fixed_count)}")
    if tests.new:
        lines.append(f"{tests.new_count:,} new: {first_few(tests.new, tests.new_count)}")
    if lines and tests.files_changed and not (tests.changed or tests.gone or tests.unprotected):
        lines[0] += "; none of yours was changed"
    return list(map(printable, lines))


def spending(state: RunState) -> list[str]:
    """What the run has used, as far as is known."""
    parts = [] if state.usd.total is None else [money(state.usd.total, state)]
    if parts and state.billing.real and state.billing.notional:
        parts[0] += f" ({dollars(state.billing.real)} real, {dollars(state.billing.notional)} notional)"
    if state.tokens.total is not None:
        unit = "tokens of quota" if state.billing.is_all_notional else "tokens"
        parts.append(f"{int(state.tokens.total):,} {unit}")
    if not parts and ("usage" in state.blind or ignored_the_relay(state)):
        return ["unmetered"]
    return parts


def used_by(cycle: Cycle, state: RunState) -> list[str]:
    """The time, memory and money of a cycle that has ended."""
    assert cycle.ended is not None
    parts = [duration(cycle.ended.seconds)]
    if cycle.ended.peak_memory:
        parts.append(size(cycle.ended.peak_memory))
    if cycle.usd is not None:
        parts.append(money(cycle.usd, state))
    if cycle.tokens is not None and (cycle.usd is None or state.billing.is_all_notional):
        parts.append(f"{cycle.tokens:,} tokens")
    return parts


def what_is_read(origins: Sequence[str], whose: str = "") -> str:
    """What the relay does to the requests to these origins, and how to stop it."""
    secure = ", ".join(origin.removeprefix("https://") for origin in origins if origin.startswith("https:"))
    plain = ", ".join(origin for origin in origins if origin.startswith("http:"))
    read = " and ".join(filter(None, [secure and f"TLS to {secure}", plain and f"requests to {plain}"]))
    return f"reads {read} on this machine{whose}; `--relay off` turns that off"


def ignored_the_relay(state: RunState) -> bool:
    """Whether a whole cycle had the relay's variables, and nothing has been metered."""
    is_relayed = state.started is not None and bool(state.started.relayed)
    has_ended = state.cycles > 1 or (state.cycle is not None and state.cycle.ended is not None)
    return is_relayed and has_ended and state.metered_by is None


def totals(state: RunState, clock: float | None = None) -> str:
    """`3 cycles · 9m36s · $2.52 · 181,000 tokens`."""
    return " · ".join([plural(state.cycles, "cycle"), duration(clock or state.clock), *spending(state)])


def claim(cycle: Cycle) -> str:
    """What a cycle's result says of the work, where that is worth telling."""
    if cycle.ended and cycle.ended.result_fault:
        return "invalid result"
    if cycle.status not in ("done", "failed"):
        return ""
    if cycle.status == "done" and not cycle.ended_cleanly:
        return "says done, but did not end cleanly"
    return f"says {cycle.status}, falsely" if cycle.false_claim else f"says {cycle.status}"


def reply(replied: Replied) -> str:
    """`approved`, `denied: not on main`; printable."""
    verb = {"approve": "approved", "deny": "denied"}.get(replied.reply, "answered")
    return f"{verb}: {printable(shorten(replied.text, 600))}" if replied.text else verb


def is_about_a_measure(state: RunState) -> bool:
    """Whether the job is to improve a figure. In a plan or a feature, a count of tests only shows that work goes on."""
    caps = state.caps
    is_the_goal = caps.progress is not None or caps.target is not None or caps.until == "check"
    return is_the_goal and state.plan is None and state.progress.best is not None


def measures(state: RunState) -> str:
    """`20 → 43 → 41 (best 43, cycle 1)`; empty where nothing was measured."""
    progress = state.progress
    if progress.best is None:
        return ""
    shown = series(list(progress.history)[-_MEASURES_SHOWN:])
    if len(progress.history) > _MEASURES_SHOWN:
        shown = f"… → {shown}"
    return f"{shown} (best {quantity(progress.best, progress.unit)}, {cycle_name(progress.best_cycle)})"


def best_checkpoint(state: RunState) -> Commands:
    """The commands that show the best cycle's work and bring it back, each with what it does."""
    best = state.progress.best_cycle
    baseline, ref = state.checkpoints.get(0), state.checkpoints.get(best)
    if ref is None or state.progress.best is None or state.cycle is None:
        return []
    shown = [(f"see cycle {best}", command_for_run(f"diff 0 {best}", state))] if best and baseline else []
    if not state.is_past_its_best:
        return shown if is_about_a_measure(state) else []
    return [*shown, ("get it back" if best else "get the baseline back", command_for_run(f"restore {best}", state))]


def plan_standing(state: RunState) -> str:
    """`7/12, next: TITLE`, or nothing for a run with no plan."""
    plan = state.plan
    if plan is None or not plan.entries:
        return ""
    text = f"{plan.done}/{plan.total}"
    if added := sum(not entry.is_users for entry in plan.entries if entry.item.is_required):
        text += f" ({added} added by the agent)"
    if entry := plan.stuck_on:
        is_at_work = state.ended is None and state.cycle is not None and state.cycle.ended is None
        text += f", {'now' if is_at_work else 'next'}: {shorten(state.mask.text(entry.item.title), 200)}"
    return printable(text)
