"""The relay as the supervisor uses it. Until a program connects, it is a listening socket and a few variables."""

import json
import os
import re
import select
import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from loopguard.core.calls import HeldCall, Polled, normalise
from loopguard.core.events import Action, AgentEvent, Blind, Notice, Refused, Rejected
from loopguard.core.guards import Cut, Headroom
from loopguard.core.words import shorten
from loopguard.metering.failures import Account, classify, needs_a_person, rejection
from loopguard.metering.meter import Reports
from loopguard.metering.quotes import Quotes
from loopguard.relay import destinations, messages
from loopguard.relay.destinations import LOOPBACK, MODEL_HOSTS, Survey, Variables, host_of
from loopguard.relay.messages import RelayProcess
from loopguard.relay.reservations import Reservations, note_in_flight

_PRELOAD = Path(__file__).with_name("preload")
NODE_PRELOAD = f"--require {json.dumps(str(_PRELOAD / 'node.cjs'), ensure_ascii=False)}"
_PRELOADS = (("PYTHONPATH", os.pathsep, str(_PRELOAD)), ("NODE_OPTIONS", " ", NODE_PRELOAD))
_LAST_BILLS = 1.0  # seconds for the requests of a dead program to end
_DROPPED_HANDSHAKES = 3  # in a row show that a program rejects the certificate
_WHILE_QUEUED = 0.05  # seconds between polls. Nothing becomes readable when another job frees its reserve
_CUT_OFF = Notice("a request ended with no count of its tokens, so it counts at the most that it could have cost")
_QUEUED = Notice("requests are queued: no more fit under the caps until those in flight, of any job, have ended")
_REPEATED = Notice("a reply outgrew its share of the cap, so it was paid for and asked for again")
_LOWERED = Notice("near the cap, the relay lowers the output limit of each request")
_DISTRUST = (
    "warning: a program rejected the relay's certificate for {}. "
    "Have it trust the CAs in $SSL_CERT_FILE, or do without the relay: --relay off"
)


