"""A loopback listener for the OpenTelemetry log records in which an agent reports each model request."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping

import h11

from loopguard.agents.hooks.server import Connection, HookServer
from loopguard.core.events import Json
from loopguard.metering.fields import parse, table, tables, text

_Receivers = dict[bytes, Callable[[Json], None]]  # by the path of their URL

_ANSWER = b"{}"
_HEADERS = [("content-type", "application/json"), ("content-length", str(len(_ANSWER))), ("connection", "close")]


def proxies_loopback(env: Mapping[str, str]) -> bool:
    """Whether a request to 127.0.0.1 would go to a proxy."""
    lower = {name.lower(): value for name, value in env.items() if value}
    exempt = lower.get("no_proxy", "").replace(",", " ").split()
    return bool(lower.keys() & {"http_proxy", "https_proxy", "all_proxy"}) and not {"127.0.0.1", "*"} & {*exempt}


class Collector:
    """Takes OTLP over HTTP, as JSON. Any local user can reach the port, so each sender has a secret path."""

    def __init__(self, server: HookServer) -> None:
        self.receivers: _Receivers = {}
        listener = socket.create_server(("127.0.0.1", 0))
        self._port = listener.getsockname()[1]
        server.listen(listener, lambda peer: _Export(peer, server, self.receivers))

    def endpoint(self, receive: Callable[[Json], None]) -> str:
        """A base URL. `receive` gets the attributes of each record that is sent to it."""
        secret = os.urandom(12).hex()
        self.receivers[f"/{secret}/v1/logs".encode()] = receive
        return f"http://127.0.0.1:{self._port}/{secret}"


class _Export(Connection):
    """One POST."""

    _receive: Callable[[Json], None]

    def __init__(self, peer: socket.socket, server: HookServer, receivers: _Receivers) -> None:
        super().__init__(peer, server)
        self._receivers = receivers
        self._http = h11.Connection(h11.SERVER)
        self._body = bytearray()

    def take(self, data: bytes) -> None:
        self._http.receive_data(data)
        try:
            while self._take_event(self._http.next_event()):
                pass
        except h11.RemoteProtocolError:
            self.drop()

    def _take_event(self, event: object) -> bool:
        """Act on one part of the request, and say whether to look for another."""
        match event:
            case h11.Request(target=path) if path in self._receivers:
                self._receive = self._receivers[path]
                return True
            case h11.Request():
                self.drop()
            case h11.Data(data=data):
                self._body += data
                return True
            case h11.EndOfMessage():
                for record in _records(parse(bytes(self._body))):
                    self._receive(record)
                head = self._http.send(h11.Response(status_code=200, reason="OK", headers=_HEADERS))
                self.send_and_close(head + _ANSWER)
        return False


def _records(export: object) -> Iterator[Json]:
    for resource in tables(table(export).get("resourceLogs")):
        for scope in tables(resource.get("scopeLogs")):
            for record in tables(scope.get("logRecords")):
                pairs = tables(record.get("attributes"))
                yield {text(pair.get("key")): next(iter(table(pair, "value").values()), None) for pair in pairs}
