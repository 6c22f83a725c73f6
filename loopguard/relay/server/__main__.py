"""`python -m loopguard.relay.server LISTENER LINK`: serve a listening socket until the supervisor's link closes.

It is a proxy. It ends TLS for the hosts that it is told to read, and carries all else unread. Each request goes to the
host that its program named.
"""

import asyncio
import gc
import logging
import re
import resource
import socket
import ssl
import sys
import tempfile
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from hmac import compare_digest

from aiohttp import web
from yarl import URL

from loopguard.core.events import Blind, Notice, Undercounted
from loopguard.metering.receipts import unmetered_endpoint
from loopguard.relay.destinations import LOGIN_TOKEN, MODEL_HOSTS
from loopguard.relay.dialects import dialect_at
from loopguard.relay.messages import Connecting, Distrusted, Identity, Route
from loopguard.relay.server import Link, exchange
from loopguard.relay.server.upstream import ESTABLISHED, NETWORK_ERRORS, READ_BUFFER, hang_up, own_error

_DESCRIPTORS = 10_240  # the most that a Mac allows. Each request in flight needs two, where its program needs one
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_GRPC = "gRPC to {}, which is neither metered nor gated"
_UNMETERED = (
    "the command uses {}. It could pass your cap, so it was not sent. "
    "Remove the cap, or have the program report its usage in $LOOPGUARD_EVENTS and pass --relay off"
)


