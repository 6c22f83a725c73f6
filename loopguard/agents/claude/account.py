"""Claude's account: who pays for a launch, how full the subscription is, and why a request was refused.

A refusal is read from the fields of Claude's own error reports, and never from what a model wrote.
"""

from loopguard.core.events import AgentEvent, AgentSeen, BillingKind, Json, QuotaUsed, Refused, Rejected
from loopguard.metering.failures import Account, Cause, classify, rejection
from loopguard.metering.fields import amount, count, table, text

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


def from_error(row: Json, said: str, quota: Json) -> Refused | Rejected | None:
    """The class of a request that failed for good. `quota` is the latest report on the subscription's limits."""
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
