"""One model request: reserved for, sent, counted, and handed to the program once its tool calls are judged.

Two tasks share the work. One reads the provider's reply to its end, however slow the program or the gate is, so that
the request is counted and its reserve is free for others. The other writes to the program.
"""

import asyncio
import json
import re
import time
import zlib
from typing import Any, Literal, NamedTuple

import aiohttp
from aiohttp import web
from yarl import URL

from loopguard.core.events import Action, Json
from loopguard.core.words import size
from loopguard.metering.fields import amount, count, table, tables, text
from loopguard.relay.dialects import Dialect
from loopguard.relay.dialects.base import Request
from loopguard.relay.messages import Abandoned, Ended, Failure, Route, Wanted, Withheld
from loopguard.relay.server.bodies import (
    LARGEST_BODY,
    LARGEST_REPLY,
    decoded,
    frames_of,
    parsed,
    pieces_of,
    read_body,
    request_headers,
)
from loopguard.relay.server.history import History
from loopguard.relay.server.link import Link
from loopguard.relay.server.streams import Frame, encode_event
from loopguard.relay.server.upstream import (
    NETWORK_ERRORS,
    Upstream,
    forwarded,
    hang_up,
    own_error,
    unreachable,
)

_LONGEST_OUTPUT = 128 * 1024  # characters from each end of a tool's result that the repeat guard sees
_KEEP_ALIVE_SECONDS = 45  # of withholding; clients give a silent stream up after a few minutes
_SECONDS_TO_FINISH = 0.5  # for a reply whose program has hung up: often only its usage is still to come
_COMMON_LIMITS = (65_536, 32_768, 16_384, 8_192, 4_096, 2_048)  # tried in turn on a model that refuses a limit
_ABOUT_THE_LIMIT = rb"(?i)max_?(?:completion_|output_?)?tokens|context (?:length|window)"
# What the errors inside a stream would have had as a status.
_STATUS_OF_ERROR = {"overloaded": 529, "rate_limit": 429, "quota": 429, "authentication": 401, "invalid": 400}


class _Whole(NamedTuple):
    """A reply that is not streamed. `objects` is what its body holds."""

    response: web.Response
    objects: Any = None


class _Ending(NamedTuple):
    """The last events of a stream, from its first tool call on."""

    frames: list[Frame]


# What the reading task hands to the writing one: a whole reply, or a head, bytes, an ending, more bytes and a close.
_Part = _Whole | web.StreamResponse | bytes | _Ending | Literal["closed", "dropped"]


