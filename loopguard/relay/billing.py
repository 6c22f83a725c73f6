"""Prices a relayed request: at its most before it is sent, and as it was afterwards."""

import json
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from loopguard.core.events import Usage
from loopguard.metering.fields import amount, count, parse, text
from loopguard.metering.prices import Prices, Terms
from loopguard.relay.messages import Ended, Wanted
from loopguard.relay.reservations import Quote, WaitingRequest

_SEARCHES = 10  # allowed for in a request with hosted tools
_LONGEST_NAME = 200  # characters of a model's name that are stored


class RelayBilling:
    """Quotes and prices one run's requests. It learns where a provider does not keep to what a request says."""

    def __init__(self, prices: Mapping[str, Mapping[str, float]]) -> None:
        self._prices = Prices(prices)
        self._served_by: dict[str, str] = {}  # the model behind a gateway's alias
        self._overruns: dict[str, int] = {}  # the longest reply of a model that has passed its limit
        threading.Thread(target=self._prices.warm).start()  # while the process starts

    def quote(self, wanted: Wanted) -> WaitingRequest:
        """What a request can take. Whatever it leaves open can fill its model's window."""
        terms = self._terms(wanted, wanted.input_tokens)
        window = max(each.window for each in terms)
        overrun = self._overruns.get(wanted.model, 0)
        output_tokens = max(min(wanted.output_tokens, window) if wanted.needs_limit else wanted.output_tokens, overrun)
        likely = most = _quote(wanted, terms, wanted.input_tokens, output_tokens)
        if wanted.hides_input and window > wanted.input_tokens:
            most = _quote(wanted, self._terms(wanted, window), window, output_tokens)
        unlimited_reply = window if wanted.needs_limit and window > output_tokens else 0
        return WaitingRequest(likely, most, unlimited_reply, not overrun, wanted.can_be_counted)

    def price(self, quote: Quote, usage: Usage, ended: Ended) -> Usage:
        """A request at the provider's count."""
        if usage.output_tokens > quote.output_tokens * quote.replies:
            self._overruns[quote.model] = usage.output_tokens
        for model in dict.fromkeys([usage.model or quote.model, quote.model]):
            named = usage._replace(model=model[:_LONGEST_NAME] or None, source="relay", billing="api")
            priced = self._prices.price(named, cache_write_1h_tokens=ended.cache_write_1h_tokens)
            if priced.usd is not None:
                self._served_by[quote.model] = model
                if ended.searches and usage.usd is None:  # a gateway's own figure holds the fees
                    return priced._replace(usd=priced.usd + ended.searches * self._prices.terms(named).search_usd)
                break
        return priced

    def _terms(self, wanted: Wanted, input_tokens: int) -> list[Terms]:
        prompt = Usage(input_tokens=input_tokens, tier=wanted.tier, regional=wanted.is_regional)
        models = {wanted.model, self._served_by.get(wanted.model, wanted.model)}
        return [self._prices.terms(prompt._replace(model=model)) for model in models]


def _quote(wanted: Wanted, terms: list[Terms], input_tokens: int, output_tokens: int) -> Quote:
    """The input may be written to the cache, which costs more than reading it."""

    def dearest(*kinds: str) -> float:
        return max(each.rates.get(kind, 0) for each in terms for kind in kinds) / 1e6

    input_usd = input_tokens * dearest("input", "cache_write_1h" if wanted.caches_for_an_hour else "cache_write")
    if wanted.has_hosted_tools:
        input_usd += _SEARCHES * max(each.search_usd for each in terms)
    has_price = any(each.rates for each in terms)
    return Quote(wanted.model, input_tokens, output_tokens, wanted.replies, input_usd, dearest("output"), has_price)


def at_its_reserve(quote: Quote) -> Usage:
    """A request whose count never came."""
    usd = quote.takes("usd") if quote.has_price else None
    return _estimate(usd, quote.input_tokens, quote.output_tokens * quote.replies, quote.model[:_LONGEST_NAME])


def _estimate(usd: float | None, input_tokens: int, output_tokens: int, model: str) -> Usage:
    return Usage(usd, input_tokens, output_tokens, model=model or None, estimated=True, source="relay", billing="api")


class InFlightFile:
    """The reserves of the requests in flight, kept where the run finds them after a crash of loopguard."""

    def __init__(self, path: Path) -> None:
        self._rows: dict[int, str] = {}
        self._descriptor: int | None = None
        with suppress(OSError):  # a full disk must not stop the metering
            self._descriptor = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600)

    def add(self, request: int, quote: Quote) -> None:
        """Note a request before it is sent."""
        usage = at_its_reserve(quote)
        self._rows[request] = json.dumps([usage.usd, usage.input_tokens, usage.output_tokens, usage.model])
        self._write()

    def remove(self, request: int) -> None:
        """Forget a request that has ended."""
        del self._rows[request]
        self._write()

    def close(self) -> None:
        """Give the descriptor back."""
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _write(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):  # only the first line counts, so one write replaces all
                os.pwrite(self._descriptor, f"[{','.join(self._rows.values())}]\n".encode(), 0)


def take_in_flight(path: Path) -> list[Usage]:
    """The requests that were in flight when loopguard died, at their reserves. They are given once."""
    with suppress(OSError, TypeError, ValueError):
        rows = parse(path.read_bytes().partition(b"\n")[0])
        path.unlink()
        return [_estimate(amount(usd), count(fresh), count(output), text(model)) for usd, fresh, output, model in rows]
    return []
