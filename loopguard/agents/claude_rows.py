"""Claude's rows as events. A transcript and `--output-format stream-json` share most kinds of row."""

import json

from loopguard.agents import claude_failures as failures
from loopguard.agents.adapter import Reader
from loopguard.agents.calls import normalise
from loopguard.agents.claude_bill import Bill, reported_total
from loopguard.agents.ledger import Ledger
from loopguard.agents.rows import table, tables, text, wall_time
from loopguard.core.events import Action, AgentEvent, AgentSeen, Json, Refused, Usage

RESULT_TOOL = "StructuredOutput"  # how `--json-schema` delivers the final message; it does nothing


class Conversation(Reader):
    """Reads one transcript, the rows of stdout, or the telemetry records that loopguard kept."""

    def __init__(self, ledger: Ledger, since: float = 0.0) -> None:
        super().__init__(ledger, since)
        self.bill = Bill(ledger)
        self.open_calls: dict[str, Action] = {}  # asked for, with no result yet
        self.replied = False
        self.awaiting_reply = False
        self.final_message: str | None = None
        self.closed = False  # the latest reply asked for no tool
        self.turn_over = False  # nothing follows unless something wakes the agent
        self._logs_requests = False
        self._message: Json = {}  # the latest reply
        self._request = ""
        self._quota: Json = {}
        self._billing: object = None
        self._error: Refused | None = None

    def read(self, row: Json) -> list[AgentEvent]:
        """The events that `row` adds."""
        if self.since and (wall_time(row.get("timestamp")) or self.since) < self.since:
            return []
        match row.get("type"), row.get("subtype"):
            case "assistant", _:
                return self._reply(row)
            case "user", _:
                return self._tool_results(row)
            case "api_request", _:
                return self.bill.add_record(row)
            case "stream_event", _ if table(row, "event").get("type") == "message_delta":
                return self._end_of_reply(table(row, "event"))
            case "result", _:
                return self._result(row)
            case "api-request", _:
                self._logs_requests = self.awaiting_reply = True
                self.turn_over = False
            case "api-request-route", _:
                return self._credential(row.get("credential"))
            case "rate_limit_event", _:
                self._quota = table(row, "rate_limit_info")
                return self._credential("login" if self._billing is None and "rateLimitType" in self._quota else None)
            case "system", "init":
                return self._credential("key" if row.get("apiKeySource") not in (None, "none") else None)
            case "system", "api_error" | "api_retry":
                self.awaiting_reply = False
                return self.on_refusal(failures.from_retry(row))
            case "system", "stop_hook_summary":  # written once the user's own Stop hooks have run too
                self.turn_over = self._logs_requests or not row.get("hookErrors")
        return []

    def on_action(self, call: str, action: Action) -> list[AgentEvent]:
        """The events for a call that has its result."""
        return [action]

    def on_refusal(self, refused: Refused | None) -> list[AgentEvent]:
        """The events for a failure."""
        return [refused] if refused else []

    def on_total(self, row: Json) -> list[AgentEvent]:
        """The events for a result's running total."""
        return self.bill.settle(reported_total(row), Usage())

    def _reply(self, row: Json) -> list[AgentEvent]:
        message, by_subagent = table(row, "message"), bool(row.get("isSidechain") or row.get("parent_tool_use_id"))
        said = text(message.get("content"))
        self.awaiting_reply = False
        if message.get("model") == "<synthetic>" or row.get("isApiErrorMessage"):
            self.turn_over = self.closed = True
            self._error = None if by_subagent else failures.from_error(row, said, self._quota)
            return self.on_refusal(self._error)  # a subagent's failure is only a tool's error to its parent
        calls = [block for block in tables(message.get("content")) if block.get("type") == "tool_use"]
        handed_in = [call.get("input") for call in calls if call.get("name") == RESULT_TOOL]
        for call in calls:
            self.open_calls[text(call.get("id"))] = Action(*normalise(text(call.get("name")), call.get("input")))
        if not by_subagent:
            earlier = self.final_message if message.get("id") == self._message.get("id") else None
            said = "\n".join(filter(None, [earlier, said]))
            self.final_message = json.dumps(handed_in[0]) if handed_in else None if self.open_calls else said or None
        self.replied, self.turn_over, self._error = True, False, None
        self.closed = message.get("stop_reason") == "end_turn" or bool(handed_in)
        request = text(row.get("requestId") or row.get("request_id") or message.get("id"))
        if not by_subagent:
            self._message, self._request = {key: message.get(key) for key in ("id", "model", "usage")}, request
        closing = self.closed and not by_subagent
        return self.bill.add_reply(request, text(message.get("model")), table(message, "usage"), closing=closing)

    def _end_of_reply(self, delta: Json) -> list[AgentEvent]:
        if not self._request:
            return []
        fields = table(self._message, "usage") | {key: n for key, n in table(delta, "usage").items() if n is not None}
        closing = table(delta, "delta").get("stop_reason") == "end_turn"
        return self.bill.add_reply(self._request, text(self._message.get("model")), fields, closing=closing)

    def _tool_results(self, row: Json) -> list[AgentEvent]:
        events: list[AgentEvent] = []
        for block in tables(table(row, "message").get("content")):
            call = text(block.get("tool_use_id"))
            action = self.open_calls.pop(call, None) if block.get("type") == "tool_result" else None
            if action is None or action.tool == RESULT_TOOL:
                continue
            self.awaiting_reply = self.awaiting_reply or not (self._logs_requests or self.open_calls)
            content = block.get("content")
            output = text(content) or (json.dumps(content, sort_keys=True) if content else "")
            events += self.on_action(call, action._replace(output=output, error=bool(block.get("is_error"))))
            if failures.lacked_permission(row):
                events += self.on_refusal(failures.from_denial(action.tool))
        return events

    def _result(self, row: Json) -> list[AgentEvent]:
        self.turn_over, self.awaiting_reply = True, False
        self.open_calls.clear()
        events = self.on_total(row)
        if row.get("is_error"):
            self.final_message = None
            refused = None if self._error else failures.from_error(row, text(row.get("result")), self._quota)
            return events + self.on_refusal(refused)
        self.replied = self.replied or bool(row.get("result"))
        structured = row.get("structured_output")
        self.final_message = text(row.get("result")) if structured is None else json.dumps(structured)
        for denied in failures.from_denials(row.get("permission_denials")):
            events += self.on_refusal(denied)
        return events

    def _credential(self, credential: object) -> list[AgentEvent]:
        if credential in (None, "none", self._billing):
            return []
        self._billing = credential
        return [AgentSeen("claude", "subscription" if credential == "login" else "api")]
