"""Claude's rows as events, the bill that they add up to, and who pays it.

A transcript and `--output-format stream-json` share most kinds of row. A refusal is read from the fields of Claude's
own error reports, and never from what a model wrote.
"""

import json
from enum import Enum, auto
from pathlib import Path

from loopguard.agents.claude.command import RESULT_TOOL
from loopguard.agents.reader import CallAudit, CallEnd, RowReader, in_conversation, time_of
from loopguard.core.events import AgentEvent, AgentSeen, BillingKind, Json, QuotaUsed, Refused, Usage
from loopguard.core.money import MAIN
from loopguard.metering.failures import Account, Cause, classify, rejection
from loopguard.metering.fields import amount, count, table, tables, text
from loopguard.metering.meter import Meter, excess, total, with_tokens
from loopguard.metering.receipts import ModelCall, Receipt, anthropic_receipt

SIDE_REQUEST = "side"  # the conversation of a request that is in no transcript, such as a compaction

_PROVIDER = "anthropic"
_ROUNDING = 1e-6  # dollars

# The names of the four kinds of token, in the order of `Usage`, in each of Claude's formats.
_IN_REPLY = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_IN_TOTALS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_IN_TELEMETRY = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")

# The marks of a row in which Claude itself speaks as the user: to a subagent, for a hook or for a compaction.
_NOT_A_PROMPT = ("isSidechain", "parent_tool_use_id", "isMeta", "isCompactSummary", "isSynthetic")

_LENGTHS = {"five_hour": 5 * 3600, "seven_day": 7 * 86400}  # a window's name is one of these, and perhaps a model's
_ACCOUNT = Account("claude", "Run `claude` and log in, or set a valid ANTHROPIC_API_KEY")
_CAUSES: dict[str, Cause] = {  # of its own labels and codes
    "billing_error": "credit",
    "authentication_failed": "credential",
    "oauth_org_not_allowed": "credential",
    "no_credential": "credential",
    "rate_limit": "usage_limit",
    "usage_limit_reached": "usage_limit",
    "server_error": "unavailable",
    "overloaded": "unavailable",
    "connection_failed": "unavailable",
}
_GRANT = "Add `--permission-mode acceptEdits`, `--allowedTools TOOLS` or `--dangerously-skip-permissions` to it"
_EDITORS = {"Edit", "MultiEdit", "Write", "NotebookEdit"}


class Phase(Enum):
    WORKING = auto()
    AWAITING_REPLY = auto()  # a request is in flight, so a kill would lose its usage
    TURN_OVER = auto()  # nothing follows unless something wakes the agent


