"""What counts as a secret, by its name or its shape, and hiding it in what leaves the state folder.

The journal keeps every text exact, since an approval must match the held command. A view masks a copy of the state
before it shortens or escapes anything. The run's own process knows the secret values; a later one, whose environment
may lack them, finds them by the fingerprints in the journal.
"""

import binascii
import copy
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from hashlib import sha256
from itertools import accumulate
from posixpath import commonprefix
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import unquote

from loopguard.core.words import CLIPPED

SHORTEST = 6  # a shorter value would be found in ordinary words

_SECRET_WORDS = """secret secrets token password passwd passphrase pass pwd pw key keys apikey credential credentials
creds auth authorization cookie pat salt pepper dsn webhook senha"""
_SECRET_ENDINGS = ("password", "passwd", "secret", "token", "apikey")  # PGPASSWORD, NGROK_AUTHTOKEN
# A last word that makes the variable a fact about a secret: TOKEN_FILE, AUTH_METHOD.
_FACTS = """file path dir sock socket name id user username email type method mode provider backend algorithm alg format
header prefix limit length size count ttl timeout expiry expires expiration enabled required host domain port url uri
endpoint issuer audience region version command cmd helper store env"""
_NOT_SECRET = "public publishable site primary foreign sort partition cache gpg max"
_PLACEHOLDERS = """password passwd secret changeme change-me change_me example default enabled disabled required
optional placeholder undefined development testing postgres localhost string"""

_SECRET_FILES = """.env .env.* *.env .envrc .dev.vars .netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials id_rsa
id_dsa id_ecdsa id_ed25519 *.pem *.key *.p12 *.pfx *.jks *.keystore *.kdbx *.ppk *.tfvars *.tfstate *.tfstate.backup
credentials credentials.json credentials.y*ml secrets.json secrets.y*ml secrets.toml client_secret*.json
service?account*.json kubeconfig"""
_TEMPLATES = (".example", ".sample", ".template", ".dist")

_VALUE = r"[\w.~+/=!@#%^*-]"  # no character with which a shell starts another command, so that a mask hides none
_URL_PASSWORD = r"""://[^\s/:@'"]{0,200}:(?![$\[{<]|\d{1,5}[…?#,])((?:(?!\$\(|&&)[^\s/'"`;|<>…]){1,500})(?:@|…)"""
_HEADER = r"""(?i:authorization)\\?["']?\s?[:=,]\s?\\?["']?"""
_NAMED = r"(?:password|passwd|passphrase|secret|token|(?:api|access|secret|private|account)[_-]?key)"
_NAME_WORDS = "passw passphrase secret token _key -key apikey accesskey privatekey accountkey"

# Each is tried only on a text that holds one of its words. Group 1 is the secret.
_SHAPES = (
    ("://", _URL_PASSWORD),
    ("://", r"://([\w-]{20,500})@"),  # a token in the place of the user
    ("://", rf"(?i)[?&](?:key|sig|signature|x-amz-signature|auth)=({_VALUE}{{12,}})"),
    ("hooks.slack.com discord", r"(?:slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{12,})"),
    ("authorization", rf"{_HEADER}(?i:basic|bearer|token|digest|bot|apikey|key) ({_VALUE}{{6,}})"),
    ("authorization", rf"{_HEADER}((?={_VALUE}{{0,64}}\d){_VALUE}{{8,}})"),
    ("bearer", rf"(?i)\bbearer ((?=[a-z_.-]{{0,64}}\d){_VALUE}{{12,}})"),
    ("cookie:", rf"(?i)\bcookie: ?[\w.-]{{1,64}}=({_VALUE}{{12,}})"),
    ("curl", rf"""\s(?:-u|--user)[ =]?["']?[\w.@-]{{1,100}}:({_VALUE}{{4,}})"""),
    # API_KEY=VALUE and --password=VALUE
    (
        _NAME_WORDS,
        rf"""(?:{_NAMED.upper()}|--[a-z-]{{0,30}}{_NAMED})=["']?(?![/.~])({_VALUE}{{6,}}+)(?!\()""",
    ),
    # `password: VALUE`, `token = "VALUE"` and `--token VALUE`. Without a digit it is most likely code or prose.
    (
        _NAME_WORDS,
        rf"""(?i)(?:{_NAMED}\\?["']? ?[:=] ?|--[a-z-]{{0,30}}{_NAMED} )\\?["']?(?![/.~]|\d+\b)"""
        rf"((?={_VALUE}{{0,64}}\d){_VALUE}{{6,}}+)(?![(\[])",
    ),
    ("private key", r"PRIVATE KEY(?: BLOCK)?-----((?>(?!-----)[\w\s+/=:,\\-]){16,}+)"),
    ("sk-", r"(?<![\w-])(sk-(?=[a-z_-]{0,64}[A-Z\d])(?:[\w-]{20,}|[\w-]{8,}(?=…)))"),
    ("_live_ _test_ whsec_", r"\b((?:[sr]k_(?:live|test)|whsec)_[A-Za-z\d]{10,})"),
    ("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"((?:gh[pousr]_|github_pat_)\w{8,})"),
    ("glpat- xox xapp- pypi-age", r"((?:glpat|xox[abeprs]|xapp|pypi(?=-AgE))-[\w-]{10,})"),
    ("npm_ hf_ gsk_ xai- dop_v1_ shpat_", r"\b((?:npm_|hf_|gsk_|xai-|dop_v1_|shpat_)[A-Za-z\d]{30,})"),
    ("akia asia", r"\b(A[KS]IA[A-Z\d]{16})\b"),
    ("aiza ya29. gocspx- hvs. dckr_pat_", r"\b((?:AIza|ya29\.|GOCSPX-|hvs\.|dckr_pat_)[\w-]{20,})"),
    ("sg.", r"\b(SG\.[\w-]{16,}\.[\w-]{16,})"),
    ("age-secret-key-", r"(AGE-SECRET-KEY-1[A-Z\d]{20,})"),
    (":aa", r"(?<!\d)(\d{8,10}:AA[\w-]{30,})"),  # a Telegram bot
    ("eyj", r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]*)?)"),  # a JSON web token
)
_SHAPES_BY_WORD = [(word, shape) for words, shape in _SHAPES for word in words.split()]

