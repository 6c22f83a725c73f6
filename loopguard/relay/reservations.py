"""The hard cap: no request is sent unless the most that it can cost fits under every cap, beside those in flight."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from loopguard.core.guards import Cut, Headroom
from loopguard.core.text.words import dollars
from loopguard.relay.messages import CountFirst, Granted

USEFUL_REPLY = 4_096  # tokens. A lower limit buys reasoning with no answer, or half a tool call
_OTHER_REPLIES = 4  # for which a request that goes with no limit must leave room, or parallel ones would wait for it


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
        """The same with replies of another length."""
        return self._replace(output_tokens=tokens)

    def longest_reply_within(self, cap: Headroom) -> float:
        """The highest output limit at which it fits. Negative if its input alone does not."""
        fixed = self.with_output(0).takes(cap.unit)
        each = self.replies * (1 if cap.unit == "tokens" else self.usd_per_output_token)
        if fixed and fixed > cap.left:
            return -1
        return (cap.left - fixed) / each if each else math.inf


class WaitingRequest(NamedTuple):
    """A request that has not been sent."""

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
