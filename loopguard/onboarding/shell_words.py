"""Just enough of the shell's grammar to read assignments without running anything.

`shlex` will not do: it forgets which quotes a `$` stood in, and on which line a statement began.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from loopguard.errors import UsageError
from loopguard.settings.units import Unreadable

MAX_VALUE_LENGTH = 8192  # characters, so that A=$A$A cannot grow without bound

_QUOTED = r"""'[^']*+'|"(?:[^"\\]|\\.)*+"|\\."""
_WORD = rf"""(?:{_QUOTED}|`[^`]*+`|\$\{{[^{{}}\n]*+\}}|\((?:{_QUOTED}|[^()'"\\])*+\)|[^\s;&|<>'"\\])++"""
_TOKEN = re.compile(
    rf"""(?P<skip>\#[^\n]*+|\\\n|\\\Z|[^\S\n]++)|(?P<end>[\n;])|<<<|<<-?[ \t]*+['"\\]?(?P<heredoc>\w++)['"]?"""
    rf"|[&|<>]++|{_WORD}",
    re.DOTALL,
)
_OPENS = frozenset({"if", "for", "while", "until", "case", "select"})
_CLOSES = frozenset({"fi", "done", "esac", "}"})
_EXPANSION = r"\$\{[^{}]*+\}|\$\w++|\$[(@*#?!$'{]|`"


class Statement(NamedTuple):
    """The words of one command, still quoted. `nested` says that it stands in a condition, loop or function."""

    line: int
    words: list[str]
    nested: bool


def statements(text: str, label: str) -> Iterator[Statement]:
    """The commands of a shell text, in order."""
    depth = 0
    for line, words in _commands(text, label):
        yield Statement(line, words, depth > 0)
        first = next((word for word in words if word not in ("then", "else", "do")), "")
        depth = max(0, depth + (first in _OPENS) + words.count("{") + words[0].endswith("(){") - (first in _CLOSES))


def split(text: str) -> list[str]:
    """The words inside an array's brackets, still quoted."""
    return [word for _, words in _commands(text, "an array") for word in words]


def unquote(word: str, variable: Callable[[str], str | None]) -> str:
    """The text of a word, with `$NAME` and `${NAME:-default}` filled in by `variable`."""

    def expand(text: str) -> str:
        found = re.fullmatch(r"\$([^\W\d]\w*)|\$\{([^\W\d]\w*)(?::?[-=]([^$`]*))?\}", text)
        if not found:
            raise Unreadable("only a shell could work out its value. Write it out, or put it in single quotes")
        name, default = found[1] or found[2], found[3]
        value = variable(name)
        if value is None and default is None:
            raise Unreadable(f"this file gives no value for ${name}. Write it out, or put it in single quotes")
        return value or unquote(default or "", variable)

    pieces: list[str] = []
    in_double, length, at = False, 0, 0
    outside = re.compile(rf"""'[^']*+'|\\.|{_EXPANSION}|.""", re.DOTALL)
    inside = re.compile(rf"""\\[$`"\\\n]|{_EXPANSION.replace("'", "")}|.""", re.DOTALL)
    while found := (inside if in_double else outside).match(word, at):
        piece, at = found[0], found.end()
        if piece == '"':
            in_double, piece = not in_double, ""
        elif piece == "`" or (len(piece) > 1 and piece[0] == "$"):
            piece = expand(piece)
        elif len(piece) > 1:
            piece = piece[1:-1] if piece[0] == "'" else piece[1].strip("\n")
        pieces.append(piece)
        length += len(piece)
        if length > MAX_VALUE_LENGTH:
            raise Unreadable(f"its value is longer than {MAX_VALUE_LENGTH} characters")
    return "".join(pieces)


def _commands(text: str, label: str) -> Iterator[tuple[int, list[str]]]:
    words: list[str] = []
    at, line, start, heredoc = 0, 1, 1, None
    while at < len(text):
        token = _TOKEN.match(text, at)
        if token is None:
            raise UsageError(f"{label}, line {line}: a quote is never closed. Close it, and import again")
        end = token.end()
        if token["end"]:
            if words:
                yield start, words
            words = []
            if heredoc and token[0] == "\n":
                body_end = re.compile(rf"^\t*{heredoc}$", re.MULTILINE).search(text, end)
                end, heredoc = body_end.end() if body_end else len(text), None
        elif not token["skip"]:
            start = start if words else line
            words.append(token[0])
            heredoc = token["heredoc"] or heredoc
        line += text.count("\n", at, end)
        at = end
    if words:
        yield start, words
