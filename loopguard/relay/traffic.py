"""The supervisor's side of a relay that is at work: it turns the process's messages into events, and answers them."""

import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from loopguard.core.events import Action, AgentEvent, Blind, Notice, Refused, Rejected
from loopguard.core.guards import Cut, Headroom
from loopguard.metering.failures import Account, classify, needs_a_person, rejection
from loopguard.relay import messages
from loopguard.relay.billing import InFlightFile, RelayBilling, at_its_reserve
from loopguard.relay.calls import WithheldCalls
from loopguard.relay.destinations import Destination
from loopguard.relay.process import RelayProcess
from loopguard.relay.reports import Other, Reports
from loopguard.relay.reservations import Reservations

_LAST_BILLS = 1.0  # seconds for the requests of a dead program to end
_POINTLESS_TRIES = 3
_POINTLESS_SECONDS = 5.0  # parallel requests fail together, before the program has had its say
_CUT_OFF = Notice("a request ended with no count of its tokens, so it counts at the most that it could have cost")
_LOWERED = Notice("near the cap, the relay lowers the output limit of each request")


class Traffic:
    """The relay's process, and the requests that pass through it."""

    def __init__(
        self,
        listener: socket.socket,
        in_flight: Path,
        prices: Mapping[str, Mapping[str, float]],
        normalise: Callable[[str, Any], tuple[str, Any]],
    ) -> None:
        self.reservations = Reservations()
        self._process = RelayProcess(listener)
        self._billing = RelayBilling(prices)
        self._in_flight_file = InFlightFile(in_flight)
        self._normalise = normalise
        self._withheld: dict[int, WithheldCalls] = {}
        self._reports = Reports()
        self._failures = _Failures()
        self._cut: Cut | None = None  # the cap that ends the command
        self._told_of_death = False

    @property
    def has_died(self) -> bool:
        """Whether the process is gone."""
        return self._process.fault is not None

    @property
    def is_behind(self) -> bool:
        """Whether a request waits for the next `merge`, which may bring the program's own price of the last one."""
        return bool(self._reports.unpriced and self.reservations.waiting)

    def readers(self) -> list[int]:
        """The link to the process, while that lives."""
        return [] if self.has_died else [self._process.fileno()]

    def set_up(self, destinations: Mapping[str, Destination], network: dict[str, str]) -> None:
        """Tell the process where the requests under each path go."""
        routes = {secret: _route(destination) for secret, destination in destinations.items()}
        self._process.send(messages.RelaySetup(routes, network))

    def merge(self, others: Iterable[Other]) -> list[AgentEvent | WithheldCalls | Other]:
        """The relay's events, then the others that are news, then the calls that wait for a verdict."""
        was_behind = self.is_behind
        arrived = self._process.receive()
        # A request ends before the program can report it. A result arrives after the program has reported it.
        seen = self._take_all(message for message in arrived if not isinstance(message, Action))
        news = list(self._reports.news_in(others))
        results = self._take_all(message for message in arrived if isinstance(message, Action))
        events = [item for item in seen if not isinstance(item, WithheldCalls)]
        if was_behind:
            events += self._reports.give_up_on_prices()
        if self.has_died and not self._told_of_death:
            self._told_of_death = True
            cure = "Find what ended it, or do without it: --relay off"
            events.append(Blind("relay", f"the relay {self._process.fault}, so the cycle was ended. {cure}"))
        return [*events, *news, *results, *(item for item in seen if isinstance(item, WithheldCalls))]

    def admit(self, caps: Callable[[], Sequence[Headroom]]) -> Cut | None:
        """Send the requests that fit. One that never can gets no answer, and waits until its program is dead."""
        if self._cut or not self.reservations.waiting or self.is_behind:
            return self._cut
        answers, self._cut = self.reservations.admit(caps())
        for answer in answers:
            if reservation := self.reservations.in_flight.get(answer.request):
                self._in_flight_file.add(answer.request, reservation.if_cut_off)
            self._process.send(answer)
        return self._cut

    def finish(self, others: Iterable[AgentEvent], *, succeeded: bool) -> list[AgentEvent]:
        """The last events of a command whose tree is gone."""
        events, deadline = list(self.merge([])), time.monotonic() + _LAST_BILLS
        while self.reservations.in_flight and not self.has_died and (left := deadline - time.monotonic()) > 0:
            events += self._take_all(self._process.receive(left))
        events += self.merge(others)
        for request in list(self.reservations.in_flight):
            self._process.send(messages.Abandoned(request))
            events += self._end(messages.Ended(request, is_billed=True))
        events += self._reports.give_up_on_prices()
        if self._cut is None:  # else the cap ended it, whatever became of its last request
            events += self._failures.at_the_end(succeeded=succeeded)
        self.reservations.waiting.clear()
        self._withheld.clear()
        self._reports, self._failures, self._cut = Reports(self._reports.self_priced), _Failures(), None
        return [event for event in events if not isinstance(event, WithheldCalls)]

    def close(self) -> None:
        """End the process."""
        self._process.close()
        self._in_flight_file.close()

    def _take_all(self, arrived: Iterable[messages.ToSupervisor]) -> list[AgentEvent | WithheldCalls]:
        items: list[AgentEvent | WithheldCalls] = []
        for message in arrived:
            match message:
                case messages.Wanted():
                    self.reservations.waiting[message.request] = self._billing.quote(message)
                case messages.Ended():
                    items += self._end(message)
                case messages.Withheld():
                    calls = [self._normalise(tool, args) for tool, args in message.calls]
                    self._withheld[message.request] = WithheldCalls(message.request, calls, self._answer)
                    items.append(self._withheld[message.request])
                case messages.Abandoned():
                    if abandoned := self._withheld.pop(message.request, None):
                        abandoned.is_abandoned = True
                case Action():
                    tool, args = self._normalise(message.tool, message.args)
                    items += self._reports.take_result(message._replace(tool=tool, args=args))
                case _:
                    items.append(message)
        return items

    def _answer(self, judged: messages.Judged) -> None:
        self._withheld.pop(judged.request, None)
        self._process.send(judged)

    def _end(self, ended: messages.Ended) -> list[AgentEvent]:
        self.reservations.waiting.pop(ended.request, None)
        reservation = self.reservations.in_flight.pop(ended.request, None)
        if reservation is None:  # it was never sent, or was counted when its cycle ended
            return []
        self._in_flight_file.remove(ended.request)
        cap, usage = reservation.lowered_for, ended.usage
        events: list[AgentEvent] = [_LOWERED] if cap else []
        if usage:
            usage = self._billing.price(reservation.most, usage, ended)
            events += self._reports.take_request(usage)
        elif ended.is_billed:
            usage = at_its_reserve(reservation.if_cut_off)
            events += [_CUT_OFF, *self._reports.with_complaint(usage)]
        if ended.failure or ended.is_served:
            events += self._failures.take(ended.failure)
        if cap and usage and ended.hit_lowered_limit:
            cap = cap._replace(spent=cap.spent + (getattr(usage, cap.unit) or 0))
            self._cut = cap.cut("a reply needed more output than was left under")
        return events


