"""Turns shell text into a syntax tree, with tree-sitter-bash.

On its own the grammar loses commands: after a heredoc's `;`, in adjacent backticks, on a line that starts with a
backslash, and on the line after a long pipeline. So one linear pass turns backticks into `$(...)` and heredocs into
strings, drops comments and line continuations, and swaps each piece of quoted text for a single private character.
That also makes a megabyte of quoted text cost the parser nothing.
"""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from loopguard.shell.model import TooComplex

MAX_SECONDS = 1.0  # of processor time; recovery from a long run of syntax errors is quadratic
_CHUNK = 4096
_SPELT = re.compile(r"§([0-9a-f]{2,5}|10[0-9a-f]{4})§")
_BASH = Language(tree_sitter_bash.language())

MAX_TOKENS = 30_000
MAX_UNQUOTED = 200_000
MAX_NESTING = 64
MAX_PIPES = 2000  # in one statement; the grammar takes quadratic time over a broken pipeline
TEXT_INPUT = "99"  # `99<"text"` stands for a heredoc or a here-string

_FIRST_LITERAL = 0xF0000
_EXPANSION = r"\$\(\(|\$\(|\$\{|\$(?:\w+|[@*#?$!-])|`"
_CODE = re.compile(
    rf"""\\.|\$?'|\$?"|{_EXPANSION}|\$|<<<|<<-?|\(\(|=\(|[()}}\n]|(?<![^\s;&|()])\#"""
    r"|(?<![^\s;&|(])(?:case(?= [^\n]{1,200}?\sin\s)|esac\b)|(?<![\w+/])[\w+/]{1000,}+",
    re.DOTALL,
)
_STRING = re.compile(rf'(?>[^\\$`"]++|\\.|\$(?![\w({{@*#?$!-]))*+({_EXPANSION}|"|\\?\Z)', re.DOTALL)
_HEREDOC = re.compile(rf"(?>[^\\$`]++|\\.|\$(?![({{]|[\w@*]))*+({_EXPANSION}|\\?\Z)", re.DOTALL)
_DELIMITER = re.compile(r"""[ \t]*((?>'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])++)""")
_UP_TO = {quote: re.compile(rf"((?>[^\\{quote}]++|\\.)*+){quote}", re.DOTALL) for quote in "'`"}
_PLAIN_EXPANSION = re.compile(r"""[^{}$`'"\\]*+\}""")
_OPEN_LINE = re.compile(r"(?:[|&;({]|(?:^|[\s;])(?:do|then|else|in))$")
_BETWEEN_WORDS = re.compile(r"(?>[^\S\n]|\\\n|\\\Z|#[^\n]*+)*+")
_OPERATOR = re.compile(r"[;\n]|<<<|<<-?|[&|<>]++")
_WORD_END = re.compile(r"[\s;&|<>]|\Z")
_EXTENDED_GLOB = re.compile(r"[!@?*+]\([^\s()$]*+\)")  # as in `rm !(keep)`; the grammar lacks it
_CLOSERS = {"(": ")", "=(": ")", "$(": ")", "((": "))", "$((": "))", "${": "}"}


def prepare(text: str) -> tuple[str, dict[int, str]]:
    """The rewritten text, and the table for `str.translate` that puts its quoted pieces back."""
    rewriter = _Rewriter()
    plain, _ = rewriter.code(text.replace("\r\n", "\n").replace("\0", ""), 0, "", 0)
    if len(plain) > MAX_UNQUOTED or any(part.count("|") > MAX_PIPES for part in plain.split(";")):
        raise TooComplex("too long")
    return plain, rewriter.literals


def tree_of(plain: str) -> tuple[bytes, Node]:
    """The code and its tree. `!(a)` may also be a negated subshell, so it is a glob only if that mends the text."""
    root = parse(code := for_parser(plain))
    if root.has_error and _EXTENDED_GLOB.search(plain):
        widened = for_parser(_EXTENDED_GLOB.sub("*", plain))
        if not (mended := parse(widened)).has_error:
            return widened, mended
    return code, root


def for_parser(text: str) -> bytes:
    """The text with every character beyond ASCII spelt out as `§hex§`, which `text_of` reads back.

    The grammar's scanner looks characters up in a table of 256, and can crash the process on a larger one after `{`.
    """
    return re.sub(r"[^\0-\x7f]", lambda character: f"§{ord(character[0]):x}§", text).encode()