T = TypeVar("T")

_LONG_FRAGMENT = 12  # this much of either end of a secret is hidden even where nothing shows that it was cut
_CUTS = ("…", "… ", "...", CLIPPED)
# Long lines may be wrapped. The group is not possessive, since Python 3.11.2 then ends a match in the wrong place.
_BASE64 = re.compile(r"[\w+/-]{8,}+(?:(?<=[\w+/-]{60})\s++[\w+/-]++)*", re.ASCII)
_READABLE = re.compile(rf"[^\0-\x1f\udc80-\udcff]{{{SHORTEST}}}")
_LAYERS = 2  # of encoding, as of a registry's password in a Kubernetes Secret
_HINT_LENGTH = 4
_HINT_OF_BYTE = bytes(ord("0") + byte % 8 for byte in range(256))
# Fields that hold loopguard's own words, or a name that commands and programs need exactly.
_EXACT_FIELDS = {"run", "folder", "name", "ref", "store", "branch", "worktree", "kept", "reason", "kind", "cause"}
_NUMBERS = frozenset({int, float, bool})


def shaped_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Where the text holds a password in a URL or a header, or a token of a well-known shape."""
    lowered = text.lower()
    for shape in {shape for word, shape in _SHAPES_BY_WORD if word in lowered}:
        yield from (found.span(1) for found in re.finditer(shape, text))


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag or JSON key of this name is likely to hold a secret."""
    words = [word.lower() for word in re.findall(r"[a-z]+|[A-Z]+(?![a-z])|[A-Z][a-z]+", name)]
    if words in ([], ["pwd"], ["key"], ["keys"]) or words[:2] == ["git", "config"]:
        return False
    if set(words) & set(_NOT_SECRET.split()):
        return False
    if words[-1] in _FACTS.split():
        return "webhook" in words and words[-1] == "url"
    return any(word in _SECRET_WORDS.split() or word.endswith(_SECRET_ENDINGS) for word in words)


def is_secret_file(path: str) -> bool:
    """Whether a file of this name is likely to hold secrets, whatever they look like."""
    name = path.rpartition("/")[2].lower()
    return not name.endswith(_TEMPLATES) and any(fnmatchcase(name, glob) for glob in _SECRET_FILES.split())


def secret_file_patterns() -> list[str]:
    """The same files as lines of a `.gitignore`."""
    return [*_SECRET_FILES.split(), *(f"!*{ending}" for ending in _TEMPLATES)]


