"""Reading the bodies of model requests and their replies: bounded, uncompressed and parsed."""

import codecs
import zlib
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from pydantic_core import from_json

from loopguard.metering.fields import parse
from loopguard.relay.server.streams import Frame, Frames
from loopguard.relay.server.upstream import (
    forwarded,
    invite_body,
)

LARGEST_BODY = 64 << 20  # bytes of a model request. No provider takes more
LARGEST_REPLY = 256 << 20
_CODINGS = ("gzip", "deflate", "identity")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


async def read_body(incoming: web.BaseRequest) -> bytes | None:
    """The request's body, or None as soon as it is known to be too large."""
    if (incoming.content_length or 0) > LARGEST_BODY:
        return None
    await invite_body(incoming)
    pieces, length = [], 0
    async for piece in incoming.content.iter_any():
        pieces.append(piece)
        length += len(piece)
        if length > LARGEST_BODY:
            return None
    return b"".join(pieces)


def request_headers(incoming: web.BaseRequest, *, is_changed: bool) -> CIMultiDict[str]:
    """The program's headers. Of the codings that it accepts, those stay that the relay can read."""
    headers = forwarded(incoming.headers, *(["content-length", "content-encoding"] if is_changed else []))
    if accepted := headers.get("accept-encoding"):
        readable = [coding for coding in accepted.split(",") if coding.strip().lower().startswith(_CODINGS)]
        headers["Accept-Encoding"] = ",".join(readable).strip() or "identity"
    return headers


def parsed(data: bytes) -> Any:
    """The JSON in a body, or None. The quick parser is the stricter one: it takes no half of a surrogate pair."""
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        return parse(data.removeprefix(codecs.BOM_UTF8))


def decoded(body: bytes, coding: str, limit: int = LARGEST_BODY) -> bytes | None:
    """A body without its compression, up to a byte past the limit. None if it cannot be read."""
    if coding.lower() in ("", "identity"):
        return body
    try:
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, limit + 1)
    except zlib.error:
        return None


async def pieces_of(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """A reply's body as it arrives."""
    length = 0
    async for piece in reply.content.iter_any():
        length += len(piece)
        if length > LARGEST_REPLY:
            raise aiohttp.ClientPayloadError("the reply has no end")
        yield piece


async def frames_of(reply: aiohttp.ClientResponse) -> AsyncIterator[list[Frame]]:
    """A stream's events, as many at a time as have arrived."""
    is_compressed = reply.headers.get("content-encoding", "identity").lower() != "identity"
    frames, decompressor = Frames(), zlib.decompressobj(_GZIP_OR_ZLIB)
    async for piece in pieces_of(reply):
        yield frames.feed(decompressor.decompress(piece) if is_compressed else piece)
    yield frames.flush()
