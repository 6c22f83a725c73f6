"""The relay as the supervisor uses it. Until a program connects, it is a listening socket and a few variables."""

import json
import os
import select
import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from loopguard.core.calls import HeldCall, Polled, normalise
from loopguard.core.events import Action, AgentEvent, Blind, Notice, Refused, Rejected
from loopguard.core.guards import Cut, Headroom
from loopguard.core.text.words import shorten
from loopguard.metering.failures import Account, classify, needs_a_person, rejection
from loopguard.relay import messages
from loopguard.relay.destinations import Destination, Survey, Variables, survey
from loopguard.relay.messages import RelayProcess
from loopguard.relay.network import LOOPBACK, exempting_loopback
from loopguard.relay.reports import Reports
from loopguard.relay.reservations import InFlightFile, RelayBilling, Reservations, at_its_reserve

_LAST_BILLS = 1.0  # seconds for the requests of a dead program to end
_POINTLESS_TRIES = 3
_POINTLESS_SECONDS = 5.0  # parallel requests fail together, before the program has had its say
_CUT_OFF = Notice("a request ended with no count of its tokens, so it counts at the most that it could have cost")
_LOWERED = Notice("near the cap, the relay lowers the output limit of each request")


class Relay:
    """Meters and gates the model requests of one run's programs. It reports and obeys; the supervisor decides.

    `read_dotenv` gives the variables of a `.env` file.
    `in_flight` is the file that says, after a crash of loopguard, what was reserved.
    """

    def __init__(
        self,
        folder: Path,
        in_flight: Path,
        prices: Mapping[str, Mapping[str, float]],
        read_dotenv: Callable[[Path], Variables],
    ) -> None:
        self.survey = Survey([], {}, {})
        self.variables: dict[str, str] = {}  # what to add to a program's environment
        self.traffic: Traffic | None = None  # from the first connection on
        self._folder = folder
        self._environment = dict(os.environ)
        self._in_flight = in_flight
        self._prices = prices
        self._read_dotenv = read_dotenv
        self._secrets: dict[Destination, str] = {}  # the first part of each one's path
        self._routes: dict[str, Destination] = {}
        self._listener: socket.socket | None = None

    @property
    def next_poll(self) -> float:
        """The seconds until `poll` is due, if nothing becomes readable."""
        return 0.0 if self.traffic and self.traffic.is_behind else float("inf")

    def aim(self, command: list[str] | None) -> None:
        """Find where the next command's requests would go, and set `variables`. With None, nothing is relayed."""
        self.survey = Survey([], {}, {})
        if command:
            self.survey = survey(command, self._folder, self._environment, self._read_dotenv)
        self.variables, self._routes = {}, {}
        if not self.survey.destinations:
            return
        try:
            self._listener = self._listener or socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)
        except OSError as error:
            why = f"loopguard cannot listen on {LOOPBACK} ({error.strerror}). Bring the loopback interface up"
            self.survey = Survey([], {each.provider.name: why for each in self.survey.destinations}, {})
            return
        origin = f"http://{LOOPBACK}:{self._listener.getsockname()[1]}"
        in_aider: dict[str, str] = {}
        for destination in self.survey.destinations:
            secret = self._secrets.setdefault(destination, os.urandom(16).hex())
            self._routes[secret] = destination
            variables = in_aider if destination.is_aiders else self.variables
            variables[destination.variable] = f"{origin}/{secret}{destination.path}"
        if in_aider:  # it lets a `.env` win over its environment, and this over both
            self.variables["AIDER_SET_ENV"] = json.dumps([f"{name}={url}" for name, url in in_aider.items()])
        self.variables |= exempting_loopback(self.survey.network)
        if self.traffic:
            self.traffic.set_up(self._routes, self.survey.network)

    def take_out(self, environment: dict[str, str]) -> None:
        """Give a program that inherited the relay's variables the user's own back."""
        for name, value in self.variables.items():
            if environment.get(name) == value:
                del environment[name]
                if name in os.environ:
                    environment[name] = os.environ[name]

    def put_in(self, environment: dict[str, str], variable: str) -> bool:
        """Point one variable at the relay, if the environment has a key and the base URL that it stands for."""
        url = environment.get(variable, "").strip() or None
        for destination in self.survey.destinations:
            key = environment.get(destination.provider.key_variables[0], "").strip()
            is_its_url = url == destination.url and not destination.is_aiders
            if destination.variable == variable and is_its_url and key in (destination.keys or ()):
                environment[variable] = self.variables[variable]
                environment |= exempting_loopback(self.survey.network)
                return True
        return False

    def readers(self) -> list[int]:
        """The descriptors that call for a `poll`."""
        if self.traffic:
            return self.traffic.readers()
        return [self._listener.fileno()] if self._listener else []

    def poll(self, reported: Polled) -> Polled:
        """Add what the relay has seen to what the agents' side has `reported`. What is in both is there once."""
        if self.traffic is None and self._listener and select.select([self._listener], [], [], 0)[0]:
            self.traffic = Traffic(self._listener, self._in_flight, self._prices)
            self.traffic.set_up(self._routes, self.survey.network)
        return self.traffic.poll(reported) if self.traffic else reported

    def admit(self, caps: Callable[[], Sequence[Headroom]]) -> Cut | None:
        """Send the requests that fit under the caps. Return a reason to end the cycle instead, if there is one."""
        return self.traffic.admit(caps) if self.traffic else None

    def finish(self, reported: list[AgentEvent], *, succeeded: bool) -> list[AgentEvent]:
        """The last `poll` for a command, whose tree is gone. A request that is still open counts at its reserve."""
        if self.traffic is None:
            return reported
        events = self.traffic.finish(reported, succeeded=succeeded)
        if self.traffic.has_died:  # the next connection starts another
            self.traffic.close()
            self.traffic = None
        return events

    def close(self) -> None:
        """End the process, and stop listening."""
        if self.traffic:
            self.traffic.close()
        if self._listener:
            self._listener.close()


