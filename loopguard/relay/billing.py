"""Prices a relayed request: at its most before it is sent, and as it was afterwards."""

import json
import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from loopguard.core.events import Usage
from loopguard.metering.fields import amount, count, parse, tables, text
from loopguard.metering.prices import Prices
from loopguard.relay.messages import Ended, Wanted
from loopguard.relay.reservations import Quote

_MILLION = 1_000_000


class Billing:
    """Quotes and prices one run's requests. It learns where a provider does not keep to what a request says."""

    def __init__(self, prices: Mapping[str, Mapping[str, float]]) -> None:
        self._prices = Prices(prices)
        self._served_by: dict[str, str] = {}  # the model behind a gateway's alias
        self._overruns: dict[str, int] = {}  # the longest reply of a model that has passed its limit
        threading.Thread(target=self._prices.warm).start()  # while the process starts

    def quote(self, wanted: Wanted) -> Quote:
        """The most that a request can take. Its input may be written to the cache, which costs more than reading it."""
        models = {wanted.model, self._served_by.get(wanted.model, wanted.model)}
        prompt = Usage(input_tokens=wanted.input_tokens, tier=wanted.tier, regional=wanted.is_regional)
        rates = [self._prices.terms(prompt._replace(model=model)).rates for model in models]
        scale = 1 / _MILLION
        kinds = ("input", "cache_write", "cache_write_1h") if wanted.caches_for_an_hour else ("input", "cache_write")
        input_rate = max(each.get(kind, 0) for each in rates for kind in kinds) * scale
        output_rate = max(each.get("output", 0) for each in rates) * scale
        overrun = self._overruns.get(wanted.model, 0)
        output_tokens = max(wanted.output_tokens, overrun)
        input_usd = input_rate * wanted.input_tokens
        quote = Quote(wanted.input_tokens, output_tokens, wanted.replies, input_usd, output_rate)
        return quote._replace(can_be_lowered=not overrun, has_price=any(rates), needs_limit=wanted.needs_limit)

    def price(self, wanted: Wanted, quote: Quote, ended: Ended) -> Usage:
        """A request at the provider's count."""
        usage = ended.usage
        assert usage is not None
        if usage.output_tokens > quote.output_tokens * quote.replies:
            self._overruns[wanted.model] = usage.output_tokens
        for model in dict.fromkeys([usage.model or wanted.model, wanted.model]):
            named = usage._replace(model=model[:200] or None, source="relay", billing="api")
            priced = self._prices.price(named, cache_write_1h_tokens=ended.cache_write_1h_tokens)
            if priced.usd is not None:
                self._served_by[wanted.model] = model
                break
        return priced


def at_its_reserve(model: str, quote: Quote) -> Usage:
    """A request whose count never came."""
    output_tokens = quote.output_tokens * quote.replies
    usage = Usage(
        quote.takes("usd") if quote.has_price else None, quote.input_tokens, output_tokens, model=model[:200] or None
    )
    return usage._replace(estimated=True, source="relay", billing="api")


class InFlightFile:
    """The reserves of the requests in flight, kept where the run finds them after a crash of loopguard."""

    def __init__(self, path: Path) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):  # a full disk must not stop the metering
            self._descriptor = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600)

    def write(self, requests: Iterable[Usage]) -> None:
        """Replace what it holds. Only its first line counts, so one write does that."""
        if self._descriptor is not None:
            with suppress(OSError):
                os.pwrite(self._descriptor, json.dumps([usage._asdict() for usage in requests]).encode() + b"\n", 0)

    def close(self) -> None:
        """Give the descriptor back."""
        if self._descriptor is not None:
            os.close(self._descriptor)


def take_in_flight(path: Path) -> list[Usage]:
    """The requests that were in flight when loopguard died, at their reserves. They are given once."""
    try:
        rows = tables(parse(path.read_bytes().partition(b"\n")[0]))
        path.unlink()
    except OSError:
        return []
    return [
        Usage(amount(row.get("usd")), count(row.get("input_tokens")), count(row.get("output_tokens")))._replace(
            model=text(row.get("model")) or None, estimated=True, source="relay", billing="api"
        )
        for row in rows
    ]
