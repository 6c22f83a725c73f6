"""Gemini CLI's rows as events: those of a session file, of its telemetry and of its JSON output."""

import json
import re
from pathlib import Path

from loopguard.agents.reader import CallEnd, RowReader, time_of
from loopguard.core.events import AgentEvent, AgentSeen, Json, Refused, Rejected, Usage
from loopguard.core.money import MAIN
from loopguard.metering.failures import Account
from loopguard.metering.fields import count, table, tables, text
from loopguard.metering.meter import TOKEN_KINDS, with_tokens

ACCOUNT = Account("gemini", "Run `gemini` and log in, or set a valid GEMINI_API_KEY")

DELEGATE = "invoke_agent"  # the tool that runs a subagent

_PROVIDER = "google"
_NOT_PERMITTED = Refused(
    "permission", "gemini was not permitted to edit files or run commands. Add `--approval-mode auto_edit` or `--yolo`"
)
_CHANGING_TOOLS = ("Bash", "write_file", "replace")
_WITHHELD = r'Tool "\w+" not found|Tool execution .*(?:denied by policy|requires user confirmation)'
_EXIT_CODE = r"(?m)^Exit Code: [1-9]"
_WRAPPING = (
    r"(?m)^(?:</?untrusted_context>|Process Group PGID: .*|Background PIDs: .*)$\n?"
    r"|<hook_context>(?s:.*)</hook_context>"  # such as loopguard's warning, which must not make a repeat look new
)
_UNDER_WAY = ("validating", "scheduled", "executing", "awaiting_approval")
_SHORT_PROMPT = 100_000  # tokens; below every long-context tier

# The names of the prompt's tokens, the cached ones among them, the reply's, the thoughts' and the tools'.
_IN_SESSION = ("input", "cached", "output", "thoughts", "tool")
_IN_STATS = ("prompt", "cached", "candidates", "thoughts", "tool")
_IN_TELEMETRY = tuple(f"{kind}_token_count" for kind in ("input", "cached_content", "output", "thoughts", "tool"))