class ClaudeReader(RowReader):
    """Reads one transcript, the rows of stdout, or the telemetry records that loopguard kept."""

    agent = "claude"
    subagent_tools = ("Agent", "Task")
    refusal_start = "PreToolUse"
    shares_call_ids = True

    def __init__(
        self, meter: Meter, since: float = 0.0, *, bill: "Bill | None" = None, audit: CallAudit | None = None
    ) -> None:
        """The readers of a live launch share a `bill`, and leave its totals to their session."""
        super().__init__(meter, since, audit=audit)
        self.bill = bill or Bill(meter)
        self._counts_totals = bill is None
        self.phase = Phase.WORKING
        self._logs_requests = False  # newer versions write a row when a request goes out
        self._latest: Json = {}  # the row of the main conversation's latest reply
        self._errors: list[AgentEvent] = []  # of the latest reply

    def read(self, row: Json) -> list[AgentEvent]:
        if self.is_history(row):
            return []
        match row.get("type"), row.get("subtype"):
            case "assistant", _:
                return self._reply(row)
            case "user", _:
                return self._tool_results(row)
            case "api_request", _:
                return self.bill.add_record(row)
            case "stream_event", _ if self._latest and table(row, "event").get("type") == "message_delta":
                return self._end_of_reply(table(row, "event"))
            case "result", _:
                return self._result(row)
            case "cost-state", _:
                self.bill.closing_total = row
            case "api-request", _:
                self._logs_requests = True
                self.phase = Phase.AWAITING_REPLY
            case "api-request-route", _:
                return self.bill.subscription.take_credential(row.get("credential"))
            case "rate_limit_event", _:
                return self.bill.subscription.take_limits(table(row, "rate_limit_info"))
            case "progress", _ if (reply := table(row, "data", "message")).get("type") == "assistant":
                # Older versions keep a subagent's replies here too, or only here.
                return self.bill.add_reply(reply, text(table(row, "data").get("agentId")) or "subagent")
            case "system", "init":
                return self.bill.subscription.take_credential(row.get("apiKeySource"))
            case "system", "api_error" | "api_retry":
                self.leave_phase(Phase.AWAITING_REPLY)
                return _from_retry(row)
            case "system", "stop_hook_summary":  # written once the user's own Stop hooks have run too
                if self._logs_requests or not row.get("hookErrors"):
                    self.phase = Phase.TURN_OVER
                else:
                    self.leave_phase(Phase.TURN_OVER)
                    self.last_reply_was_final = False
        return []

    def leave_phase(self, phase: Phase) -> None:
        """Go back to WORKING, if the conversation is in `phase`."""
        if self.phase is phase:
            self.phase = Phase.WORKING

    def finish(self) -> list[AgentEvent]:
        """Nothing: a call with no result may have been held at the hook until the end."""
        return []

    @staticmethod
    def recognises(row: Json) -> bool:
        """Whether it is a message, or one of the rows around them in its output."""
        if row.get("type") in ("user", "assistant"):
            return bool(table(row, "message"))
        return row.get("type") in ("system", "result") and "subtype" in row

    def opens_a_cycle(self, row: Json) -> bool:
        """Whether it is the first row of the output, or a person's prompt."""
        if row.get("type") != "user":
            return self.session_opened_by(row) is not None
        content = table(row, "message").get("content")
        has_results = any(block.get("type") == "tool_result" for block in tables(content))
        is_own = any(map(row.get, _NOT_A_PROMPT)) or text(content).startswith("<task-notification>")
        return bool(text(content)) and not (has_results or is_own)

    def session_opened_by(self, row: Json) -> str | None:
        """The session of an `init` row. Each has a running total of its own."""
        return text(row.get("session_id")) if (row.get("type"), row.get("subtype")) == ("system", "init") else None

    @staticmethod
    def subagent_files(path: Path) -> list[Path]:
        """They stand in a folder of the transcript's name."""
        return sorted((path.parent / path.stem / "subagents").rglob("agent-*.jsonl"))

    def _reply(self, row: Json) -> list[AgentEvent]:
        message, by_subagent = table(row, "message"), bool(row.get("isSidechain") or row.get("parent_tool_use_id"))
        said = text(message.get("content"))
        if message.get("model") == "<synthetic>" or row.get("isApiErrorMessage"):
            self.phase, self.last_reply_was_final = Phase.TURN_OVER, True
            self._errors = [] if by_subagent else from_error(row, said, self.bill.subscription.limits)
            return self._errors  # a subagent's failure is only a tool's error to its parent
        calls = [block for block in tables(message.get("content")) if block.get("type") == "tool_use"]
        structured = [call.get("input") for call in calls if call.get("name") == RESULT_TOOL]
        for call in calls:
            if call.get("name") != RESULT_TOOL:  # that is its last word, and no hook holds it
                self.open_call(text(call.get("id")), call.get("name"), call.get("input"), time_of(row))
        self.replies += 1
        self.phase, self._errors = Phase.WORKING, []
        self.last_reply_was_final = message.get("stop_reason") == "end_turn" or bool(structured)
        if by_subagent:
            subagent = text(row.get("agentId") or row.get("parent_tool_use_id")) or "subagent"
            return self.bill.add_reply(row, subagent, gives_result=bool(structured))
        earlier = self.final_message if message.get("id") == table(self._latest, "message").get("id") else None
        if structured:
            self.final_message = json.dumps(structured[0])
        elif self.open_calls:  # text beside a tool call is commentary
            self.final_message = None
        else:
            self.final_message = "\n".join(filter(None, [earlier, said])) or None
        self._latest = row
        return self.bill.add_reply(row, MAIN, gives_result=bool(structured))

    def _end_of_reply(self, event: Json) -> list[AgentEvent]:
        """In a stream, only this event has a reply's final counts and the reason why it stopped."""
        message = table(self._latest, "message") | table(event, "delta")
        counts = {key: number for key, number in table(event, "usage").items() if number is not None}
        message["usage"] = table(message, "usage") | counts
        return self.bill.add_reply(self._latest | {"message": message}, MAIN)

    def _tool_results(self, row: Json) -> list[AgentEvent]:
        events: list[AgentEvent] = []
        for block in tables(table(row, "message").get("content")):
            key, content = text(block.get("tool_use_id")), block.get("content")
            if block.get("type") != "tool_result" or (call := self.open_calls.get(key)) is None:
                continue
            output = text(content) or (json.dumps(content, sort_keys=True) if content else "")
            if_failed = CallEnd.FAILED if output.startswith("Exit code") else CallEnd.WITHHELD
            end = if_failed if block.get("is_error") else CallEnd.SUCCEEDED
            events += self.close_call(key, output, end, time_of(row))
            if not (self._logs_requests or self.open_calls):
                self.phase = Phase.AWAITING_REPLY
            if _lacked_permission(row):
                events.append(_from_denial(call.tool))
        return events

    def _result(self, row: Json) -> list[AgentEvent]:
        self.phase = Phase.TURN_OVER
        self.open_calls.clear()
        self.has_total |= "modelUsage" in row
        events = self.bill.settle(reported_total(row), Usage()) if self._counts_totals else []
        if row.get("is_error"):
            self.final_message, self.has_failed = None, True
            limits = self.bill.subscription.limits
            return events if self._errors else events + from_error(row, text(row.get("result")), limits)
        self.replies += bool(row.get("result"))
        structured = row.get("structured_output")
        self.final_message = text(row.get("result")) if structured is None else json.dumps(structured)
        if denials := tables(row.get("permission_denials")):
            events.append(_from_denial(text(denials[0].get("tool_name"))))
        return events


