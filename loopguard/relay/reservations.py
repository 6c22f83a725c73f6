"""The hard cap: no request is sent unless the most that it can cost fits under every cap, beside those in flight.

Most replies are far shorter than they may be. So once half of the room is reserved, a small request goes as a trial:
with its share of the other half as its output limit. If its reply reaches that limit, it is sent again in full.
"""

import json
import math
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopguard.core.events import Usage
from loopguard.core.guards import Cut, Headroom
from loopguard.core.words import dollars
from loopguard.metering.fields import amount, count, parse, text
from loopguard.metering.quotes import Bounds, Quote, estimate
from loopguard.relay.messages import CountFirst, Granted

USEFUL_REPLY = 4_096  # tokens. A lower limit buys reasoning with no answer, or half a tool call
_OTHER_REPLIES = 4  # for which a request that goes with no limit must leave room, or parallel ones would wait for it
_SHARES = 400  # into which the room is cut, so that 200 trials fit in half of it
_TOKENS_A_SECOND = 1_000  # more than any dear model writes


class Reservation(NamedTuple):
    """What is set aside for a request in flight."""

    most: Quote
    if_cut_off: Quote  # what it counts as without a bill. A whole window would use up the cap at one lost connection
    limit: int | None = None  # on its output, which the relay must set
    lowered_for: Headroom | None = None
    is_trial: bool = False
    sent_at: float = 0.0

    def without_a_bill(self, *, was_abandoned: bool) -> Usage:
        """A model stops when the relay hangs up. Where the connection was lost, it may have written on."""
        output = self.if_cut_off.output_tokens
        if was_abandoned:
            output = min(output, math.ceil((time.monotonic() - self.sent_at) * _TOKENS_A_SECOND))
        return self.if_cut_off.with_output(output).as_usage()


class Reservations:
    """The requests that wait, in order, and those in flight."""

    def __init__(self) -> None:
        self.waiting: dict[int, Bounds] = {}
        self.in_flight: dict[int, Reservation] = {}

    def reserved(self, unit: str) -> float:
        """What the requests in flight may still take."""
        return sum(reservation.most.takes(unit) for reservation in self.in_flight.values())

    def admit(self, caps: Sequence[Headroom]) -> tuple[list[Granted | CountFirst], Cut | None]:
        """The answers to the requests that can have one, and the cap that the next can never fit under, if any."""
        answers: list[Granted | CountFirst] = []
        for request, bounds in list(self.waiting.items()):
            free = [cap._replace(left=cap.left - self.reserved(cap.unit)) for cap in caps]
            outcome: Reservation | Cut | None = None
            if self.in_flight or any(cap.others for cap in caps):
                half_taken = [cap._replace(left=cap.left - (cap.cap - cap.spent) / 2) for cap in free]
                outcome = _at_its_most(bounds, half_taken) or _as_a_trial(bounds, free)
            outcome = outcome or _at_its_most(bounds, free)
            if outcome is None and not bounds.most.demand.can_be_counted:
                if self.in_flight:  # those mostly cost far less than their reserves
                    break
                outcome = _in_what_is_left(bounds, [cap._replace(left=cap.left + cap.others) for cap in free])
                if isinstance(outcome, Cut):
                    return answers, outcome
                if outcome != _in_what_is_left(bounds, free):  # and so do other jobs' requests
                    break
            del self.waiting[request]
            if isinstance(outcome, Reservation):
                self.in_flight[request] = outcome._replace(sent_at=time.monotonic())
                is_lowered, has_price = outcome.lowered_for is not None, outcome.most.takes("usd") > 0
                answers.append(Granted(request, outcome.limit, is_lowered, has_price, outcome.is_trial))
            else:
                answers.append(CountFirst(request))
        return answers, None


def _as_a_trial(bounds: Bounds, caps: Sequence[Headroom]) -> Reservation | None:
    """Room for a plausible reply, if that takes at most half of what the worst case does."""
    most = bounds.most
    if not (most.demand.can_be_repeated and bounds.can_be_lowered):
        return None
    tightest = min(caps, key=most.longest_reply_within)
    share = most.longest_reply_within(tightest._replace(left=(tightest.cap - tightest.spent) / _SHARES))
    trial = most.with_output(max(bounds.plausible_reply, int(min(share, most.output_tokens))))
    is_small = 2 * trial.takes(tightest.unit) <= most.takes(tightest.unit)
    fits = trial.output_tokens <= most.longest_reply_within(tightest)
    return Reservation(trial, trial, trial.output_tokens, is_trial=True) if is_small and fits else None


def _at_its_most(bounds: Bounds, caps: Sequence[Headroom]) -> Reservation | None:
    """Room for the worst case, if there is that much. Far from every cap, a request with no limit goes as it is."""
    likely, most, unlimited_reply = bounds.likely, bounds.most, bounds.unlimited_reply
    longest = min(map(most.longest_reply_within, caps), default=math.inf)
    if longest < most.output_tokens:
        return None
    if not unlimited_reply:
        return Reservation(most, likely)
    if longest < unlimited_reply + _OTHER_REPLIES * most.output_tokens:
        return Reservation(most, likely, limit=most.output_tokens)
    return Reservation(most.with_output(unlimited_reply), likely)


def _in_what_is_left(bounds: Bounds, caps: Sequence[Headroom]) -> Reservation | Cut:
    """Room for a request that goes alone: hidden input is taken at its allowance, and the limit may be lowered."""
    quote = bounds.likely
    cap = min(caps, key=quote.longest_reply_within)
    longest = quote.longest_reply_within(cap)
    if longest >= quote.output_tokens:
        return Reservation(quote, quote, limit=quote.output_tokens if bounds.unlimited_reply else None)
    shortest = quote.with_output(min(USEFUL_REPLY, quote.output_tokens)) if bounds.can_be_lowered else quote
    if longest >= shortest.output_tokens:
        lowered = quote.with_output(int(longest))
        return Reservation(lowered, lowered, lowered.output_tokens, cap)
    needed = shortest.takes(cap.unit)
    amount = f"take {int(needed):,} tokens" if cap.unit == "tokens" else f"cost {dollars(needed)}"
    return cap.cut(f"the next request may {amount}, which would pass")


def note_in_flight(path: Path, reservations: Iterable[Reservation]) -> None:
    """Keep the reserves of the requests in flight where the run finds them after a crash of loopguard."""
    usages = (reservation.if_cut_off.as_usage() for reservation in reservations)
    line = json.dumps([[usage.usd, usage.input_tokens, usage.output_tokens, usage.model] for usage in usages])
    # A full disk must not stop the metering. Only the first line counts, so one write replaces all.
    with suppress(OSError), open(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
        file.write(f"{line}\n".encode())


def take_in_flight(path: Path) -> list[Usage]:
    """The requests that were in flight when loopguard died, at their reserves. They are given once."""
    with suppress(OSError, TypeError, ValueError):
        rows = parse(path.read_bytes().partition(b"\n")[0])
        path.unlink()
        return [estimate(amount(usd), count(fresh), count(output), text(model)) for usd, fresh, output, model in rows]
    return []
