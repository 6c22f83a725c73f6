"""Readers turn rows of JSON into events. They do no I/O, so a live cycle, a recount and `replay` share them."""

import json
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, Literal

from loopguard.agents.hooks import HOOK_FAILED
from loopguard.agents.launch import WITHOUT_THE_GATE
from loopguard.core.calls import HeldCall, normalise
from loopguard.core.events import Action, AgentEvent, Blind, Json, Undercounted, Usage
from loopguard.core.money import MAIN
from loopguard.metering.fields import MAX_NUMBER, amount, count, text, wall_time
from loopguard.metering.meter import TOKEN_KINDS, Meter, with_tokens


def hook_skipped(agent: str) -> Blind:
    cure = f"Look for a setting or policy that turns hooks off, {WITHOUT_THE_GATE}"
    return Blind("gate", f"the gate is down: {agent} went on without running loopguard's hook. {cure}")


def out_of_reach(agent: str, what: Literal["usage", "ungated"]) -> Blind:
    loss = "unmetered" if what == "usage" else "not gated"
    cure = f"Start it as plain `{agent}`, through the PATH that the script inherits"
    return Blind(what, f"{agent} is running out of loopguard's reach, so it is {loss}. {cure}")


def unmetered(agent: str, cure: str = "Check that its provider reports it") -> Blind:
    return Blind("usage", f"{agent} worked and showed no usage, so it is unmetered. {cure}, or upgrade loopguard")


def cut_off(agent: str) -> Undercounted:
    return Undercounted(f"a request of {agent}'s was cut off in flight")


class CallEnd(Enum):
    """What an agent's record says became of a call."""

    SUCCEEDED = auto()
    FAILED = auto()  # it ran a command, and that failed
    BROKE = auto()  # the tool itself failed, or a hook refused it
    WITHHELD = auto()  # it is known not to have run
    UNFINISHED = auto()


@dataclass
class CallAudit:
    """The audit of one launch. An agent runs a call whose hook is missing, and says nothing."""

    hooked: dict[HeldCall, str]  # `AgentCycle.hooked`
    launch: str  # its key
    if_skipped: Blind | None  # the complaint about such a call; None where the launch is known to have no hook
    any_hook_ran: bool = False
    _checked_ids: set[str] = field(default_factory=set)

    def find(self, tool: str, args: object) -> HeldCall | None:
        """The call with no record yet that fits best. A hook of the user's may have changed its arguments."""
        its_own = (call for call in self.hooked if call.caller and call.caller.launch == self.launch)
        of_the_tool = [call for call in its_own if call.tool == tool]
        return max(of_the_tool, key=lambda call: call.args == args, default=None)

    def check(self, action: Action, end: CallEnd, call_id: str | None = None) -> list[AgentEvent]:
        """The action, unless it is a copy or never began, and a complaint if it shows that the gate is down.

        Without a `call_id` that the hook and the record share, the call is found by its tool and arguments.
        """
        if call_id is None:
            call = self.find(action.tool, action.args)
            passed_the_hook = call is not None  # the match is a guess, so its answer proves nothing
        elif call_id in self._checked_ids:
            return []
        else:
            self._checked_ids.add(call_id)
            call = next((call for call, its_id in self.hooked.items() if its_id == call_id), None)
            passed_the_hook = call is not None and call.is_allowed
        if call:
            del self.hooked[call]

        if end is CallEnd.UNFINISHED and self.any_hook_ran and not (call and call.is_allowed):
            return []
        if passed_the_hook or (end in (CallEnd.BROKE, CallEnd.WITHHELD) and self.any_hook_ran):
            return [action._replace(gated=True)]
        # A bookkeeping tool may skip hooks that do run. A shell never does.
        needs_the_hook = call or action.tool == "Bash" or not self.any_hook_ran
        is_skipped = end in (CallEnd.SUCCEEDED, CallEnd.FAILED) and needs_the_hook
        return [action, self.if_skipped] if is_skipped and self.if_skipped else [action]

    def check_work(self) -> list[Blind]:
        """The agent has made a request, so a hook should have run."""
        return [self.if_skipped] if self.if_skipped and not self.any_hook_ran else []


