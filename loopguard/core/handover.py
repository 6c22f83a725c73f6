"""What the next cycle is told: the rules of the run, and what earlier cycles left for it."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Replied
from loopguard.core.state import RunState
from loopguard.core.words import dollars, duration, last_line, number, plural, series, shorten

_HEADING = "# Hand-over from loopguard\nYour task is unchanged. This is what earlier cycles left for you.\n"
_RULES = """You are running unattended, in a loop that loopguard supervises. Four things always need a person:
- spend: money beyond what was agreed;
- irreversible: anything external or that cannot be undone, such as a push, a publish, a deploy, a message to someone \
or deleting data;
- missing: a key, an access or a fact that you lack. Do not hunt for it or work around it;
- decision: a choice that is the user's to make.
In such a case, stop and end with a need_input result that says what you need, unless a person has already agreed."""


def rules(human: Sequence[str], protect: Sequence[str]) -> str:
    """When the agent must stop and ask, and what it must leave alone."""
    lines = [_RULES]
    if human:
        lines += ["The user also wants to be asked in these cases:", *(f"- {case}" for case in human)]
    if protect:
        lines.append(f"Do not edit or delete existing files in: {', '.join(protect)}. That voids the cycle.")
    return "\n".join(lines)


def replies(state: RunState) -> str:
    """What a person said since the last cycle."""
    return "\n".join(_reply(asked, replied) for asked, replied in state.questions.undelivered)


def compose(state: RunState, clock: float, max_size: int | None) -> str:
    """The hand-over for the cycle that has just started, in at most `max_size` bytes.

    Sections take their room in order of importance, and none may take more than half of what is left.
    """
    earlier = [cycle for cycle in state.recent if cycle.ended]
    window = earlier[-state.caps.context_window :]
    last = earlier[-1] if earlier else None
    check = state.last_checked
    failing = check.tail if check and (check.done is False or check.tests_failed or check.measure is None) else ""
    sections = [
        ("A person's reply", replies(state), False),
        ("The last cycle", "\n".join(_lessons(last)) if last else "", False),
        ("Where the run stands", "\n".join(_standing(state, clock)), False),
        ("The end of the check's output", failing, True),
        ("Older cycles", _summary(state, window), False),
        ("Recent cycles", "\n".join(map(describe, window)), True),
    ]
    sections = [section for section in sections if section[1]]
    room = (max_size or 1 << 30) - len(_HEADING)
    wanted = sum(len(title) + len(body.encode(errors="replace")) + 6 for title, body, _ in sections)
    text = _HEADING
    for index, (title, body, keep_end) in enumerate(sections):
        share = room if wanted <= room or index == len(sections) - 1 else room // 2
        wanted -= len(title) + len(body.encode(errors="replace")) + 6
        if kept := _clip(body, share - len(title) - 6, keep_end=keep_end):
            section = f"\n## {title}\n{kept}\n"
            text += section
            room -= len(section.encode())
    return _clip(text, max_size or 1 << 30, keep_end=False)


@lru_cache(maxsize=64)  # a cycle that has been judged does not change, and stands in many hand-overs
def describe(cycle: Cycle) -> str:
    """One cycle in a line, with the agent's notes."""
    assert cycle.ended is not None
    parts = [] if cycle.measure is None else [f"measure {number(cycle.measure)}" + ", a new best" * cycle.gained]
    if cycle.cut or cycle.ended.exit_code is None:
        parts.append(f"cut short: {cycle.ended.detail or cycle.cut}")
    else:
        parts.append(f"exit {cycle.ended.exit_code}")
    if result := cycle.ended.result:
        parts.append(f"reported {result['status']}: {shorten(str(result.get('deliverable', '')), 200)}")
        if result.get("notes"):
            parts.append(f"notes: {shorten(str(result['notes']), 1500)}")
    return f"- cycle {cycle.number}: {'; '.join(parts)}"


