"""Why a run stopped, and the next step: as the closing card, as a row of `failures.md`, and as one JSON object."""

import re
import time
from typing import NamedTuple

from loopguard.core.events import Asked, Json, RunEnded
from loopguard.core.plan.tracking import Plan
from loopguard.core.review import Reviews
from loopguard.core.state import RunState
from loopguard.core.words import shorten
from loopguard.views import attention, changes, phrases
from loopguard.views.text import (
    Commands,
    Rows,
    Screen,
    excerpt,
    for_job,
    heading,
    labelled,
    printable,
    printable_lines,
    to_copy,
)

GOES_ON = "parked"  # the reason in the row of an item that was set aside, which ends no run
_CHECK_LINES, _CHECK_WIDTH = 6, 200
_QUESTION_LINES = 30
_LOOKS_OF_A_KIND, _LONGEST_LOOK = 3, 400

_FAILURES_TITLE = "# Stops that need a look\n\nloopguard adds a row when a run stops badly or needs a person.\n"
_FAILURES_HEADER = "| when | why | measure | last error | what to do |\n|---|---|---|---|---|\n"


class Headline(NamedTuple):
    """How a run stands, and what to do about it."""

    title: str
    colour: str
    why: str
    advice: str
    commands: Commands = ()


def card(ended: RunEnded, state: RunState, screen: Screen | None) -> list[str]:
    """The card's lines: plain ones, or with colour and wrapping for a `screen`."""
    ended, state = state.mask.over((ended, state))
    if state.started is None:
        first, *rest = printable_lines(". ".join(filter(None, [ended.message, ended.advice])))
        prefix = "loopguard: error:" if ended.reason == "error" else "loopguard:"
        return [f"{prefix} {first}", *rest]
    if ended.reason == "exited":
        return [f"loopguard: {_in_one_line(ended, state)}", *to_copy(changes.branch_commands(state), None)]
    headline = ending(ended, state)
    return laid_out(headline, all_rows(headline, state), screen)


def laid_out(headline: Headline, rows: Rows, screen: Screen | None) -> list[str]:
    title = heading(headline.title, headline.colour, screen)
    return [*title, *labelled(rows, screen), *to_copy(headline.commands, screen)]


def _in_one_line(ended: RunEnded, state: RunState) -> str:
    """All that `--once` adds to a command that just ends."""
    cycle = state.cycle
    assert cycle is not None and cycle.ended is not None
    is_unseen = state.metered_by is None and cycle.agent is None
    unseen = "unmetered" if phrases.ignored_the_relay(state) else "not metered or gated" if is_unseen else ""
    parts = [ended.message, *phrases.used_by(cycle, state), unseen, *cycle.ended.debris]
    return printable(" · ".join(filter(None, parts)))


def ending(ended: RunEnded, state: RunState) -> Headline:
    title = {"done": "done", "exited": "ended"}.get(ended.reason, f"stopped: {ended.reason}")
    commands = [*phrases.best_checkpoint(state), *changes.lost_commands(state), *changes.branch_commands(state)]
    return Headline(f"{title} (exit {ended.exit_code})", _colour(ended), ended.message, ended.advice, commands)


def all_rows(headline: Headline, state: RunState, clock: float | None = None) -> Rows:
    """The rows that describe a run, ended or not. The last is the next step."""
    rows, said = why_rows(headline, state), [headline.why]
    for asked in state.questions.deferred.values():
        parts = phrases.deferred_question(asked, state)
        rows.append((f"question {asked.number}", [line for part in parts for line in excerpt(part, _QUESTION_LINES)]))
        said += parts
    looks = _looks(state, besides="\n".join(said))
    return [*rows, *work_rows(state), *figure_rows(state, clock), *looks, next_row(headline, state)]


def why_rows(headline: Headline, state: RunState) -> Rows:
    rows = [("why", printable_lines(headline.why))]
    for asked in state.questions.open[:1]:
        rows += [
            ("command", excerpt(asked.command or "", _QUESTION_LINES)),
            ("options", phrases.numbered_options(asked)),
            ("kept in", [printable(asked.kept or "")]),
        ]
    return rows


