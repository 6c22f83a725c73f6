"""An agent's loop with all the guards together."""

import contextlib
import copy
import inspect
import warnings
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import replace
from types import EllipsisType, coroutine
from typing import Any, NamedTuple, ParamSpec, TypeVar

from loopguard.core.events import Json
from loopguard.core.result import STATUSES, object_spans, parse, validate_result
from loopguard.core.words import as_text, clip
from loopguard.library import reporting
from loopguard.library.context import ContextManager, Message, surviving_a_failed_summary
from loopguard.library.guards import (
    Budget,
    BudgetExceeded,
    BudgetGuard,
    CircuitBreaker,
    CircuitOpen,
    LoopDetected,
    RepeatGuard,
)

FINAL_STATUSES = ("done", "need_input", "failed")

_FORMAT = 'Reply with one JSON object: {"tool": NAME, "args": {...}} or {"type": "final", "result": RESULT}.'
_MEANINGS = {
    "done": "only if the objective is met and verified",
    "need_input": "if a person must answer first",
    "failed": "if it cannot be met",
    "continue": "if work remains for the next cycle",
}

Model = Callable[[list[Message]], Any]
Tools = Mapping[str, Callable[..., Any]]
_Wait = Callable[[Any], Awaitable[Any]]  # given what the model, the summary or a tool has returned, its value
_P = ParamSpec("_P")
_R = TypeVar("_R")

_DEFAULT_STEPS = 25


class ToolRequest(NamedTuple):
    """The model asks for a tool."""

    tool: str
    args: Json


def validate_final(result: object) -> Json:
    """Return a valid final result, or raise a ValueError that names its fault."""
    return validate_result(result, FINAL_STATUSES)


def read_reply(reply: object, statuses: Sequence[str]) -> ToolRequest | Json:
    """The call or the final result in a model's reply. Raises a ValueError whose text is meant for the model."""
    action = _first_action(reply) if isinstance(reply, str) else reply
    if not _is_action(action):
        raise ValueError(f"invalid reply: it holds no action. {_FORMAT}")
    assert isinstance(action, Mapping)
    if action.get("type") == "final":
        try:
            return validate_result(action.get("result"), statuses)
        except ValueError as error:
            raise ValueError(f"invalid final result: {error}") from None
    args = {} if action.get("args") is None else action["args"]
    if isinstance(args, str):  # as OpenAI's function calls give them
        with contextlib.suppress(ValueError):
            args = parse(args)
    if not isinstance(action["tool"], str) or not isinstance(args, Mapping):
        raise ValueError(f'invalid reply: "tool" must be a name and "args" an object. {_FORMAT}')
    return ToolRequest(action["tool"], dict(args))


def instructions(tools: Mapping[str, Callable[..., Any]], statuses: Sequence[str]) -> str:
    """The part of the system message that says how to answer."""
    meanings = ", ".join(f'"{status}" {_MEANINGS[status]}' for status in statuses)
    lines = [
        f"Work towards the objective one action at a time. {_FORMAT}",
        f'RESULT is an object with "status" ({meanings}) and "deliverable" (what you produced, or your question), '
        'and optionally "acceptance_checks" (a list of what you verified) and "notes".',
        "Tools:" if tools else "There are no tools.",
    ]
    for name, tool in tools.items():
        purpose = " ".join((inspect.getdoc(tool) or "").partition("\n\n")[0].split())
        lines.append(f"- {name}{signature_of(tool) or '(...)'} {purpose}".rstrip())
    return "\n".join(lines)


def signature_of(tool: Callable[..., Any]) -> inspect.Signature | None:
    """A tool's parameters; some built-in functions do not tell."""
    try:
        return inspect.signature(tool)
    except ValueError:
        return None


def _is_action(value: object) -> bool:
    return isinstance(value, Mapping) and (value.get("type") == "final" or "tool" in value)