class Relay:
    """Meters and gates the model requests of one run's programs. It reports and obeys; the supervisor decides.

    `exchange` is a folder that the programs can read.
    `in_flight` is the file that says, after a crash of loopguard, what was reserved.
    `is_private` says whether the connection from a port must pass unread.
    With `must_meter`, a request that has no known price is not sent, and ends the run.
    """

    def __init__(
        self,
        exchange: Path,
        in_flight: Path,
        prices: Mapping[str, Mapping[str, float]],
        is_private: Callable[[int], bool],
        *,
        must_meter: bool = False,
    ) -> None:
        self.survey = Survey({}, {})
        self.doubt: str | None = None  # why it cannot serve what it should, and the cure
        self.traffic: Traffic | None = None  # from the first connection on
        self._exchange = exchange
        self._must_meter = must_meter
        self._start_traffic = partial(Traffic, in_flight=in_flight, prices=prices, is_private=is_private)
        self._network: dict[str, str] = {}
        self._passwords = (os.urandom(16).hex(), os.urandom(16).hex())
        self._listener: socket.socket | None = None
        self._identity: messages.Identity | None = None
        self._trust: dict[str, str] | None = None  # the variables that name the lists of CAs, once they are written
        self._given: set[tuple[str, str]] = set()

    @property
    def next_poll(self) -> float:
        """The seconds until `poll` is due, if nothing becomes readable."""
        return self.traffic.next_poll if self.traffic else float("inf")

    def aim(self, found: Survey, network: dict[str, str]) -> None:
        """Read these hosts too, from now on. None is ever dropped, so no edit of a `.env` takes the cap away."""
        proxy = destinations.proxy_for("https", "any:443", network)
        if found.proxied and proxy and not proxy.lower().startswith("http"):
            self.doubt = f"the relay cannot use a {proxy.partition(':')[0]} proxy. Set HTTPS_PROXY to an HTTP proxy"
            found = found._replace(proxied={})
        try:
            if any(found) and not self._listener:
                self._listener = socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)
        except OSError as error:
            self.doubt = f"loopguard cannot listen on {LOOPBACK} ({error.strerror}). Bring the loopback interface up"
            return
        grown = Survey(found.proxied | self.survey.proxied, found.replaced | self.survey.replaced)
        if (grown, network) != (self.survey, self._network):
            self.survey, self._network, self._trust = grown, network, None

    def variables(self, environment: Variables, *, is_aside: bool = False) -> dict[str, str]:
        """What leads a program with this environment to the relay. What a script has set for itself stays."""
        if self._listener is None:
            return {}
        address, password = f"{LOOPBACK}:{self._listener.getsockname()[1]}", self._passwords[is_aside]
        proxied, variables = self.survey.proxied, dict(self._ready())
        for name, route in self.survey.replaced.items():
            user, _, path = re.split(r"(?<=[/@])([^/@]+)(?=/|$)", os.environ[name].strip(), maxsplit=1)
            variables[name] = f"{user}{address}/{password}/{host_of(route.origin)}{path}"
        variables |= destinations.proxy_variables(f"http://loopguard:{password}@{address}", proxied, self._network)
        if proxied:
            variables["LOOPGUARD_MODEL_HOSTS"] = "|".join([f"({MODEL_HOSTS}):443", *map(re.escape, proxied)])
        variables = {name: value for name, value in variables.items() if environment.get(name) == os.environ.get(name)}
        for name, separator, ours in _PRELOADS if proxied else ():
            own = environment.get(name, "")
            variables[name] = own if ours in own else separator.join(filter(None, [own, ours]))
        self._given.update(variables.items())
        return variables

    def take_out(self, environment: dict[str, str]) -> None:
        """Give a program that inherited the relay's variables the user's own back."""
        for name, _ in self._given & environment.items():
            del environment[name]
            if name in os.environ:
                environment[name] = os.environ[name]

    def gates(self, url: str, environment: Variables) -> bool:
        """Whether a program with this environment has its requests to the URL metered and gated."""
        origin = destinations.origin_of(url) or ""
        is_proxied = origin and host_of(origin) in self.survey.proxied
        way = environment.get(f"{origin.partition(':')[0]}_proxy", "") if is_proxied else url
        return self._passwords[0] in way

    def _ready(self) -> dict[str, str]:
        """Make the CA once a program is to be led here, and tell the process. Return the variables of trust."""
        if self._trust is None:
            self._trust, routes = {}, self.survey.proxied.items()
            if names := {host.rpartition(":")[0] for host, route in routes if route.origin.startswith("https:")}:
                from loopguard.relay import trust

                authority, self._identity = trust.issue(names)
                self._trust = trust.add_to_trust(authority, self._network, self._exchange)
            self._set_up()
        return self._trust

    def _set_up(self) -> None:
        if self.traffic:
            replaced = {host_of(route.origin): route for route in self.survey.replaced.values()}
            setup = messages.RelaySetup(
                self.survey.proxied, replaced, self._passwords, self._identity, self._network, self._must_meter
            )
            self.traffic.process.send(setup)

    def readers(self) -> list[int]:
        """The descriptors that call for a `poll`."""
        if self.traffic:
            return [] if self.traffic.process.fault else [self.traffic.process.link.fileno()]
        return [self._listener.fileno()] if self._listener else []

    def poll(self, reported: Polled) -> Polled:
        """Add what the relay has seen to what the agents' side has `reported`. What is in both is there once."""
        events = self.events(reported.events)
        return Polled(events, [*reported.calls, *(self.traffic.take_calls() if self.traffic else ())])

    def events(self, reported: list[AgentEvent]) -> list[AgentEvent]:
        """As `poll`, but the calls are left for that: a check may run in the middle of a cycle."""
        if self.traffic is None and self._listener and select.select([self._listener], [], [], 0)[0]:
            self.traffic = self._start_traffic(self._listener)
            self._set_up()
        return self.traffic.poll(reported) if self.traffic else reported

    def finish(self, reported: list[AgentEvent], *, succeeded: bool) -> list[AgentEvent]:
        """The last `poll` for a command, whose tree is gone. A request that is still open counts at its reserve."""
        if self.traffic is None:
            return reported
        events = self.traffic.finish(reported, succeeded=succeeded)
        if self.traffic.process.fault:  # the next connection starts another
            self.traffic.process.close()
            self.traffic = None
        return events

    def close(self) -> None:
        """End the process, and stop listening."""
        if self.traffic:
            self.traffic.process.close()
        if self._listener:
            self._listener.close()