class Bill:
    """What one launch has spent: its requests, from whichever source, and then what its own total adds."""

    def __init__(self, meter: Meter) -> None:
        self.counted = Usage()
        self.subscription = Subscription()
        self.closing_total: Json = {}  # written at its exit; a resumed one includes the runs since its `startTime`
        self._meter = meter
        self._model: str | None = None
        self._tier: str | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.counted.tokens or self.counted.usd)

    def add_reply(self, row: Json, conversation: str, *, gives_result: bool = False) -> list[AgentEvent]:
        message, fields = table(row, "message"), table(row, "message", "usage")
        served, requested = text(message.get("model")), text(row.get("requestedModel"))
        # Only the name that was asked for tells Bedrock's regional rates from its global ones.
        model = requested if "anthropic." in requested and served in requested else served
        receipt = anthropic_receipt(fields, served)
        usage = receipt.usage._replace(model=model[:200] or None, tier=_tier(fields))
        request = text(row.get("requestId") or row.get("request_id") or message.get("id"))
        is_last = gives_result or message.get("stop_reason") == "end_turn"
        return self._charge(request, in_conversation(usage, conversation, is_last=is_last), receipt)

    def add_record(self, record: Json) -> list[AgentEvent]:
        """Count a telemetry record. Claude's dollars for its own models include web searches."""
        usage = _usage(record, _IN_TELEMETRY, record.get("model"))
        conversation = text(record.get("conversation"))
        usage = usage._replace(conversation=conversation, ends_conversation=conversation == SIDE_REQUEST)
        if not self._meter.has_users_prices and "claude" in (usage.model or ""):
            listed, own = self._meter.prices.price(usage, _PROVIDER), amount(record.get("cost_usd")) or 0
            if listed.usd is not None and not listed.estimated and own > listed.usd + _ROUNDING:
                usage = usage._replace(usd=own)
        call = ModelCall(usage._replace(model=None), {"cache_write_1h": count(record.get("cache_creation_1h_tokens"))})
        return self._charge(text(record.get("request_id")), usage, Receipt((call,)))

    def settle(self, reported: Usage, carried: Usage) -> list[AgentEvent]:
        """Count what Claude's total holds beyond the requests seen, and beyond what earlier runs `carried` into it."""
        missing = excess(reported, carried, self.counted)
        missing = missing._replace(model=reported.model or self._model, correction=not self.is_empty, closing=True)
        if reported.usd and not (self._meter.has_users_prices and reported.tokens):
            missing = missing._replace(usd=max(0.0, reported.usd - (carried.usd or 0) - (self.counted.usd or 0)))
        if not missing.tokens and (missing.usd or 0) <= _ROUNDING:
            return []
        return self._charge("", missing._replace(tier=self._tier), is_sum=True)

    def _charge(
        self, request: str, usage: Usage, receipt: Receipt | None = None, *, is_sum: bool = False
    ) -> list[AgentEvent]:
        key = ("claude", request) if request else None
        usage = usage._replace(billing=self.subscription.billing_of(usage.tier))
        events = self._meter.charge(key, usage, _PROVIDER, receipt=receipt, is_sum=is_sum)
        if usage.conversation == MAIN:
            self._tier = usage.tier
        self.counted = total(self.counted, *(event for event in events if isinstance(event, Usage)))
        self._model = usage.model or self._model
        return events


def reported_total(row: Json) -> Usage:
    """The running total in a `result` or `cost-state` row, under the name of its costliest model."""
    models = {model: table(fields) for model, fields in table(row, "modelUsage").items()}
    parts = [_usage(fields, _IN_TOTALS) for fields in models.values()] or [_usage(table(row, "usage"), _IN_REPLY)]
    guessed = row.get("hasUnknownModelCost") or any(fields.get("costBasis") == "unknown" for fields in models.values())
    usd = None if guessed else amount(row.get("total_cost_usd", row.get("totalCostUSD")))
    costliest = max(models, key=lambda model: amount(models[model].get("costUSD")) or 0, default=None)
    return total(*parts)._replace(usd=usd, model=costliest)


