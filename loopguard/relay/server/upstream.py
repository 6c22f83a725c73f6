"""The way to the provider, through the user's proxy and with the user's CAs, and what passes along it unread."""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from loopguard.relay.destinations import CA_FILES, proxy_for
from loopguard.relay.server import Link

NETWORK_ERRORS = (aiohttp.ClientError, OSError)
_CONNECT_SECONDS = 30  # the program's own timeouts bound the rest
# Many servers close an idle connection after 5 s. A request that is sent just then is lost, and counts at its reserve.
_IDLE_SECONDS = 4
READ_BUFFER = 1 << 20
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_OF_ONE_CONNECTION = {
    *("connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "transfer-encoding"),
    *("upgrade", "host", "expect"),
}
_AUTOMATIC_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def forwarded(headers: Mapping[str, str], *dropped: str) -> CIMultiDict[str]:
    """The headers that belong to the message and not to its connection, without those `dropped`."""
    unwanted = _OF_ONE_CONNECTION.union(dropped)
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in unwanted)


def own_error(status: int, message: str) -> web.Response:
    """An error of the relay's own, in a shape that every provider's SDK shows."""
    error = {"type": "loopguard_relay", "code": status, "message": f"loopguard: {message}"}
    return web.json_response({"type": "error", "error": error}, status=status)


def unreachable(url: URL, error: BaseException) -> str:
    """Words for a failed connection. The library's own may hold a URL with a key or a proxy's password."""
    if isinstance(error, aiohttp.ClientResponseError):
        cause = f"status {error.status}"
    elif isinstance(error, aiohttp.ClientConnectorError):
        cause = str(error)
    else:
        cause = type(error).__name__
    return f"no reply from {url.origin()}: {cause}"


def invite_body(request: web.BaseRequest) -> None:
    """Answer a client that waits for leave to send its body, as curl does."""
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def hang_up(request: web.BaseRequest) -> None:
    """Close the program's connection in mid-reply, as the provider closed ours."""
    if request.transport:
        request.transport.close()


class Upstream:
    """A pool of connections that adds nothing to a request: no header, cookie, redirect or retry."""

    def __init__(self, link: Link) -> None:
        self._link = link
        tracing = aiohttp.TraceConfig()
        tracing.on_request_headers_sent.append(_note_sent)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_AUTOMATIC_HEADERS,
            auto_decompress=False,
            read_bufsize=READ_BUFFER,
            trace_configs=[tracing],
        )

    async def send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: Any, sent: asyncio.Event | None = None
    ) -> aiohttp.ClientResponse:
        """Send a request, and wait for the head of its reply. `sent` is set once the provider may have it."""
        return await self._session.request(
            method, url, headers=headers, data=body, allow_redirects=False, trace_request_ctx=sent, **self._way_to(url)
        )

    async def pass_on(self, request: web.BaseRequest, url: URL) -> web.StreamResponse:
        """Stream a request that is no model request to the provider, and its reply back."""
        invite_body(request)
        body = request.content if request.body_exists else None
        try:
            reply = await self.send(request.method, url, forwarded(request.headers), body)
        except NETWORK_ERRORS as error:
            hang_up(request)  # a program that waits for a server to start must not take an error page for it
            return own_error(502, unreachable(url, error))
        async with reply:
            response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=forwarded(reply.headers))
            try:
                await response.prepare(request)
                async for piece in reply.content.iter_any():
                    await response.write(piece)
            except NETWORK_ERRORS:
                hang_up(request)
        return response

    async def pass_socket(self, request: web.BaseRequest, url: URL) -> web.StreamResponse:
        """Join the program's WebSocket to one at the provider."""
        headers = forwarded(request.headers, *(f"sec-websocket-{name}" for name in ("key", "version", "extensions")))
        protocols = [name.strip() for name in headers.pop("sec-websocket-protocol", "").split(",") if name.strip()]
        try:
            theirs = await self._session.ws_connect(
                url, headers=headers, protocols=protocols, max_msg_size=0, **self._way_to(url)
            )
        except aiohttp.WSServerHandshakeError as error:
            return own_error(max(error.status, 400), unreachable(url, error))
        except NETWORK_ERRORS as error:
            return own_error(502, unreachable(url, error))
        ours = web.WebSocketResponse(protocols=[theirs.protocol] if theirs.protocol else [], max_msg_size=0)
        async with theirs:
            await ours.prepare(request)
            await asyncio.gather(_copy_messages(ours, theirs), _copy_messages(theirs, ours))
        return ours

    async def tunnel(self, program: socket.socket, host: str) -> None:
        """Join a program's connection to its host, unread. A proxy's own answer reaches the program as it is."""
        reader, writer = await asyncio.open_connection(sock=program, limit=READ_BUFFER)
        try:
            proxy = self.proxy_for(URL(f"https://{host}"))
            peer = URL(proxy or f"tcp://{host}")
            tls = _users_trust(**self._link.setup.network) if peer.scheme == "https" else None
            async with asyncio.timeout(_CONNECT_SECONDS):
                their_reader, their_writer = await asyncio.open_connection(
                    peer.host, peer.port, ssl=tls, limit=READ_BUFFER, happy_eyeballs_delay=0.25
                )
        except (OSError, ValueError):
            writer.write(b"HTTP/1.1 502 Cannot connect\r\nContent-Length: 0\r\n\r\n")
        else:
            if proxy:
                login = b64encode(f"{peer.user}:{peer.password or ''}".encode()).decode()
                authorization = f"Proxy-Authorization: Basic {login}\r\n" if peer.user else ""
                their_writer.write(f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{authorization}\r\n".encode())
            else:
                writer.write(ESTABLISHED)
            await asyncio.gather(_copy_bytes(reader, their_writer), _copy_bytes(their_reader, writer))
            their_writer.close()
        writer.close()

    def proxy_for(self, url: URL) -> str | None:
        return proxy_for(url.scheme, f"{url.host_subcomponent}:{url.port}", self._link.setup.network)

    def _way_to(self, url: URL) -> dict[str, Any]:
        tls = _users_trust(**self._link.setup.network) if url.scheme == "https" else True
        return {"proxy": self.proxy_for(url), "ssl": tls}


async def _note_sent(_session: aiohttp.ClientSession, context: SimpleNamespace, _details: object) -> None:
    if context.trace_request_ctx:
        context.trace_request_ctx.set()


async def _copy_bytes(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await source.read(READ_BUFFER):
            target.write(data)
            await target.drain()
        if target.can_write_eof():
            target.write_eof()
            return
    target.close()


async def _copy_messages(source: _Socket, target: _Socket) -> None:
    with suppress(*NETWORK_ERRORS):
        async for message in source:
            if message.type is aiohttp.WSMsgType.TEXT:
                await target.send_str(message.data)
            elif message.type is aiohttp.WSMsgType.BINARY:
                await target.send_bytes(message.data)
    await target.close(code=source.close_code or aiohttp.WSCloseCode.OK)


@cache
def _users_trust(**network: str) -> ssl.SSLContext:
    """OpenSSL's two variables replace the system's CAs. Those that only some programs read add to them."""
    file, folder = network.get("SSL_CERT_FILE"), network.get("SSL_CERT_DIR")
    if file or folder:
        context = ssl.create_default_context(cafile=file, capath=folder)
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for path in filter(None, map(network.get, CA_FILES)):
        with suppress(OSError):  # a program that does not read this variable is not hurt by a stale one
            context.load_verify_locations(path)
    return context
