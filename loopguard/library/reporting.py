"""An agent's side of `loopguard run`: what it is told through its environment, and what it reports.

Outside `loopguard run` the variables are unset, and nothing is read or written.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from loopguard.core.events import Json, Usage
from loopguard.core.result import validate_result
from loopguard.core.words import as_text, clip
from loopguard.library.guards import BudgetGuard, require_at_least
from loopguard.metering.meter import Meter

_LONGEST_OUTPUT = 128 * 1024  # characters of a tool's output that are reported

# The guard of each `run_agent` under way, outermost first: a tool may be an agent itself.
_guards: ContextVar[tuple[BudgetGuard, ...]] = ContextVar("loopguard_guards", default=())


def report_usage(
    *,
    usd: float | None = None,
    model: str | None = None,
    input_tokens: int = 0,
    output_tokens: int = 0,
    cache_read_tokens: int = 0,
    cache_write_tokens: int = 0,
) -> None:
    """Count one model request, against the `run_agent` that made it and the caps of `loopguard run`.

    Without `usd`, the tokens are priced for `model`. `input_tokens` leaves out the cached ones.
    """
    usage = Usage(usd, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, model)
    amounts = {name: value for name, value in usage._asdict().items() if name.endswith("_tokens")}
    if usd is not None:
        amounts["usd"] = usd
    require_at_least(0, **amounts)
    _append({"type": "usage", "model": model, **amounts})
    guards = _guards.get()
    if any(guard.budget.max_usd is not None for guard in guards):
        usage = next((event for event in Meter({}).charge(None, usage) if isinstance(event, Usage)), usage)
        if usage.usd is None and (usage.tokens or not model):
            raise ValueError(f"max_usd cannot be enforced, since model {model!r} has no known price. Report usd=...")
    for guard in guards:
        guard.charge(usage.usd or 0.0, usage.tokens, next_usd=usage.next_usd)


def report_action(tool: str, args: object, output: object = "", *, error: bool = False) -> None:
    """Tell `loopguard run` of a tool call that has run. `run_agent` does so by itself."""
    text = clip(as_text(output), _LONGEST_OUTPUT)
    _append({"type": "action", "tool": tool, "args": args, "output": text, "error": error})


def report_result(result: Json) -> None:
    """Give `loopguard run` the cycle's final result. `run_agent` does so by itself."""
    validate_result(result)
    if path := os.environ.get("LOOPGUARD_RESULT"):
        Path(path).write_bytes(_encode(result))


def is_supervised() -> bool:
    """Whether `loopguard run` waits for a result from the agent that is about to start."""
    return bool(os.environ.get("LOOPGUARD_RESULT")) and not _guards.get()


def allowed_steps() -> int | None:
    """The cap in AGENT_MAX_STEPS, where set."""
    text = os.environ.get("AGENT_MAX_STEPS", "").strip()
    if text and not (text.isdecimal() and int(text)):
        raise ValueError(f"AGENT_MAX_STEPS is {text!r}. Set it to a whole number of at least 1, or unset it")
    return int(text) if text else None


def hand_over() -> str:
    """What earlier cycles left for this one."""
    path = os.environ.get("LOOPGUARD_CONTEXT")
    if not path or _guards.get() or not os.path.exists(path):
        return ""
    return Path(path).read_text(encoding="utf-8", errors="replace")


@contextmanager
def running(guard: BudgetGuard) -> Iterator[Callable[[Json], None]]:
    """Have reported usage charged to an agent's guard. Give what reports its result, unless it works for another."""
    if is_supervised():  # an earlier agent's `done` must not stand if this one crashes
        Path(os.environ["LOOPGUARD_RESULT"]).write_bytes(b"")
    outer = _guards.get()
    token = _guards.set((*outer, guard))
    try:
        yield lambda result: None if outer else report_result(result)
    finally:
        _guards.reset(token)


def _append(event: Json) -> None:
    if path := os.environ.get("LOOPGUARD_EVENTS"):
        with open(path, "ab") as events:
            events.write(_encode(event))  # in one write, so that writers do not interleave


def _encode(row: Json) -> bytes:
    return json.dumps({str(key): _encodable(value) for key, value in row.items()}, default=repr).encode() + b"\n"


def _encodable(value: object) -> object:
    try:
        json.dumps(value, default=repr, allow_nan=False)
    except (TypeError, ValueError):  # keys or numbers that JSON lacks, or a value that holds itself
        return [as_text(value)]  # a list, which `acceptance_checks` and `notes` may both be
    return value
