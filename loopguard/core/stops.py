"""The words of each stop: what happened, and the next step."""

from loopguard.core.cycle import Cycle
from loopguard.core.events import CUTS, Asked, Checked, Refused, RunEnded, stop
from loopguard.core.guards import Cut
from loopguard.core.parking import MOST_IN_A_ROW
from loopguard.core.plan.tracked import Status
from loopguard.core.plan.tracking import listed
from loopguard.core.state import RunState
from loopguard.core.words import cut_to_bytes, last_line, plural, quantity, shorten

_REPLIES = "`loopguard answer TEXT` tells the agent what to do."
PAST_AN_ITEM = '`loopguard skip` leaves this item out. With `on_blocked = "next"`, a run goes on with the others.'
_ADVICE_FOR_QUESTION = {
    "call": f"`loopguard approve` lets exactly this through once; `loopguard deny [TEXT]` refuses it; {_REPLIES}",
    "ran": f"It has already run: see what it did. Then `loopguard approve` or `loopguard deny [TEXT]`; {_REPLIES}",
    "result": "Reply with `loopguard answer TEXT`, `loopguard approve` or `loopguard deny [TEXT]`.",
    "tampering": "`loopguard approve` takes the changed versions; `loopguard deny [TEXT]` keeps yours.",
    "fewer_tests": "`loopguard approve` accepts the smaller suite; `loopguard deny [TEXT]` asks for the tests back.",
    "weaker_check": "`loopguard approve` accepts the check as it is now; `loopguard deny [TEXT]` asks for it back.",
    "unclear_change": (
        "`loopguard approve` takes the files as they are; `loopguard deny [TEXT]` puts the earlier versions back, "
        "and keeps the present ones in the state folder."
    ),
    "changed_tests": "`loopguard approve` accepts the changed tests; `loopguard deny [TEXT]` sends the work back.",
    "added_tests": "`loopguard approve` accepts the added tests; `loopguard deny [TEXT]` sends the work back.",
    "branch_fails": "`loopguard approve` accepts the branch as it is; `loopguard deny [TEXT]` sends the work back.",
    "uncommitted": "Put that right and `loopguard approve`, or have the agent do so with `loopguard deny [TEXT]`.",
    "plan_items": "`loopguard approve` accepts the plan as it is now; `loopguard deny [TEXT]` asks for these items.",
    "prompt": "Put the prompt back, then `loopguard approve`.",
}
_ADVICE_FOR_CUT = {
    "timeout": "See in `loopguard logs` where it hung. Raise `timeout` only if the work really takes longer.",
    "idle": "See in `loopguard logs` where it fell silent. Raise `idle` only if it is silent while it works.",
    "memory": "See in `loopguard logs` what it was running. Raise `memory` only if the work really needs more.",
    "cycle_cost": "Give each cycle a smaller task, or raise `cycle_cost`.",
    "cycle_tokens": "Give each cycle a smaller task, or raise `cycle_tokens`.",
    "steps": "Give each cycle a smaller task, or raise `steps`.",
    "pids": "See in `loopguard logs` what starts so many processes. Raise `pids` only if the work needs them.",
    "repeat": "Find why that call keeps giving the same answer. If it is meant to repeat, add it to `repeat.allow`.",
    "cost": "See what the money bought with `loopguard report`. A new run starts from zero.",
    "daily_cost": "Run it again later: it goes on where it stopped, once older spending has left the 24 hours.",
    "total_time": "See how far it came with `loopguard report`. A new run starts with a full clock.",
    "expired": "If the job is still wanted, run it again: that starts a new run.",
}


def for_person(asked: Asked, *, once: bool) -> RunEnded:
    if asked.cause == "refused":
        advice = "Put that right, then run it again."
    elif once:
        exempt = ", or exempt the command in `gate.allow`" if asked.command else ""
        advice = f"--once keeps no question. Run without it to be able to reply{exempt}."
    else:
        advice = _ADVICE_FOR_QUESTION.get(asked.cause, _REPLIES) + " Then `loopguard resume`."
    return stop("human", f"a person is needed: {asked.text}", advice)


def for_a_question(state: RunState) -> RunEnded:
    """The run stops at its first open question."""
    asked = state.questions.open[0]
    ended = for_person(asked, once=state.caps.once)
    if asked.cause in ("call", "result") and state.in_hand and state.caps.on_blocked == "stop":
        return ended._replace(advice=f"{ended.advice} {PAST_AN_ITEM}")
    return ended


