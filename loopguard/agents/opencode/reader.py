"""opencode's rows as events: those of `--format json`, and those of loopguard's plugin, which add to them."""

import re
import time

from loopguard.agents.reader import CallAudit, CallEnd, RowReader, from_milliseconds, in_conversation
from loopguard.core.events import AgentEvent, Json, Refused, Rejected, Usage
from loopguard.core.money import MAIN
from loopguard.metering.failures import Account, classify
from loopguard.metering.fields import amount, count, table, text
from loopguard.metering.meter import Meter

_ACCOUNT = Account("opencode", "Run `opencode auth login`, or set a valid key for its provider")
_NOT_PERMITTED = Refused("permission", "opencode was refused a permission that nobody can grant. Add `--auto` to it")
_REJECTED = "The user rejected permission"
_DENIED = "The user has specified a rule"
_WARNING = "\n\n<loopguard>"  # the plugin adds it to a result, and it must not make a repeat look new
_LIMIT = r"(?i)rate.?limit|too many requests|usage limit|quota"
_RETRIES = 4  # about half a minute; it would go on for ever
_LONGEST_PAUSE = 60.0  # seconds; a later retry is better waited for between cycles


class OpencodeReader(RowReader):
    """One launch, with its subagents."""

    agent = "opencode"
    subagent_tools = ("task",)

    def __init__(
        self, meter: Meter, since: float = 0.0, *, model: str | None = None, audit: CallAudit | None = None
    ) -> None:
        super().__init__(meter, since, audit=audit)
        self.model = model  # for rows that name none
        self.delegated = False
        self.uncounted: set[str] = set()  # the conversations with a request whose usage is still to come
        self.busy: set[str] = set()  # the conversations that are not idle
        self._said = ""

    def read(self, row: Json) -> list[AgentEvent]:
        parent, part = text(row.get("parentID")), table(row, "part")
        session = text(row.get("sessionID")) if parent else MAIN
        match row.get("type"):
            case "request" | "step_start":
                self.uncounted.add(session)
                if not parent:
                    self.last_reply_was_final = False
            case "text" if not parent:
                self._said += text(part.get("text"))
            case "tool_use":
                return self._read_call(part)
            case "step_finish":
                self.uncounted.discard(session)
                return self._read_step(row, part, session)
            case "status":
                return self._read_status(table(row, "status"), session)
            case "error":
                self.uncounted.discard(session)
                return [] if parent else self._fail(_refusal(table(row, "error")))
        return []

    @staticmethod
    def recognises(row: Json) -> bool:
        return "sessionID" in row and ("part" in row or "error" in row)

    def opens_a_cycle(self, row: Json) -> bool:
        """Its output marks no start, only an end."""
        return self.last_reply_was_final

    def _read_call(self, part: Json) -> list[AgentEvent]:
        key, state = text(part.get("id") or part.get("callID")), table(part, "state")
        if key and key in self.closed_calls:  # a part is sent again when its output is pruned
            return []
        began, ended = (from_milliseconds(table(state, "time").get(moment)) for moment in ("start", "end"))
        self.open_call(key, part.get("tool"), state.get("input"), began)
        self.delegated |= part.get("tool") in self.subagent_tools
        if state.get("status") in ("pending", "running"):
            return []
        error = text(state.get("error"))
        if state.get("status") == "error":
            end = CallEnd.WITHHELD if error.startswith((_REJECTED, _DENIED)) else CallEnd.BROKE
        else:
            end = CallEnd.FAILED if table(state, "metadata").get("exit") else CallEnd.SUCCEEDED
        events = self.close_call(key, error or text(state.get("output")).partition(_WARNING)[0], end, ended)
        return [*events, _NOT_PERMITTED] if error.startswith(_REJECTED) else events

    def _read_step(self, row: Json, part: Json, conversation: str) -> list[AgentEvent]:
        self.replies += 1
        is_last = part.get("reason") == "stop"
        if conversation == MAIN:
            self.last_reply_was_final = is_last
            self.final_message = self._said if self.last_reply_was_final and self._said else None
            self._said = ""
        tokens = table(part, "tokens")
        cache_read, cache_write = (count(table(tokens, "cache").get(kind)) for kind in ("read", "write"))
        output = count(tokens.get("output")) + count(tokens.get("reasoning"))
        model, provider = text(row.get("model"))[:200] or self.model, text(row.get("provider")) or None
        usage = Usage(None, count(tokens.get("input")), output, cache_read, cache_write, model)
        own = amount(part.get("cost")) or None  # zero is also what it reports for a model that it has no price for
        listed = self.meter.prices.price(usage, provider).usd if self.meter.has_users_prices else None
        usage = usage._replace(usd=own if listed is None else listed, billing="api")
        return self.charge(text(part.get("id")), in_conversation(usage, conversation, is_last=is_last), provider)

    def _read_status(self, status: Json, session: str) -> list[AgentEvent]:
        if status.get("type") == "idle":
            self.busy.discard(session)
            return []
        self.busy.add(session)
        if status.get("type") != "retry":
            return []
        self.uncounted.discard(session)
        said, reset_at = text(status.get("message")), from_milliseconds(status.get("next")) or 0.0
        is_far = reset_at > time.time() + _LONGEST_PAUSE
        if not is_far and count(status.get("attempt")) <= _RETRIES:
            return []
        status_code = 429 if is_far or re.search(_LIMIT, said) else 503  # a retry names none
        return self._fail(_ACCOUNT.refusal(classify(status_code, said), said, reset_at if is_far else None))

    def _fail(self, refused: Refused | Rejected | None) -> list[AgentEvent]:
        self.has_failed = True
        return [refused] if refused else []


def _refusal(error: Json) -> Refused | Rejected | None:
    said = text(table(error, "data").get("message"))
    has_no_key = error.get("name") == "ProviderAuthError" or "API key is missing" in said
    status = 401 if has_no_key else count(table(error, "data").get("statusCode"))
    return _ACCOUNT.failure(status, said)