def text_of(node: Node) -> str:
    """The node's text, with quoted pieces still swapped out."""
    text = (node.text or b"").decode()
    return text if text.isascii() else _SPELT.sub(lambda code: chr(int(code[1], 16)), text)


def parse(code: bytes) -> Node:
    """The root of the syntax tree; raises TooComplex where the parser takes too long."""
    deadline = time.thread_time() + MAX_SECONDS
    try:
        # The parser can be halted only if it reads through a callback.
        tree = Parser(_BASH).parse(
            lambda offset, _: code[offset : offset + _CHUNK], progress_callback=lambda *_: time.thread_time() > deadline
        )
    except ValueError:
        raise TooComplex("too long") from None
    return tree.root_node


class Typed(NamedTuple):
    """The words between two `;` or line ends, as they were typed. Operators such as `&&` are words too."""

    line: int
    words: list[str]


class OpenQuote(Exception):
    def __init__(self, line: int) -> None:
        super().__init__(f"line {line}: a quote is never closed")


def as_typed(text: str) -> Iterator[Typed]:
    """Split the text and expand nothing, for messages that must quote it and give its line."""
    rewriter = _Rewriter()
    statement, heredocs = Typed(1, []), []
    at, line = 0, 1
    while (start := _end_of(_BETWEEN_WORDS, text, at)) < len(text):
        line += text.count("\n", at, start)
        at = _end_of(_OPERATOR, text, start)
        if at == start:
            at = rewriter.word_end(text, start)
        if rewriter.has_open_quote:
            raise OpenQuote(line)
        word = text[start:at]
        if word in ("<<", "<<-") and (delimiter := _DELIMITER.match(text, at)):
            heredocs.append((delimiter[1], word == "<<-"))
        while word == "\n" and heredocs:
            at = rewriter.heredoc(text, at, *heredocs.pop(0), 0)[1]
        if word not in (";", "\n"):
            statement = statement if statement.words else Typed(line, [])
            statement.words.append(word)
        elif statement.words:
            yield statement
            statement = Typed(line, [])
        line += text.count("\n", start, at)
    if statement.words:
        yield statement


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def unescape(text: str) -> str:
    """Read C-style escapes, as `$'...'` and printf do."""
    return re.sub(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|[0-7]{1,3}|.)", _escaped, text)