def blocked(state: RunState) -> RunEnded:
    """The run went on past blocked items and held calls, and can go no further."""
    parking, asked = state.parking, state.questions.deferred
    stuck = [entry for entry in parking.blocked if entry.parked and entry.parked.parked.cause == "stuck"]
    if parking.is_too_many_in_a_row:
        lead = f"{MOST_IN_A_ROW} items in a row were blocked, so the cause may be one that they share"
    else:
        lead = "all that could be done without a person is finished"
    left = [f"stuck on {listed(stuck)}"] if stuck else []
    skip = "`loopguard skip ITEM` leaves an item out"
    if not asked:
        advice = f"Add what the agent lacks, and `loopguard resume` tries again with the work so far; {skip}."
        return stop("stagnation", "; ".join([lead, *left]), advice)
    advice = f"Reply with `loopguard answer --to {min(asked)} TEXT`, or likewise with `approve` or `deny`"
    advice += f"; {skip}" if parking.blocked else ""
    message = "; ".join([lead, f"{plural(len(asked), 'question')} to answer", *left])
    return stop("human", message, f"{advice}. Then `loopguard resume`.")


def unenforceable(why: str) -> RunEnded:
    """A cap that the user set, or the gate, cannot be kept."""
    return stop("error", why, "loopguard does not go on with a limit missing. Put that right, then run it again.")


def done(state: RunState) -> RunEnded:
    advice = ""
    if state.done_by in ("result", "review"):
        message = "the agent reported the work done"
    elif state.plan and state.done_by != "target":
        verified = sum(entry.is_verified for entry in state.plan.with_status(Status.FINISHED))
        message = "every item of the plan is "
        message += "verified" if verified == state.plan.total else f"finished ({verified or 'none'} verified)"
        message += ", and the check passes" if state.done_by == "check" else ""
    elif state.done_by == "target" and state.caps.target is not None:
        message = f"the measure reached its target of {quantity(state.caps.target, state.progress.unit)}"
    else:
        message = "the check passes"
    if state.cycle is None:
        message += " already, so no cycle ran"
        advice = "To build something on a passing check, use `--task 'TEXT'`, or `--until both` with your own prompt."
        if state.plan:
            advice = f"Add the next items to {state.plan.file}, then run it again."
    if state.reviews.is_on and state.reviews.task.is_accepted:
        message += "; the reviewer accepted the work"
    if state.plan and (skipped := state.plan.with_status(Status.SKIPPED)):
        message += f"; you skipped {listed(skipped)}"
    if silenced := state.evidence.scope.newly_silenced:
        message += f"; {plural(silenced, 'new comment')} in the code can switch it off for a line"
    return RunEnded("done", 0, message, advice, state.done_by)


def exited(cycle: Cycle) -> RunEnded:
    """The command of `--once` ended by itself."""
    code = (cycle.ended.exit_code if cycle.ended else None) or 0
    return RunEnded("exited", code, f"the command exited with {code}")


def spent(cut: Cut) -> RunEnded:
    """The run's money or time is used up."""
    return stop(cut.cause, cut.detail, _ADVICE_FOR_CUT[cut.cause])


def out_of_disk(words: str) -> RunEnded:
    advice = "Find what was written there (`du -x` shows it) and free the space. Lower `min_free` only if it is needed."
    return stop("disk", words, advice)


def provider(refusal: Refused) -> RunEnded:
    """The provider refuses for longer than the run may wait."""
    if refusal.by_quota:
        advice = "Run it again once that window has been reset, or raise `quota`: it goes on where it stopped."
        return stop(refusal.cause, refusal.text, advice)
    advice = "Run it again later: it goes on where it stopped. `usage_wait` sets how long it waits by itself."
    return stop(refusal.cause, f"the provider refuses to work: {refusal.text}", advice)


def rejected(cycle: Cycle) -> RunEnded:
    """The run ends on a cycle whose request the provider turned down, which says nothing of the work."""
    advice = "loopguard does not know this refusal. Put right what the provider names, then run it again."
    return stop("failed", f"the provider said: {cycle.rejection}", advice)


def cut_short(cycle: Cycle, on_top_of: RunEnded | None = None) -> RunEnded:
    """The run ends on a cycle that a cap cut short, and that cap is what the user must look at."""
    assert cycle.cut is not None
    message = f"cycle {cycle.number} was {cycle.outcome}"
    if on_top_of:
        message += f"; {on_top_of.message}"
    return stop(CUTS[cycle.cut], message, _ADVICE_FOR_CUT[cycle.cut])


def gave_up(cycle: Cycle) -> RunEnded:
    """The agent's final result says `failed`."""
    said = shorten(cycle.said("deliverable", "notes"), 400)
    return stop("failed", f"the agent gave up: {said}", "Give it what it says it lacks, then run it again.")


def sent_back(state: RunState) -> RunEnded:
    """The reviewer and the agent do not come to agree."""
    reviews = state.reviews
    assert reviews.latest is not None
    work = "it" if len(reviews.items) == 1 and _is_set_aside(state) else listed(reviews.items) or "the work"
    advice = (
        "Put that right, or settle it with `loopguard tell --always TEXT`, which the reviewer reads too. "
        "Then run it again."
    )
    return stop("review", f"the reviewer sent {work} back twice: {shorten(reviews.latest.notes, 600)}", advice)


