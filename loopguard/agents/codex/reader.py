"""Codex's rows as events: those of a rollout, the file in which it records one thread, and those of `--json` output.

Under `--ephemeral` it writes no rollout, and its OpenTelemetry log records stand in for one.
"""

import re
import time
from collections import deque
from enum import Enum, auto
from pathlib import Path

from loopguard.agents.codex.account import billing_in, failure, refusal, windows_in
from loopguard.agents.codex.actions import (
    BLOCKED,
    CALLS,
    DECLINED,
    RESULTS,
    Actions,
    action_of,
    is_aborted,
    scripted_commands,
)
from loopguard.agents.reader import RowReader, cut_off, in_conversation, time_of, unmetered
from loopguard.agents.tail import MAX_ROW
from loopguard.core.events import (
    Action,
    AgentEvent,
    AgentSeen,
    BillingKind,
    Json,
    Notice,
    QuotaUsed,
    Refused,
    Undercounted,
    Usage,
)
from loopguard.core.money import MAIN
from loopguard.metering.failures import needs_a_person
from loopguard.metering.fields import count, parse, table, text
from loopguard.metering.meter import Meter, excess

UNMETERED = unmetered("codex")
_MAY_WRITE = "Add `--sandbox workspace-write` to its command"
READ_ONLY = Notice(f"codex runs in its read-only sandbox, so it can change no file. {_MAY_WRITE} if it should")
_NO_WRITING = Refused("permission", f"codex's read-only sandbox refused its changes. {_MAY_WRITE}")
_NO_SANDBOX = Refused(
    "permission",
    "codex's sandbox cannot start here, so none of its commands ran. Allow user namespaces or, where something else "
    "isolates it, add `--dangerously-bypass-approvals-and-sandbox` to its command",
)
_NO_APPROVAL = Refused(
    "permission",
    "codex asked to leave its sandbox, and nobody can approve that. Add `--add-dir FOLDER`, "
    "`-c sandbox_workspace_write.network_access=true` or `--approve-for-me` to its command",
)
_WRITE_REFUSED = rf"(?i)read-only file system|operation not permitted|{DECLINED}|patch rejected"
_UUID7 = r"[0-9a-f]{8}-[0-9a-f]{4}-7"
_ROLLOUT_ROWS = ("session_meta", "turn_context", "response_item", "event_msg", "token_usage_record")
_OUTPUT_ROWS = ("thread.started", "turn.started", "turn.completed", "turn.failed", "item.started", "item.completed")

_COUNTS = {
    "input_tokens": "input_token_count",
    "output_tokens": "output_token_count",
    "cached_input_tokens": "cached_token_count",
    "cache_write_input_tokens": "cache_write_token_count",
}
_RECENT_REQUESTS = 6


class Turn(Enum):
    """Where a thread's latest turn stands."""

    NOT_BEGUN = auto()
    ACTIVE = auto()
    ENDED = auto()
    ABANDONED = auto()  # by a signal or a refusal


class _Request(Enum):
    """Where a thread's latest model request stands."""

    NONE = auto()
    SENT = auto()
    REPLYING = auto()  # its reply has begun, and its usage has not come


def opening_of(path: str) -> Json:
    """What a rollout's first row says of its thread; empty until that is written."""
    try:
        with open(path, "rb") as file:
            return table(parse(file.readline(MAX_ROW)), "payload")
    except (OSError, ValueError):
        return {}


def subagent_rollouts(path: Path) -> list[Path]:
    """The rollouts of the threads that a finished one started."""
    if not path.name.startswith("rollout-") or not (thread := opening_of(str(path)).get("id")):
        return []
    home = next((folder for folder in path.absolute().parents[:4] if folder.name == "sessions"), None)
    others = home.glob("*/*/*/rollout-*.jsonl") if home else path.parent.glob("rollout-*.jsonl")
    later = sorted(other for other in others if other.name > path.name)  # the names begin with the time
    return [other for other in later if opening_of(str(other)).get("session_id") == thread]