def _first_action(text: str) -> object:
    # The first, since whatever follows it was written without seeing its outcome.
    for span in object_spans(text):
        with contextlib.suppress(ValueError):
            if _is_action(value := parse(text[span.start : span.end])):
                return value
    return None


class _AgentLoop:
    """The loop itself. It is a coroutine, and needs an event loop only if one of the user's functions does."""

    def __init__(
        self,
        llm: Model,
        tools: Tools,
        objective: str,
        *,
        max_steps: int | EllipsisType | None = ...,  # not given, so AGENT_MAX_STEPS may raise it
        max_wall_time_sec: float | None = 90,
        max_usd: float | None = None,
        max_tokens: int | None = None,
        budget: Budget | None = None,
        failure_threshold: int = 4,
        cool_down_sec: float = 20,
        max_messages: int = 10,
        max_chars: int = 48_000,
        repeat: RepeatGuard | None = None,
        system: str = "",
        summarize: Callable[[str], Any] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        if not isinstance(tools, Mapping) or not all(map(callable, tools.values())):
            raise TypeError('tools must map names to functions, as in {"read": read}')
        if budget and (max_steps, max_wall_time_sec, max_usd, max_tokens) != (..., 90, None, None):
            raise TypeError("give either a budget or its limits one by one, not both")
        allowed = reporting.allowed_steps()
        if budget is None:
            steps = (allowed or _DEFAULT_STEPS) if isinstance(max_steps, EllipsisType) else max_steps
            budget = Budget(steps, max_wall_time_sec, max_usd, max_tokens)
        if allowed and (budget.max_steps is None or allowed < budget.max_steps):
            budget = replace(budget, max_steps=allowed)
        self._guard = BudgetGuard(budget, clock=clock)
        self._llm = llm
        self._tools = dict(tools)
        self._breakers = {name: CircuitBreaker(failure_threshold, cool_down_sec, clock=clock) for name in tools}
        self._repeat = repeat or RepeatGuard(12, 5, compare="action+output")
        self._summarize = summarize
        self._statuses = STATUSES if reporting.is_supervised() else FINAL_STATUSES
        self._context = ContextManager(
            max_messages,
            max_chars=max_chars,
            system=f"{system}\n\n{instructions(tools, self._statuses)}".strip(),
            objective=f"{objective}\n\n{reporting.hand_over()}".strip(),
        )

    async def run(self, wait: _Wait) -> Json:
        """Run until there is a result, and report it. A tripped guard is reported as unfinished work."""
        with reporting.running(self._guard) as report:
            try:
                while (result := await self._step(wait)) is None:
                    pass
            except (BudgetExceeded, LoopDetected) as stop:
                latest = "\n".join(clip(message["content"], 200) for message in list(self._context.messages)[-4:])
                notes = f"The agent was stopped: {stop}. Its last messages:\n{latest}"
                report({"status": "continue", "deliverable": "", "notes": notes})
                raise
            report(result)
            return result

    async def _step(self, wait: _Wait) -> Json | None:
        self._guard.tick()
        if self._summarize and self._context.should_summarize():
            with surviving_a_failed_summary():
                written = await wait(self._summarize(self._context.summary_prompt()))
                self._context.summarize(lambda _: written)
        self._context.summarize()  # by rule, whatever is still outside the window, so that the model has no gap
        reply = await wait(self._llm(self._context.build_messages()))
        self._warn_if_unmetered()
        self._context.add("assistant", as_text(reply).strip() or "(nothing)")
        try:
            action = read_reply(reply, self._statuses)
        except ValueError as fault:
            self._context.add("user", f"Error: {fault}")
            return None
        if not isinstance(action, ToolRequest):
            return action
        self._guard.check_time()
        self._context.add("user", await self._guarded_call(action, wait))
        return None

    def _warn_if_unmetered(self) -> None:
        guard = self._guard
        is_capped = guard.budget.max_usd is not None or guard.budget.max_tokens is not None
        if is_capped and guard.steps == 1 and not (guard.usd or guard.tokens):
            message = "max_usd and max_tokens are unmetered: have `llm` call loopguard.report_usage(...)"
            warnings.warn(message, RuntimeWarning, stacklevel=5)

    async def _guarded_call(self, call: ToolRequest, wait: _Wait) -> str:
        """Make a call under the repeat guard, and word its outcome for the model."""
        action = {"tool": call.tool, "args": _copy_args(call.args)}
        compares_output = self._repeat.compare != "action"
        warning = None if compares_output else self._repeat.check(action)
        output, error = await self._use_tool(call, wait)
        reporting.report_action(call.tool, action["args"], output, error=error)
        if compares_output:
            warning = self._repeat.check(action, output, error=error)
        observation = f"{'Error from' if error else 'Result of'} {call.tool}:\n{output}"
        return f"{observation}\n\n{warning}" if warning else observation

    async def _use_tool(self, call: ToolRequest, wait: _Wait) -> tuple[str, bool]:
        """The tool's output, and whether that is an error."""
        if call.tool not in self._tools:
            return f"unknown tool {call.tool!r}; the tools are: {', '.join(self._tools) or 'none'}", True
        if signature := signature_of(self._tools[call.tool]):
            try:
                signature.bind(**call.args)
            except TypeError as error:  # the model's fault, which the tool's breaker does not count
                return f"invalid arguments for {call.tool}{signature}: {error}", True
        try:
            with self._breakers[call.tool]:
                value = await wait(self._tools[call.tool](**call.args))
        except CircuitOpen as error:
            return f"CircuitOpen: {error}. Try another way.", True
        except Exception as error:
            return f"{type(error).__name__}: {error}", True
        return as_text(value), False


def _copy_args(args: Json) -> Json:
    """The arguments as they were asked for, whatever the tool does to the lists and objects among them."""
    return {name: copy.copy(value) if isinstance(value, list | dict) else value for name, value in args.items()}


def _typed_like(_model: Callable[_P, object]) -> Callable[[Callable[..., _R]], Callable[_P, _R]]:
    """Tell type checkers that a function takes the arguments of another."""
    return lambda function: function


@_typed_like(_AgentLoop)
def run_agent(llm: Model, tools: Tools, objective: str, **options: Any) -> Json:
    """Ask `llm` for actions and run them until it gives a valid final result, which is returned.

    `llm` maps a list of messages to {"tool": NAME, "args": {...}} or {"type": "final", "result": {...}}, as a dict or
    as JSON text. A tool is called as `tools[NAME](**args)`. Its error, an unknown tool, an open breaker and an invalid
    reply go back to the model. BudgetExceeded, LoopDetected and whatever `llm` raises go to the caller.

    Options: max_steps=25, max_wall_time_sec=90, max_usd, max_tokens (or a whole budget); failure_threshold=4 and
    cool_down_sec=20 for each tool; max_messages=10, max_chars=48_000, summarize; repeat; system; clock.
    """
    with contextlib.closing(_AgentLoop(llm, tools, objective, **options).run(_suspend_if_async)) as loop:
        try:
            loop.send(None)
        except StopIteration as end:
            result: Json = end.value
            return result
    raise TypeError("the model, the summary or a tool is async: use `await run_agent_async(...)`")


@_typed_like(_AgentLoop)
async def run_agent_async(llm: Model, tools: Tools, objective: str, **options: Any) -> Json:
    """`run_agent` where the model, the summary and any of the tools may be async."""
    return await _AgentLoop(llm, tools, objective, **options).run(_await_if_async)


async def _await_if_async(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


@coroutine
def _suspend_if_async(value: Any) -> Generator[None, None, Any]:
    """An error raised here would go back to the model as the tool's, so `run_agent` raises it."""
    if inspect.iscoroutine(value):
        value.close()
        yield
    return value