class Traffic:
    """The relay at work: it turns the process's messages into events and held calls, and answers them."""

    def __init__(
        self,
        listener: socket.socket,
        in_flight: Path,
        prices: Mapping[str, Mapping[str, float]],
        is_private: Callable[[int], bool],
    ) -> None:
        self.reservations = Reservations()
        self._is_private = is_private
        self._distrusted: list[str] = []  # the host of each TLS handshake that was given up since the last request
        self.process = RelayProcess(listener)
        self._quotes = Quotes(prices)
        self._in_flight_file = in_flight
        self._noted: set[int] = set()  # the requests in that file
        self._withheld: dict[int, list[HeldCall]] = {}  # by request, while its program waits for the reply
        self._new_calls: list[HeldCall] = []
        self._reports = Reports()
        self._failures = _Failures()
        self._cut: Cut | None = None  # the cap that ends the command
        self._told_of_death = False
        self._is_queueing = False  # the last `admit` left requests waiting

    @property
    def is_behind(self) -> bool:
        """Whether a request waits for the next `poll`, which may bring the program's own price of the last one."""
        return bool(self._reports.unpriced and self.reservations.waiting)

    @property
    def next_poll(self) -> float:
        if self.is_behind:
            return 0.0
        return _WHILE_QUEUED if self.reservations.waiting and not self._cut else float("inf")

    def poll(self, reported: list[AgentEvent]) -> list[AgentEvent]:
        was_behind = self.is_behind
        arrived = self.process.receive()
        # A request ends before the program can report it. A result arrives after the program has reported it.
        events = self._take_all(message for message in arrived if not isinstance(message, Action))
        news = list(self._reports.news_in(reported))
        results = self._take_all(message for message in arrived if isinstance(message, Action))
        if self._is_queueing:
            self._is_queueing = False
            events.append(_QUEUED)
        if was_behind:
            events += self._reports.give_up_on_prices()
        if self.process.fault and not self._told_of_death:
            self._told_of_death = True
            cure = "Find what ended it, or do without it: --relay off"
            events.append(Blind("relay", f"the relay {self.process.fault}, so the cycle was ended. {cure}"))
        self._note_in_flight()
        return [*events, *news, *results]

    def take_calls(self) -> list[HeldCall]:
        calls, self._new_calls = self._new_calls, []
        return calls

    def admit(self, caps: Callable[[], Sequence[Headroom]]) -> Cut | None:
        """Send the requests that fit. One that never can gets no answer, and waits until its program is dead."""
        if self._cut or not self.reservations.waiting or self.is_behind:
            return self._cut
        answers, self._cut = self.reservations.admit(caps())
        self._is_queueing = bool(self.reservations.waiting) and self._cut is None
        self._note_in_flight()
        for answer in answers:
            self.process.send(answer)
        return self._cut

    def finish(self, reported: list[AgentEvent], *, succeeded: bool) -> list[AgentEvent]:
        """The last events of a command whose tree is gone."""
        events, deadline = self.poll([]), time.monotonic() + _LAST_BILLS
        while self.reservations.in_flight and not self.process.fault and (left := deadline - time.monotonic()) > 0:
            events += self._take_all(self.process.receive(left))
        events += self.poll(reported)
        for request in list(self.reservations.in_flight):
            self.process.send(messages.Abandoned(request))
            events += self._end(messages.Ended(request, is_billed=True, was_abandoned=True))
        self._note_in_flight()
        events += self._reports.give_up_on_prices() + self._warn_of_distrust()
        if self._cut is None:  # else the cap ended it, whatever became of its last request
            events += self._failures.at_the_end(succeeded=succeeded)
        self.reservations.waiting.clear()
        self._withheld.clear()
        self._new_calls.clear()
        self._reports, self._failures, self._cut = Reports(self._reports.self_priced), _Failures(), None
        return events

    def _note_in_flight(self) -> None:
        if self._noted != self.reservations.in_flight.keys():
            self._noted = set(self.reservations.in_flight)
            note_in_flight(self._in_flight_file, self.reservations.in_flight.values())

    def _take_all(self, arrived: Iterable[messages.ToSupervisor]) -> list[AgentEvent]:
        events: list[AgentEvent] = []
        for message in arrived:
            match message:
                case messages.Connecting(request, port):
                    self.process.send(messages.Identified(request, self._is_private(port)))
                case messages.Distrusted(host, is_certain):
                    self._distrusted.append(host)
                    if is_certain or len(self._distrusted) >= _DROPPED_HANDSHAKES:
                        events += self._warn_of_distrust()
                case messages.Wanted(request, demand):
                    self._distrusted.clear()
                    self.reservations.waiting[request] = self._quotes.bounds(demand)
                case messages.Ended():
                    events += self._end(message)
                case messages.Withheld(request):
                    self._withheld[request] = [self._hold(request, *normalise(*call)) for call in message.calls]
                    self._new_calls += self._withheld[request]
                case messages.Abandoned():
                    self._withheld.pop(message.request, None)
                case Action():
                    tool, args = normalise(message.tool, message.args)
                    events += self._reports.take_result(message._replace(tool=tool, args=args))
                case _:
                    events.append(message)
        return events

    def _warn_of_distrust(self) -> list[Notice]:
        hosts, self._distrusted = set(self._distrusted), []
        return [Notice(_DISTRUST.format(host), urgent=True) for host in hosts]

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
        self.process.send(messages.Judged(request, refusals))

    def _end(self, ended: messages.Ended) -> list[AgentEvent]:
        self.reservations.waiting.pop(ended.request, None)
        reservation = self.reservations.in_flight.pop(ended.request, None)
        if reservation is None:  # it was never sent, or was counted when its cycle ended
            return []
        cap, usage = reservation.lowered_for, ended.usage
        events: list[AgentEvent] = [_LOWERED] if cap else []
        if usage:
            usage = self._quotes.price(reservation.most, usage, ended.receipt)
            events += [*self._reports.take_request(usage), *ended.receipt.gaps]
        elif ended.is_billed:
            usage = reservation.without_a_bill(was_abandoned=ended.was_abandoned)
            events += [_CUT_OFF, *self._reports.with_complaint(usage)]
        if (ended.failure or ended.is_served) and not reservation.most.demand.is_aside:
            events += self._failures.take(ended.failure)
        if reservation.is_trial and ended.hit_limit:
            events.append(_REPEATED)
        if cap and usage and ended.hit_limit:
            cap = cap._replace(spent=cap.spent + (getattr(usage, cap.unit) or 0))
            self._cut = cap.cut("a reply needed more output than was left under")
        return events


