"""Hides secrets in what leaves the state folder.

The journal keeps every text exact, since an approval must match the held command. A view masks a copy of the state
before it shortens or escapes anything. The run's own process knows the secret values; a later one, whose environment
may lack them, finds them by the fingerprints in the journal.
"""

import copy
import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

from loopguard.core.text.secrets import SHORTEST, secrets_in, shaped_secrets

T = TypeVar("T")

_LONG_FRAGMENT = 12  # this much of either end of a secret is hidden even where nothing shows that it was cut
_HINT_LENGTH = 4
_HINT_OF_BYTE = bytes(ord("0") + byte % 8 for byte in range(256))
# Fields that hold loopguard's own words, or a name that commands and programs need exactly.
_EXACT_FIELDS = {"run", "folder", "name", "ref", "store", "branch", "worktree", "kept", "reason", "kind", "cause"}
_NUMBERS = frozenset({int, float, bool})


class Fingerprint(NamedTuple):
    """Enough to recognise a secret in a text, and too little to recover it."""

    name: str  # of its variable
    size: int  # in bytes
    hint: str  # 12 bits of its start, so that only a few places in a text need hashing
    salt: str
    digest: str  # 32 bits


class _Span(NamedTuple):
    start: int
    end: int
    name: str


class Mask:
    """The secrets of one run. Well-known shapes are hidden with or without them."""

    def __init__(self) -> None:
        self.fingerprints: list[Fingerprint] = []
        self._values: dict[str, str] = {}

    def learn(self, secrets: Mapping[str, str]) -> list[str]:
        """Take in secret values, each with its variable's name. Return the spellings that are new."""
        spellings = {spelling: name for value, name in secrets.items() for spelling in _spellings(value)}
        new = [spelling for spelling in spellings if spelling not in self._values]
        self._values = spellings | self._values
        return new

    def new_fingerprints(self, values: list[str], salt: str) -> list[Fingerprint]:
        """What the journal lacks in order to hide these values, which are known secrets or fragments of them."""
        found = []
        for value in dict.fromkeys(values):
            data = _encode(value)
            if not any(_matches(known, data) for known in self.fingerprints):
                name = next(name for secret, name in self._values.items() if value in secret)
                hint = data[:_HINT_LENGTH].translate(_HINT_OF_BYTE).decode()
                found.append(Fingerprint(name, len(data), hint, salt, _digest(salt, data)))
        return found

    def fragments(self, value: object) -> list[str]:
        """The cut-off pieces of known secrets in an event, which no fingerprint of a whole secret would find."""
        if not self._values:
            return []
        pieces = (text[start:end] for text in _texts(value) for start, end, _ in self._known_spans(text))
        return [piece for piece in pieces if piece not in self._values]

    def text(self, text: str, sparing: Sequence[str] = ()) -> str:
        """The text with `[masked NAME]`, or `[masked]`, in the place of each secret that is in no spared passage."""
        if len(text) < SHORTEST:
            return text
        spans = [*self._known_spans(text), *self._fingerprinted_spans(text)]
        spans += [_Span(start, end, "") for start, end in shaped_secrets(text)]
        for passage in filter(None, sparing):
            for place in _places(text, passage):
                spans = [span for span in spans if span.start < place or span.end > place + len(passage)]
        parts, position = [], 0
        for start, end, name in sorted(spans, key=lambda span: (span.start, not span.name, -span.end)):
            if start >= position:
                parts += [text[position:start], f"[masked {name}]" if name else "[masked]"]
            position = max(position, end)
        return "".join([*parts, text[position:]])

    def over(self, value: T) -> T:
        """A copy of an event, a state or plain data, with every text in it masked."""
        return cast(T, self._copy(value, {}))

    def _copy(self, value: Any, copies: dict[int, Any]) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, int | float | Mask):
            return value
        if id(value) not in copies:  # what was one object stays one
            try:
                copies[id(value)] = self._copy_parts(value, copies)
            except RecursionError:  # an agent's result may be nested to any depth
                return "[masked]"
        return copies[id(value)]

    def _copy_parts(self, value: Any, copies: dict[int, Any]) -> Any:
        def masked(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {
                name: self._copy(part, copies)
                for name, part in fields.items()
                if part and type(part) not in _NUMBERS and name not in _EXACT_FIELDS
            }

        if hasattr(value, "_asdict"):
            return value._replace(**masked(value._asdict()))
        if isinstance(value, dict):
            texts = [(key, part) for key, part in value.items() if isinstance(key, str) and isinstance(part, str)]
            named = {key: "[masked]" for key, part in texts if secrets_in([(key, part)]).keys() == {part}}
            return {self._copy(key, copies): self._copy(part, copies) for key, part in (value | named).items()}
        if isinstance(value, list | tuple | set | frozenset | deque):
            return type(value)(self._copy(part, copies) for part in value)
        duplicate = copy.copy(value)
        if duplicate is not value and hasattr(value, "__dict__"):
            vars(duplicate).update(masked(vars(value)))
        return duplicate

    def _known_spans(self, text: str) -> Iterator[_Span]:
        for secret, name in self._values.items():
            for start in _places(text, secret[:SHORTEST]):
                end = start + _common_length(text[start : start + len(secret)], secret)
                if end - start >= min(len(secret), _LONG_FRAGMENT) or text.startswith("…", end):
                    yield _Span(start, end, name)
            for place in _places(text, secret[-SHORTEST:]):
                end = place + SHORTEST
                start = end - _common_length(text[max(end - len(secret), 0) : end][::-1], secret[::-1])
                if end - start >= _LONG_FRAGMENT or start == 0 or text.endswith(("…", "… "), 0, start):
                    yield _Span(start, end, name)

    def _fingerprinted_spans(self, text: str) -> Iterator[_Span]:
        if not self.fingerprints:
            return
        data = _encode(text)
        hints = data.translate(_HINT_OF_BYTE).decode()
        for fingerprint in self.fingerprints:
            start = counted = 0  # the same place, in characters and in bytes
            for place in _places(hints, fingerprint.hint):
                candidate = data[place : place + fingerprint.size]
                if _matches(fingerprint, candidate):
                    start += len(_decode(data[counted:place]))
                    counted = place
                    yield _Span(start, start + len(_decode(candidate)), fingerprint.name)


def _spellings(value: str) -> list[str]:
    """A value as programs print it: as it is, on one line, line by line, and quoted for JSON, a shell or a URL."""
    if value.isascii() and value.replace("-", "").replace("_", "").isalnum():
        return [value]
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= 2 * _LONG_FRAGMENT]
    quoted = [json.dumps(value)[1:-1], repr(value)[1:-1], value.replace("'", "'\"'\"'"), quote(_encode(value), safe="")]
    return [spelling for spelling in (value, " ".join(value.split()), *lines, *quoted) if len(spelling) >= SHORTEST]


def _texts(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            yield part
        elif isinstance(part, dict | list | tuple):
            pending += part.values() if isinstance(part, dict) else part


def _places(text: str, part: str) -> Iterator[int]:
    place = text.find(part)
    while place >= 0:
        yield place
        place = text.find(part, place + 1)


def _common_length(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))


def _matches(fingerprint: Fingerprint, data: bytes) -> bool:
    return len(data) == fingerprint.size and _digest(fingerprint.salt, data) == fingerprint.digest


def _digest(salt: str, data: bytes) -> str:
    return sha256(salt.encode() + data).hexdigest()[:8]


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
