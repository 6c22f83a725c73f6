"""Reads the bodies of model requests and their replies: bounded, uncompressed, and parsed or cut into events."""

import codecs
import json
import re
import zlib
from collections.abc import AsyncIterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from pydantic_core import from_json

from loopguard.core.events import Json
from loopguard.metering.fields import parse, table
from loopguard.relay.server.upstream import forwarded, invite_body

LARGEST_BODY = 64 << 20  # bytes of a model request. No provider takes more
LARGEST_REPLY = 256 << 20
_CODINGS = ("gzip", "deflate", "identity")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")
_LONGEST_BLANK_LINE = 4


async def read_body(incoming: web.BaseRequest) -> bytes | None:
    """The request's body, or None as soon as it is known to be too large."""
    if (incoming.content_length or 0) > LARGEST_BODY:
        return None
    invite_body(incoming)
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


def decoded(body: bytes, headers: Mapping[str, str], limit: int = LARGEST_BODY) -> bytes | None:
    """A body without its compression, up to a byte past the limit. None if it cannot be read."""
    if not _is_compressed(headers):
        return body
    try:
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, limit + 1)
    except zlib.error:
        return None


def _is_compressed(headers: Mapping[str, str]) -> bool:
    return headers.get("content-encoding", "").lower() not in ("", "identity")


async def read_reply(reply: aiohttp.ClientResponse) -> bytes:
    return b"".join([piece async for piece in _pieces_of(reply)])


async def _pieces_of(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    length = 0
    async for piece in reply.content.iter_any():
        length += len(piece)
        if length > LARGEST_REPLY:
            raise aiohttp.ClientPayloadError("the reply has no end")
        yield piece


class Frame(NamedTuple):
    """A server-sent event as it was sent, and the object in its data. That is empty if there is none."""

    raw: bytes
    event: Json
    is_done: bool  # it is the last event of OpenAI's streams


def encode_event(event: Json) -> bytes:
    """An event of the relay's own making. The dialects whose events have a type also name them by it."""
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _frame(raw: bytes) -> Frame:
    lines = raw.removeprefix(codecs.BOM_UTF8).splitlines()
    data = b"\n".join(line.removeprefix(b"data:") for line in lines if line.startswith(b"data:")).strip()
    return Frame(raw, table(parse(data)), data == b"[DONE]")


async def frames_of(reply: aiohttp.ClientResponse) -> AsyncIterator[list[Frame]]:
    """A stream's events, as many at a time as have arrived. Some SDKs read a last one that no blank line ends."""
    unfinished = bytearray()
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB) if _is_compressed(reply.headers) else None
    async for piece in _pieces_of(reply):
        searched = max(len(unfinished) - _LONGEST_BLANK_LINE, 0)
        unfinished += decompressor.decompress(piece) if decompressor else piece
        ends = [0, *(blank.end() for blank in _BLANK_LINE.finditer(unfinished, searched))]
        yield [_frame(bytes(unfinished[start:end])) for start, end in pairwise(ends)]
        del unfinished[: ends[-1]]
    yield [_frame(bytes(unfinished))] if unfinished else []