def to_summarize(state: RunState) -> tuple[int, str] | None:
    """The cycles that have left the window and are in no summary yet: the last one's number, and their text."""
    covered = state.summary.cycle if state.summary else 0
    older = [cycle for cycle in state.recent if covered < cycle.number <= state.cycles - state.caps.context_window]
    if not older:
        return None
    so_far = [f"Summary of cycles 1 to {covered}:\n{state.summary.text}\n"] if state.summary else []
    return older[-1].number, "\n".join([*so_far, *map(describe, older)]) + "\n"


def _reply(asked: Asked, replied: Replied) -> str:
    about = shorten(asked.text, 400)
    if asked.command is not None and asked.cause == "call":
        if replied.reply == "approve":
            return f"A person approved this call. Make it now, once, exactly as written:\n{asked.command}"
        about = f"your call `{shorten(asked.command, 400)}`, which did not run"
    verdict = {"approve": "approved", "deny": "said no. Do not try it another way", "answer": "answered"}[replied.reply]
    return f"A person {verdict}{': ' + replied.text if replied.text else '.'}\n(This was about: {about})"


def _lessons(cycle: Cycle) -> Iterable[str]:
    ended = cycle.ended
    assert ended is not None
    if cycle.cut or ended.exit_code is None:
        yield f"- It was cut short: {ended.detail or cycle.cut}."
    elif cycle.failed:
        yield f"- It exited with {ended.exit_code}: {last_line(ended.error)}"
    if cycle.false_claim:
        yield "- It reported done, but that was false: the check does not pass. The work is not done."
    if cycle.regressed_from is not None and cycle.measure is not None:
        yield f"- It caused a regression: from the best of {number(cycle.regressed_from)} to {number(cycle.measure)}."
    if ended.result_fault:
        yield f"- Its final result was invalid, and so was ignored: {ended.result_fault}"
    if cycle.checked and cycle.checked.killed:
        yield f"- The check after it was killed for {cycle.checked.killed}."
    yield from (f"- Left behind: {debris}." for debris in ended.debris)


def _standing(state: RunState, clock: float) -> Iterable[str]:
    caps, progress = state.caps, state.progress
    if progress.best is not None:
        goal = "" if caps.target is None else f", target {number(caps.target)}"
        history = series(list(progress.history)[-15:])
        yield f"Measure: {history} (best {number(progress.best)}{goal})"
    left = []
    if caps.turns is not None:
        left.append(f"{plural(caps.turns - state.turns_used + 1, 'turn')}, this one included")
    if caps.stagnation is not None and progress.is_measuring:
        left.append(f"{plural(caps.stagnation - progress.stagnation, 'cycle')} without a new best")
    if caps.timeout is not None:
        left.append(f"{duration(caps.timeout)} for this cycle")
    if caps.total_time is not None:
        left.append(f"{duration(max(caps.total_time - clock, 0))} in all")
    if state.cost_cap is not None and state.metered_by:
        left.append(dollars(max(state.cost_cap - (state.usd.total or 0), 0)))
    if caps.tokens is not None:
        left.append(f"{max(caps.tokens - int(state.tokens.total or 0), 0):,} tokens")
    if caps.steps is not None:
        left.append(f"{plural(caps.steps, 'tool call')} in this cycle")
    yield f"This is cycle {state.cycles}." + (f" Left: {'; '.join(left)}." if left else "")


def _summary(state: RunState, window: list[Cycle]) -> str:
    folded = window[0].number - 1 if window else 0
    if not folded:
        return ""
    gains = state.gains - sum(cycle.gained for cycle in window)
    failed = state.failed_cycles - sum(cycle.failed and not cycle.excused for cycle in window)
    by_rule = f"Cycles 1 to {folded}: {gains} set a new best, {failed} failed or were cut short."
    if state.progress.first is not None:
        by_rule += f" The measure began at {number(state.progress.first)}."
    return f"{by_rule}\n{state.summary.text}" if state.summary else by_rule


def _clip(text: str, limit: int, *, keep_end: bool) -> str:
    data = text.encode(errors="replace")
    if len(data) > limit:
        data = data[len(data) - limit :] if keep_end and limit > 0 else data[: max(limit, 0)]
    return data.decode(errors="ignore")
