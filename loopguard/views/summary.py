"""The one object that `--json`, `status --json` and `notify` give."""

from loopguard.core.events import Asked, Json, QuotaUsed, RunEnded
from loopguard.core.plan.tracking import Plan
from loopguard.core.state import RunState
from loopguard.views import changes


def summary(state: RunState, phase: str = "ended", ended: RunEnded | None = None) -> Json:
    """A run as JSON. `ended` stands in for the run's own end, where a process stopped before it could start."""
    ended, state = state.mask.over((ended or state.ended, state))
    started, last = state.started, state.cycle.ended if state.cycle else None
    best, usd, tokens = state.progress.best, state.usd.total, state.tokens.total
    return {
        "state": phase,
        "reason": ended.reason if ended else None,
        "exit_code": ended.exit_code if ended else None,
        "message": ended.message if ended else None,
        "advice": ended.advice if ended else None,
        "run": started.run if started else None,
        "name": started.name if started else None,
        "folder": started.folder if started else None,
        "branch": started.branch if started else None,
        "worktree": started.worktree if started else None,
        "cycles": state.cycles,
        "turns_used": state.turns_used,
        "best": int(best) if best is not None and best % 1 == 0 else best,
        "unit": state.progress.unit,
        "check_passing": state.evidence.passed_last,
        "plan": _plan(state.plan),
        "best_cycle": None if best is None else state.progress.best_cycle,
        "checkpoint": None if best is None else state.checkpoints.get(state.progress.best_cycle),
        "checkpoint_store": state.checkpoint_store,
        "lost": changes.lost_as_json(state),
        "usd": None if usd is None else round(usd, 6),
        "tokens": None if tokens is None else int(tokens),
        "lower_bound": state.undercounted,
        "notional": state.billing.is_all_notional,
        "notional_usd": round(state.billing.notional, 6),
        "quota": [_window(window) for window in state.quota.windows(state.at)],
        "estimated": state.estimated,
        "seconds": round(state.clock, 3),
        "command_exit_code": last.exit_code if last else None,
        "done_by": ended.done_by if ended else None,
        "enforced": {
            "memory": started.memory_backend if started else None,
            "cost": _cost_enforcer(state),
        },
        "result": last.result if last else None,
        "question": _question(state.questions.current),
    }


def _cost_enforcer(state: RunState) -> str | None:
    caps = state.caps
    counts_nothing = "price" in state.blind and state.usd.total is None and not (caps.tokens or caps.cycle_tokens)
    return None if counts_nothing or "usage" in state.blind else state.metered_by


def _window(window: QuotaUsed) -> Json:
    return window._asdict() | {"reset_at": round(window.reset_at or 0)}


def _question(asked: Asked | None) -> Json | None:
    if asked is None:
        return None
    extras = {"command": asked.command, "options": list(asked.options), "kept": asked.kept}
    return {"kind": asked.kind, "text": asked.text, **{key: value for key, value in extras.items() if value}}


def _plan(plan: Plan | None) -> Json | None:
    if plan is None:
        return None
    return {"done": plan.done, "total": plan.total, "next": plan.stuck_on.item.title if plan.stuck_on else None}