class _Router:
    """Takes every request that reaches the relay."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._shared = exchange.Shared(link)
        self._unmetered: set[str] = set()  # what has been told of
        self._connections: set[asyncio.Task[None]] = set()  # the loop itself keeps no task alive

    def server(self, answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> web.Server:
        """Cancelled handlers are how a request learns that its program has hung up."""

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            try:
                return await answer(request)
            except NETWORK_ERRORS:  # the program hung up in mid-request
                return own_error(400, "the request did not arrive whole")
            except Exception as error:
                self._link.tell_of_fault(error)
                hang_up(request)
                return own_error(500, "the relay failed")

        return web.Server(
            handle, handler_cancellation=True, access_log=None, auto_decompress=False, read_bufsize=READ_BUFFER
        )

    async def take(self, request: web.BaseRequest) -> web.StreamResponse:
        """A request to the listening socket: for a base URL that was replaced, or to a proxy."""
        setup, target = self._link.setup, request.raw_path
        if parts := re.fullmatch(r"/([^/]*)/([^/?]*)(.*)", target):
            route = self._signed(setup.replaced.get(parts[2]), parts[1])
            return await self._answer(route, request, parts[3]) if route else own_error(404, "no such path")
        is_tunnel = request.method == "CONNECT"
        url = URL(f"https://{target}" if is_tunnel else target, encoded=True)
        host, password = f"{url.host_subcomponent}:{url.port}".lower(), _password(request)
        route = self._signed(setup.proxied.get(host), password)
        # Browsers send no password. They get what anyone on this machine has, so not the login to the user's proxy.
        if (host in setup.proxied or "@" in (self._shared.upstream.proxy_for(url) or "")) and not self._knows(password):
            return web.Response(status=407, headers={"Proxy-Authenticate": 'Basic realm="loopguard"'})
        if not is_tunnel:
            return await (self._answer(route, request, url.raw_path_qs) if route else self._pass(request, url))
        assert request.transport
        program = request.transport.get_extra_info("socket").dup()  # aiohttp cannot let go of a connection
        task = asyncio.create_task(self._connect(program, host, route, request.headers.get("user-agent", "")))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        request.transport.abort()
        return web.Response()

    def _knows(self, password: str) -> bool:
        given = password.encode(errors="replace")
        return any(compare_digest(known.encode(), given) for known in self._link.setup.passwords)

    def _signed(self, route: Route | None, password: str) -> Route | None:
        is_aside = password != self._link.setup.passwords[0]
        return route._replace(is_aside=is_aside) if route and self._knows(password) else None

    async def _connect(self, program: socket.socket, host: str, route: Route | None, client: str) -> None:
        name = host.rpartition(":")[0]
        if route or re.fullmatch(MODEL_HOSTS, name):
            if await self._is_private(program.getpeername()[1]):
                pass  # the supervisor knows how that agent is metered
            elif route is None:
                self._say_unmetered(f"{name}, for which no key is in sight. Export its key or its base URL")
            elif not client.startswith("grpc"):
                return await self._read(program, route)
            elif self._link.setup.must_meter:
                self._refuse(_UNMETERED.format(_GRPC.format(name)))
                return program.close()
            else:
                self._say_unmetered(_GRPC.format(name))
        return await self._shared.upstream.tunnel(program, host)

    async def _is_private(self, port: int) -> bool:
        return bool((await self._link.ask(Connecting(next(self._link.request_numbers), port))).is_private)

    async def _read(self, program: socket.socket, route: Route) -> None:
        loop, identity = asyncio.get_running_loop(), self._link.setup.identity
        server = self.server(lambda request: self._answer(route, request, request.raw_path))
        tls = _tls_context(identity) if identity and route.origin.startswith("https:") else None
        try:
            await loop.sock_sendall(program, ESTABLISHED)
            await loop.connect_accepted_socket(server, program, ssl=tls)
        except OSError as error:
            is_certain = re.search("UNKNOWN_CA|CERTIFICATE", str(error)) is not None
            self._link.send(Distrusted(route.origin, is_certain))

    async def _answer(self, route: Route, request: web.BaseRequest, target: str) -> web.StreamResponse:
        url, keys = URL(route.origin + target, encoded=True), _keys(request)
        if "chatgpt-account-id" in request.headers or any(key.startswith(LOGIN_TOKEN) for key in keys):
            return self._refuse(
                f"a request to {route.origin} had a login's token, which the relay never carries, so it was not sent. "
                f"Have the program use {route.key_variable}, or unset that, or do without the relay: --relay off"
            )
        if route.is_aside and not request.secure and await self._is_private(request.get_extra_info("peername")[1]):
            return await self._pass(request, url)  # an agent that a tool has started is metered as an agent
        if request.method == "POST" and (dialect := dialect_at(url.path)):
            return await exchange.answer(self._shared, request, exchange.Target(route, url, keys), dialect)
        if unmetered := _unmetered(request, route.provider, url):
            if keys and self._link.setup.must_meter:  # with no key, it is mostly for a server of the user's own
                return self._refuse(_UNMETERED.format(unmetered))
            self._say_unmetered(unmetered)
        return await self._pass(request, url)

    async def _pass(self, request: web.BaseRequest, url: URL) -> web.StreamResponse:
        upstream = self._shared.upstream
        return await (upstream.pass_socket if _is_websocket(request) else upstream.pass_on)(request, url)

    def _refuse(self, why: str) -> web.Response:
        """Do not send a request, and end the run."""
        self._link.send(Blind("relay", why))
        return own_error(403, why)

    def _say_unmetered(self, what: str) -> None:
        if what not in self._unmetered:
            self._unmetered.add(what)
            self._link.send(Undercounted(f"the command uses {what}"))
            self._link.send(Notice(f"warning: the command uses {what}", urgent=True))


def _unmetered(request: web.BaseRequest, provider: str, url: URL) -> str | None:
    """Words for a request in no dialect, if it may cost money."""
    if _is_websocket(request):
        return f"a WebSocket to {provider}, which is neither metered nor gated"
    paid = request.method == "POST" and unmetered_endpoint(provider, url.path)
    return f"{provider}'s `{paid}` endpoint, which is not metered" if paid else None


def _keys(request: web.BaseRequest) -> list[str]:
    given = [value for name in _KEY_HEADERS for value in request.headers.getall(name, [])]
    keys = (re.sub(r"(?i)^bearer\b", "", value).strip() for value in (*given, *request.query.getall("key", [])))
    return [key for key in keys if key]


def _password(request: web.BaseRequest) -> str:
    with suppress(ValueError):
        return b64decode(request.headers.get("proxy-authorization", "").partition(" ")[2]).decode().partition(":")[2]
    return ""


def _is_websocket(request: web.BaseRequest) -> bool:
    return request.headers.get("upgrade", "").lower() == "websocket"


@cache
def _tls_context(identity: Identity) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(identity.pem)
        context.load_cert_chain(file.name, password=identity.password)
    return context


async def _serve(listener: socket.socket, supervisor: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    _, link = await loop.create_unix_connection(Link, sock=supervisor)
    await link.is_set_up.wait()
    router = _Router(link)
    serving = await loop.create_server(router.server(router.take), sock=listener, backlog=socket.SOMAXCONN)
    gc.freeze()  # or parsing a large request would have the collector go through every module
    await serving.serve_forever()


def _allow_more_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


if __name__ == "__main__":
    logging.disable()  # aiohttp would quote a malformed request, with its key
    _allow_more_descriptors()
    asyncio.run(_serve(*(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])))