class GeminiReader(RowReader):
    """One file, or stdout. A session file has the conversation's requests; telemetry adds only the others."""

    agent = "gemini"
    subagent_tools = (DELEGATE,)

    session = ""
    conversation = MAIN
    failed_requests = 0
    failure: Refused | Rejected | None = None  # of the latest request
    in_flight = False
    _message = ""  # the id of the latest reply
    _billing = ""

    def read(self, row: Json) -> list[AgentEvent]:
        if record := table(row, "attributes"):
            return self._read_record(record)
        if row.get("kind") == "subagent":  # a session file's first row
            self.is_main, self.conversation = False, text(row.get("sessionId"))
        if self.is_history(row):
            return []
        kind = row.get("type")
        if kind == "gemini":
            return self._read_reply(row)
        if "session_id" in row and (kind == "init" or "response" in row or "error" in row):
            self.session = text(row.get("session_id"))
        if kind == "message" and row.get("role") == "assistant":
            self.replies += 1
            self.final_message = (self.final_message or "") + text(row.get("content"))
        elif kind == "tool_use":
            self.replies += 1
            self.final_message = None
            self.open_call(text(row.get("tool_id")), row.get("tool_name"), row.get("parameters"), time_of(row))
        elif kind == "tool_result":
            output = text(row.get("output")) or text(table(row, "error").get("message"))
            return self._close(text(row.get("tool_id")), output, row.get("status") == "error", row)
        elif kind in ("result", None):
            return self._read_result(row)
        return []

    @staticmethod
    def recognises(row: Json) -> bool:
        """Whether it is a session file's first row or a reply there, or the first or the only row of its output."""
        if "session_id" in row:
            return row.get("type") == "init" or "stats" in row
        return row.get("type") == "gemini" or "projectHash" in row

    def opens_a_cycle(self, row: Json) -> bool:
        """Whether it is the first row of the output, or a prompt."""
        return row.get("type") == "init" or (row.get("type") == "user" and bool(text(row.get("content"))))

    @staticmethod
    def subagent_files(path: Path) -> list[Path]:
        """They stand in a folder of the session's id, whose start ends the name of the session's own file."""
        start = re.fullmatch(r"session-.*-(\w{8})\.jsonl", path.name)
        return sorted(path.parent.glob(f"{start[1]}*/**/*.jsonl")) if start else []

    def _read_reply(self, row: Json) -> list[AgentEvent]:
        key, calls, said = text(row.get("id")), tables(row.get("toolCalls")), text(row.get("content"))
        events: list[AgentEvent] = []
        if key != self._message:
            self._message = key
            self.replies += 1
        elif calls and self.final_message:
            events.append(Usage())  # its text came first and looked like the final message, but a request follows
        self.final_message = said if self.is_main and said and not calls else None
        usage = _usage(table(row, "tokens"), _IN_SESSION, row.get("model"))
        usage = usage._replace(closing=bool(self.final_message), conversation=self.conversation)
        events += self.charge(key, usage, _PROVIDER)
        if self.conversation != MAIN and any(call.get("name") == "complete_task" for call in calls):
            events.append(Usage(correction=True, conversation=self.conversation, ends_conversation=True))
        for call in calls:
            if (name := f"{key} {text(call.get('id'))}") in self.closed_calls:  # the row is written anew as each ends
                continue
            self.open_call(name, call.get("name"), call.get("args"), time_of(row))
            if call.get("status") not in _UNDER_WAY:
                events += self._close(name, _output_of(call), call.get("status") != "success", call)
        return events

    def _close(self, key: str, output: str, failed: bool, row: Json) -> list[AgentEvent]:
        if (call := self.open_calls.get(key)) is None:
            return []
        if failed:
            end = CallEnd.WITHHELD if re.match(_WITHHELD, output) else CallEnd.BROKE
        else:
            end = CallEnd.FAILED if call.tool == "Bash" and re.search(_EXIT_CODE, output) else CallEnd.SUCCEEDED
        events = self.close_call(key, output, end, time_of(row))
        was_not_permitted = end is CallEnd.WITHHELD and self.is_main and call.tool in _CHANGING_TOOLS
        return [*events, _NOT_PERMITTED] if was_not_permitted else events

    def _read_record(self, record: Json) -> list[AgentEvent]:
        self.session = self.session or text(record.get("session.id"))
        events: list[AgentEvent] = []
        if (login := text(record.get("auth_type"))) and login != self._billing and self.is_main:
            self._billing = login
            events.append(AgentSeen("gemini", "unconfirmed" if login == "oauth-personal" else "api"))
        kind = record.get("event.name")
        is_side_request = text(record.get("role")).startswith("utility")  # such as routing or compression
        if kind == "gemini_cli.api_request":
            self.in_flight = True
        elif kind == "gemini_cli.api_error":
            self.in_flight = False
            self.failed_requests += not is_side_request
            said = text(record.get("error"))
            self.failure = ACCOUNT.failure(count(record.get("status_code")), said)
        elif kind == "gemini_cli.api_response":
            self.in_flight, self.failure = False, None
            if is_side_request:  # it says nothing of the conversation's next one
                usage = _usage(record, _IN_TELEMETRY, record.get("model"))
                events += self.charge("", usage._replace(correction=True), _PROVIDER)
            else:
                self.replies += 1
        return events

    def _read_result(self, row: Json) -> list[AgentEvent]:
        if said := text(row.get("response")):
            self.replies += 1
            self.final_message = said
        if error := table(row, "error"):
            message = text(error.get("message"))
            stated = re.search(r'"code\\*": ?(\d{3})', message)
            status = int(stated[1]) if stated else count(error.get("code"))
            self.failure = ACCOUNT.failure(status, message)
        models = table(row, "stats", "models")
        self.has_total |= bool(models)
        return [event for model in models for event in self._charge_total(table(models, model), model)]

    def _charge_total(self, stats: Json, model: str) -> list[AgentEvent]:
        usage = _usage(table(stats, "tokens"), _IN_STATS, model)
        if not usage.tokens:  # in a stream, only the total has the thoughts
            prompt, cached = count(stats.get("input_tokens")), count(stats.get("cached"))
            output = max(count(stats.get("output_tokens")), count(stats.get("total_tokens")) - prompt)
            usage = Usage(None, max(0, prompt - cached), output, cached, 0, model[:200])
        # A sum of many requests must not be priced as one long prompt.
        parts = usage.tokens // _SHORT_PROMPT + 1
        part = with_tokens(usage, (getattr(usage, kind) // parts for kind in TOKEN_KINDS))
        priced = self.meter.prices.price(part, _PROVIDER)
        usd = priced.usd * parts if usage.tokens and priced.usd is not None else None
        usage = usage._replace(usd=usd, estimated=priced.estimated, closing=True)
        return self.charge("", usage, _PROVIDER, is_sum=True)


def _usage(fields: Json, names: tuple[str, ...], model: object) -> Usage:
    prompt, cached, reply, thoughts, tools = (count(fields.get(name)) for name in names)
    return Usage(None, max(0, prompt - cached) + tools, reply + thoughts, cached, 0, text(model)[:200] or None)


def _output_of(call: Json) -> str:
    responses = (table(part, "functionResponse", "response") for part in tables(call.get("result")))
    said = (text(each.get("output") or each.get("error")) or json.dumps(each, sort_keys=True) for each in responses)
    return re.sub(_WRAPPING, "", "\n".join(said)).strip()
