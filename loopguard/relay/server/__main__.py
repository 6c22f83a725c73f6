"""`python -m loopguard.relay.server LISTENER LINK`: serve a listening socket until the supervisor's link closes.

Each request goes where it would have gone without the relay, and only with a key that belongs there.
"""

import asyncio
import gc
import logging
import re
import resource
import socket
import sys
from contextlib import suppress
from hmac import compare_digest
from urllib.parse import unquote

from aiohttp import web
from yarl import URL

from loopguard.core.events import Blind, Notice, Undercounted
from loopguard.relay.dialects import dialect_at
from loopguard.relay.messages import Route, key_digest
from loopguard.relay.server import exchange
from loopguard.relay.server.link import Link
from loopguard.relay.server.upstream import NETWORK_ERRORS, READ_BUFFER, hang_up, own_error

_DESCRIPTORS = 10_240  # the most that a Mac allows. Each request in flight needs two, where its program needs one
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_LOGIN_TOKENS = ("sk-ant-oat", "ya29.")  # Claude's and Google's; a ChatGPT login comes with a header of its own
_PAID_ENDPOINT = re.compile(
    r"(?i)[/:](complete|images|audio|videos|batches|realtime|responses|runs|interactions|batchGenerateContent"
    r"|asyncBatchEmbedContent|predict(?:LongRunning)?)(?!/input_tokens)(?:/|$)"
)
_OFF = "or do without the relay: --relay off"


class _Router:
    """Takes every request that reaches the relay."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._shared = exchange.Shared(link)
        self._unmetered: set[str] = set()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._answer(request)
        except NETWORK_ERRORS:  # the program hung up in mid-request
            return own_error(400, "the request did not arrive whole")
        except Exception as error:
            self._link.tell_of_fault(error)
            hang_up(request)
            return own_error(500, "the relay failed")

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        target = request.raw_path.removeprefix("/")
        secret = re.split("[/?]", target, maxsplit=1)[0]
        rest = target.removeprefix(secret)
        route, keys = self._route(secret), _keys(request)
        if route is None:
            return own_error(404, "this is not a path of the run's relay")
        if fault := _key_fault(request, keys, route):
            self._link.send(Blind("relay", fault))
            return own_error(403, fault)
        path = unquote(rest.partition("?")[0])
        version = "" if re.search(r"/v\d", path) else route.default_version
        url = URL(route.origin + version + rest, encoded=True)
        if request.method == "POST" and (dialect := dialect_at(path)):
            return await exchange.answer(self._shared, request, exchange.Target(route, url, keys), dialect)
        if request.headers.get("upgrade", "").lower() == "websocket":
            self._say_unmetered(f"a WebSocket to {route.provider}, which is neither metered nor gated")
            return await self._shared.upstream.pass_socket(request, url)
        if request.method == "POST" and (paid := _PAID_ENDPOINT.search(path)):
            self._say_unmetered(f"{route.provider}'s `{paid[1]}` endpoint, which is not metered")
        return await self._shared.upstream.pass_on(request, url)

    def _route(self, secret: str) -> Route | None:
        given = secret.encode(errors="replace")
        routes = self._link.setup.routes
        return next((route for known, route in routes.items() if compare_digest(known.encode(), given)), None)

    def _say_unmetered(self, what: str) -> None:
        if what not in self._unmetered:
            self._unmetered.add(what)
            self._link.send(Undercounted(f"the command uses {what}"))
            self._link.send(Notice(f"warning: the command uses {what}", urgent=True))


def _keys(request: web.BaseRequest) -> list[str]:
    given = [value for name in _KEY_HEADERS for value in request.headers.getall(name, [])]
    keys = (re.sub(r"(?i)^bearer\b", "", value).strip() for value in (*given, *request.query.getall("key", [])))
    return [key for key in keys if key]


def _key_fault(request: web.BaseRequest, keys: list[str], route: Route) -> str | None:
    """Why the request must not be sent with these keys. A Google Cloud token that is given as the key is no login."""
    unseen = [key for key in keys if key_digest(key) not in (route.key_digests or ())]
    if "chatgpt-account-id" in request.headers or any(key.startswith(_LOGIN_TOKENS) for key in unseen):
        return (
            f"a request to {route.provider} had a login's token, which the relay never carries, so it was not sent. "
            f"Export {route.key_variable} for the program to use, {_OFF}"
        )
    if keys and unseen == keys and route.key_digests is not None:
        return (
            f"a request had a key that loopguard has not seen beside {route.origin}, so it was not sent. Export that "
            f"key as {route.key_variable}, with {route.url_variable} if it is for another host, {_OFF}"
        )
    return None


async def _serve(listener: socket.socket, supervisor: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    _, link = await loop.create_unix_connection(Link, sock=supervisor)
    await link.is_set_up.wait()
    # Cancelled handlers are how a request learns that its program has hung up.
    server = web.Server(
        _Router(link).handle,
        handler_cancellation=True,
        access_log=None,
        auto_decompress=False,
        read_bufsize=READ_BUFFER,
    )
    serving = await loop.create_server(server, sock=listener, backlog=socket.SOMAXCONN)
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