class _Failures:
    """The provider's errors since a command's last request that was served.

    Each reaches the program, which may retry or turn to another model. It may also be that of a test which the
    program ran. So a failure counts only when the cycle has failed on it.
    """

    def __init__(self) -> None:
        self._was_served = False
        self._latest: Refused | Rejected | None = None

    def take(self, failure: messages.Failure | None) -> list[Notice]:
        """Note how a request ended. Return a warning if no retry can mend its failure."""
        if failure is None:
            self._was_served, self._latest = True, None
            return []
        account = Account(f"the command's {failure.route.provider} client", f"Set a valid {failure.route.key_variable}")
        reset_at = None if failure.retry_after is None else time.time() + failure.retry_after
        cause = classify(failure.status, failure.said, None if failure.status else "unavailable")
        refused = account.refusal(cause, failure.said, reset_at)
        self._latest = refused or rejection(failure.said)
        if refused and needs_a_person(refused):
            return [Notice(f"warning: {failure.route.provider} refused a request with status {failure.status}", True)]
        return []

    def at_the_end(self, *, succeeded: bool) -> list[Refused | Rejected]:
        """The refusal that the command ended on. Some programs exit 0 although they were never served."""
        if self._latest is None or (succeeded and self._was_served):
            return []
        return [self._latest._replace(was_survived=succeeded) if isinstance(self._latest, Refused) else self._latest]