def _escaped(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "xu" and len(code) > 1:
        return chr(int(code[1:], 16))
    if code[0] in "01234567":
        return chr(int(code, 8))
    return {"n": "\n", "t": "\t", "r": "\r"}.get(code, code)


class _Rewriter:
    def __init__(self) -> None:
        self.literals: dict[int, str] = {}
        self.tokens = 0
        self.has_open_quote = False

    def literal(self, text: str) -> str:
        self.literals[point := _FIRST_LITERAL + len(self.literals)] = text
        return chr(point)

    def count(self, depth: int) -> None:
        self.tokens += 1
        if self.tokens > MAX_TOKENS:
            raise TooComplex("too long")
        if depth > MAX_NESTING:
            raise TooComplex("nested too deeply")

    def code(self, text: str, at: int, opener: str, depth: int) -> tuple[str, int]:
        """Rewrite unquoted text up to and including the closer of `opener`."""
        out: list[str] = []
        heredocs: list[tuple[int, str, bool]] = []  # place in `out`, delimiter as typed, whether tabs are stripped
        line_start = open_cases = 0
        arithmetic = opener.endswith("((")
        while match := _CODE.search(text, at):
            self.count(depth)
            out.append(text[at : match.start()])
            token, at = match[0], match.end()
            if opener and token == _CLOSERS[opener][0] and not (open_cases and token == ")"):
                if arithmetic and not text.startswith(")", at):  # two subshells after all: `((a; b) | c)`
                    rest, at = self.code(text, at, "(", depth + 1)
                    return f"{opener[:-1]} ({''.join(out)}){rest[1:]}", at
                return opener + "".join(out) + _CLOSERS[opener], at + arithmetic
            if token == "\n":
                for place, delimiter, strip_tabs in heredocs:
                    out[place], at = self.heredoc(text, at, delimiter, strip_tabs, depth)
                heredocs.clear()
                line = "".join(out[line_start:]).rstrip()
                ends_pipeline = opener in ("", "(", "$(") and " | " in line.replace("|", " | ", 1)
                is_pattern = line.endswith(")") and line.count(")") > line.count("(")
                out.append(";\n" if ends_pipeline and not is_pattern and not _OPEN_LINE.search(line[-6:]) else "\n")
                line_start = len(out)
            elif token.startswith("<<") and arithmetic:
                out.append("+")  # the value is never used, and the parser must meet no heredoc
            elif token.startswith("<<"):
                out.append(f" {TEXT_INPUT}<")
                if token != "<<<" and (word := _DELIMITER.match(text, at)):
                    heredocs.append((len(out), word[1], token == "<<-"))
                    out.append('""')
                    at = word.end()
            elif token in ("case", "esac"):  # between them, `)` ends a pattern
                open_cases = max(0, open_cases + (1 if token == "case" else -1))
                out.append(token)
            elif token == "#":
                if opener == "${" or arithmetic:  # no comments in these
                    out.append("#")
                elif (at := text.find("\n", at)) < 0:
                    at = len(text)
            else:
                piece, at = self.piece(token, text, at, depth)
                out.append(piece)
        return opener + "".join(out) + text[at:] + _CLOSERS.get(opener, ""), len(text)

    def word_end(self, text: str, at: int) -> int:
        while not _WORD_END.match(text, at):
            match = _CODE.match(text, at)
            at = self.piece(match[0], text, match.end(), 0)[1] if match else at + 1
        return at

    def piece(self, token: str, text: str, at: int, depth: int) -> tuple[str, int]:
        """Rewrite the quote, escape or expansion that `token` opens."""
        if token == "${" and (plain := _PLAIN_EXPANSION.match(text, at)):
            return token + plain[0], plain.end()
        if token in _CLOSERS:
            return self.code(text, at, token, depth + 1)
        if token in ('"', '$"'):
            return self.string(text, at, _STRING, depth + 1)
        if token == "'" and (end := text.find("'", at)) >= 0:
            return f"'{self.literal(text[at:end])}'", end + 1
        if token in ("$'", "`") and (inside := _UP_TO[token[-1]].match(text, at)):
            if token == "$'":
                return f"'{self.literal(unescape(inside[1]))}'", inside.end()
            inner, _ = self.code(re.sub(r"\\([\\`$])", r"\1", inside[1]), 0, "", depth + 1)
            return (f"$( {inner}\n)" if inner.strip() else self.literal("")), inside.end()
        if token == "\\\n":
            return "", at
        if token[0] == "\\" or token in ("$", "'", "$'", "`"):
            self.has_open_quote |= token in ("'", "$'")
            return self.literal(token[-1]), at
        return (self.literal(token) if len(token) >= 1000 else token), at

    def string(self, text: str, at: int, pattern: re.Pattern[str], depth: int) -> tuple[str, int]:
        """Rewrite the inside of double quotes, or a whole heredoc that expands."""
        out = []
        escapes = r'\\\n|\\([\\$`"])' if pattern is _STRING else r"\\\n|\\([\\$`])"
        while match := pattern.match(text, at):
            self.count(depth)
            if run := text[at : match.start(1)]:
                out.append(self.literal(re.sub(escapes, r"\1", run) if "\\" in run else run))
            token, at = match[1], match.end()
            if token in ('"', "", "\\"):
                self.has_open_quote |= pattern is _STRING and token != '"'
                break
            piece, at = self.piece(token, text, at, depth)
            out.append(piece)
        return f'"{"".join(out)}"', at

    def heredoc(self, text: str, at: int, typed: str, strip_tabs: bool, depth: int) -> tuple[str, int]:
        """Rewrite the heredoc body that starts at `at` as one quoted word."""
        delimiter = re.sub(r"""['"\\]""", "", typed)
        indent = r"\t*" if strip_tabs else ""
        closing = r"(?:\n|\Z|(?=\)))" if depth else r"(?:\n|\Z)"
        end = re.compile(f"^{indent}{re.escape(delimiter)}{closing}", re.MULTILINE).search(text, at)
        body, after = (text[at : end.start()], end.end()) if end else (text[at:], len(text))
        # Variables in a big body are left as typed: only a substitution can run anything.
        is_inert = len(body) > MAX_TOKENS and "$(" not in body and "`" not in body
        if delimiter != typed or is_inert:
            return f"'{self.literal(body)}'", after
        return self.string(body, 0, _HEREDOC, depth + 1)[0], after
