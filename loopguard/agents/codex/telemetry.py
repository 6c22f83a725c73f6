"""Codex under `--ephemeral`, which writes no rollout: its OpenTelemetry log records stand in for one."""

import time
from collections import deque

from loopguard.agents.codex.account import refusal
from loopguard.agents.codex.reader import CUT_OFF, UNMETERED, RolloutReader, Turn, usage_of
from loopguard.core.events import AgentEvent, AgentSeen, Json, Refused
from loopguard.metering.failures import needs_a_person
from loopguard.metering.fields import count, text
from loopguard.metering.meter import Meter

EXPORT_DELAY = {"OTEL_BLRP_SCHEDULE_DELAY": "10"}  # milliseconds; by default a record is a second late

_COUNTS = {
    "input_tokens": "input_token_count",
    "output_tokens": "output_token_count",
    "cached_input_tokens": "cached_token_count",
    "cache_write_input_tokens": "cache_write_token_count",
}
_RECENT_REQUESTS = 6


def exporter(endpoint: str) -> Json:
    """The setting that sends the records to `endpoint`."""
    return {"otel.exporter": {"otlp-http": {"endpoint": f"{endpoint}/v1/logs", "protocol": "json"}}}


class TelemetryReader(RolloutReader):
    """Every thread of one launch."""

    lag = 0.1

    def __init__(self, meter: Meter) -> None:
        super().__init__(meter)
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
        """The events that a record's attributes add."""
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
                return self._charge(None, usage_of(counts, text(row.get("model"))))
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
        if self._failure and self.is_main and gave_up and self.turn is not Turn.ENDED:
            return [self._failure]
        # A request has a record only once its answer begins, so any time outside a tool call may be one.
        between_calls = self.turn is Turn.ACTIVE and self.prompted and not (self.actions.hooked or self._failure)
        return [CUT_OFF] if self._in_flight or between_calls else []

    def _fail(self, thread: str, error: Json) -> list[AgentEvent]:
        self._in_flight.discard(thread)
        before, self._failure = self._failure, refusal(error, {}, time.time())
        self._refusals = self._refusals + 1 if before and before == self._failure else 1
        # A login is reloaded, and then renewed, before it counts as refused.
        return [before] if before and self.is_main and self._refusals > 3 and needs_a_person(before) else []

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