class RowReader:
    """The rows of one file or stream. They may hold anything, so read them with `metering.fields`."""

    agent: ClassVar[str]
    subagent_tools: ClassVar[tuple[str, ...]] = ()  # each call of one starts a subagent
    refusal_start: ClassVar[str] = ""  # the pattern that begins the output of a call which a hook refused
    shares_call_ids: ClassVar[bool] = False  # with its hooks

    def __init__(
        self, meter: Meter, since: float = 0.0, *, is_main: bool = True, audit: CallAudit | None = None
    ) -> None:
        self.meter = meter
        self._audit = audit  # a recording has none, since no hook ran beside it
        self.since = since  # wall time; older rows are history that was paid for before
        self.is_main = is_main  # no agent started the conversation that it reads
        self.replies = 0
        self.requests = 0  # those that showed their usage
        self.has_failed = False
        self.last_reply_was_final = False  # it asked for no tool
        self.final_message: str | None = None
        self.open_calls: dict[str, Action] = {}  # asked for, with no result yet
        self.closed_calls: set[str] = set()  # some agents write a call again after its end
        self.has_total = False  # it has read the agent's own total, which includes the subagents
        self._asked_at: dict[str, float | None] = {}  # of the open calls, by the agent's own timestamps

    def read(self, row: Json) -> list[AgentEvent]:
        """The events that `row` adds; none for a row of an unknown kind."""
        raise NotImplementedError

    def finish(self) -> list[AgentEvent]:
        """What was held back for rows that never came. A call that no hook held may have done its work."""
        return [event for action in self.take_open_calls() for event in self.audited(action, CallEnd.UNFINISHED)]

    def is_history(self, row: Json) -> bool:
        return bool(self.since) and (time_of(row) or self.since) < self.since

    def charge(self, request: str, usage: Usage, provider: str | None, *, is_sum: bool = False) -> list[AgentEvent]:
        """The events for a request's usage. One with no id is always new."""
        self.requests += bool(usage.tokens or usage.usd)
        return self.meter.charge((self.agent, request) if request else None, usage, provider, is_sum=is_sum)

    def open_call(self, key: str, tool: object, args: object, at: float | None = None) -> None:
        self.open_calls[key] = Action(*normalise(text(tool), args))
        self._asked_at[key] = self._asked_at.get(key) or at

    def close_call(self, key: str, output: str, end: CallEnd, at: float | None = None) -> list[AgentEvent]:
        """The events for the result of an open call."""
        self.closed_calls.add(key)
        began = self._asked_at.pop(key, None)
        action = self.open_calls.pop(key)._replace(
            output=output,
            error=end is not CallEnd.SUCCEEDED,
            gated=end is CallEnd.WITHHELD,
            seconds=at - began if began and at and at > began else None,
        )
        if end in (CallEnd.BROKE, CallEnd.WITHHELD) and (complaint := self.failed_hook_in(output)):
            return [*self.audited(action._replace(gated=True), end, key), complaint]
        return self.audited(action, end, key)

    def failed_hook_in(self, output: str) -> Blind | None:
        """The complaint, if this is the refusal of a call whose hook gave no answer. Codex drops its full stop."""
        if not (re.match(self.refusal_start, output) and HOOK_FAILED.rstrip(".") in output):
            return None
        fault = "its hook crashed, was killed or timed out"
        return Blind("gate", f"the gate is down: {fault}, so {self.agent}'s call was refused")

    def audited(self, action: Action, end: CallEnd, key: str | None = None) -> list[AgentEvent]:
        """The events for a call that has ended, with what it shows of the gate."""
        return self._audit.check(action, end, key if self.shares_call_ids else None) if self._audit else [action]

    def take_open_calls(self) -> list[Action]:
        """The calls that have no result, which are then forgotten."""
        calls = [*self.open_calls.values()]
        self.open_calls.clear()
        return calls

    @staticmethod
    def recognises(row: Json) -> bool:
        """Whether only this agent writes such a row. The rows after it are then taken to be its own too."""
        return False

    # Only `replay` needs the rest.

    def opens_a_cycle(self, row: Json) -> bool:
        """Whether the agent starts anew with `row`, or is given another prompt."""
        return False

    def session_opened_by(self, row: Json) -> str | None:
        """The session that a cycle's first row names, where each session needs a reader of its own."""
        return None

    def folder_of(self, row: Json) -> str:
        """The working folder that `row` names, if any."""
        return text(row.get("cwd"))

    @staticmethod
    def subagent_files(path: Path) -> list[Path]:
        """The subagents' files that belong to a session file, which may be another agent's."""
        return []

    @staticmethod
    def scripted_calls(tool: str, args: Any) -> list[tuple[str, Any]] | None:
        """The calls that a script of this agent's spells out. None if the call is no such script."""
        return None


class EventsReader(RowReader):
    """The lines that any program appends to `LOOPGUARD_EVENTS`. A bad or negative number adds nothing."""

    @staticmethod
    def recognises(row: Json) -> bool:
        return _kind_of(row) in ("usage", "action")

    def read(self, row: Json) -> list[AgentEvent]:
        if (kind := _kind_of(row)) == "usage":
            return self._usage(row)
        if kind == "action":
            output = row.get("output")
            if not isinstance(output, str):
                output = "" if output is None else json.dumps(output, sort_keys=True)
            tool, failed = text(row.get("tool")) or "tool", bool(row.get("error"))
            return [Action(tool, row.get("args"), output, failed, reported=True, seconds=amount(row.get("seconds")))]
        return []

    def _usage(self, row: Json) -> list[AgentEvent]:
        model, tier = text(row.get("model"))[:200] or None, text(row.get("tier"))[:40] or None
        usage = Usage(amount(row.get("usd")), model=model, tier=tier, source="report", billing="api")
        events = self.meter.charge(None, with_tokens(usage, (count(row.get(kind)) for kind in TOKEN_KINDS)))
        bad = [key for key in ("usd", *TOKEN_KINDS) if row.get(key) is not None and amount(row[key]) is None]
        return [*events, *(Undercounted(f'"{key}" in a usage line was not a number of zero or more') for key in bad)]


def time_of(row: Json) -> float | None:
    return wall_time(row.get("timestamp"))


def from_milliseconds(value: object) -> float | None:
    """A wall time that is given so. It is too large for `amount`."""
    return value / 1000 if isinstance(value, int | float) and 0 < value < 100 * MAX_NUMBER else None


def in_conversation(usage: Usage, conversation: str, *, is_last: bool) -> Usage:
    """A request of a conversation. The last of the main one ends the agent's turn, and a subagent's only itself."""
    if conversation == MAIN:
        return usage._replace(closing=is_last)
    return usage._replace(conversation=conversation, ends_conversation=is_last)


def _kind_of(row: Json) -> str:
    """A line's `type`. People type these lines, so `"Usage"` must count too."""
    return text(row.get("type")).strip().lower()
