"""The notation of the rule tables, and its matcher.

A table's lines are tried in order, and the first that fits decides. A line reads like the command:

    npm|pnpm dist-tag add|rm     the program, then its subcommands; `|` gives choices and `*` any text
    gradle ... publish*          `...` skips any number of operands
    mkdocs gh-deploy .           `.` means that no operand follows
    git branch --delete|-d       an option that must be present, anywhere
    git push !-n                 an option that must be absent

Options before or between subcommands are skipped, with their values. A heading gives the verdict on the lines below it:

    [spend] moves money          a question of this kind, in which these words follow the command's name
    [pass]                       they pass, although a later line or rule would hold them
"""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, TypeVar

from loopguard.core.events import QuestionKind
from loopguard.shell.model import TAKES_TEXT

MAX_OPERANDS = 200

_Handler = TypeVar("_Handler")

_SECTION = re.compile(r"^\[(\w+)\] ?(.*)\n((?:.+\n)+)", re.MULTILINE)
# Options that take no value in any tool, so the next word is an operand. After any other, it may be either.
_SWITCH = re.compile(
    r"-[qyP]|--(no-.*|verbose|debug|quiet|silent|yes|force|global|json|offline|locked|recursive|if-present|batch-mode)"
)
# Options that take a value in every tool that has them, so the next word is no operand.
_VALUED = re.compile(
    r"-pl|-rf|--(namespace|context|profile|projects?|region|env|name|label|selector|filter|tests?|module|package|app"
    r"|target|config|file|output|format|branch|repo|dir|cwd|mode|tag)"
)
# After a word that may be an option's value, one of these shows that it was.
_ONLY_READS = ("get", "list", "describe", "show", "status", "logs", "top", "diff", "explain")


class Line(NamedTuple):
    terms: list[str]  # without the program
    kind: Literal[QuestionKind, "pass"]
    why: str


class Operand(NamedTuple):
    text: str
    certain: bool  # False: it may be the value of the option before it


class Arguments:
    """A command's arguments, read without knowing which of its options take a value."""

    def __init__(self, args: Sequence[str]) -> None:
        self.operands: list[Operand] = []
        self.options: set[str] = set()
        option = ""  # the one before this word, if it may take a value
        are_options_over = False
        for word in args:
            if word.startswith("-") and word != "-" and not (option in TAKES_TEXT and option[1] == "-"):
                are_options_over = are_options_over or word == "--"
                if are_options_over:  # those that follow are another program's
                    option = ""
                    continue
                self.options.update((word, word.partition("=")[0]))
                if word[1] != "-" and word[1:].isalpha() and len(word) <= 4:
                    self.options.update(f"-{letter}" for letter in word[1:])
                option = "" if "=" in word or _SWITCH.fullmatch(word) else word
                continue
            if option:
                self.options.add(f"{option}={word}")
            is_value = _VALUED.fullmatch(option)
            if word in _ONLY_READS and not option and not any(earlier.certain for earlier in self.operands):
                self.operands.clear()  # as in `kubectl -n delete get pods`
            if len(self.operands) < MAX_OPERANDS and not is_value and not word.startswith("+"):  # `cargo +nightly`
                self.operands.append(Operand(word, not option))
            option = ""

    def fit(self, terms: Sequence[str]) -> list[str] | None:
        """The words that fit a line's terms (without its program), or None."""
        options = []
        for term in terms:
            if term[0] in "-!":
                found = sorted(option for option in self.options if fits(option, term.lstrip("!")))
                if bool(found) == (term[0] == "!"):
                    return None
                options += found[:1]
        operands = self._fit([term for term in terms if term[0] not in "-!"], 0)
        return None if operands is None else operands + options

    def _fit(self, terms: list[str], start: int) -> list[str] | None:
        if not terms:
            return []
        if terms[0] == ".":
            return None if any(operand.certain for operand in self.operands[start:]) else []
        anywhere = terms[0] == "..."
        term, *rest = terms[1:] if anywhere else terms
        for index, operand in enumerate(self.operands[start:], start):
            if fits(operand.text, term) and (words := self._fit(rest, index + 1)) is not None:
                return [operand.text, *words]
            if operand.certain and not anywhere:
                break
        return None


def fits(word: str, term: str) -> bool:
    return any(word == choice or ("*" in choice and fnmatchcase(word, choice)) for choice in term.split("|"))


class Table:
    def __init__(self, text: str) -> None:
        self.lines: dict[str, list[Line]] = {}  # by program
        for kind, why, lines in _SECTION.findall(text):
            for programs, *terms in map(str.split, lines.splitlines()):
                for program in programs.split("|"):
                    self.lines.setdefault(program, []).append(Line(terms, kind, why))

    def find(self, program: str, arguments: Arguments) -> tuple[Line, str] | None:
        """The first line that fits, and the words of the command that made it fit."""
        for line in self.lines.get(program, ()):
            if (words := arguments.fit(line.terms)) is not None:
                return line, " ".join([program, *words])
        return None


def by_program(*tables: Mapping[str, _Handler]) -> dict[str, list[_Handler]]:
    """Join tables whose keys list programs, separated by spaces. A program's handlers keep the order of the tables."""
    index: dict[str, list[_Handler]] = {}
    for table in tables:
        for programs, handler in table.items():
            for program in programs.split():
                index.setdefault(program, []).append(handler)
    return index
