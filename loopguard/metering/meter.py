"""Count each model request once, however often it is reported, and price it."""

from collections.abc import Hashable, Iterable, Mapping

from loopguard.core.events import AgentEvent, Blind, Usage
from loopguard.metering.prices import Prices
from loopguard.metering.receipts import Receipt

TOKEN_KINDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def with_tokens(usage: Usage, counts: Iterable[int]) -> Usage:
    """`usage` with these counts, in the order of TOKEN_KINDS."""
    uncached, output, cache_read, cache_write = counts
    return usage._replace(
        input_tokens=uncached, output_tokens=output, cache_read_tokens=cache_read, cache_write_tokens=cache_write
    )


def excess(usage: Usage, *counted: Usage) -> Usage:
    """The tokens of `usage` beyond all those `counted`, kind by kind and never negative, without dollars."""
    before = total(*counted)
    counts = (max(0, getattr(usage, kind) - getattr(before, kind)) for kind in TOKEN_KINDS)
    return with_tokens(usage._replace(usd=None), counts)


def total(*parts: Usage) -> Usage:
    """The sum of `parts`; its dollars are None if none of them has a price."""
    dollars = [part.usd for part in parts if part.usd is not None]
    counts = (sum(getattr(part, kind) for part in parts) for kind in TOKEN_KINDS)
    return with_tokens(Usage(sum(dollars) if dollars else None), counts)


class Meter:
    """The requests of one cycle or one recording."""

    def __init__(self, overrides: Mapping[str, Mapping[str, float]]) -> None:
        self.prices = Prices(overrides)
        self.has_users_prices = bool(overrides)
        self._counted: dict[Hashable, Usage] = {}
        self._unpriced: set[str | None] = set()
        self._caches_for_an_hour: set[str] = set()  # conversations: only a request that writes the cache shows it

    def clear(self) -> None:
        """Forget the requests, and keep the prices."""
        self._counted.clear()
        self._unpriced.clear()
        self._caches_for_an_hour.clear()

    def has_counted(self, request: Hashable) -> bool:
        """Whether some report of `request` has been charged."""
        return request in self._counted

    def charge(
        self,
        request: Hashable | None,
        usage: Usage,
        provider: str | None = None,
        *,
        receipt: Receipt | None = None,
        is_sum: bool = False,
    ) -> list[AgentEvent]:
        """The events for a report of `request`: its priced usage the first time, later only what the report adds.

        A request of None is always new. Dollars that `usage` already has are kept. `is_sum` marks several requests.
        `receipt` is what `usage` sums up, where the provider's own account is at hand.
        """
        # A program that reports its own dollars and no cached tokens may have left those tokens out.
        shows_size = usage.usd is None or usage.cache_read_tokens + usage.cache_write_tokens > 0
        if usage.usd is None:
            if not usage.tokens:
                return []
            prices = self.prices
            usage = prices.price_receipt(usage, receipt, provider) if receipt else prices.price(usage, provider)
        if request is not None:
            if before := self._counted.get(request):
                dollars = None if usage.usd is None else max(0.0, usage.usd - (before.usd or 0.0))
                usage = excess(usage, before)._replace(usd=dollars, correction=True)
                if not usage.tokens and not usage.usd:
                    return []
            self._counted[request] = total(before, usage) if before else usage
        if receipt and any(call.shares.get("cache_write_1h") for call in receipt.calls):
            self._caches_for_an_hour.add(usage.conversation)
        if usage.usd is not None and shows_size and not (usage.correction or is_sum):
            for_an_hour = usage.conversation in self._caches_for_an_hour
            foreseen = self.prices.next_request(usage, provider, caches_for_an_hour=for_an_hour)
            usage = usage._replace(next_usd=None if foreseen is None else round(max(foreseen, usage.usd), 6))
        gaps = receipt.gaps if receipt else []
        if usage.usd is not None or usage.model in self._unpriced:
            return [usage, *gaps]
        self._unpriced.add(usage.model)
        return [usage, no_price(usage.model), *gaps]


def no_price(model: str | None) -> Blind:
    """The complaint about a request that could not be priced."""
    if not model:
        return Blind(
            "price", 'tokens were reported with no model, so they have no price. Report "model" or "usd" with them'
        )
    name = model[:80]
    return Blind(
        "price", f'no price is known for the model {name}. Give its input and output prices under [prices."{name}"]'
    )
