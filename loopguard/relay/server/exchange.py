"""One model request: reserved for, sent, counted, and handed to the program once its tool calls are judged.

Two tasks share the work. One reads the provider's reply to its end, however slow the program or the gate is, so that
the request is counted and its reserve is free for others. The other writes to the program.
"""

import asyncio
import json
import re
import time
import zlib
from collections import deque
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import aiohttp
from aiohttp import web
from yarl import URL

from loopguard.core.events import Action, Json, Notice
from loopguard.metering.fields import amount, count, table, tables, text
from loopguard.metering.quotes import Demand
from loopguard.relay.dialects import Dialect
from loopguard.relay.dialects.base import Request, RequestedCall
from loopguard.relay.messages import Abandoned, CountFirst, Ended, Failure, Granted, Route, Wanted, Withheld
from loopguard.relay.server import Link, bodies
from loopguard.relay.server.sizes import Sizes
from loopguard.relay.server.upstream import NETWORK_ERRORS, Upstream, forwarded, hang_up, own_error, unreachable

_OPEN_CALLS = 1_000
_LONGEST_OUTPUT = 128 * 1024  # characters from each end of a tool's result that the repeat guard sees
_LONGEST_ERROR = 2_000  # characters
_SHORTEST_SECRET = 12  # characters. A shorter key is a placeholder, and may be a word of the error
_WORTH_COUNTING = 10_000  # tokens of a bound that no bill stands behind
_COUNTING_SECONDS = 30
_KEEP_ALIVE_SECONDS = 45  # of withholding; clients give a silent stream up after a few minutes
# When its program hangs up, a paid reply is read on for its bill, which is mostly far below its reserve.
_SECONDS_FOR_THE_BILL = 60
_SECONDS_FOR_THE_COUNT = 0.5  # if it has no price, as on a local server that others wait for
_COMMON_LIMITS = (65_536, 32_768, 16_384, 8_192, 4_096, 2_048)  # tried in turn on a model that refuses a limit
_ABOUT_THE_LIMIT = rb"(?i)max_?(?:completion_|output_?)?tokens|context (?:length|window)"
# What the errors inside a stream would have had as a status.
_STATUS_OF_ERROR = {"overloaded": 529, "rate_limit": 429, "quota": 429, "authentication": 401, "invalid": 400}