def _usage(fields: Json, names: tuple[str, ...], model: object = None) -> Usage:
    usage = Usage(model=text(model)[:200] or None, tier=_tier(fields), regional=fields.get("inference_geo") == "us")
    return with_tokens(usage, (count(fields.get(name)) for name in names))


def _tier(fields: Json) -> str | None:
    return "fast" if fields.get("speed") == "fast" else None


class Subscription:
    """What the rows of one launch have said. Its transcripts name the credential, and only its stream tells more."""

    def __init__(self) -> None:
        self.billing: BillingKind | None = None
        self.limits: Json = {}  # the latest `rate_limit_info`
        self._has_seen_overage = False

    def billing_of(self, tier: str | None) -> BillingKind | None:
        """A request's billing. A subscription never covers fast mode."""
        return "overage" if tier == "fast" and self.billing != "api" and self.billing is not None else self.billing

    def take_credential(self, credential: object) -> list[AgentEvent]:
        """Take the kind of credential that a request goes out with."""
        if credential in (None, "none"):
            return []
        if credential != "login":
            return self._bill_as("api")
        return self._bill_as("unconfirmed") if self.billing in (None, "api") else []

    def take_limits(self, limits: Json) -> list[AgentEvent]:
        """Take a `rate_limit_info`. Overage lasts for the launch, so that no later row can turn the cap off."""
        self.limits = limits
        windows = _windows(limits)
        self._has_seen_overage |= limits.get("isUsingOverage") is True or limits.get("overageInUse") is True
        is_of_a_plan = self.billing is not None or bool(windows) or "rateLimitType" in limits or self._has_seen_overage
        if self.billing == "api" or not is_of_a_plan:
            return []
        if self._has_seen_overage:
            return [*self._bill_as("overage"), *windows]
        return [*self._bill_as("subscription" if "isUsingOverage" in limits else "unconfirmed"), *windows]

    def _bill_as(self, billing: BillingKind) -> list[AgentEvent]:
        if billing == self.billing:
            return []
        self.billing = billing
        return [AgentSeen("claude", billing)]


def _windows(limits: Json) -> list[QuotaUsed]:
    """All windows or, from an older version, the one that is nearly full."""
    named = {text(limits.get("rateLimitType")): limits} | table(limits, "unifiedWindows")
    found = []
    for name, window in named.items():
        share, reset_at = amount(table(window).get("utilization")), amount(table(window).get("resetsAt"))
        for length, seconds in _LENGTHS.items():
            if name.startswith(length) and share is not None:
                scope = name.removeprefix(length).replace("_", " ").strip()[:40]
                found.append(QuotaUsed("claude", seconds, share, reset_at, scope))
    return found


def from_error(row: Json, said: str, quota: Json) -> list[AgentEvent]:
    """The class of a request that failed for good. `quota` is the latest report on the subscription's limits."""
    label, code = text(row.get("error")), text(row.get("apiError") or row.get("api_error"))
    status = count(row.get("apiErrorStatus") or row.get("api_error_status"))
    quota = table(row, "quotaLimits") or quota
    reset_at = amount(quota.get("resetsAt")) if quota.get("status") == "rejected" else None
    cause = classify(status, said, _CAUSES.get(label), _CAUSES.get(code))
    if cause == "credit" and reset_at and quota.get("rateLimitType") != "overage":
        cause = "usage_limit"  # it is only overage that has run out: the plan's own window comes back
    failure = _ACCOUNT.refusal(cause, said, reset_at) or rejection(said)
    return [failure] if failure else []


def _from_retry(row: Json) -> list[AgentEvent]:
    """A retry that is pointless. The first after a 401 is not: Claude renews its login for it."""
    status = count(table(row, "error").get("status") or row.get("error_status"))
    is_pointless = status == 401 and count(row.get("retryAttempt") or row.get("attempt")) > 1
    return from_error({"api_error_status": status}, "the API answered 401", {}) if is_pointless else []


def _lacked_permission(row: Json) -> bool:
    """Whether a result is that of a call which nobody was there to allow. A user's deny rule is meant, and is not."""
    decision = table(row, "permissionDecision")
    unasked = row.get("toolDenialKind") == "user-rejected" or decision.get("reasonType") == "mode"
    return decision.get("decision") == "reject" and unasked


def _from_denial(tool: str) -> Refused:
    """A call that Claude's own permissions refused."""
    what = "edit files" if tool in _EDITORS else f"use {tool[:60] or 'a tool'}"
    return Refused("permission", f"claude was not permitted to {what}. {_GRANT}")