class Exchange:
    """A model request and its reply."""

    def __init__(
        self, link: Link, upstream: Upstream, history: History, route: Route, url: URL, dialect: Dialect
    ) -> None:
        self._link = link
        self._upstream = upstream
        self._history = history
        self._route = route
        self._url = url
        self._dialect = dialect
        self._number = next(link.request_numbers)
        self._reply = dialect.reply()
        self._parts: asyncio.Queue[_Part] = asyncio.Queue()
        self._sent = asyncio.Event()
        self._is_lowered = False  # the limit that was sent is the cap's
        self._asked_for_usage = False
        self._has_ended = False

    async def run(self, incoming: web.BaseRequest) -> web.StreamResponse:
        """Answer the program."""
        raw = await read_body(incoming)
        data = decoded(raw, incoming.headers.get("content-encoding", "")) if raw is not None else None
        if raw is None or (data is not None and len(data) > LARGEST_BODY):
            return own_error(413, f"the relay takes no model request of more than {size(LARGEST_BODY)}")
        if data is None or not isinstance(body := parsed(data), dict):
            return own_error(400, "the request is no JSON object, plain or in gzip, so its cost cannot be bounded")
        request = self._request = self._dialect.request(self._url.path, body)
        self._report_results(request)
        self._size = self._history.sizes.measure(request, data)
        longest = request.output_limit or self._history.longest_replies.get(request.model)
        wanted = Wanted(
            self._number,
            request.model,
            self._size.tokens,
            longest or request.default_limit,
            request.replies,
            request.tier,
            request.is_regional,
            request.caches_for_an_hour(data),
            needs_limit=longest is None,
        )
        try:
            granted = await self._link.ask(wanted)
        except asyncio.CancelledError:
            self._link.send(Ended(self._number, "none"))
            raise
        self._is_lowered = granted.is_lowered
        reading = asyncio.create_task(self._fetch(incoming, raw, data, granted.limit))
        try:
            return await self._deliver(incoming)
        finally:
            if not reading.done():
                asyncio.get_running_loop().call_later(_SECONDS_TO_FINISH, reading.cancel)

    def _report_results(self, request: Request) -> None:
        for key, output, is_error in request.results():
            if answered := self._history.close(key):
                call, since = answered
                if len(output) > 2 * _LONGEST_OUTPUT:
                    output = output[:_LONGEST_OUTPUT] + output[-_LONGEST_OUTPUT:]
                self._link.send(
                    Action(call.tool, call.args, output, is_error, gated=True, seconds=time.monotonic() - since)
                )

    # Reading from the provider.

    async def _fetch(self, incoming: web.BaseRequest, raw: bytes, data: bytes, limit: int | None) -> None:
        last: _Part = "dropped"
        try:
            reply, body = await self._send(incoming, raw, data, limit)
            async with reply:
                kind = reply.content_type
                if body is None and ("event-stream" in kind or (self._request.is_streamed and "json" not in kind)):
                    await self._read_stream(reply)
                else:
                    self._read_whole(
                        reply, b"".join([piece async for piece in pieces_of(reply)]) if body is None else body
                    )
            last = "closed"
        except (*NETWORK_ERRORS, zlib.error) as error:
            said = unreachable(self._url, error)
            self._end(Failure(self._route, 0, said))
            if not self._sent.is_set():
                last = _Whole(own_error(502, said))
        except Exception as error:
            self._link.tell_of_fault(error)
        finally:
            self._end()
            self._parts.put_nowait(last)

    async def _send(
        self, incoming: web.BaseRequest, raw: bytes, data: bytes, limit: int | None
    ) -> tuple[aiohttp.ClientResponse, bytes | None]:
        """The head of the reply and, if it is an error, its body. An error that the relay caused is put right."""
        request, may_ask_for_usage = self._request, True
        while True:
            if limit is not None:
                request.limit_output(limit)
                data = json.dumps(request.body).encode()
            with_usage = request.asking_for_usage(data) if may_ask_for_usage else None
            self._asked_for_usage = with_usage is not None
            changed = with_usage or (None if limit is None else data)
            headers = request_headers(incoming, is_changed=changed is not None)
            reply = await self._upstream.send("POST", self._url, headers, changed or raw, self._sent)
            if 200 <= reply.status < 300:
                return reply, None
            self._sent.clear()  # an error is not billed
            body = b"".join([piece async for piece in pieces_of(reply)])
            if reply.status not in (400, 422):
                return reply, body
            said = decoded(body, reply.headers.get("content-encoding", "")) or b""
            if with_usage and re.search(rb"stream_options|include_usage", said):
                may_ask_for_usage = False
            elif (
                limit and not request.output_limit and limit > _COMMON_LIMITS[-1] and re.search(_ABOUT_THE_LIMIT, said)
            ):
                # It may be the input and the limit together that the model has no room for.
                self._history.note_out_of_reach(request.model, limit + self._size.tokens)
                limit = max(n for n in _COMMON_LIMITS if n < limit)
                self._is_lowered = False
            else:
                return reply, body

    def _read_whole(self, reply: aiohttp.ClientResponse, body: bytes) -> None:
        data = decoded(body, reply.headers.get("content-encoding", ""), LARGEST_REPLY)
        headers = forwarded(reply.headers, "content-length")
        response = web.Response(status=reply.status, reason=reply.reason, headers=headers, body=body)
        objects = parsed(data or b"")
        listed = tables(objects) or [table(objects)]  # Gemini streams a list, unless it is asked for events
        if not self._sent.is_set():
            error = table(listed[0], "error") or {"message": (data or b"")[:2000].decode(errors="replace")}
            self._end(Failure(self._route, reply.status, _words(error), amount(reply.headers.get("retry-after"))))
            self._parts.put_nowait(_Whole(response))
        elif data is None:
            self._end()
            self._parts.put_nowait(_Whole(own_error(502, "the reply is in a coding that was not asked for")))
        else:
            for item in listed:
                self._reply.take_whole(item)
            self._end(is_complete=True)
            self._parts.put_nowait(_Whole(response, objects))

    async def _read_stream(self, reply: aiohttp.ClientResponse) -> None:
        headers = forwarded(reply.headers, "content-length", "content-encoding")
        self._parts.put_nowait(web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers))
        withheld: list[Frame] = []
        async for frames in frames_of(reply):
            passed = bytearray()
            for frame in frames:
                if self._has_ended:  # nothing that follows the last event has been judged
                    passed += b"" if frame.event else frame.raw
                    continue
                self._reply.take_event(frame.event)
                if self._asked_for_usage and self._reply.is_only_usage(frame.event):
                    continue
                is_last = frame.is_done or self._reply.is_over
                if is_last or self._reply.has_calls or self._reply.stop_reason:
                    withheld.append(frame)
                else:
                    passed += frame.raw
                if is_last:
                    self._pass(passed)
                    self._end(is_complete=True)
                    self._parts.put_nowait(_Ending(withheld))
            self._pass(passed)
        if not self._has_ended:
            self._end()
            self._parts.put_nowait(_Ending(withheld))

    def _pass(self, passed: bytearray) -> None:
        if passed:
            self._parts.put_nowait(bytes(passed))
            passed.clear()

    def _end(self, failure: Failure | None = None, *, is_complete: bool = False) -> None:
        """Tell the supervisor, once, what the request has cost."""
        if self._has_ended:
            return
        self._has_ended = True
        reply, usage = self._reply, self._reply.usage
        if reply.error is not None:
            failure = Failure(self._route, _status_of(reply.error), _words(reply.error))
        is_final = bool(reply.stop_reason) or (is_complete and reply.error is None)
        if usage and usage.tokens and is_final:
            self._history.sizes.learn(self._number, self._size, reply.id, usage)
            usage = usage._replace(model=reply.model or None, tier=reply.tier or self._request.tier or None)
            ended = Ended(self._number, "known", usage, reply.cache_write_1h_tokens)
        elif not self._sent.is_set() or (reply.error is not None and not reply.has_content):
            ended = Ended(self._number, "none")
        else:
            ended = Ended(self._number, "unknown")
        self._link.send(ended._replace(failure=failure, hit_lowered_limit=self._is_lowered and reply.hit_limit))

    # Writing to the program.

    async def _deliver(self, incoming: web.BaseRequest) -> web.StreamResponse:
        first = await self._parts.get()
        if isinstance(first, _Whole):
            return await self._judged_whole(*first)
        if not isinstance(first, web.StreamResponse):
            hang_up(incoming)
            return web.Response(status=502)
        reminding = asyncio.create_task(self._keep_alive(first))
        try:
            await first.prepare(incoming)
            while isinstance(part := await self._parts.get(), bytes | _Ending):
                if isinstance(part, _Ending):
                    part = await self._judged_ending(part.frames)
                    reminding.cancel()
                await first.write(part)
            if part == "dropped":
                hang_up(incoming)
        except ConnectionError:
            hang_up(incoming)
        finally:
            reminding.cancel()
        return first

    async def _keep_alive(self, response: web.StreamResponse) -> None:
        """While a call is withheld, the program hears now and then that the stream lives."""
        while True:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            if self._reply.has_calls:
                await response.write(self._reply.keep_alive)

    async def _judged_whole(self, response: web.Response, objects: Any) -> web.Response:
        if refusals := await self._refusals():
            if isinstance(objects, list):
                self._reply.refuse_in_events(tables(objects), refusals)
            else:
                self._reply.refuse_in_whole(objects, refusals)
            response.headers.popall("content-encoding", None)
            response.body = json.dumps(objects).encode()
        return response

    async def _judged_ending(self, frames: list[Frame]) -> bytes:
        refusals = await self._refusals()
        if not refusals:
            return b"".join(frame.raw for frame in frames)
        events = self._reply.refuse_in_events([frame.event for frame in frames if frame.event], refusals)
        return b"".join([*map(encode_event, events), *(frame.raw for frame in frames if frame.is_done)])

    async def _refusals(self) -> dict[int, str]:
        """Wait for the verdict on each call of the reply."""
        if self._is_lowered and self._reply.hit_limit:
            await asyncio.Future()  # the cap ends the cycle: the program must not take half a reply for an answer
        calls = self._reply.calls()
        if not calls:
            return {}
        try:
            judged = await self._link.ask(Withheld(self._number, [(call.tool, call.args) for call in calls]))
        except asyncio.CancelledError:
            self._link.send(Abandoned(self._number))
            raise
        for position, call in enumerate(calls):
            if position not in judged.refusals:
                self._history.open(call)
        return dict(judged.refusals)


def _words(error: Json) -> str:
    """An error's message, and the codes by which its class is known."""
    codes = dict.fromkeys(text(error.get(name)) for name in ("code", "type", "status"))
    return " ".join([text(error.get("message"))[:2000], *(f"[{code[:80]}]" for code in codes if code)])


def _status_of(error: Json) -> int:
    codes = f"{error.get('type')} {error.get('code')}"
    named = next((status for word, status in _STATUS_OF_ERROR.items() if word in codes), 500)
    return count(error.get("code")) or named