class RolloutReader(RowReader):
    """One thread: its requests, its actions and how its turn ended."""

    lag = 0.0  # seconds by which its rows may trail a hook
    agent = "codex"
    refusal_start = BLOCKED
    subagent_tools = ("spawn_agent",)
    subagent_files = staticmethod(subagent_rollouts)
    scripted_calls = staticmethod(scripted_commands)

    def __init__(self, meter: Meter, since: float = 0.0, *, is_main: bool = True) -> None:
        super().__init__(meter, since, is_main=is_main)
        self.actions = Actions(self.open_calls)
        self.conversation = MAIN
        self.turn = Turn.NOT_BEGUN
        self.prompted = False  # it was given its task, which comes after the hooks of the session's start
        self.usage_trails = False  # older versions record a request only after its tools have run
        self._thread = self._model = self._provider = self._sandbox = self._tier = ""
        self._billing: BillingKind | None = None
        self._windows: list[QuotaUsed] = []
        self._at = 0.0
        self._copied_until = 0  # a forked thread begins with a copy of its parent's rows
        self._in_copied_turn = False
        self._is_review = False  # then another thread does the work, and this one repeats its items
        self._has_usage_rows = False  # one for each request
        self._totals: dict[str, Usage] = {}  # the latest running total, by thread
        self._limits: Json = {}
        self._request = _Request.NONE
        self._cut_off = False
        self._replies_without_usage = 0  # in a row
        self._message = ""  # the latest reply's, if it may be the final message

    def read(self, row: Json) -> list[AgentEvent]:
        payload, kind = table(row, "payload"), text(row.get("type"))
        if "." in kind:
            return self._read_output(kind, row)
        if kind in ("event_msg", "response_item"):
            kind = text(payload.get("type"))
        self._at = time_of(row) or self._at
        self._note_setting(kind, payload)
        if self._at < self.since or self._in_copied_turn or count(row.get("ordinal")) < self._copied_until:
            if kind == "token_count":
                self._advance_total(table(payload, "info"))
            return []
        if kind == "task_complete":
            return self._end_turn(payload)
        return [] if self._is_review else self._read_work(kind, payload)

    def finish(self) -> list[AgentEvent]:
        """Say so if the file ends with a request unanswered."""
        return [cut_off("codex")] if self._cut_off or self.is_in_flight else []

    def abandon_turn(self) -> None:
        """Expect no more of the turn, if one is under way."""
        if self.turn is Turn.ACTIVE:
            self.turn = Turn.ABANDONED

    @staticmethod
    def recognises(row: Json) -> bool:
        """Whether it is a row of a rollout or of `--json` output."""
        return row.get("type") in _OUTPUT_ROWS or (row.get("type") in _ROLLOUT_ROWS and "payload" in row)

    def opens_a_cycle(self, row: Json) -> bool:
        return table(row, "payload").get("type") == "task_started" or row.get("type") == "thread.started"

    def folder_of(self, row: Json) -> str:
        return text(table(row, "payload").get("cwd"))

    @property
    def unseen_requests(self) -> int:
        """How many requests the thread can make before the next one is counted."""
        if self.turn is not Turn.ACTIVE or {call.tool for call in self.open_calls.values()} == {"wait_agent"}:
            return 0
        return 2 if self.usage_trails else 1

    def has_counted_more_than(self, requests: int) -> bool:
        """Whether the request behind a call is counted, given how many were when its hook came."""
        if self.open_calls:
            return self.usage_trails or self._request is not _Request.REPLYING
        return self.requests > requests  # a script has outlived its reply, or the call's row is still to come

    @property
    def is_in_flight(self) -> bool:
        return self.turn is Turn.ACTIVE and self._request is not _Request.NONE

    def _move_request(self, source: _Request, target: _Request) -> None:
        if self._request is source:
            self._request = target

    def _note_setting(self, kind: str, payload: Json) -> None:
        if kind == "session_meta" and not self._thread:
            self._thread, self._provider = text(payload.get("id")), text(payload.get("model_provider"))
            self._copied_until = count(payload.get("subagent_history_start_ordinal"))
            if payload.get("parent_thread_id") or table(payload, "source").get("subagent"):
                self.is_main, self.conversation = False, self._thread
        elif kind == "task_started":
            turn = text(payload.get("turn_id"))  # these ids begin with their time
            dated = re.match(_UUID7, turn) and re.match(_UUID7, self._thread)
            self._in_copied_turn = bool(dated) and turn[:13] < self._thread[:13]
        elif kind == "turn_context":
            self._model = text(payload.get("model")) or self._model
            self._tier = text(payload.get("service_tier")) or self._tier
            self._sandbox = text(table(payload, "sandbox_policy").get("type"))
        elif kind == "thread_settings_applied":
            self._provider = text(table(payload, "thread_settings").get("model_provider_id")) or self._provider
            self._tier = text(table(payload, "thread_settings").get("service_tier"))

    def _read_work(self, kind: str, payload: Json) -> list[AgentEvent]:
        item = table(payload, "item")
        if kind == "task_started":
            self.turn, self.final_message = Turn.ACTIVE, None
            self.open_calls.clear()
        elif kind == "user_message" or item.get("type") == "UserMessage":
            self.prompted = True
            self._move_request(_Request.NONE, _Request.SENT)
            return [READ_ONLY] if self.is_main and self._sandbox == "read-only" else []
        elif kind == "entered_review_mode" or item.get("type") == "EnteredReviewMode":
            self._is_review = True
        elif item.get("type") == "AgentMessage" or (kind == "agent_message" and "message" in payload):
            said = item or payload  # a compaction's summary is a message too, but is not shown as one
            self._message = "" if said.get("phase") == "commentary" else text(said.get("content", said.get("message")))
        elif kind == "compacted":
            self._move_request(_Request.NONE, _Request.SENT)
        elif kind == "turn_aborted":
            self._cut_off |= self.is_in_flight
            self.abandon_turn()
        elif kind in (*CALLS, "reasoning") or (kind == "message" and payload.get("role") == "assistant"):
            return self._read_reply(kind, payload)
        elif kind in RESULTS:
            return self._read_result(payload)
        elif kind == "item_completed":
            return self._with_refusals(self.actions.item(payload))
        elif kind == "token_usage_record":
            return self._read_record(payload)
        elif kind == "token_count":
            return self._read_count(payload)
        return []

    def _read_reply(self, kind: str, payload: Json) -> list[AgentEvent]:
        if kind in CALLS:
            self.actions.begin(payload, self._at)
        if self._request is _Request.REPLYING:
            return []
        self.turn, self._request = Turn.ACTIVE, _Request.REPLYING
        self.prompted = True
        self.replies += 1
        self._replies_without_usage += 1
        return [UNMETERED] if self._replies_without_usage > 2 and not self.requests else []

    def _read_result(self, payload: Json) -> list[AgentEvent]:
        actions = self.actions.end(payload, self._at)
        if is_aborted(payload):  # no request follows
            return []
        self._message = ""
        self._request = _Request.NONE if self.open_calls else _Request.SENT
        return self._with_refusals(actions)

    def _with_refusals(self, actions: list[Action]) -> list[AgentEvent]:
        events: list[AgentEvent] = [*actions]
        for output in (action.output for action in actions if action.error):
            if complaint := self.failed_hook_in(output):
                events.append(complaint)
            elif self._sandbox in ("read-only", "workspace-write") and output.startswith("bwrap: "):
                events.append(_NO_SANDBOX)
            elif self.is_main and self._sandbox == "read-only" and re.search(_WRITE_REFUSED, output):
                events.append(_NO_WRITING)
            elif self.is_main and self._sandbox == "workspace-write" and DECLINED in output[:200]:
                events.append(_NO_APPROVAL)
        return events

    def _read_record(self, payload: Json) -> list[AgentEvent]:
        usage = usage_of(table(payload, "usage"), text(payload.get("model")) or self._model)
        self._has_usage_rows |= usage.tokens > 0
        self._request = _Request.NONE
        return self._charge(text(payload.get("response_id")), usage)

    def _read_count(self, payload: Json) -> list[AgentEvent]:
        events: list[AgentEvent] = []
        self._limits = table(payload, "rate_limits") or self._limits
        added = self._advance_total(table(payload, "info"))
        if added.tokens and not self._has_usage_rows:
            self.usage_trails = True
            events += self._charge("", added)
        return [*events, *self._read_limits()]

    def _read_limits(self) -> list[AgentEvent]:
        """What has changed of the billing and the windows."""
        events: list[AgentEvent] = []
        billing = billing_in(self._limits) or self._billing
        if billing is None and self.requests and self.is_main:
            billing = "api"
        if billing != self._billing:
            self._billing = billing
            events.append(AgentSeen("codex", billing))
        before, self._windows = self._windows, windows_in(self._limits, self._at)
        return [*events, *(window for window in self._windows if window not in before)]

    def _advance_total(self, info: Json) -> Usage:
        """What a running total adds. The first may carry earlier runs, so only its last request counts."""
        if not (reported := table(info, "total_token_usage")):
            return Usage()
        before, total = self._totals.get(self._thread), usage_of(reported, self._model)
        self._totals[self._thread] = total
        if before is None:
            return usage_of(table(info, "last_token_usage") or reported, self._model)
        return excess(total, before)

    def _charge(self, response: str, usage: Usage) -> list[AgentEvent]:
        is_last = bool(self._message) and not self.open_calls
        if is_last and self.is_main:
            self.final_message = self._message
        usage = in_conversation(usage, self.conversation, is_last=is_last)
        usage = usage._replace(billing=self._billing, tier=self._tier[:40] or None)
        self._message = ""
        self._move_request(_Request.REPLYING, _Request.SENT)  # where usage trails, the next is out by now
        if usage.tokens:
            self._replies_without_usage = 0
        return self.charge(response, usage, self._provider or None)

    def _end_turn(self, payload: Json) -> list[AgentEvent]:
        self.turn = Turn.ENDED
        self._move_request(_Request.REPLYING, _Request.SENT)
        self.open_calls.clear()
        self.final_message = text(payload.get("last_agent_message")) or self.final_message
        if error := table(payload, "error"):
            refused = failure(error, self._limits, self._at)
            return [refused] if refused and self.is_main else []
        if not self._replies_without_usage:
            return []
        return [Undercounted("a reply of codex came with no usage") if self.requests else UNMETERED]

    def _read_output(self, kind: str, row: Json) -> list[AgentEvent]:
        """A line of `codex exec --json`, which names no model and leaves out subagents."""
        if kind == "thread.started":
            self._thread = text(row.get("thread_id"))
        elif kind == "item.completed" and (action := action_of(table(row, "item"))):
            return [action]
        elif kind == "item.completed" and table(row, "item").get("tool") in self.subagent_tools:
            return [Undercounted("codex's output leaves out what its subagents spend")]
        elif kind == "turn.completed":
            added = self._advance_total({"total_token_usage": row.get("usage")})
            return self.meter.charge(None, added._replace(correction=True))
        elif kind == "turn.failed" and (refused := failure(table(row, "error"), {}, self._at)):
            return [refused]
        return []


