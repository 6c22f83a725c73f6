"""The most input tokens that a request can be billed for.

No token is shorter than a byte, so a text's size bounds its tokens. That is about four times too much, which matters
in a long conversation. But most of a request was in the one before, whose tokens the provider has counted, so only
what is new is taken at its size. Earlier requests are remembered as the hashes of their pieces, never as text.
"""

import re
from collections import OrderedDict
from typing import NamedTuple

from loopguard.core.events import Usage
from loopguard.relay.dialects.base import Request

FRAMING_TOKENS = 2_000  # what a provider adds: its words on tool use, and the definitions of built-in tools
IMAGE_TOKENS = 10_000
UNSEEN_TOKENS = 100_000  # for a file, a hosted tool's results, or a stored conversation that has not passed here
_SEPARATOR = b"},"  # ends an object in a list, such as a message or a tool, however the JSON is spaced
_split = re.compile(re.escape(_SEPARATOR)).split  # quicker than `bytes.split` on two bytes
_USUAL_BYTES = 4  # of a token. A count far below that may have left a cached part out, as some servers do
_SMALL_REQUEST = 2 * FRAMING_TOKENS  # up to this bound, a closer one is not worth the search
_REMEMBERED_REQUESTS = 32
_REMEMBERED_REPLIES = 1_000

_Pieces = dict[int, int]  # by the hash of a piece, the most tokens that all its copies can have


class Size(NamedTuple):
    """What is known of a request's input before it is sent."""

    kind: tuple[str, bool]  # its model, and whether it has hosted tools
    pieces: _Pieces
    by_itself: int  # the bound that owes nothing to earlier requests
    tokens: int
    extends: int | None  # the remembered request that gave the bound


class _Counted(NamedTuple):
    model: str
    pieces: _Pieces
    tokens: int


class Sizes:
    """Bounds each request's input, and learns from what the provider then counts."""

    def __init__(self) -> None:
        self._counted: OrderedDict[int, _Counted] = OrderedDict()
        self._stored: OrderedDict[str, int] = OrderedDict()  # the tokens of a conversation up to a reply, by its id
        self._surplus: dict[tuple[str, bool], int] = {}  # the most by which a bound has proved too low

    def measure(self, request: Request, data: bytes) -> Size:
        """Bound the input of a request whose encoded body is `data`."""
        pieces = _pieces(request, data)
        unseen = UNSEEN_TOKENS if request.has_hosted_tools else 0
        if request.continues:
            unseen += self._stored.get(request.continues, UNSEEN_TOKENS)
        kind = request.model, request.has_hosted_tools
        by_itself = FRAMING_TOKENS + unseen + sum(pieces.values())
        if kind in self._surplus:  # something adds input that the request does not show, such as a gateway
            return Size(kind, pieces, by_itself, by_itself + self._surplus[kind], None)
        tokens, extends = by_itself, None
        if by_itself > _SMALL_REQUEST and (nearest := self._nearest(request.model, pieces)):
            number, earlier = nearest
            changed = pieces.items() - earlier.pieces.items()
            new = sum(max(most - earlier.pieces.get(piece, 0), 0) for piece, most in changed)
            if (bound := FRAMING_TOKENS + unseen + earlier.tokens + new) < tokens:
                tokens, extends = bound, number
        return Size(kind, pieces, by_itself, tokens, extends)

    def learn(self, number: int, size: Size, reply_id: str, usage: Usage) -> None:
        """Take in the provider's count of a request."""
        tokens = usage.tokens - usage.output_tokens
        if tokens > size.tokens:
            self._surplus[size.kind] = max(tokens - size.by_itself, self._surplus.get(size.kind, 0))
        if size.extends is not None:
            self._counted.pop(size.extends, None)
        if tokens:
            self._stored[reply_id] = usage.tokens
        if tokens and size.by_itself > _SMALL_REQUEST:  # small ones would only crowd the conversations out
            self._counted[number] = _Counted(size.kind[0], size.pieces, max(tokens, size.by_itself // _USUAL_BYTES))
        if len(self._counted) > _REMEMBERED_REQUESTS:
            self._counted.popitem(last=False)
        if len(self._stored) > _REMEMBERED_REPLIES:
            self._stored.popitem(last=False)

    def _nearest(self, model: str, pieces: _Pieces) -> tuple[int, _Counted] | None:
        """The latest of the remembered requests that share the most with this one, judged by its largest pieces."""
        largest = set(sorted(pieces, key=pieces.__getitem__)[-32:])
        candidates = [
            (number, counted) for number, counted in reversed(self._counted.items()) if counted.model == model
        ]

        def shared(candidate: tuple[int, _Counted]) -> int:
            return sum(map(pieces.__getitem__, candidate[1].pieces.keys() & largest))

        return max(candidates, key=shared, default=None)


def _pieces(request: Request, data: bytes) -> _Pieces:
    pieces: _Pieces = {}
    texts, position = [], 0
    for attachment in request.attachments():
        source = attachment.source.encode(errors="replace")
        key = hash((attachment.kind, source))
        pieces[key] = pieces.get(key, 0) + (IMAGE_TOKENS if attachment.kind == "image" else UNSEEN_TOKENS)
        start = data.find(source[:256], position)
        if start >= 0 and data.startswith(source, start):
            texts.append(data[position:start])
            position = start + len(source)
    texts.append(data[position:])
    for piece in _split(b"".join(texts)):
        key = hash(piece)
        pieces[key] = pieces.get(key, 0) + len(piece) + len(_SEPARATOR)
    return pieces
