"""What Codex's `rate_limits` say of who pays, and of a subscription's windows."""

from loopguard.core.events import BillingKind, Json, QuotaUsed
from loopguard.metering.fields import amount, table, text

_USUAL_MINUTES = {"primary": 300, "secondary": 7 * 24 * 60}


def windows_in(limits: Json, at: float) -> list[QuotaUsed]:
    """The windows, given the wall time of their row. Only a plan has any."""
    scope = text(limits.get("limit_id")).removeprefix("codex").strip("_")[:40]
    found = []
    for name, usual in _USUAL_MINUTES.items():
        window = table(limits, name)
        if (used := amount(window.get("used_percent"))) is not None:
            reset_at, left = amount(window.get("resets_at")), amount(window.get("resets_in_seconds"))
            if reset_at is None and left is not None:
                reset_at = at + left
            minutes = amount(window.get("window_minutes")) or usual
            found.append(QuotaUsed("codex", minutes * 60, used / 100, reset_at, scope))
    return found


def billing_in(limits: Json) -> BillingKind | None:
    """How the next request is billed, if on a plan. Once a window is full, a plan with credits spends those."""
    if not (windows := windows_in(limits, 0.0)):
        return "unconfirmed" if limits.get("plan_type") else None
    is_full = any(window.share >= 1 for window in windows)
    return "overage" if is_full and table(limits, "credits").get("has_credits") is not False else "subscription"
