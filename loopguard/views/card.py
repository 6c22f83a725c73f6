"""The closing card: why the run stopped, and the next step."""

from loopguard.core.events import Asked, RunEnded
from loopguard.core.state import RunState
from loopguard.views import changes, phrases, plan
from loopguard.views.sheet import Rows, Sheet
from loopguard.views.text import Screen, excerpt, for_job, printable, printable_lines

_CHECK_LINES, _CHECK_WIDTH = 6, 200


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
    """What to say of a run that has ended."""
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
        ("plan", [plan.standing(state)]),
        ("measure", [phrases.measures(state)]),
        ("used", [phrases.totals(state, clock)] if state.cycle else []),
        ("cost", _cost_remarks(state)),
        ("quota", [phrases.quota_windows(state, state.at)]),
        *changes.lost_rows(state),
        ("git", _lock_lines(state)),
        ("next", [printable(for_job(advice, state.started.name if state.started else "default"))]),
    ]


def _cost_remarks(state: RunState) -> list[str]:
    remarks = [f"unmetered: {state.blind['price']}"] if "price" in state.blind else []
    if state.billing.maybe_real > state.billing.real and state.caps.cost_is_default and state.cost_cap is not None:
        remarks.append("the agent does not show whether its subscription is in overage, so the default cap holds")
    said = state.ended.message if state.ended else ""
    return [printable(remark) for remark in remarks if remark.removeprefix("unmetered: ") != said]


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
        ("options", [f"{index}. {printable(option)}" for index, option in enumerate(asked.options, 1)]),
        ("kept in", [printable(asked.kept or "")]),
    ]


def _colour(ended: RunEnded) -> str:
    if ended.exit_code == 0:
        return "green"
    if ended.reason in ("human", "interrupted") or ended.exit_code == 75:
        return "yellow"
    return "red"
