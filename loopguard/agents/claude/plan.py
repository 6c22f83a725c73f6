"""Who pays for a launch of Claude, and how full its subscription's windows are."""

from loopguard.core.events import AgentEvent, AgentSeen, BillingKind, Json, QuotaUsed
from loopguard.metering.fields import amount, table, text

_LENGTHS = {"five_hour": 5 * 3600, "seven_day": 7 * 86400}  # a window's name is one of these, and perhaps a model's


class Plan:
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