def usage_of(counts: Json, model: str) -> Usage:
    """A request's tokens. Codex's input includes both cached kinds, and its output includes reasoning."""
    cache_read, cache_write = count(counts.get("cached_input_tokens")), count(counts.get("cache_write_input_tokens"))
    uncached = max(0, count(counts.get("input_tokens")) - cache_read - cache_write)
    return Usage(None, uncached, count(counts.get("output_tokens")), cache_read, cache_write, model or None)


class TelemetryReader(RolloutReader):
    """Every thread of one launch."""

    lag = 0.1

    def __init__(self, meter: Meter, *, is_main: bool) -> None:
        super().__init__(meter, is_main=is_main)
        self._in_flight: set[str] = set()  # threads with a request in flight
        self._recent_threads: deque[str] = deque(maxlen=_RECENT_REQUESTS)
        self._failure: Refused | None = None  # of the latest request
        self._refusals = 0  # in a row
        self._tool_ran = False

    @property
    def unseen_requests(self) -> int:
        """One for each thread that has made a request of late: no record says that a subagent has ended."""
        return len(set(self._recent_threads)) if self.turn is Turn.ACTIVE else 0

    def has_counted_more_than(self, requests: int) -> bool:
        """Whether no request is in flight. The records do not say which one asked for a call."""
        return self.replies > 0 and (not self._in_flight or self.requests > requests)

    def read(self, row: Json) -> list[AgentEvent]:
        thread, error = text(row.get("conversation.id")), text(row.get("error.message"))
        match row.get("event.name"):
            case "codex.conversation_starts" if not self._thread:
                self._thread, self._sandbox = thread, text(row.get("sandbox_policy"))
                self.turn = Turn.ACTIVE
                return _read_account(row) if self.is_main else []
            case "codex.api_request" if error:
                status = count(row.get("http.response.status_code"))
                return self._fail(
                    thread, {"codex_error_info": {"http_connection_failed": {"http_status_code": status}}}
                )
            case "codex.api_request" | "codex.websocket_request" if row.get("endpoint") in (None, "/responses"):
                self.prompted = True
                self.replies += 1
                self._failure = None
                self._in_flight.add(thread)
                self._recent_threads.append(thread)
            case "codex.sse_event" if row.get("event.kind") == "response.completed" and error:
                return self._fail(thread, {"message": error})
            case "codex.sse_event" if "input_token_count" in row:
                self._in_flight.discard(thread)
                self._tier = text(row.get("service_tier"))
                counts = {kind: row.get(name) for kind, name in _COUNTS.items()}
                return self._charge("", usage_of(counts, text(row.get("model"))))
            case "codex.tool_result":
                return self._read_tool(row)
        return []

    def stop(self, message: str) -> None:
        """Take the end of the turn, which only a hook tells of."""
        self.turn, self.final_message = Turn.ENDED, message

    def settle(self, *, gave_up: bool) -> list[AgentEvent]:
        """What the end of the launch shows. The latest failure is its cause only if it `gave_up` by itself."""
        if self.turn is Turn.ENDED and not self.requests:
            return [UNMETERED]
        if self._failure and gave_up and self.turn is not Turn.ENDED:
            return [self._failure]
        # A request has a record only once its answer begins, so any time outside a tool call may be one.
        between_calls = self.turn is Turn.ACTIVE and self.prompted and not (self.actions.hooked or self._failure)
        return [cut_off("codex")] if self._in_flight or between_calls else []

    def _fail(self, thread: str, error: Json) -> list[AgentEvent]:
        self._in_flight.discard(thread)
        before, self._failure = self._failure, refusal(error, {}, time.time())
        self._refusals = self._refusals + 1 if before and before == self._failure else 1
        # A login is reloaded, and then renewed, before it counts as refused.
        return [before] if before and self._refusals > 3 and needs_a_person(before) else []

    def _read_tool(self, row: Json) -> list[AgentEvent]:
        key, tool, space = row.get("call_id"), row.get("tool_name"), row.get("tool_namespace")
        failed, after_a_tool = row.get("success") == "false", self._tool_ran
        self._tool_ran = tool != "exec"
        if tool == "exec" and (after_a_tool or not failed):  # the calls of a script have records of their own
            return []
        source = "input" if tool in ("exec", "apply_patch") else "arguments"
        self.actions.begin({"call_id": key, "name": tool, "namespace": space, source: row.get("arguments")})
        actions = self.actions.end({"call_id": key, "output": row.get("output")}, 0.0)
        return self._with_refusals([action._replace(error=action.error or failed) for action in actions])


def _read_account(row: Json) -> list[AgentEvent]:
    if row.get("auth.env_provider_key_present") is False:
        return [Refused("credential", "codex has no credential. Set the variable that its provider's `env_key` names")]
    subscribed = text(row.get("auth_mode")).lower() == "chatgpt" and not row.get("auth.env_provider_key_present")
    return [AgentSeen("codex", "unconfirmed" if subscribed else "api")]