def no_verdict(review: Cycle, tries: int) -> RunEnded:
    """The reviewer hangs, fails or says nothing that can be read."""
    message = f"the reviewer gave no verdict in {plural(tries, 'run')}: {why_no_verdict(review)}"
    advice = "The work is kept, and is not accepted. See `loopguard logs`, put `review` right, then run it again."
    return stop(CUTS.get(review.cut or "", "failed"), message, advice)


def why_no_verdict(review: Cycle) -> str:
    ended = review.ended
    assert ended is not None
    if review.cut or ended.exit_code is None:
        return f"it was {review.outcome}"
    if ended.exit_code:
        return _failure(review)
    if ended.result:
        return f"it reported {review.status}: {shorten(review.said('deliverable'), 400)}"
    if ended.result_fault:
        return f"its result was invalid: {ended.result_fault}"
    return 'it ended with no result, such as {"status": "done", "deliverable": "…"}'


def stagnation(state: RunState) -> RunEnded:
    """The measure stands still, or never moved at all."""
    progress, cycle = state.progress, state.cycle
    cycles = plural(progress.stagnation, "cycle")
    lead = f"{_failure(cycle)}; " if cycle and cycle.failed and not cycle.was_cut_short else ""
    if state.caps.progress is not None and progress.main is None:
        advice = "Run the `progress` command by hand: it must print a number, or the counts of a test runner or linter."
        return stop("unmeasured", f"{lead}`progress` gave no measure in {cycles}; {_why_unmeasured(state)}", advice)
    if progress.is_measuring and progress.main:
        message = f"no progress in {cycles}: the best is still {quantity(progress.main.best, progress.unit)}"
        if progress.main.spread:
            message += f", and a gain must clear the noise of {progress.main.spread:.3g}"
    elif state.checked and state.checked.failure and not (cycle and cycle.fails_anew):
        message = f"no progress in {cycles}: the check fails as it has before"
    else:
        message = f"no sign of work in {cycles}"
    if cycle and cycle.broke_check:
        message += "; the check no longer passes"
    if not _is_set_aside(state):
        message += _item_in_the_way(state, "stuck on")
    if lead:
        return stop("stagnation", lead + message, "Put the command's error right, then run it again.")
    if state.checked and state.checked.tests_failed == 0 and not state.caps.has_goal and progress.unit != "coverage":
        advice = "Every test passes. Set `done`, so that loopguard knows that this is the goal."
        return stop("stagnation", message, advice)
    advice = (
        "Find what the agent lacks (a fact, a tool, access, a smaller task) in `loopguard logs`, and add it. "
        "Only for a watcher, or a search in which most tries fail, set `stagnation` to more cycles or to off."
    )
    return stop("stagnation", message, advice)


def _why_unmeasured(state: RunState) -> str:
    checked = state.checked or Checked()
    if checked.killed:
        return f"it was killed for {checked.killed}"
    return (
        checked.objection or f"it printed: {shorten(cut_to_bytes(checked.tail, 400, keep_end=True), 400) or 'nothing'}"
    )


def breaker(state: RunState) -> RunEnded:
    """The command keeps failing, also after the cool-down."""
    message = f"{plural(state.breaker.failures, 'cycle')} in a row failed, the last after a cool-down"
    if state.cycle and not state.cycle.was_cut_short:
        message = f"{_failure(state.cycle)}; {message}"
    return stop("failed", message, "Run the command by hand and put its error right; `loopguard logs` has the output.")


def turns(state: RunState) -> RunEnded:
    message = f"{plural(state.turns_used, 'turn')} used, and the work is not shown to be done"
    message += _item_in_the_way(state, "next is" if state.cycle and state.cycle.gained else "stuck on")
    if not state.caps.has_goal:
        advice = "Set `done` to a command that passes when the work is finished, so that loopguard can tell."
    elif state.cycle and state.cycle.gained:
        advice = "It was still making progress. Run it again to go on from here."
    else:
        advice = "See how far it came with `loopguard report`, then run it again to go on from here."
    return stop("turns", message, advice)


def _is_set_aside(state: RunState) -> bool:
    """Whether the stop becomes the reason for parking an item, and so follows that item's name."""
    return state.caps.on_blocked == "next" and state.in_hand is not None


def _item_in_the_way(state: RunState, words: str) -> str:
    entry = state.plan.stuck_on if state.plan else None
    return f"; {words} {entry.item.quoted()}" if entry else ""


def _failure(cycle: Cycle) -> str:
    assert cycle.ended is not None
    if cycle.plan_fault and not cycle.ended.exit_code:
        return f"the agent left the plan unreadable ({cycle.plan_fault})"
    said = last_line(cycle.ended.error)
    return f"the command exited with {cycle.ended.exit_code}" + (f" ({said})" if said else "")
