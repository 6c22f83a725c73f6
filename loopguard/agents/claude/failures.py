"""Why Claude could not work, from the fields of its own error reports and never from what a model wrote."""

from loopguard.core.events import Json, Refused, Rejected
from loopguard.metering.failures import Account, Cause, classify, rejection
from loopguard.metering.fields import amount, count, table, text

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


def from_error(row: Json, said: str, quota: Json) -> Refused | Rejected | None:
    """The class of a request that failed for good. `quota` is the latest word on the subscription's limits."""
    label, code = text(row.get("error")), text(row.get("apiError") or row.get("api_error"))
    status = count(row.get("apiErrorStatus") or row.get("api_error_status"))
    quota = table(row, "quotaLimits") or quota
    reset_at = amount(quota.get("resetsAt")) if quota.get("status") == "rejected" else None
    cause = classify(status, said, _CAUSES.get(label), _CAUSES.get(code))
    if cause == "credit" and reset_at and quota.get("rateLimitType") != "overage":
        cause = "usage_limit"  # it is only overage that has run out: the plan's own window comes back
    return _ACCOUNT.refusal(cause, said, reset_at) or next(iter(rejection(said)), None)


def from_retry(row: Json) -> Refused | None:
    """A retry that is pointless. The first after a 401 is not: Claude renews its login for it."""
    status = count(table(row, "error").get("status") or row.get("error_status"))
    if status == 401 and count(row.get("retryAttempt") or row.get("attempt")) > 1:
        return _ACCOUNT.refusal("credential", "the API answered 401")
    return None


def lacked_permission(row: Json) -> bool:
    """Whether a result is that of a call which nobody was there to allow. A user's deny rule is meant, and is not."""
    decision = table(row, "permissionDecision")
    unasked = row.get("toolDenialKind") == "user-rejected" or decision.get("reasonType") == "mode"
    return decision.get("decision") == "reject" and unasked


def from_denial(tool: str) -> Refused:
    """A call that Claude's own permissions refused."""
    what = "edit files" if tool in _EDITORS else f"use {tool[:60] or 'a tool'}"
    return Refused("permission", f"claude was not permitted to {what}. {_GRANT}")
