"""The phrases that several views share."""

from loopguard.core.state import RunState
from loopguard.core.words import dollars, duration, number, plural, series


def money(usd: float, state: RunState) -> str:
    """Dollars, saying so where they are a lower bound or notional."""
    return f"{'at least ' * state.undercounted}{dollars(usd)}{' notional' * state.subscription}"


def spending(state: RunState) -> list[str]:
    """What the run has used, as far as is known."""
    parts = [] if state.usd.total is None else [money(state.usd.total, state)]
    if state.tokens.total is not None:
        parts.append(f"{int(state.tokens.total):,} tokens{' of quota' * state.subscription}")
    return parts or (["unmetered"] if "usage" in state.blind else [])


def totals(state: RunState) -> str:
    """`3 cycles · 9m36s · $2.52 · 181,000 tokens`."""
    return " · ".join([plural(state.cycles, "cycle"), duration(state.clock), *spending(state)])


def history(state: RunState, longest: int = 12) -> str:
    """`20 → 43 → 41 (best 43, cycle 1)`; empty where nothing was measured."""
    progress = state.progress
    if progress.best is None:
        return ""
    measures = list(progress.history)
    where = f"cycle {progress.best_cycle}" if progress.best_cycle else "the baseline"
    return f"{'… → ' * (len(measures) > longest)}{series(measures[-longest:])} (best {number(progress.best)}, {where})"


def best_checkpoint(state: RunState) -> list[tuple[str, str]]:
    """The commands that show the best cycle's work and bring it back, each with what it does."""
    best = state.progress.best_cycle
    baseline, ref = state.checkpoints.get(0), state.checkpoints.get(best)
    if ref is None or state.progress.best is None or state.cycle is None:
        return []
    if not best:
        worse = state.cycle.regressed_from is not None
        return [("get the baseline back", f"git restore --source={ref} -- :/")] if worse else []
    shown = [(f"see cycle {best}", f"git diff {baseline} {ref}")] if baseline else []
    return [*shown, ("get it back", f"git restore --source={ref} -- :/")]
