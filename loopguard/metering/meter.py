"""Count each model request once, however often and by whomever it is reported, and price it."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping

from loopguard.core.events import Action, AgentEvent, Blind, Usage
from loopguard.metering.prices import Prices
from loopguard.metering.receipts import Receipt

TOKEN_KINDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_REMEMBERED = 1_000
_PRICE_TOLERANCE = 0.25  # a program that reports only dollars has a price list of its own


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


class Reports:
    """Counts once what both the relay and the program itself report of one command, as in `LOOPGUARD_EVENTS`.

    A report carries no request's id, so it is matched by its size. One that matches nothing is spending that the relay
    did not see, such as another provider's, and counts in full. A request whose model has no listed price waits for the
    program's own price.
    """

    def __init__(self, self_priced: Iterable[str | None] = ()) -> None:
        self.unpriced: list[Usage] = []
        self.self_priced = set(self_priced)  # the models for which the program has given a price
        self._requests: deque[Usage] = deque(maxlen=_REMEMBERED)
        self._sum = Usage()  # of all unreported requests, for a program that reports once at its end
        self._results: deque[Action] = deque(maxlen=_REMEMBERED)
        self._reported_actions = 0

    def take_request(self, usage: Usage) -> list[Usage]:
        """A request that the relay saw, unless it must wait for a price."""
        if usage.usd is None:
            self.unpriced.append(usage)
            return []
        return [self._remember(usage)]

    def take_result(self, action: Action) -> list[Action]:
        """A tool's result that the relay saw, unless the program has reported that step."""
        if self._reported_actions:
            self._reported_actions -= 1
            return []
        self._results.append(action._replace(output=""))
        return [action]

    def news_in(self, others: Iterable[AgentEvent]) -> Iterator[AgentEvent]:
        """The events from elsewhere, without the reports of what the relay has counted."""
        was_duplicate = False
        for item in others:
            if isinstance(item, Usage) and item.source == "report":
                priced = self._price_by(item)
                was_duplicate = priced is None and self._was_counted(item)
                if not was_duplicate:
                    yield priced or item
            elif isinstance(item, Action) and item.reported:
                if self._is_new_action(item):
                    yield item
            elif not (was_duplicate and isinstance(item, Blind) and item.what == "price"):
                yield item

    def give_up_on_prices(self) -> list[AgentEvent]:
        """Count the requests that have no price, and that the program has not priced either."""
        unpriced, self.unpriced = self.unpriced, []
        return [event for usage in unpriced for event in self.with_complaint(self._remember(usage))]

    def with_complaint(self, usage: Usage) -> list[AgentEvent]:
        """A request, and the complaint if nobody has a price for its model."""
        return [usage] if usage.usd is not None or usage.model in self.self_priced else [usage, no_price(usage.model)]

    def _remember(self, usage: Usage) -> Usage:
        self._requests.append(usage)
        self._sum = total(self._sum, usage)
        return usage

    def _price_by(self, report: Usage) -> Usage | None:
        usage = next((usage for usage in self.unpriced if not report.tokens or _is_same(report, usage)), None)
        if usage is None:
            return None
        self.unpriced.remove(usage)
        if report.usd is not None:
            self.self_priced.add(usage.model)
        return usage._replace(usd=report.usd, source="report")  # with no reserve, it must size the next request

    def _was_counted(self, report: Usage) -> bool:
        """Whether the relay has counted this usage. A counted request matches one report at most."""
        if match := next((usage for usage in reversed(self._requests) if _is_same(report, usage)), None):
            self._requests.remove(match)
        elif _is_same(report, self._sum):
            self._requests.clear()
        else:
            return False
        self._sum = total(*self._requests)
        return True

    def _is_new_action(self, report: Action) -> bool:
        for seen in self._results:
            if (seen.tool, seen.args) == (report.tool, report.args):
                self._results.remove(seen)
                return False
        self._reported_actions += 1
        return True


def _is_same(report: Usage, counted: Usage) -> bool:
    """Whether a report is of this request. Programs differ in whether their input holds the cached tokens."""
    if report.tokens:
        prompt = counted.tokens - counted.output_tokens
        is_same_prompt = report.input_tokens == 0 or counted.input_tokens <= report.input_tokens <= prompt
        return report.tokens == counted.tokens or (is_same_prompt and 0 < report.output_tokens == counted.output_tokens)
    if not report.usd or not counted.usd:
        return False
    return abs(report.usd - counted.usd) <= _PRICE_TOLERANCE * counted.usd
