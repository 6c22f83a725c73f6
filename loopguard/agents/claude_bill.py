"""What one launch of Claude has spent: its requests as they are reported, then its own total for any that were not."""

from collections.abc import Hashable

from loopguard.agents.ledger import Ledger, excess, total
from loopguard.agents.rows import amount, count, table, text
from loopguard.core.events import AgentEvent, Json, Usage

_PROVIDER = "anthropic"
_ROUNDING = 1e-6  # dollars

# The names of the four kinds of token, in the order of `Usage`, in each of Claude's formats.
_IN_REPLY = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_IN_TOTALS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_IN_TELEMETRY = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")


def _usage(fields: Json, names: tuple[str, ...], model: object = None) -> Usage:
    fresh, written, read, stored = (count(fields.get(name)) for name in names)
    return Usage(None, fresh, written, read, stored, text(model)[:200] or None)


def reported_total(row: Json) -> Usage:
    """The running total in a `result` or `cost-state` row, under the name of its costliest model."""
    models = {model: table(fields) for model, fields in table(row, "modelUsage").items()}
    parts = [_usage(fields, _IN_TOTALS) for fields in models.values()] or [_usage(table(row, "usage"), _IN_REPLY)]
    guessed = row.get("hasUnknownModelCost") or any(fields.get("costBasis") == "unknown" for fields in models.values())
    usd = None if guessed else amount(row.get("total_cost_usd", row.get("totalCostUSD")))
    costliest = max(models, key=lambda model: amount(models[model].get("costUSD")) or 0, default=None)
    return total(*parts)._replace(usd=usd, model=costliest)


class Bill:
    """Shared by every source that reports the launch's requests, which the ledger tells apart by id."""

    def __init__(self, ledger: Ledger) -> None:
        self.counted = Usage()
        self._ledger = ledger
        self._model: str | None = None

    @property
    def is_empty(self) -> bool:
        """Whether nothing was counted."""
        return not (self.counted.tokens or self.counted.usd)

    def add_reply(self, request: str, model: str, fields: Json, *, closing: bool) -> list[AgentEvent]:
        """Count the `usage` of a reply."""
        usage = _usage(fields, _IN_REPLY, model)._replace(closing=closing)
        return self._charge(request, usage, count(table(fields, "cache_creation").get("ephemeral_1h_input_tokens")))

    def add_record(self, record: Json) -> list[AgentEvent]:
        """Count a telemetry record. Claude's dollars for its own models include fast mode and web searches."""
        usage = _usage(record, _IN_TELEMETRY, record.get("model"))
        own = not self._ledger.overrides and "claude" in (usage.model or "")
        if own and self._ledger.prices.price(usage, _PROVIDER).usd is not None:
            usage = usage._replace(usd=amount(record.get("cost_usd")) or None)
        return self._charge(text(record.get("request_id")), usage, count(record.get("cache_creation_1h_tokens")))

    def settle(self, reported: Usage, carried: Usage) -> list[AgentEvent]:
        """Count what Claude's total holds beyond the requests seen, and beyond what earlier runs `carried` into it."""
        missing = excess(reported, carried, self.counted)
        missing = missing._replace(model=reported.model or self._model, correction=not self.is_empty, closing=True)
        if reported.usd and not (self._ledger.overrides and reported.tokens):
            missing = missing._replace(usd=max(0.0, reported.usd - (carried.usd or 0) - (self.counted.usd or 0)))
        return self._charge("", missing) if missing.tokens or (missing.usd or 0) > _ROUNDING else []

    def _charge(self, request: str, usage: Usage, kept_an_hour: int = 0) -> list[AgentEvent]:
        key: Hashable = ("claude", request) if request else None
        events = self._ledger.charge(key, usage, _PROVIDER, cache_write_1h_tokens=kept_an_hour)
        self.counted = total(self.counted, *(event for event in events if isinstance(event, Usage)))
        self._model = usage.model or self._model
        return events
