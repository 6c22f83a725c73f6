"""Why a run stopped, and the next step: as the closing card, and as a row of `failures.md`."""

import re
import time

from loopguard.core.events import Asked, RunEnded
from loopguard.core.state import RunState
from loopguard.core.text.words import shorten
from loopguard.views import changes, phrases
from loopguard.views.text import Rows, Screen, Sheet, excerpt, for_job, printable, printable_lines

_CHECK_LINES, _CHECK_WIDTH = 6, 200

_FAILURES_TITLE = "# Stops that need a look\n\nloopguard adds a row when a run stops badly or needs a person.\n"
_FAILURES_HEADER = "| when | why | measure | last error | what to do |\n|---|---|---|---|---|\n"
# Whatever could start markup, a link, HTML or a new cell. An underscore inside a word cannot.
_MARKUP = r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\."


def card(ended: RunEnded, state: RunState, screen: Screen | None) -> list[str]:
    """The card's lines: plain ones, or with colour and wrapping for a `screen`."""
    ended, state = state.mask.over((ended, state))
    if state.started is None:
        first, *rest = printable_lines(". ".join(filter(None, [ended.message, ended.advice])))
        prefix = "loopguard: error:" if ended.reason == "error" else "loopguard:"
        return [f"{prefix} {first}", *rest]
    if ended.reason == "exited":
        unmetered = ", unmetered" if phrases.ignored_the_relay(state) else ""
        return Sheet(f"{printable(ended.message)}{unmetered}", "", [], changes.branch_commands(state)).lines(None)
    return ending(ended, state).lines(screen)


def ending(ended: RunEnded, state: RunState) -> Sheet:
    title = {"done": "done", "exited": "ended"}.get(ended.reason, f"stopped: {ended.reason}")
    rows = facts(state, ended.message, ended.advice)
    return Sheet(
        f"{title} (exit {ended.exit_code})",
        _colour(ended),
        rows,
        [*phrases.best_checkpoint(state), *changes.lost_commands(state), *changes.branch_commands(state)],
    )


def facts(state: RunState, why: str, advice: str, clock: float | None = None) -> Rows:
    """The rows that describe a run, ended or not. The last is the next step."""
    asked = state.questions.current
    return [
        ("why", printable_lines(why)),
        *(_question(asked) if asked else []),
        ("check", _failing_lines(state)),
        ("plan", [phrases.plan_standing(state)]),
        ("measure", [phrases.measures(state)]),
        ("used", [phrases.totals(state, clock)] if state.cycle else []),
        ("cost", _cost_remarks(state)),
        ("quota", [phrases.quota_windows(state, state.at)]),
        *changes.lost_rows(state),
        ("git", _lock_lines(state)),
        ("next", [printable(phrases.for_this_job(advice, state))]),
    ]


def _cost_remarks(state: RunState) -> list[str]:
    unpriced = state.blind.get("price")
    is_the_stop = state.ended is not None and state.ended.message == unpriced  # and so in the row "why" already
    remarks = [f"unmetered: {unpriced}"] if unpriced and not is_the_stop else []
    may_be_overage = state.billing.maybe_real > state.billing.real
    if may_be_overage and state.caps.cost_is_default and state.cost_cap is not None:
        remarks.append("the agent does not show whether its subscription is in overage, so the default cap holds")
    return [printable(remark) for remark in remarks]


def _lock_lines(state: RunState) -> list[str]:
    locks = state.cycle.ended.locks if state.cycle and state.cycle.ended else ()
    return [printable(f"{lock} may keep git from committing. Remove it if no git command is running") for lock in locks]


def _failing_lines(state: RunState) -> list[str]:
    if state.ended is None or state.ended.reason == "done":
        return []
    lines = [line[:_CHECK_WIDTH] for line in state.evidence.failing_output.splitlines() if line.strip()]
    checked = state.evidence.latest
    objection = [f"({checked.objection})"] if checked and checked.objection else []
    return [printable(line) for line in (*lines[-_CHECK_LINES:], *objection)]


def _question(asked: Asked) -> Rows:
    return [
        ("command", excerpt(asked.command or "", lines=30)),
        ("options", phrases.numbered_options(asked)),
        ("kept in", [printable(asked.kept or "")]),
    ]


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
    name, asked = state.started.name, state.questions.current
    why = f"**{ended.reason}** (exit {ended.exit_code}): {_markdown(ended.message)}"
    if asked and asked.command:
        why += f": {_markdown(asked.command)}"
    steps = [f"To {what}: `{command}`." for what, command in ending(ended, state).commands]
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(state.at))
    if name != "default":
        when += f", {_markdown(name)}"
    return [
        when,
        why,
        _markdown("; ".join(filter(None, [phrases.measures(state), phrases.totals(state)]))),
        _markdown(_last_error(state)[-300:]) or "none",
        " ".join([_advice(for_job(ended.advice, name)), *steps]),
    ]


def _last_error(state: RunState) -> str:
    ended = state.cycle.ended if state.cycle else None
    if ended and ended.error:
        return ended.error
    return state.evidence.failing_output


def _advice(text: str) -> str:
    """loopguard's own text, whose backticks stay markup."""
    return printable(text).replace("|", "\\|")


def _markdown(text: str) -> str:
    escaped = re.sub(_MARKUP, r"\\\g<0>", printable(shorten(text, 600)))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