def secrets_in(variables: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The secret values among these names and values, each with its variable's name."""
    found = {}
    for name, value in variables:
        values = [value.strip()] if is_secret_name(name) else []
        if "://" in value and "@" in value:
            passwords = re.findall(_URL_PASSWORD, value)
            values += [*passwords, *map(unquote, passwords)]
        found.update({secret: name for secret in values if _is_worth_hiding(secret, name)})
    return found


def named_arguments(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The names and values in a command line: `NAME=VALUE`, `--flag=VALUE` and `--flag VALUE`."""
    for before, word in zip(["", *argv], argv, strict=False):
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.-]+", name):
            yield name.lstrip("-"), value
        if before.startswith("--") and "=" not in before and not word.startswith("-") and " " not in word:
            yield before.lstrip("-"), word


def _is_worth_hiding(value: str, name: str) -> bool:
    """Hiding `postgres` or a path wherever it stands would spoil a report and protect nothing."""
    is_path = value.startswith(("/", "./", "~/")) and re.fullmatch(r"[a-z\d_./~-]+", value) is not None
    is_reference = re.fullmatch(r"\$\{\w+\}|\$[A-Z_]+", value) is not None
    is_obvious = value.lower() in _PLACEHOLDERS.split() or value.lower() in name.lower()
    return len(value) >= SHORTEST and not (is_path or is_reference or is_obvious)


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
                name = self._values.get(value) or next(self._known_spans(value)).name
                hint = data[:_HINT_LENGTH].translate(_HINT_OF_BYTE).decode()
                found.append(Fingerprint(name, len(data), hint, salt, _digest(salt, data)))
        return found

    def fragments(self, value: object) -> list[str]:
        """The cut-off pieces of known secrets in an event, which no fingerprint of a whole secret would find."""
        if not self._values:
            return []
        texts = list(_texts(value))
        texts += [decoded for text in texts for decoded, _ in _decodings(text)]
        pieces = (text[start:end] for text in texts for start, end, _ in self._known_spans(text))
        return [piece for piece in pieces if piece not in self._values]

    def text(self, text: str, sparing: Sequence[str] = ()) -> str:
        """The text with `[masked NAME]`, or `[masked]`, in the place of each secret that is in no spared passage."""
        if len(text) < SHORTEST:
            return text
        spans = list(self._spans(text))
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

    def _spans(self, text: str, layers: int = _LAYERS) -> Iterator[_Span]:
        """Where the secrets are. Of an encoded stretch, only the part that holds one counts."""
        yield from self._known_spans(text)
        yield from self._fingerprinted_spans(text)
        yield from (_Span(start, end, "") for start, end in shaped_secrets(text))
        for decoded, source_of_bytes in _decodings(text) if layers else ():
            if spans := list(self._spans(decoded, layers - 1)):
                sources = list(source_of_bytes())
                offsets = [0, *accumulate(len(char.encode(errors="surrogateescape")) for char in decoded)]
                for start, end, name in spans:
                    yield _Span(sources[offsets[start]][0], sources[offsets[end] - 1][1], name)

    def _known_spans(self, text: str) -> Iterator[_Span]:
        """Each known secret, whole or cut at one end.

        A short piece may be an ordinary word, so it counts only with the mark of its cut, also in its fingerprint.
        """
        for secret, name in self._values.items():
            for start in _places(text, secret[:SHORTEST]):
                end = start + len(commonprefix([text[start : start + len(secret)], secret]))
                if end - start >= min(len(secret), _LONG_FRAGMENT):
                    yield _Span(start, end, name)
                else:
                    yield from (_Span(start, end + len(mark), name) for mark in _CUTS if text.startswith(mark, end))
            for place in _places(text, secret[-SHORTEST:]):
                end = place + SHORTEST
                start = end - len(commonprefix([text[max(end - len(secret), 0) : end][::-1], secret[::-1]]))
                if end - start >= min(len(secret), _LONG_FRAGMENT) or start == 0:
                    yield _Span(start, end, name)
                else:
                    yield from (_Span(start - len(mark), end, name) for mark in _CUTS if text.endswith(mark, 0, start))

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
    """A value as programs print it: as it is, on one line, line by line, and quoted for JSON, a shell or a form."""
    if value.isascii() and value.replace("-", "").replace("_", "").isalnum():
        return [value]
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= 2 * _LONG_FRAGMENT]
    quoted = [json.dumps(value)[1:-1], repr(value)[1:-1], value.replace("'", "'\"'\"'"), value.replace(" ", "+")]
    return [spelling for spelling in (value, " ".join(value.split()), *lines, *quoted) if len(spelling) >= SHORTEST]


def _decodings(text: str) -> Iterator[tuple[str, Callable[[], Iterable[tuple[int, int]]]]]:
    """What each stretch of base64 or percent-encoding says, with a way to find where each of its bytes stands."""
    for stretch in _BASE64.finditer(text):
        letters = "".join(stretch[0].split()).replace("-", "+").replace("_", "/")
        for skipped in range(4):  # it may begin with other letters, such as a path's
            count = len(letters) - skipped
            data = binascii.a2b_base64(letters[skipped:] + "A" * (-count % 4))[: count * 3 // 4]
            if _READABLE.search(decoded := data.decode(errors="surrogateescape")):
                yield decoded, partial(_base64_sources, stretch, skipped)
    for stretch in re.finditer("[!-~]+", text) if "%" in text else ():
        if (decoded := unquote(stretch[0], errors="surrogateescape")) != stretch[0]:
            yield decoded, partial(_parts_of, stretch, "%[0-9A-Fa-f]{2}|.")


def _base64_sources(stretch: re.Match[str], skipped: int) -> Iterator[tuple[int, int]]:
    """Four letters make three bytes, so each byte lies in two letters."""
    letters = _parts_of(stretch, r"\S")[skipped:]
    for byte in range(len(letters) * 3 // 4):
        first = byte * 4 // 3
        yield letters[first][0], letters[first + 1][1]


def _parts_of(stretch: re.Match[str], pattern: str) -> list[tuple[int, int]]:
    return [part.span() for part in re.compile(pattern).finditer(stretch.string, *stretch.span())]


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


def _matches(fingerprint: Fingerprint, data: bytes) -> bool:
    return len(data) == fingerprint.size and _digest(fingerprint.salt, data) == fingerprint.digest


def _digest(salt: str, data: bytes) -> str:
    return sha256(salt.encode() + data).hexdigest()[:8]


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
