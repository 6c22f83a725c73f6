"""The most input tokens that a request can be billed for.

No token is shorter than a byte, so a text's size bounds its tokens. That is about four times too much, which matters
in a long conversation. But most of a request was in the one before, whose tokens the provider has counted, so only
what is new is taken at its size. Earlier requests are remembered as the hashes of their pieces, never as text.
"""

import re
from collections import OrderedDict, deque
from typing import NamedTuple

from loopguard.core.events import Usage
from loopguard.relay.dialects.base import Request

IMAGE_TOKENS = 10_000
HIDDEN_TOKENS = 100_000  # allowed for a file, a hosted tool's results, or a stored conversation that did not pass here
_SEPARATOR = b"},"  # ends an object in a list, such as a message or a tool, however the JSON is spaced
_split = re.compile(re.escape(_SEPARATOR)).split  # quicker than `bytes.split` on two bytes
_USUAL_BYTES = 4  # of a token. A bill far below that may have left a cached part out, as some servers do
_MOST_BYTES = 10  # of a token. A count below that is not believed
_COUNT_MARGIN = 1.05  # providers call a count that comes before the request an estimate
_SMALL_REQUEST = 2_000  # tokens. Up to this bound, a closer one is not worth the search
_REMEMBERED_REQUESTS = 32
_REMEMBERED_REPLIES = 1_000


class _Pieces(NamedTuple):
    tokens: dict[int, int]  # by the hash of a piece, the most that all its copies can have
    files: set[int]
    text_bytes: int


class _Billed(NamedTuple):
    model: str
    pieces: dict[int, int]
    tokens: int


class Size(NamedTuple):
    """What is known of a request's input before it is sent."""

    request: Request
    pieces: _Pieces
    hides_input: bool  # some of it is only allowed for, and not bounded
    known: int = 0  # tokens that the provider has counted
    unknown: int = 0  # tokens that it could count
    surplus: int = 0  # tokens by which earlier bounds have proved too low
    extends: _Billed | None = None  # the remembered request that gave `known`

    @property
    def tokens(self) -> int:
        """The bound."""
        hosted = HIDDEN_TOKENS if self.request.has_hosted_tools else 0
        shown = self.request.framing_tokens + self.known + self.unknown
        return shown * self.request.model_calls + self.surplus + hosted

    def counted_as(self, tokens: int) -> "Size":
        """The size, once the provider has said how many tokens the request has."""
        if tokens * _MOST_BYTES < self.pieces.text_bytes:
            return self
        return self._replace(hides_input=self.request.has_hosted_tools, known=int(tokens * _COUNT_MARGIN), unknown=0)


class Sizes:
    """Bounds each request's input, and learns from what the provider then bills."""

    def __init__(self) -> None:
        self._billed: deque[_Billed] = deque(maxlen=_REMEMBERED_REQUESTS)
        self._stored: OrderedDict[str, int] = OrderedDict()  # the tokens of a conversation up to a reply, by its id
        self._surplus: dict[tuple[str, bool], int] = {}  # by model, and by whether the request hid input

    def measure(self, request: Request, data: bytes) -> Size:
        """Bound the input of a request whose encoded body is `data`."""
        pieces = _pieces(request, data)
        known, unknown, new_files, extends = 0, sum(pieces.tokens.values()), pieces.files, None
        if unknown > _SMALL_REQUEST and (earlier := self._nearest(request.model, pieces.tokens)):
            changed = pieces.tokens.items() - earlier.pieces.items()
            new = sum(max(most - earlier.pieces.get(piece, 0), 0) for piece, most in changed)
            billed_files = {file for file in pieces.files if earlier.pieces.get(file, 0) >= pieces.tokens[file]}
            if billed_files or earlier.tokens + new < unknown:
                known, unknown, new_files, extends = earlier.tokens, new, pieces.files - billed_files, earlier
        hides_input = request.has_hosted_tools or bool(new_files)
        if request.continues in self._stored:
            known += self._stored[request.continues]
        elif request.continues:
            unknown, hides_input = unknown + HIDDEN_TOKENS, True
        surplus = self._surplus.get((request.model, hides_input), 0)
        return Size(request, pieces, hides_input, known, unknown, surplus, extends)

    def learn(self, size: Size, reply_id: str, usage: Usage) -> None:
        """Take in the provider's bill for a request."""
        model, tokens = size.request.model, usage.tokens - usage.output_tokens
        if not tokens:
            return
        if tokens > size.tokens:  # something adds input that the request does not show, such as a gateway
            kind = model, size.hides_input
            self._surplus[kind] = max(size.surplus + tokens - size.tokens, self._surplus.get(kind, 0))
        if size.extends and size.extends in self._billed:
            self._billed.remove(size.extends)
        if reply_id:
            self._stored[reply_id] = usage.tokens
        if sum(size.pieces.tokens.values()) > _SMALL_REQUEST:  # small ones would only crowd the conversations out
            least = size.pieces.text_bytes // _USUAL_BYTES
            self._billed.append(_Billed(model, size.pieces.tokens, max(tokens, least)))
        if len(self._stored) > _REMEMBERED_REPLIES:
            self._stored.popitem(last=False)

    def _nearest(self, model: str, pieces: dict[int, int]) -> _Billed | None:
        """The latest of the remembered requests that share the most with this one, judged by its largest pieces."""
        largest = set(sorted(pieces, key=pieces.__getitem__)[-32:])
        candidates = [billed for billed in reversed(self._billed) if billed.model == model]

        def shared(billed: _Billed) -> int:
            return sum(map(pieces.__getitem__, billed.pieces.keys() & largest))

        return max(candidates, key=shared, default=None)


def _pieces(request: Request, data: bytes) -> _Pieces:
    tokens: dict[int, int] = {}
    files, texts, position = set(), [], 0
    for attachment in request.attachments():
        source = attachment.source.encode(errors="replace")
        key = hash((attachment.kind, source))
        tokens[key] = tokens.get(key, 0) + (IMAGE_TOKENS if attachment.kind == "image" else HIDDEN_TOKENS)
        if attachment.kind == "file":
            files.add(key)
        start = data.find(source[:256], position)
        if start >= 0 and data.startswith(source, start):
            texts.append(data[position:start])
            position = start + len(source)
    text = b"".join([*texts, data[position:]])
    for piece in _split(text):
        key = hash(piece)
        tokens[key] = tokens.get(key, 0) + len(piece) + len(_SEPARATOR)
    return _Pieces(tokens, files, len(text))