def work_rows(state: RunState) -> Rows:
    return [
        ("check", _failing_lines(state)),
        ("plan", [phrases.plan_standing(state)]),
        ("passed", phrases.passing_tests(state)),
        ("files", ["no file was changed in the job's folder"] if _changed_nothing(state) else []),
    ]


def _changed_nothing(state: RunState) -> bool:
    """A branch may have work from an earlier run, or from above the job's folder."""
    if state.branch and state.branch.is_ahead:
        return False
    return bool(state.cycle and state.tests and state.tests.files_changed == 0)


def figure_rows(state: RunState, clock: float | None) -> Rows:
    return [
        ("measure", [phrases.measures(state)] if phrases.is_about_a_measure(state) else []),
        ("used", [phrases.totals(state, clock)] if state.cycle else []),
        ("quota", [phrases.quota_windows(state, state.at)]),
    ]


def next_row(headline: Headline, state: RunState) -> tuple[str, list[str]]:
    return "next", [printable(phrases.for_this_job(headline.advice, state))]


def _looks(state: RunState, besides: str) -> Rows:
    """The first few of each kind."""
    rows = []
    for kind, texts in attention.by_kind(attention.concerns(state), besides).items():
        lines = [printable(shorten(text, _LONGEST_LOOK)) for text in texts[:_LOOKS_OF_A_KIND]]
        if more := len(texts) - len(lines):
            lines.append(phrases.for_this_job(f"and {more:,} more, in `loopguard report`", state))
        rows.append((kind, lines))
    return rows


def _failing_lines(state: RunState) -> list[str]:
    if state.ended is None or state.ended.reason == "done":
        return []
    lines = [line[:_CHECK_WIDTH] for line in state.evidence.failing_output.splitlines() if line.strip()]
    checked = state.evidence.latest
    objection = [f"({checked.objection})"] if checked and checked.objection else []
    return [printable(line) for line in (*lines[-_CHECK_LINES:], *objection)]


def _colour(ended: RunEnded) -> str:
    if ended.exit_code == 0:
        return "green"
    if ended.reason in ("human", "interrupted") or ended.exit_code == 75:
        return "yellow"
    return "red"


def addition(existing: str, ended: RunEnded, state: RunState) -> str:
    """What to append to the text of `failures.md`: a row, under a new header unless the text ends in the table."""
    ended, state = state.mask.over((ended, state))
    last_block = re.split(r"\n\s*\n", existing.rstrip())[-1]
    is_table = last_block.startswith(_FAILURES_HEADER[:12]) and last_block.endswith("|")
    ends_in_blank_line = re.search(r"\n\s*\n\Z", existing)
    if is_table and not ends_in_blank_line:
        lead = "" if existing.endswith("\n") else "\n"
    elif existing.strip():
        lead = f"\n\n{_FAILURES_HEADER}"
    else:
        lead = f"{_FAILURES_TITLE}\n{_FAILURES_HEADER}"
    return f"{lead}| {' | '.join(_failure_cells(ended, state))} |\n"


def _failure_cells(ended: RunEnded, state: RunState) -> list[str]:
    assert state.started is not None
    name, asked = state.started.name, next(iter(state.questions.open), None)
    code = "" if ended.reason == GOES_ON else f" (exit {ended.exit_code})"
    why = f"**{ended.reason}**{code}: {_markdown(ended.message)}"
    if asked and asked.command:
        why += f": {_markdown(asked.command)}"
    commands = ending(ended, state).commands if code else []
    steps = [_advice(f"To {what}: `{command}`.") for what, command in commands]
    error = (state.cycle and state.cycle.ended and state.cycle.ended.error) or state.evidence.failing_output
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(state.at))
    if name != "default":
        when += f", {_markdown(name)}"
    return [
        when,
        why,
        _markdown("; ".join(filter(None, [phrases.measures(state), phrases.totals(state)]))),
        _markdown(error[-300:]) or "none",
        " ".join([_advice(for_job(ended.advice, name)), *steps]),
    ]


def _advice(text: str) -> str:
    """loopguard's own text, whose backticks stay markup."""
    return printable(text).replace("|", "\\|")


def _markdown(text: str) -> str:
    return phrases.in_markdown(printable(shorten(text, 600)))