class Traffic:
    """The relay at work: it turns the process's messages into events and held calls, and answers them."""

    def __init__(
        self,
        listener: socket.socket,
        in_flight: Path,
        prices: Mapping[str, Mapping[str, float]],
    ) -> None:
        self.reservations = Reservations()
        self._process = RelayProcess(listener)
        self._billing = RelayBilling(prices)
        self._in_flight_file = InFlightFile(in_flight)
        self._withheld: dict[int, list[HeldCall]] = {}  # by request, while its program waits for the reply
        self._reports = Reports()
        self._failures = _Failures()
        self._cut: Cut | None = None  # the cap that ends the command
        self._told_of_death = False

    @property
    def has_died(self) -> bool:
        return self._process.fault is not None

    @property
    def is_behind(self) -> bool:
        """Whether a request waits for the next `poll`, which may bring the program's own price of the last one."""
        return bool(self._reports.unpriced and self.reservations.waiting)

    def readers(self) -> list[int]:
        """The link to the process, while that lives."""
        return [] if self.has_died else [self._process.fileno()]

    def set_up(self, destinations: Mapping[str, Destination], network: dict[str, str]) -> None:
        """Tell the process where the requests under each path go."""
        routes = {secret: _route(destination) for secret, destination in destinations.items()}
        self._process.send(messages.RelaySetup(routes, network))

    def poll(self, reported: Polled) -> Polled:
        was_behind = self.is_behind
        arrived = self._process.receive()
        # A request ends before the program can report it. A result arrives after the program has reported it.
        seen = self._take_all(message for message in arrived if not isinstance(message, Action))
        news = list(self._reports.news_in(reported.events))
        results = self._take_all(message for message in arrived if isinstance(message, Action))
        events = seen.events
        if was_behind:
            events += self._reports.give_up_on_prices()
        if self.has_died and not self._told_of_death:
            self._told_of_death = True
            cure = "Find what ended it, or do without it: --relay off"
            events.append(Blind("relay", f"the relay {self._process.fault}, so the cycle was ended. {cure}"))
        return Polled([*events, *news, *results.events], [*reported.calls, *seen.calls])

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

    def finish(self, reported: list[AgentEvent], *, succeeded: bool) -> list[AgentEvent]:
        """The last events of a command whose tree is gone."""
        events, deadline = self.poll(Polled()).events, time.monotonic() + _LAST_BILLS
        while self.reservations.in_flight and not self.has_died and (left := deadline - time.monotonic()) > 0:
            events += self._take_all(self._process.receive(left)).events
        events += self.poll(Polled(reported)).events
        for request in list(self.reservations.in_flight):
            self._process.send(messages.Abandoned(request))
            events += self._end(messages.Ended(request, is_billed=True))
        events += self._reports.give_up_on_prices()
        if self._cut is None:  # else the cap ended it, whatever became of its last request
            events += self._failures.at_the_end(succeeded=succeeded)
        self.reservations.waiting.clear()
        self._withheld.clear()
        self._reports, self._failures, self._cut = Reports(self._reports.self_priced), _Failures(), None
        return events

    def close(self) -> None:
        self._process.close()
        self._in_flight_file.close()

    def _take_all(self, arrived: Iterable[messages.ToSupervisor]) -> Polled:
        events: list[AgentEvent] = []
        calls: list[HeldCall] = []
        for message in arrived:
            match message:
                case messages.Wanted():
                    self.reservations.waiting[message.request] = self._billing.quote(message)
                case messages.Ended():
                    events += self._end(message)
                case messages.Withheld(request):
                    self._withheld[request] = [self._hold(request, *normalise(*call)) for call in message.calls]
                    calls += self._withheld[request]
                case messages.Abandoned():
                    self._withheld.pop(message.request, None)
                case Action():
                    tool, args = normalise(message.tool, message.args)
                    events += self._reports.take_result(message._replace(tool=tool, args=args))
                case _:
                    events.append(message)
        return Polled(events, calls)

    def _hold(self, request: int, tool: str, args: Any) -> HeldCall:
        """A request is counted before its calls are shown. The relay does not know the program's folder."""
        return HeldCall(
            tool=tool,
            args=args,
            reply=request,
            send_answer=lambda call: self._answer_if_judged(request),
            has_hung_up=lambda: request not in self._withheld,
        )

    def _answer_if_judged(self, request: int) -> None:
        """Let a reply go on, with words in the place of each refused call. It cannot carry a warning."""
        if any(call.is_waiting for call in self._withheld[request]):
            return
        refusals = {
            position: f"[loopguard withheld the call {call.tool} {shorten(str(call.args), 300)}] {call.refusal}"
            for position, call in enumerate(self._withheld.pop(request))
            if call.refusal
        }
        self._process.send(messages.Judged(request, refusals))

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
        self._latest: Refused | Rejected | None = None
        self._tries = 0
        self._since = 0.0

    def take(self, failure: messages.Failure | None) -> list[Refused]:
        """Note how a request ended. Return the refusal that should end the cycle now, if there is one."""
        if failure is None:
            self._was_served, self._latest, self._tries = True, None, 0
            return []
        account = Account(f"the command's {failure.route.provider} client", f"Set a valid {failure.route.key_variable}")
        reset_at = None if failure.retry_after is None else time.time() + failure.retry_after
        cause = classify(failure.status, failure.said, None if failure.status else "unavailable")
        refused = account.refusal(cause, failure.said, reset_at)
        self._latest = refused or rejection(failure.said)
        if refused is None or not needs_a_person(refused):
            self._tries = 0
            return []
        if not self._tries:
            self._since = time.monotonic()
        self._tries += 1
        is_pointless = self._tries >= _POINTLESS_TRIES and time.monotonic() - self._since >= _POINTLESS_SECONDS
        return [refused] if is_pointless else []

    def at_the_end(self, *, succeeded: bool) -> list[Refused | Rejected]:
        """The refusal that the command ended on. Some programs exit 0 although they were never served."""
        return [] if self._latest is None or (succeeded and self._was_served) else [self._latest]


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