class _Failures:
    """The provider's errors since a command's last request that was served.

    Each reaches the program, which may retry or turn to another model. So a failure counts only when the program has
    ended on it, or keeps meeting one that no retry can mend.
    """

    def __init__(self) -> None:
        self._was_served = False
        self._latest: Sequence[Refused | Rejected] = ()
        self._tries = 0
        self._since = 0.0

    def take(self, failure: messages.Failure | None) -> list[Refused]:
        """Note how a request ended. Return the refusal that should end the cycle now, if there is one."""
        if failure is None:
            self._was_served, self._latest, self._tries = True, (), 0
            return []
        account = Account(f"the command's {failure.route.provider} client", f"Set a valid {failure.route.key_variable}")
        reset_at = None if failure.retry_after is None else time.time() + failure.retry_after
        cause = classify(failure.status, failure.said, None if failure.status else "unavailable")
        refused = account.refusal(cause, failure.said, reset_at)
        self._latest = [refused] if refused else rejection(failure.said)
        if refused is None or not needs_a_person(refused):
            self._tries = 0
            return []
        if not self._tries:
            self._since = time.monotonic()
        self._tries += 1
        is_pointless = self._tries >= _POINTLESS_TRIES and time.monotonic() - self._since >= _POINTLESS_SECONDS
        return [refused] if is_pointless else []

    def at_the_end(self, *, succeeded: bool) -> Sequence[Refused | Rejected]:
        """The refusal that the command ended on. Some programs exit 0 although they were never served."""
        return () if succeeded and self._was_served else self._latest


def _route(destination: Destination) -> messages.Route:
    provider, keys = destination.provider, destination.keys
    return messages.Route(
        provider.name,
        destination.origin,
        default_version="" if destination.url else provider.version,
        key_digests=None if keys is None else frozenset(map(messages.key_digest, keys)),
        key_variable=provider.key_variables[0],
        url_variable=destination.variable,
    )