def summary(state: RunState, phase: str = "ended", ended: RunEnded | None = None) -> Json:
    """A run as JSON. `ended` stands in for the run's own end, where a process stopped before it could start."""
    ended, state = state.mask.over((ended or state.ended, state))
    started, last = state.started, state.cycle.ended if state.cycle else None
    best, usd, tokens = state.progress.best, state.usd.total, state.tokens.total
    looks = attention.by_kind(attention.concerns(state))
    return {
        "state": phase,
        **{field: ended and getattr(ended, field) for field in ("reason", "exit_code", "message", "advice")},
        **{field: started and getattr(started, field) for field in ("run", "name", "folder", "branch", "worktree")},
        "cycles": state.cycles,
        "turns_used": state.turns_used,
        "best": int(best) if best is not None and best % 1 == 0 else best,
        "unit": state.progress.unit,
        "check_passing": state.evidence.passed_last,
        "plan": state.plan and _plan_as_json(state.plan),
        "best_cycle": None if best is None else state.progress.best_cycle,
        "checkpoint": None if best is None else state.checkpoints.get(state.progress.best_cycle),
        "checkpoint_store": state.checkpoint_store,
        "lost": _lost_as_json(state) if any(state.lost) else None,
        "usd": None if usd is None else round(usd, 6),
        "tokens": None if tokens is None else int(tokens),
        "lower_bound": state.undercounted,
        "notional": state.billing.is_all_notional,
        "notional_usd": round(state.billing.notional, 6),
        "quota": [each._asdict() | {"reset_at": round(each.reset_at or 0)} for each in state.quota.windows(state.at)],
        "estimated": state.estimated,
        "seconds": round(state.clock, 3),
        "command_exit_code": last.exit_code if last else None,
        "done_by": ended.done_by if ended else None,
        "enforced": {
            "memory": started.memory_backend if started else None,
            "cost": _cost_enforcer(state),
        },
        "result": last.result if last else None,
        "review": _review_as_json(state.reviews) if state.reviews.is_on else None,
        "attention": [{"kind": kind, "text": text} for kind, texts in looks.items() for text in texts],
        "question": _question_as_json(state.questions.current),
        "questions": list(map(_question_as_json, state.questions.unanswered)),
    }


def _cost_enforcer(state: RunState) -> str | None:
    caps = state.caps
    counts_nothing = "price" in state.blind and state.usd.total is None and not (caps.tokens or caps.cycle_tokens)
    return None if counts_nothing or "usage" in state.blind else state.metered_by


def _question_as_json(asked: Asked | None) -> Json | None:
    if asked is None:
        return None
    extras = {"number": asked.number, "command": asked.command, "options": list(asked.options), "kept": asked.kept}
    return {"kind": asked.kind, "text": asked.text, **{key: value for key, value in extras.items() if value}}


def _plan_as_json(plan: Plan) -> Json:
    parked = []
    for entry in plan.set_aside_items:
        held = entry.held_by
        assert held is not None
        if held is entry.parked:
            details = {"cause": held.parked.cause, "text": held.parked.text, "kept": held.work and held.work.kept}
        else:
            details = {"cause": "waiting", "text": held.item.title, "kept": None}
        parked.append({"item": entry.item.title, **details})
    next_item = plan.stuck_on.item.title if plan.stuck_on else None
    return {"done": plan.done, "total": plan.total, "next": next_item, "parked": parked}


def _lost_as_json(state: RunState) -> Json:
    sentences = [f"Gone: {printable(text)}." for text in changes.lost_files(state)]
    sentences += [f"To {what}: {command}" for what, command in changes.lost_commands(state)]
    fields = {name: value for name, value in state.lost._asdict().items() if name != "checkpoint"}
    return fields | {"message": " ".join(sentences)}


def _review_as_json(reviews: Reviews) -> Json:
    """The latest verdict, and how many of each there were."""
    latest = reviews.latest
    return {
        "verdict": latest.outcome if latest and not reviews.failures else None,
        "notes": latest.notes if latest else None,
        "items": list(latest.items) if latest else [],
        "accepted": reviews.accepted,
        "sent_back": reviews.sent_back,
        "usd": round(reviews.usd, 6),
    }
