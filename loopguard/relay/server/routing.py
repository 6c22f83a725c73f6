"""Finds where a request would have gone, and sends it there only with a key that belongs there."""

import re
from hmac import compare_digest
from urllib.parse import unquote

from aiohttp import web
from yarl import URL

from loopguard.core.events import Blind, Notice, Undercounted
from loopguard.relay.dialects import dialect_at
from loopguard.relay.messages import Route, key_digest
from loopguard.relay.server.exchange import Exchange
from loopguard.relay.server.history import History
from loopguard.relay.server.link import Link
from loopguard.relay.server.upstream import NETWORK_ERRORS, Upstream, hang_up, own_error

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_LOGIN_TOKENS = ("sk-ant-oat", "ya29.")  # Claude's and Google's; a ChatGPT login comes with a header of its own
_PAID_ENDPOINT = re.compile(
    r"(?i)[/:](embeddings|completions|complete|images|audio|videos|batches|realtime|responses|runs|interactions"
    r"|(?:batch)?embedContents?|batchGenerateContent|predict(?:LongRunning)?)(?!/input_tokens)(?:/|$)"
)
_OFF = "or do without the relay: --relay off"


class Router:
    """Takes every request that reaches the relay."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._upstream = Upstream(link)
        self._history = History()
        self._unmetered: set[str] = set()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer one request."""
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
        route = self._route(secret)
        if route is None:
            return own_error(404, "this is not a path of the run's relay")
        if fault := _key_fault(request, route):
            self._link.send(Blind("relay", fault))
            return own_error(403, fault)
        path = unquote(rest.partition("?")[0])
        version = "" if re.search(r"/v\d", path) else route.default_version
        url = URL(route.origin + version + rest, encoded=True)
        if request.method == "POST" and (dialect := dialect_at(path)):
            return await Exchange(self._link, self._upstream, self._history, route, url, dialect).run(request)
        is_socket = request.headers.get("upgrade", "").lower() == "websocket"
        if is_socket:
            self._say_unmetered(f"a WebSocket to {route.provider}, which is neither metered nor gated")
            return await self._upstream.pass_socket(request, url)
        if request.method == "POST" and (paid := _PAID_ENDPOINT.search(path)):
            self._say_unmetered(f"{route.provider}'s `{paid[1]}` endpoint, which is not metered")
        return await self._upstream.pass_on(request, url)

    def _route(self, secret: str) -> Route | None:
        given = secret.encode(errors="replace")
        routes = self._link.setup.routes
        return next((route for known, route in routes.items() if compare_digest(known.encode(), given)), None)

    def _say_unmetered(self, what: str) -> None:
        if what not in self._unmetered:
            self._unmetered.add(what)
            self._link.send(Undercounted(f"the command uses {what}"))
            self._link.send(Notice(f"warning: the command uses {what}", urgent=True))


def _key_fault(request: web.BaseRequest, route: Route) -> str | None:
    """Why the request must not be sent with the credential that it has."""
    given = [value for name in _KEY_HEADERS for value in request.headers.getall(name, [])]
    keys = [re.sub(r"(?i)^bearer\b", "", value).strip() for value in (*given, *request.query.getall("key", []))]
    keys = [key for key in keys if key]
    if "chatgpt-account-id" in request.headers or any(key.startswith(_LOGIN_TOKENS) for key in keys):
        return (
            f"a request to {route.provider} had a login's token, which the relay never carries, so it was not sent. "
            f"Export {route.key_variable} for the program to use, {_OFF}"
        )
    if keys and route.key_digests is not None and route.key_digests.isdisjoint(map(key_digest, keys)):
        return (
            f"a request had a key that loopguard has not seen beside {route.origin}, so it was not sent. Export that "
            f"key as {route.key_variable}, with {route.url_variable} if it is for another host, {_OFF}"
        )
    return None