class Shared:
    """What all the process's requests use. Each memory is bounded."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.upstream = Upstream(link)
        self.sizes = Sizes()
        # Each was let through at that time, and has no result yet.
        self.open_calls: deque[tuple[RequestedCall, float]] = deque(maxlen=_OPEN_CALLS)
        self.longest_replies: dict[str, int] = {}  # what the models that refused a limit cannot reach
        self.owed_results: dict[str, list[Json]] = {}  # for refused calls, by the stored conversation that has them


class Target(NamedTuple):
    """Where a request goes, and with which keys."""

    route: Route
    url: URL
    keys: list[str]


# What the reading task hands to the writing one. Either a whole reply; or a head, bytes, the frames from the first
# tool call on, and more bytes. The last part says how the provider's connection ended.
_Part = web.Response | web.StreamResponse | bytes | list[bodies.Frame] | Literal["closed", "dropped"]


async def answer(shared: Shared, incoming: web.BaseRequest, target: Target, dialect: Dialect) -> web.StreamResponse:
    raw = await bodies.read_body(incoming)
    data = None if raw is None else bodies.decoded(raw, incoming.headers)
    if raw is None or len(data or b"") > bodies.LARGEST_BODY:
        return own_error(413, f"the relay takes no model request of more than {bodies.LARGEST_BODY >> 20}M")
    if data is None or not isinstance(body := bodies.parsed(data), dict):
        return own_error(400, "the request is no JSON object, plain or in gzip, so its cost cannot be bounded")
    request = dialect.request(target.url.path, body)
    if owed := shared.owed_results.get(request.continues):
        request.add_results(owed)
        raw, data = None, json.dumps(body).encode()
    try:
        return await _Exchange(shared, incoming, target, dialect, request, data).run(raw)
    except _TrialTooShort:
        request = dialect.request(target.url.path, bodies.parsed(data))
        return await _Exchange(shared, incoming, target, dialect, request, data).run(raw, is_repeat=True)


class _TrialTooShort(Exception):
    """A reply reached the limit of its trial. The program has had none of it."""


class _Exchange:
    """A model request and its reply. `data` is the request's body without compression."""

    def __init__(
        self, shared: Shared, incoming: web.BaseRequest, target: Target, dialect: Dialect, request: Request, data: bytes
    ) -> None:
        self._shared = shared
        self._link = shared.link
        self._incoming = incoming
        self._target = target
        self._data = data
        self._number = next(shared.link.request_numbers)
        self._request = request
        self._size = shared.sizes.measure(self._request, data)
        self._reply = dialect.reply()
        self._objects: Any = None  # what the body of a whole reply holds
        self._parts: asyncio.Queue[_Part] = asyncio.Queue()
        self._sent = asyncio.Event()
        self._is_lowered = False  # the limit that was sent is the cap's
        self._is_trial = False
        self._asked_for_usage = False
        self._over = asyncio.Event()

    async def run(self, raw: bytes | None, *, is_repeat: bool = False) -> web.StreamResponse:
        """Answer the program. `raw` is its request as it came, unless `data` differs from that."""
        self._report_results()
        try:
            granted = await self._reserve(is_repeat)
        except BaseException:
            self._end()
            raise
        self._is_lowered, self._is_trial = granted.is_lowered, granted.is_trial
        fetching = self._link.fetching[self._number] = asyncio.create_task(self._fetch(raw, granted.limit))
        fetching.add_done_callback(lambda _: self._link.fetching.pop(self._number))
        try:
            return await self._deliver()
        finally:
            if not fetching.done():
                awaits_a_bill = granted.has_price and not self._over.is_set()
                seconds = _SECONDS_FOR_THE_BILL if awaits_a_bill else _SECONDS_FOR_THE_COUNT
                timer = asyncio.get_running_loop().call_later(seconds, fetching.cancel)
                fetching.add_done_callback(lambda _: timer.cancel())

    def _report_results(self) -> None:
        """A result that a retry repeats has no open call."""
        open_calls = self._shared.open_calls
        for key, output, is_error in self._request.results():
            if opened := next((each for each in reversed(open_calls) if each[0].key == key), None):
                open_calls.remove(opened)
                call, since = opened
                if len(output) > 2 * _LONGEST_OUTPUT:
                    output = output[:_LONGEST_OUTPUT] + output[-_LONGEST_OUTPUT:]
                seconds = time.monotonic() - since
                self._link.send(Action(call.tool, call.args, output, is_error, gated=True, seconds=seconds))

    # Asking for room.

    async def _reserve(self, is_repeat: bool) -> Granted:
        request, size = self._request, self._size
        longest = request.output_limit
        if longest is None:
            longest = self._shared.longest_replies.get(request.model)
        demand = Demand(
            request.model,
            size.tokens,
            request.default_limit if longest is None else longest,
            request.replies * request.model_calls,
            request.other_models,
            request.tier,
            request.is_regional,
            request.cache_kind(self._data),
            bool(size.pieces.files),
            request.has_hosted_tools,
            needs_limit=longest is None,
            hides_input=size.hides_input,
            can_be_counted=size.unknown > _WORTH_COUNTING,
            can_be_repeated=not (is_repeat or size.hides_input or request.continues or request.has_thinking_budget),
            is_aside=self._target.route.is_aside,
        )
        while isinstance(granted := await self._link.ask(Wanted(self._number, demand)), CountFirst):
            size = self._size = size.counted_as(await self._count())
            demand = demand._replace(input_tokens=size.tokens, hides_input=size.hides_input, can_be_counted=False)
        assert isinstance(granted, Granted)
        return granted

    async def _count(self) -> int:
        """The provider's count of the input, which is free. 0 if it gives none."""
        if counting := self._request.counting():
            path, body = counting
            url = self._target.url.with_path(path, keep_query=True).without_query_params("alt")
            headers = bodies.request_headers(self._incoming, is_changed=True)
            headers.popall("idempotency-key", None)
            with suppress(*NETWORK_ERRORS):
                async with (
                    asyncio.timeout(_COUNTING_SECONDS),
                    await self._shared.upstream.send("POST", url, headers, json.dumps(body).encode()) as reply,
                ):
                    counts = table(bodies.parsed(bodies.decoded(await bodies.read_reply(reply), reply.headers) or b""))
                    return count(counts.get("input_tokens") or counts.get("totalTokens"))
        return 0

    # Reading from the provider.

    async def _fetch(self, raw: bytes | None, limit: int | None) -> None:
        last: _Part = "dropped"
        try:
            reply, error_body = await self._send(raw, limit)
            async with reply:
                kind = reply.content_type
                if error_body is not None:
                    self._take_error(reply, error_body)
                elif "event-stream" in kind or (self._request.is_streamed and "json" not in kind):
                    await self._read_stream(reply)
                else:
                    self._take_whole(reply, await bodies.read_reply(reply))
            last = "closed"
        except (*NETWORK_ERRORS, zlib.error) as error:
            said = unreachable(self._target.url, error)
            self._end(Failure(self._target.route, 0, said))
            if not self._sent.is_set():
                last = own_error(502, said)
        except asyncio.CancelledError:
            self._end(was_abandoned=True)
            raise
        except Exception as error:
            self._link.tell_of_fault(error)
        finally:
            self._end()
            self._parts.put_nowait(last)

    async def _send(self, raw: bytes | None, limit: int | None) -> tuple[aiohttp.ClientResponse, bytes | None]:
        """The head of the reply and, if it is an error, its body. An error that the relay caused is put right."""
        request, data, may_ask_for_usage = self._request, self._data, True
        while True:
            if limit is not None:
                request.limit_output(limit)
                data = json.dumps(request.body).encode()
            with_usage = request.asking_for_usage(data) if may_ask_for_usage else None
            self._asked_for_usage = with_usage is not None
            changed = with_usage or (None if limit is None and raw else data)
            headers = bodies.request_headers(self._incoming, is_changed=changed is not None)
            if self._is_trial:  # the provider must not take its repeat for a retry
                headers.popall("idempotency-key", None)
            reply = await self._shared.upstream.send("POST", self._target.url, headers, changed or raw, self._sent)
            if 200 <= reply.status < 300:
                return reply, None
            self._sent.clear()  # an error is not billed
            body = await bodies.read_reply(reply)
            said = (bodies.decoded(body, reply.headers) if reply.status in (400, 422) else None) or b""
            lower = next((each for each in _COMMON_LIMITS if limit and each < limit), None)
            if with_usage and re.search(rb"stream_options|include_usage", said):
                may_ask_for_usage = False
            elif limit and request.rename_limit(said):
                continue
            elif limit and lower and request.output_limit is None and re.search(_ABOUT_THE_LIMIT, said):
                # It may be the input and the limit together that the model has no room for.
                longest, out_of_reach = self._shared.longest_replies, limit + self._size.tokens
                longest[request.model] = min(out_of_reach, longest.get(request.model, out_of_reach))
                limit, self._is_lowered = lower, False
            else:
                return reply, body

    def _take_error(self, reply: aiohttp.ClientResponse, body: bytes) -> None:
        data = bodies.decoded(body, reply.headers) or b""
        error = table(_objects_in(bodies.parsed(data))[0], "error") or {"message": data.decode(errors="replace")}
        retry_after = amount(reply.headers.get("retry-after"))
        self._end(Failure(self._target.route, reply.status, self._words(error), retry_after))
        self._parts.put_nowait(_copy_of(reply, body))

    def _take_whole(self, reply: aiohttp.ClientResponse, body: bytes) -> None:
        data = bodies.decoded(body, reply.headers, bodies.LARGEST_REPLY)
        if data is None:
            self._end()
            self._parts.put_nowait(own_error(502, "the reply is in a coding that was not asked for"))
            return
        self._objects = bodies.parsed(data)
        for each in _objects_in(self._objects):
            self._reply.take(each)
        self._end(is_complete=True)
        self._parts.put_nowait(_copy_of(reply, body))

    async def _read_stream(self, reply: aiohttp.ClientResponse) -> None:
        headers = forwarded(reply.headers, "content-length", "content-encoding")
        self._parts.put_nowait(web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers))
        withheld: list[bodies.Frame] = []
        async for frames in bodies.frames_of(reply):
            passed = bytearray()
            for frame in frames:
                if self._over.is_set():  # nothing that follows the last event has been judged
                    passed += b"" if frame.event else frame.raw
                    continue
                if frame.event:
                    self._reply.take(frame.event)
                if self._asked_for_usage and self._reply.is_only_usage(frame.event):
                    continue
                is_last = frame.is_done or self._reply.is_over
                if is_last or self._reply.has_calls or self._reply.stop_reason:
                    withheld.append(frame)
                else:
                    passed += frame.raw
                if is_last:
                    await self._pass(passed)
                    self._end(is_complete=True)
                    self._parts.put_nowait(withheld)
            await self._pass(passed)
        if not self._over.is_set():
            self._end()
            self._parts.put_nowait(withheld)

    async def _pass(self, passed: bytearray) -> None:
        if passed:
            self._parts.put_nowait(bytes(passed))
            passed.clear()
            await asyncio.sleep(0)  # the program gets its text before the bill is worked out

    def _end(self, failure: Failure | None = None, *, is_complete: bool = False, was_abandoned: bool = False) -> None:
        """Tell the supervisor, once, what the request has cost."""
        if self._over.is_set():
            return
        self._over.set()
        reply, usage = self._reply, None
        if reply.error is not None:
            failure = Failure(self._target.route, _status_of(reply.error), self._words(reply.error))
        is_served = bool(reply.stop_reason) or (is_complete and reply.error is None)
        if is_served and reply.receipt.usage.tokens:
            tier = reply.tier or self._request.tier or None
            usage = reply.receipt.usage._replace(model=reply.model or None, tier=tier)
            self._shared.sizes.learn(self._size, reply.id, usage)
        if is_served:
            self._shared.owed_results.pop(self._request.continues, None)
        for kind in reply.ran_there:
            self._link.send(Notice(f"warning: the provider itself runs each `{kind}`, so none is gated", urgent=True))
        is_billed = self._sent.is_set() and (reply.error is None or reply.has_content)
        was_cut = (self._is_lowered or self._is_trial) and reply.hit_limit
        self._link.send(
            Ended(self._number, is_billed, is_served, usage, reply.receipt, failure, was_cut, was_abandoned)
        )

    def _words(self, error: Json) -> str:
        """An error's message and the codes by which its class is known. Some hosts quote the key that they refuse."""
        message = text(error.get("message"))
        for key in self._target.keys:
            if len(key) >= _SHORTEST_SECRET:
                message = message.replace(key, "[key]")
        codes = dict.fromkeys(text(error.get(name)) for name in ("code", "type", "status"))
        return " ".join([message[:_LONGEST_ERROR], *(f"[{code[:80]}]" for code in codes if code)])

    # Writing to the program.

    async def _deliver(self) -> web.StreamResponse:
        if self._is_trial:  # none of its reply is passed on before it is known to be whole
            await self._over.wait()
            if self._reply.hit_limit:
                raise _TrialTooShort
        first = await self._parts.get()
        if isinstance(first, web.Response):
            return await self._judged_whole(first)
        if not isinstance(first, web.StreamResponse):
            hang_up(self._incoming)
            return web.Response(status=502)
        keeping_alive = asyncio.create_task(self._keep_alive(first))
        try:
            await first.prepare(self._incoming)
            while isinstance(part := await self._parts.get(), bytes | list):
                if isinstance(part, list):
                    part = await self._judged_ending(part)
                    keeping_alive.cancel()
                await first.write(part)
            if part == "dropped":
                hang_up(self._incoming)
        except ConnectionError:
            hang_up(self._incoming)
        finally:
            keeping_alive.cancel()
        return first

    async def _keep_alive(self, response: web.StreamResponse) -> None:
        """While a call is withheld, the program hears now and then that the stream lives."""
        while True:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            if self._reply.has_calls:
                await response.write(self._reply.keep_alive)

    async def _judged_whole(self, response: web.Response) -> web.Response:
        if refusals := await self._refusals():
            self._reply.refuse(_objects_in(self._objects), refusals)
            response.headers.popall("content-encoding", None)
            response.body = json.dumps(self._objects).encode()
        return response

    async def _judged_ending(self, frames: list[bodies.Frame]) -> bytes:
        refusals = await self._refusals()
        if not refusals:
            return b"".join(frame.raw for frame in frames)
        events = self._reply.refuse([frame.event for frame in frames if frame.event], refusals)
        return b"".join([*map(bodies.encode_event, events), *(frame.raw for frame in frames if frame.is_done)])

    async def _refusals(self) -> dict[int, str]:
        """Wait for the verdict on each call of the reply."""
        if self._is_lowered and self._reply.hit_limit:
            await asyncio.Future()  # the cap ends the cycle: the program must not take half a reply for an answer
        calls = self._reply.calls()
        if not calls or self._target.route.is_aside:
            return {}
        try:
            judged = await self._link.ask(Withheld(self._number, [(call.tool, call.args) for call in calls]))
        except asyncio.CancelledError:
            self._link.send(Abandoned(self._number))
            raise
        for position, call in enumerate(calls):
            if position not in judged.refusals:
                self._shared.open_calls.append((call, time.monotonic()))
        if judged.refusals:
            self._shared.owed_results |= self._reply.owed_results(judged.refusals)
        return dict(judged.refusals)


def _objects_in(body: Any) -> list[Json]:
    """Gemini streams a list, unless it is asked for events."""
    return tables(body) or [table(body)]


def _copy_of(reply: aiohttp.ClientResponse, body: bytes) -> web.Response:
    headers = forwarded(reply.headers, "content-length")
    return web.Response(status=reply.status, reason=reply.reason, headers=headers, body=body)


def _status_of(error: Json) -> int:
    codes = f"{error.get('type')} {error.get('code')}"
    named = next((status for word, status in _STATUS_OF_ERROR.items() if word in codes), 500)
    return count(error.get("code")) or named
