"""The relay as the supervisor uses it. Until a program connects, it is a listening socket and a few variables."""

import json
import os
import select
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from loopguard.core.events import AgentEvent
from loopguard.core.guards import Cut, Headroom
from loopguard.relay.destinations import Destination, Survey, Variables, survey
from loopguard.relay.network import LOOPBACK, exempting_loopback

if TYPE_CHECKING:
    from loopguard.relay.calls import WithheldCalls
    from loopguard.relay.traffic import Traffic

_Other = TypeVar("_Other")


class Relay:
    """Meters and gates the model requests of one run's programs. It reports and obeys; the supervisor decides.

    `read_dotenv` gives the variables of a `.env` file, and `normalise` a call in the spelling that all agents share.
    `in_flight` is the file that says, after a crash of loopguard, what was reserved.
    """

    def __init__(
        self,
        folder: Path,
        in_flight: Path,
        prices: Mapping[str, Mapping[str, float]],
        read_dotenv: Callable[[Path], Variables],
        normalise: Callable[[str, Any], tuple[str, Any]],
    ) -> None:
        self.survey = Survey([], {}, {})
        self.variables: dict[str, str] = {}  # what to add to a program's environment
        self.traffic: Traffic | None = None  # from the first connection on
        self._folder = folder
        self._environment = dict(os.environ)
        self._in_flight = in_flight
        self._prices = prices
        self._read_dotenv = read_dotenv
        self._normalise = normalise
        self._secrets: dict[Destination, str] = {}  # the first part of each one's path
        self._routes: dict[str, Destination] = {}
        self._listener: socket.socket | None = None

    @property
    def next_poll(self) -> float:
        """The seconds until `merge` is due, if nothing becomes readable."""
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
        """The descriptors that call for a `merge`."""
        if self.traffic:
            return self.traffic.readers()
        return [self._listener.fileno()] if self._listener else []

    def merge(self, others: Iterable[_Other]) -> "list[AgentEvent | WithheldCalls | _Other]":
        """What the relay has seen, and what `others` add to it. A request or a call that is in both is there once."""
        if self.traffic is None and self._listener and select.select([self._listener], [], [], 0)[0]:
            from loopguard.relay.traffic import Traffic

            self.traffic = Traffic(self._listener, self._in_flight, self._prices, self._normalise)
            self.traffic.set_up(self._routes, self.survey.network)
        return self.traffic.merge(others) if self.traffic else list(others)

    def admit(self, caps: Callable[[], Sequence[Headroom]]) -> Cut | None:
        """Send the requests that fit under the caps. Return a reason to end the cycle instead, if there is one."""
        return self.traffic.admit(caps) if self.traffic else None

    def finish(self, others: Iterable[AgentEvent], *, succeeded: bool) -> list[AgentEvent]:
        """The last `merge` for a command, whose tree is gone. A request that is still open counts at its reserve."""
        if self.traffic is None:
            return list(others)
        events = self.traffic.finish(others, succeeded=succeeded)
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
