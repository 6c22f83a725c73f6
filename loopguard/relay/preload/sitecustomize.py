"""Leads a Python client that ignores HTTPS_PROXY to the relay. Like node.cjs, it acts below clients and their mocks."""

import os
import re
import socket
import sys
from binascii import b2a_base64
from collections.abc import Callable
from contextlib import suppress
from functools import partialmethod

_HOSTS = os.environ.get("LOOPGUARD_MODEL_HOSTS")
_RELAY = re.fullmatch(r"http://(loopguard:\w+)@(.+):(\d+)", os.environ.get("HTTPS_PROXY", ""))
_names: "dict[str, str]" = {}  # by the reserved address that stands for each. A real one may serve other hosts too
_real_lookup = socket.getaddrinfo


def _look_up(host: "str | bytes | None", port: "str | int | None", *args: int, **options: int) -> object:
    name = host.decode() if isinstance(host, bytes) else str(host)
    if port == 443 and _HOSTS and re.fullmatch(_HOSTS, f"{name}:443"):
        host = socket.inet_ntoa(b"\xfe" + (hash(name) % 2**24).to_bytes(3, "big"))
        _names[host] = name
    return _real_lookup(host, port, *args, **options)


def _connect(self: socket.socket, real: "Callable[..., object]", address: "tuple[str, int] | str") -> object:
    if not (_RELAY and isinstance(address, tuple) and address[0] in _names):
        return real(self, address)
    login, timeout = b2a_base64(_RELAY[1].encode(), newline=False).decode(), self.gettimeout()
    self.settimeout(timeout or None)
    outcome, host = real(self, (_RELAY[2], int(_RELAY[3]))), f"{_names[address[0]]}:443"
    asked = f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\nProxy-Authorization: Basic {login}\r\n\r\n"
    socket.SocketType.sendall(self, asked.encode())  # in plain text, also on a socket that is wrapped for TLS
    if b" 200 " not in socket.SocketType.recv(self, 4096):
        raise ConnectionRefusedError(f"loopguard's relay could not connect to {host}")
    self.settimeout(timeout)
    return outcome


if _RELAY:
    socket.getaddrinfo = _look_up  # type: ignore[assignment]
    for _method in ("connect", "connect_ex"):
        setattr(socket.socket, _method, partialmethod(_connect, getattr(socket.socket, _method)))

_place, _this = sys.path.index(os.path.dirname(__file__)), sys.modules.pop(__name__)
_folder = sys.path.pop(_place)
with suppress(ModuleNotFoundError):
    __import__(__name__)  # the one that this stands before
sys.path.insert(_place, _folder)
sys.modules.setdefault(__name__, _this)
