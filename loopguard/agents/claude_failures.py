"""Why Claude could not work, from the fields of its own error reports and never from what a model wrote."""

from typing import Any

from loopguard.agents.rows import amount, count, table, tables, text
from loopguard.core.events import Json, Refused

_LOG_IN = "Run `claude` and log in, or set a valid ANTHROPIC_API_KEY"
_GRANT = "Add `--permission-mode acceptEdits`, `--allowedTools TOOLS` or `--dangerously-skip-permissions` to it"
_EDITORS = {"Edit", "MultiEdit", "Write", "NotebookEdit"}


def from_error(row: Json, said: str, quota: Json) -> Refused | None:
    """The class of a request that failed for good. `quota` is the latest word on the subscription's limits."""
    said = " ".join(said.split())[:300].rstrip(".") or "no reason given"
    label, code = text(row.get("error")), text(row.get("apiError") or row.get("api_error"))
    status = count(row.get("apiErrorStatus") or row.get("api_error_status"))
    quota = table(row, "quotaLimits") or quota
    if label == "billing_error" or status == 402 or (status == 400 and "credit balance" in said.lower()):
        return Refused("credit", f"claude's account has no credit ({said}). Add credit, or use another account")
    if label in ("authentication_failed", "oauth_org_not_allowed") or status in (401, 403) or code == "no_credential":
        return Refused("credential", f"claude has no valid credential ({said}). {_LOG_IN}")
    if label == "rate_limit" or status == 429 or code == "usage_limit_reached":
        reset_at = amount(quota.get("resetsAt")) if quota.get("status") == "rejected" else None
        return Refused("usage_limit", said, reset_at)
    if label in ("server_error", "overloaded") or status >= 500 or code == "connection_failed":
        return Refused("unavailable", said)
    return None


def from_retry(row: Json) -> Refused | None:
    """A retry that is pointless. The first after a 401 is not: Claude renews its login for it."""
    status = count(table(row, "error").get("status") or row.get("error_status"))
    if status == 401 and count(row.get("retryAttempt") or row.get("attempt")) > 1:
        return from_error({"api_error_status": status}, "the API answered 401", {})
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


def from_denials(denials: Any) -> list[Refused]:
    """The first of a result's `permission_denials`."""
    return [from_denial(text(denial.get("tool_name"))) for denial in tables(denials)[:1]]
