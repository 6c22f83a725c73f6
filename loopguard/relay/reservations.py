"""The hard cap: no request is sent unless the most that it can cost fits under every cap, beside those in flight.

A request is quoted at that most before it is sent, and priced as it was afterwards.
"""

import json
import math
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopguard.core.events import Usage
from loopguard.core.guards import Cut, Headroom
from loopguard.core.text.words import dollars
from loopguard.metering.fields import amount, count, parse, text
from loopguard.metering.prices import Prices, Terms
from loopguard.relay.messages import CountFirst, Ended, Granted, Wanted

USEFUL_REPLY = 4_096  # tokens. A lower limit buys reasoning with no answer, or half a tool call
_OTHER_REPLIES = 4  # for which a request that goes with no limit must leave room, or parallel ones would wait for it

_SEARCHES = 10  # allowed for in a request with hosted tools
_LONGEST_NAME = 200  # characters of a model's name that are stored


class Quote(NamedTuple):
    """What a request takes at some size. A model with no price takes no dollars."""

    model: str
    input_tokens: int
    output_tokens: int  # of each reply
    replies: int
    input_usd: float
    usd_per_output_token: float
    has_price: bool = True

    def takes(self, unit: str) -> float:
        """Its dollars or its tokens."""
        if unit == "tokens":
            return self.input_tokens + self.replies * self.output_tokens
        return self.input_usd + self.replies * self.output_tokens * self.usd_per_output_token

    def with_output(self, tokens: int) -> "Quote":
        return self._replace(output_tokens=tokens)

    def longest_reply_within(self, cap: Headroom) -> float:
        """The highest output limit at which it fits. Negative if its input alone does not."""
        fixed = self.with_output(0).takes(cap.unit)
        each = self.replies * (1 if cap.unit == "tokens" else self.usd_per_output_token)
        if fixed and fixed > cap.left:
            return -1
        return (cap.left - fixed) / each if each else math.inf


class WaitingRequest(NamedTuple):
    likely: Quote  # with an allowance for the input that it hides
    most: Quote  # with that input filling the model's window
    unlimited_reply: int = 0  # the tokens that a reply can have, unless the relay sets the quotes' limit
    can_be_lowered: bool = True
    can_be_counted: bool = False


class Reservation(NamedTuple):
    """What is set aside for a request in flight."""

    most: Quote
    if_cut_off: Quote  # what it counts as without a bill. A whole window would use up the cap at one lost connection
    limit: int | None = None  # on its output, which the relay must set
    lowered_for: Headroom | None = None


class Reservations:
    """The requests that wait, in order, and those in flight."""

    def __init__(self) -> None:
        self.waiting: dict[int, WaitingRequest] = {}
        self.in_flight: dict[int, Reservation] = {}

    def reserved(self, unit: str) -> float:
        """What the requests in flight may still take."""
        return sum(reservation.most.takes(unit) for reservation in self.in_flight.values())

    def admit(self, caps: Sequence[Headroom]) -> tuple[list[Granted | CountFirst], Cut | None]:
        """The answers to the requests that can have one, and the cap that the next can never fit under, if any."""
        answers: list[Granted | CountFirst] = []
        for request, waiting in list(self.waiting.items()):
            left = [cap._replace(left=cap.left - self.reserved(cap.unit)) for cap in caps]
            outcome: Reservation | Cut | None = _at_its_most(waiting, left)
            if outcome is None and not waiting.can_be_counted:
                if self.in_flight:  # those mostly cost far less than their reserves
                    break
                outcome = _in_what_is_left(waiting, left)
            if isinstance(outcome, Cut):
                return answers, outcome
            del self.waiting[request]
            if outcome is None:
                answers.append(CountFirst(request))
            else:
                self.in_flight[request] = outcome
                is_lowered = outcome.lowered_for is not None
                answers.append(Granted(request, outcome.limit, is_lowered, has_price=outcome.most.takes("usd") > 0))
        return answers, None


def _at_its_most(waiting: WaitingRequest, caps: Sequence[Headroom]) -> Reservation | None:
    """Room for the worst case, if there is that much. Far from every cap, a request with no limit goes as it is."""
    likely, most, unlimited_reply = waiting.likely, waiting.most, waiting.unlimited_reply
    longest = min(map(most.longest_reply_within, caps), default=math.inf)
    if longest < most.output_tokens:
        return None
    if not unlimited_reply:
        return Reservation(most, likely)
    if longest < unlimited_reply + _OTHER_REPLIES * most.output_tokens:
        return Reservation(most, likely, limit=most.output_tokens)
    return Reservation(most.with_output(unlimited_reply), likely)


def _in_what_is_left(waiting: WaitingRequest, caps: Sequence[Headroom]) -> Reservation | Cut:
    """Room for a request that goes alone: hidden input is taken at its allowance, and the limit may be lowered."""
    quote = waiting.likely
    cap = min(caps, key=quote.longest_reply_within)
    longest = quote.longest_reply_within(cap)
    if longest >= quote.output_tokens:
        return Reservation(quote, quote, limit=quote.output_tokens if waiting.unlimited_reply else None)
    shortest = quote.with_output(min(USEFUL_REPLY, quote.output_tokens)) if waiting.can_be_lowered else quote
    if longest >= shortest.output_tokens:
        lowered = quote.with_output(int(longest))
        return Reservation(lowered, lowered, lowered.output_tokens, cap)
    needed = shortest.takes(cap.unit)
    amount = f"take {int(needed):,} tokens" if cap.unit == "tokens" else f"cost {dollars(needed)}"
    return cap.cut(f"the next request may {amount}, which would pass")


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
        del self._rows[request]
        self._write()

    def close(self) -> None:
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
