"""The supervisor's side of a relay that is at work: it turns the process's messages into events, and answers them."""

import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from loopguard.core.events import Action, AgentEvent, Blind, Notice, Usage
from loopguard.core.guards import Cut, Headroom
from loopguard.metering.meter import no_price
from loopguard.relay import messages
from loopguard.relay.billing import Billing, InFlightFile, at_its_reserve
from loopguard.relay.calls import WithheldCalls
from loopguard.relay.destinations import Destination
from loopguard.relay.failures import Failures
from loopguard.relay.process import RelayProcess
from loopguard.relay.reports import Reports, is_same
from loopguard.relay.reservations import Reservations

_LAST_WORDS = 2.0  # seconds for the requests of a dead program to end
_CUT_OFF = Notice("a request ended with no count of its tokens, so it counts at the most that it could have cost")
_LOWERED = Notice("near the cap, the relay lowers the output limit of each request")

_Other = TypeVar("_Other")


class Traffic:
    """The relay's process, and the requests that pass through it."""

    _cut: Cut | None  # the cap that ends the command

    def __init__(
        self,
        listener: socket.socket,
        in_flight: Path,
        prices: Mapping[str, Mapping[str, float]],
        normalise: Callable[[str, Any], tuple[str, Any]],
    ) -> None:
        self._process = RelayProcess(listener)
        self._billing = Billing(prices)
        self._in_flight_file = InFlightFile(in_flight)
        self._normalise = normalise
        self._priced_by_reports: set[str | None] = set()
        self._told_of_death = False
        self._begin()

    @property
    def has_died(self) -> bool:
        """Whether the process is gone."""
        return self._process.fault is not None

    @property
    def reserved_usd(self) -> float:
        """What the requests in flight may still cost."""
        return self._reservations.reserved("usd")

    @property
    def is_behind(self) -> bool:
        """Whether a request waits for the next `merge`, which may bring the program's own price of the last one."""
        return bool(self._unpriced and self._reservations.waiting)

    def readers(self) -> list[int]:
        """The link to the process, while that lives."""
        return [] if self.has_died else [self._process.fileno()]

    def set_up(self, destinations: Mapping[str, Destination], network: dict[str, str]) -> None:
        """Tell the process where the requests under each path go."""
        routes = {secret: _route(destination) for secret, destination in destinations.items()}
        self._process.send(messages.Setup(routes, network))

    def merge(self, others: Iterable[_Other]) -> list[AgentEvent | WithheldCalls | _Other]:
        """The relay's events, then the others that are news, then the calls that wait for a verdict."""
        was_behind = self.is_behind
        arrived = self._process.receive()
        # A request ends before the program can report it. A result arrives after the program has reported it.
        seen = [item for message in arrived if not isinstance(message, Action) for item in self._take(message)]
        news = self._without_duplicates(others)
        results = [item for message in arrived if isinstance(message, Action) for item in self._take(message)]
        events = [item for item in seen if not isinstance(item, WithheldCalls)]
        if was_behind:
            events += self._give_up_on_prices()
        if self.has_died and not self._told_of_death:
            self._told_of_death = True
            cure = "Find what ended it, or do without it: --relay off"
            events.append(Blind("relay", f"the relay {self._process.fault}, so the cycle was ended. {cure}"))
        return [*events, *news, *results, *(item for item in seen if isinstance(item, WithheldCalls))]

    def admit(self, caps: Callable[[], Sequence[Headroom]]) -> Cut | None:
        """Send the requests that fit. One that never can gets no answer, and waits until its program is dead."""
        if self._cut or not self._reservations.waiting or self.is_behind:
            return self._cut
        admitted, self._cut = self._reservations.admit(caps())
        if admitted:
            self._note_in_flight()
        for request in admitted:
            reservation = self._reservations.in_flight[request]
            self._process.send(messages.Granted(request, reservation.limit, reservation.lowered_for is not None))
        return self._cut

    def finish(self, others: Iterable[AgentEvent], *, succeeded: bool) -> list[AgentEvent]:
        """The last events of a command whose tree is gone."""
        events, deadline = list(self.merge([])), time.monotonic() + _LAST_WORDS
        while self._reservations.in_flight and not self.has_died and (left := deadline - time.monotonic()) > 0:
            events += [item for message in self._process.receive(left) for item in self._take(message)]
        events += self.merge(others)
        for request in list(self._reservations.in_flight):
            events += self._end(messages.Ended(request, "unknown"))
        events += self._give_up_on_prices()
        if self._cut is None:  # else the cap ended it, whatever became of its last request
            events += self._failures.at_the_end(succeeded=succeeded)
        self._begin()
        return [event for event in events if not isinstance(event, WithheldCalls)]

    def close(self) -> None:
        """End the process."""
        self._process.close()
        self._in_flight_file.close()

    def _begin(self) -> None:
        self._wanted: dict[int, messages.Wanted] = {}
        self._withheld: dict[int, WithheldCalls] = {}
        self._unpriced: list[Usage] = []
        self._reservations = Reservations()
        self._reports = Reports()
        self._failures = Failures()
        self._cut = None

    def _take(self, message: messages.ToSupervisor) -> Sequence[AgentEvent | WithheldCalls]:
        match message:
            case messages.Wanted():
                self._wanted[message.request] = message
                self._reservations.waiting[message.request] = self._billing.quote(message)
            case messages.Ended():
                return self._end(message)
            case messages.Withheld():
                calls = [self._normalise(tool, args) for tool, args in message.calls]
                self._withheld[message.request] = WithheldCalls(message.request, calls, self._answer)
                return [self._withheld[message.request]]
            case messages.Abandoned():
                if abandoned := self._withheld.pop(message.request, None):
                    abandoned.is_abandoned = True
            case Action():
                tool, args = self._normalise(message.tool, message.args)
                return [message._replace(tool=tool, args=args)] if self._reports.is_new_result(message) else []
            case _:
                return [message]
        return []

    def _answer(self, judged: messages.Judged) -> None:
        self._withheld.pop(judged.request, None)
        self._process.send(judged)

    def _end(self, ended: messages.Ended) -> list[AgentEvent]:
        wanted = self._wanted.pop(ended.request, None)
        self._reservations.waiting.pop(ended.request, None)
        reservation = self._reservations.in_flight.pop(ended.request, None)
        if wanted is None or reservation is None:  # it was never sent, or was counted when its cycle ended
            return []
        self._note_in_flight()
        events: list[AgentEvent] = [_LOWERED] if reservation.lowered_for else []
        if ended.bill == "known":
            usage = self._billing.price(wanted, reservation.most, ended)
            if usage.usd is None:
                self._unpriced.append(usage)
            else:
                self._reports.add_request(usage)
                events.append(usage)
        elif ended.bill == "unknown":
            events += [at_its_reserve(wanted.model, reservation.quote), _CUT_OFF]
            if not reservation.quote.has_price and wanted.model not in self._priced_by_reports:
                events.append(no_price(wanted.model))
        if ended.failure or ended.bill == "known":
            events += self._failures.take(ended.failure)
        if ended.hit_lowered_limit and reservation.lowered_for:
            cap = reservation.lowered_for
            cap = cap._replace(spent=cap.spent + _amount(events, cap.unit))
            self._cut = cap.cut("a reply needed more output than was left under")
        return events

    def _note_in_flight(self) -> None:
        in_flight = self._reservations.in_flight.items()
        self._in_flight_file.write(at_its_reserve(self._wanted[number].model, each.quote) for number, each in in_flight)

    def _without_duplicates(self, others: Iterable[_Other]) -> list[_Other | Usage]:
        news: list[_Other | Usage] = []
        was_duplicate = False
        for item in others:
            if isinstance(item, Usage) and item.source == "report":
                priced_by_it = self._price_by(item)
                was_duplicate = priced_by_it is None and self._reports.was_counted(item)
                if not was_duplicate:
                    news.append(priced_by_it or item)
            elif isinstance(item, Action) and item.reported:
                if self._reports.is_new_action(item):
                    news.append(item)
            elif not (was_duplicate and isinstance(item, Blind) and item.what == "price"):
                news.append(item)
        return news

    def _price_by(self, report: Usage) -> Usage | None:
        """A request whose model has no listed price, at the price that the program reports for it."""
        usage = next((usage for usage in self._unpriced if not report.tokens or is_same(report, usage)), None)
        if usage is None:
            return None
        self._unpriced.remove(usage)
        if report.usd is not None:
            self._priced_by_reports.add(usage.model)
        return usage._replace(usd=report.usd, source="report")  # with no reserve, it must size the next request

    def _give_up_on_prices(self) -> list[AgentEvent]:
        """Count the requests that have no price, and that the program has not priced either."""
        events: list[AgentEvent] = []
        for usage in self._unpriced:
            self._reports.add_request(usage)
            events += [usage] if usage.model in self._priced_by_reports else [usage, no_price(usage.model)]
        self._unpriced.clear()
        return events


def _amount(events: Iterable[AgentEvent], unit: str) -> float:
    return sum(getattr(event, unit) or 0 for event in events if isinstance(event, Usage))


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
