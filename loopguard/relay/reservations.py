"""The hard cap: no request is sent unless the most that it can cost fits under every cap, beside those in flight."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from loopguard.core.guards import Cut, Headroom
from loopguard.core.words import dollars

USEFUL_REPLY = 4_096  # tokens. A lower limit buys reasoning with no answer, or half a tool call
UNLIMITED_REPLY = 1_000_000  # tokens. With no limit, a reply can go on until it fills a large context window
_OTHER_REPLIES = 4  # for which a request that goes with no limit must leave room, or parallel ones would wait for it


class Quote(NamedTuple):
    """The most that a request can take. A model with no price takes no dollars."""

    input_tokens: int
    output_tokens: int  # of each reply
    replies: int
    input_usd: float
    usd_per_output_token: float
    can_be_lowered: bool = True
    has_price: bool = True
    needs_limit: bool = False  # nothing keeps a reply to `output_tokens`, unless the relay sets that limit

    def takes(self, unit: str) -> float:
        """Its dollars or its tokens."""
        fixed, each = self._terms(unit)
        return fixed + each * self.output_tokens

    def longest_reply_within(self, unit: str, left: float) -> float:
        """The highest output limit at which it takes no more than `left`."""
        fixed, each = self._terms(unit)
        if fixed and fixed > left:
            return 0
        longest = (left - fixed) / each if each else math.inf
        return math.floor(longest) if math.isfinite(longest) else longest

    def _terms(self, unit: str) -> tuple[float, float]:
        if unit == "tokens":
            return self.input_tokens, self.replies
        return self.input_usd, self.usd_per_output_token * self.replies


class Reservation(NamedTuple):
    """What is set aside for a request in flight."""

    quote: Quote
    lowered_for: Headroom | None = None  # the cap that lowered its output limit
    is_unlimited: bool = False  # it needs a limit, but is so far from every cap that it goes with none

    @property
    def most(self) -> Quote:
        """What it can take as it is sent."""
        if self.is_unlimited:
            return self.quote._replace(output_tokens=max(self.quote.output_tokens, UNLIMITED_REPLY))
        return self.quote

    @property
    def limit(self) -> int | None:
        """The output limit that the relay must set, if any."""
        if self.lowered_for or (self.quote.needs_limit and not self.is_unlimited):
            return self.quote.output_tokens
        return None


class Reservations:
    """The requests that wait, in order, and those in flight."""

    def __init__(self) -> None:
        self.waiting: dict[int, Quote] = {}
        self.in_flight: dict[int, Reservation] = {}

    def reserved(self, unit: str) -> float:
        """What the requests in flight may still take."""
        return sum(reservation.most.takes(unit) for reservation in self.in_flight.values())

    def admit(self, caps: Sequence[Headroom]) -> tuple[list[int], Cut | None]:
        """The requests that may be sent now, and the cap that the next one can never fit under, if there is one.

        A limit is lowered only when nothing is in flight, as what is in flight mostly costs far less than its reserve.
        """
        admitted: list[int] = []
        for request, quote in list(self.waiting.items()):
            limits = [(quote.longest_reply_within(cap.unit, cap.left - self.reserved(cap.unit)), cap) for cap in caps]
            limit, cap = min(limits, key=lambda pair: pair[0], default=(math.inf, None))
            least = min(USEFUL_REPLY, quote.output_tokens) if quote.can_be_lowered else quote.output_tokens
            if cap is None or limit >= quote.output_tokens:
                is_far = limit >= UNLIMITED_REPLY + _OTHER_REPLIES * quote.output_tokens
                reservation = Reservation(quote, is_unlimited=quote.needs_limit and is_far)
            elif self.in_flight:
                break
            elif limit >= least:
                reservation = Reservation(quote._replace(output_tokens=int(limit)), cap)
            else:
                needed = quote._replace(output_tokens=least).takes(cap.unit)
                amount = f"take {int(needed):,} tokens" if cap.unit == "tokens" else f"cost {dollars(needed)}"
                return admitted, cap.cut(f"the next request may {amount}, which would pass")
            del self.waiting[request]
            self.in_flight[request] = reservation
            admitted.append(request)
        return admitted, None
