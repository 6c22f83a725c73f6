"""A loopback listener for the OpenTelemetry log records in which an agent reports each model request."""

import os
import re
import socket
from collections.abc import Callable, Iterator, Mapping

from loopguard.agents.rows import parse, table, tables, text
from loopguard.agents.switchboard import Connection, Switchboard
from loopguard.core.events import Json

_ACCEPTED = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 2\r\nconnection: close\r\n\r\n{}"


def proxies_loopback(env: Mapping[str, str]) -> bool:
    """Whether a request to 127.0.0.1 would go to a proxy."""
    lower = {name.lower(): value for name, value in env.items() if value}
    exempt = lower.get("no_proxy", "").replace(",", " ").split()
    return bool(lower.keys() & {"http_proxy", "https_proxy", "all_proxy"}) and not {"127.0.0.1", "*"} & {*exempt}


class Collector:
    """Takes OTLP over HTTP, as JSON. Any local user can reach the port, so each sender has a secret path."""

    def __init__(self, board: Switchboard) -> None:
        self.receivers: dict[bytes, Callable[[Json], None]] = {}
        listener = socket.create_server(("127.0.0.1", 0))
        self._port = listener.getsockname()[1]
        board.listen(listener, lambda peer: _Export(peer, board, self))

    def endpoint(self, receive: Callable[[Json], None]) -> str:
        """A base URL. `receive` gets the attributes of each record that is sent to it."""
        secret = os.urandom(12).hex()
        self.receivers[f"/{secret}/v1/logs".encode()] = receive
        return f"http://127.0.0.1:{self._port}/{secret}"


class _Export(Connection):
    """One POST."""

    def __init__(self, peer: socket.socket, board: Switchboard, collector: Collector) -> None:
        super().__init__(peer, board)
        self._collector = collector

    def take(self, received: bytearray) -> None:
        head, blank, rest = bytes(received).partition(b"\r\n\r\n")
        if not blank:
            return
        receive = self._collector.receivers.get(head.partition(b" ")[2].partition(b" ")[0])
        if receive is None:
            self.drop()
        elif (body := _whole_body(head, rest)) is not None:
            for record in _records(parse(body)):
                receive(record)
            self.send_and_close(_ACCEPTED)


def _whole_body(head: bytes, rest: bytes) -> bytes | None:
    if length := re.search(rb"(?i)\ncontent-length: *(\d{1,10})", head):
        return rest if len(rest) >= int(length[1]) else None
    chunks: list[bytes] = []
    position = 0
    while size := re.compile(rb"([0-9a-fA-F]{1,8})\r\n").match(rest, position):
        if not (length_of_chunk := int(size[1], 16)):
            return b"".join(chunks)
        chunks.append(rest[size.end() : size.end() + length_of_chunk])
        position = size.end() + length_of_chunk + 2
    return None


def _records(export: object) -> Iterator[Json]:
    for resource in tables(table(export).get("resourceLogs")):
        for scope in tables(resource.get("scopeLogs")):
            for record in tables(scope.get("logRecords")):
                pairs = tables(record.get("attributes"))
                yield {text(pair.get("key")): next(iter(table(pair, "value").values()), None) for pair in pairs}
