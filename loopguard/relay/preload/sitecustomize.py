"""Leads a Python client that ignores HTTPS_PROXY to the relay. Like node.cjs, it acts below clients and their mocks."""

import os
import re
import socket
import sys
from binascii import b2a_base64
from contextlib import suppress

_HOSTS = os.environ.get("LOOPGUARD_MODEL_HOSTS")
_RELAY = re.fullmatch(r"http://(loopguard:\w+)@(.+):(\d+)", os.environ.get("HTTPS_PROXY", ""))
_names: "dict[str, str]" = {}  # by the reserved address that stands for each. A real one may serve other hosts too
_real_lookup, _real_connect = socket.getaddrinfo, socket.socket.connect


def _look_up(host: "str | bytes | None", port: "str | int | None", *args: int, **options: int) -> object:
    name = host.decode() if isinstance(host, bytes) else str(host)
    if port == 443 and _HOSTS and re.fullmatch(_HOSTS, f"{name}:443"):
        host = socket.inet_ntoa(b"\xfe" + (hash(name) % 2**24).to_bytes(3, "big"))
        _names[host] = name
    return _real_lookup(host, port, *args, **options)


def _connect(self: socket.socket, address: "tuple[str, int] | str") -> None:
    if not (_RELAY and isinstance(address, tuple) and address[0] in _names):
        _real_connect(self, address)
        return
    login, timeout = b2a_base64(_RELAY[1].encode(), newline=False).decode(), self.gettimeout()
    self.settimeout(timeout or None)
    _real_connect(self, (_RELAY[2], int(_RELAY[3])))
    host = f"{_names[address[0]]}:443"
    self.sendall(f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\nProxy-Authorization: Basic {login}\r\n\r\n".encode())
    if b" 200 " not in self.recv(4096):
        raise ConnectionRefusedError(f"loopguard's relay could not connect to {host}")
    self.settimeout(timeout)


if _RELAY:
    socket.getaddrinfo, socket.socket.connect = _look_up, _connect  # type: ignore[assignment, method-assign]

_place, _this = sys.path.index(os.path.dirname(__file__)), sys.modules.pop(__name__)
_folder = sys.path.pop(_place)
with suppress(ModuleNotFoundError):
    __import__(__name__)  # the one that this stands before
sys.path.insert(_place, _folder)
sys.modules.setdefault(__name__, _this)
