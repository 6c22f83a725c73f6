"""The most that a request can cost before it is sent, and what it did cost afterwards."""

import math
import threading
from collections.abc import Mapping
from typing import NamedTuple

from loopguard.core.events import Usage
from loopguard.core.guards import Headroom
from loopguard.metering.prices import Prices, Terms
from loopguard.metering.receipts import Receipt

_SEARCHES = 10  # allowed for in a request with hosted tools
_SHORT_REPLY = 1_024  # tokens, expected of a model until it has written a longer one
_LONGEST_NAME = 200  # characters of a model's name that are stored


class Demand(NamedTuple):
    """What a request asks for, as far as that bears on its price and on how room is found for it."""

    model: str
    input_tokens: int  # at most
    output_tokens: int  # at most, in each reply
    replies: int = 1
    other_models: tuple[str, ...] = ()  # that the provider may call for it
    tier: str = ""
    is_regional: bool = False
    cache_kind: str = "cache_write"
    has_files: bool = False  # which may be sound or video
    has_hosted_tools: bool = False
    needs_limit: bool = False  # nothing keeps a reply to `output_tokens`, unless the relay sets that limit
    hides_input: bool = False  # nothing keeps the input to `input_tokens`
    can_be_counted: bool = False  # by the provider, which may lower `input_tokens`
    can_be_repeated: bool = False  # with a higher limit, and to no other effect than its price
    is_aside: bool = False


class Quote(NamedTuple):
    """What a request takes at some size. A model with no price takes no dollars."""

    demand: Demand
    input_tokens: int
    output_tokens: int  # of each reply
    input_usd: float
    usd_per_output_token: float
    has_price: bool = True

    def takes(self, unit: str) -> float:
        """Its dollars or its tokens."""
        output = self.demand.replies * self.output_tokens
        return self.input_tokens + output if unit == "tokens" else self.input_usd + output * self.usd_per_output_token

    def with_output(self, tokens: int) -> "Quote":
        return self._replace(output_tokens=tokens)

    def longest_reply_within(self, cap: Headroom) -> float:
        """The highest output limit at which it fits. Negative if its input alone does not."""
        fixed = self.with_output(0).takes(cap.unit)
        each = self.demand.replies * (1 if cap.unit == "tokens" else self.usd_per_output_token)
        if fixed and fixed > cap.left:
            return -1
        return (cap.left - fixed) / each if each else math.inf

    def as_usage(self) -> Usage:
        """What a request counts as if its bill never comes."""
        usd = self.takes("usd") if self.has_price else None
        output, model = self.output_tokens * self.demand.replies, self.demand.model[:_LONGEST_NAME]
        return estimate(usd, self.input_tokens, output, model)._replace(aside=self.demand.is_aside)


class Bounds(NamedTuple):
    """What a request may take."""

    likely: Quote  # with an allowance for the input that it hides
    most: Quote  # with that input filling the model's window
    unlimited_reply: int = 0  # the tokens that a reply can have, unless the relay sets the quotes' limit
    can_be_lowered: bool = True  # its provider keeps to a limit
    plausible_reply: int = _SHORT_REPLY  # tokens


class Quotes:
    """Quotes and prices one run's requests. It learns where a provider does not keep to what a request says."""

    def __init__(self, prices: Mapping[str, Mapping[str, float]]) -> None:
        self._prices = Prices(prices)
        self._served_by: dict[str, str] = {}  # the model behind a gateway's alias
        self._overruns: dict[str, int] = {}  # the longest reply of a model that has passed its limit
        self._longest: dict[str, int] = {}  # the longest reply of each model
        threading.Thread(target=self._prices.warm).start()  # while the relay's process starts

    def bounds(self, demand: Demand) -> Bounds:
        """Whatever a request leaves open can fill its model's window."""
        terms = self._terms(demand, demand.input_tokens)
        window = max(each.window for each in terms)
        overrun = self._overruns.get(demand.model, 0)
        output_tokens = max(min(demand.output_tokens, window) if demand.needs_limit else demand.output_tokens, overrun)
        likely = most = _quote(demand, terms, demand.input_tokens, output_tokens)
        if demand.hides_input and window > demand.input_tokens:
            most = _quote(demand, self._terms(demand, window), window, output_tokens)
        unlimited_reply = window if demand.needs_limit and window > output_tokens else 0
        plausible_reply = max(_SHORT_REPLY, 2 * self._longest.get(demand.model, 0))
        return Bounds(likely, most, unlimited_reply, not overrun, plausible_reply)

    def price(self, quote: Quote, usage: Usage, receipt: Receipt) -> Usage:
        """A request at the provider's count. A reply may name its model otherwise than the price list does."""
        asked = quote.demand
        if usage.output_tokens > quote.output_tokens * asked.replies:
            self._overruns[asked.model] = usage.output_tokens
        self._longest[asked.model] = max(self._longest.get(asked.model, 0), usage.output_tokens // asked.replies)
        for model in dict.fromkeys([usage.model or asked.model, asked.model]):
            priced = self._prices.price_receipt(usage._replace(model=model[:_LONGEST_NAME] or None), receipt)
            if priced.usd is not None:
                self._served_by[asked.model] = model
                break
        return priced._replace(source="relay", billing="api", aside=asked.is_aside)

    def _terms(self, demand: Demand, input_tokens: int) -> list[Terms]:
        prompt = Usage(input_tokens=input_tokens, tier=demand.tier, regional=demand.is_regional)
        models = {demand.model, self._served_by.get(demand.model, demand.model), *demand.other_models}
        return [self._prices.terms(prompt._replace(model=model)) for model in models]


def _quote(demand: Demand, terms: list[Terms], input_tokens: int, output_tokens: int) -> Quote:
    """The input may be written to the cache, which costs more than reading it, and the output may be in any medium."""

    def dearest(*kinds: str) -> float:
        return max(each.rates.get(kind, 0) for each in terms for kind in kinds) / 1e6

    media = ("input_audio", "input_video") if demand.has_files else ()
    input_usd = input_tokens * dearest("input", demand.cache_kind, *media)
    if demand.has_hosted_tools:
        input_usd += _SEARCHES * max(each.search_usd for each in terms)
    output_rate = dearest("output", "output_audio", "output_image", "output_video")
    has_price = any(each.rates for each in terms)
    return Quote(demand, input_tokens, output_tokens, input_usd, output_rate, has_price)


def estimate(usd: float | None, input_tokens: int, output_tokens: int, model: str) -> Usage:
    """A relayed request that has no bill."""
    return Usage(usd, input_tokens, output_tokens, model=model or None, estimated=True, source="relay", billing="api")
