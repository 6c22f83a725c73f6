"""Importing a shell settings file such as `loop.env`. Nothing in it is run."""

import re
from dataclasses import dataclass, field
from typing import Any

from loopguard.errors import UsageError
from loopguard.onboarding.starter import Imported, Unused
from loopguard.settings import KEYS
from loopguard.settings.files import SMART_QUOTES
from loopguard.settings.names import fold
from loopguard.settings.units import NUMBER, Unreadable
from loopguard.shell.model import UNKNOWN, Scope, TooComplex, is_known
from loopguard.shell.source import OpenQuote, Typed, as_typed
from loopguard.shell.walk import commands_in

VARIABLES = {
    "MAX_CICLOS": "turns",
    "ESTAGNACAO": "stagnation",
    "MIN_CICLO": "timeout",
    "MEM": "memory",
    "TESTE_RAPIDO": "progress",
    "TESTE_FINAL": "done",
    "PROTEGIDOS": "protect",
}
MAX_VALUE_LENGTH = 8192  # characters, so that A=$A$A cannot grow without bound

_OPENS = frozenset({"if", "for", "while", "until", "case", "select"})
_CLOSES = frozenset({"fi", "done", "esac", "}"})
_RESULT = "loopguard_value"  # the variable in which a word is expanded
_DECLARES = frozenset({"export", "readonly", "declare", "typeset", "-x", "-r", "-a", "-i"})
_NAME = r"[\w\u0300-\u036f]++"  # with combining accents
# These stay unexpanded in a command: the shell that runs it has the same values.
_INHERITED = frozenset({"HOME", "PWD", "PATH", "USER"})


def looks_like(text: str) -> bool:
    """Whether the text assigns any variable that this import knows, or sets any variable as a shell does."""
    assigned = re.findall(rf"(?<![\w\u0300-\u036f])({_NAME})([ \t]*+)=", text)
    return any(name.isupper() and not gap for name, gap in assigned) or any(
        _key_of(name) not in (None, "stagnation") for name, _ in assigned
    )


def read(text: str, label: str) -> Imported:
    """The settings of a file of shell assignments. As in a shell, the last assignment wins."""
    reader = _Reader()
    try:
        for statement in as_typed(text):
            reader.take(statement)
    except OpenQuote as fault:
        raise UsageError(f"{label}, {fault}. Close it, and import again") from None
    except TooComplex as limit:
        raise UsageError(f"{label} is {limit} to import. Copy its settings to a file of their own") from None
    return reader.result()


@dataclass
class _Reader:
    """Follows a file's statements in order, as a shell would."""

    values: dict[str, Any] = field(default_factory=dict)  # by key
    set_at: dict[str, tuple[int, str]] = field(default_factory=dict)  # by key: the line's number and text
    unused: list[Unused] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    other_variables: list[tuple[int, str]] = field(default_factory=list)  # assigned, and no setting: line and name
    referred_to: set[str] = field(default_factory=set)
    depth: int = 0  # of conditions, loops and functions

    def take(self, statement: Typed) -> None:
        is_nested = self.depth > 0
        self.depth = max(0, self.depth + _blocks_opened(statement.words))
        words = _joined([word for word in statement.words if word not in _DECLARES])
        matches = [re.fullmatch(rf"({_NAME})=(.*)", word, re.DOTALL) for word in words]
        assignments = [(match[1], match[2]) for match in matches if match]
        if len(assignments) == len(words) and not is_nested:
            for name, word in assignments:
                self._assign(statement.line, name, word)
            return
        key = next(filter(None, (_key_of(name) for name, _ in assignments)), None)
        text = _masked(statement.words)
        self.variables |= dict.fromkeys((name for name, _ in assignments), UNKNOWN)
        why = "it is inside a condition, a loop or a function, and nothing is run"
        self.unused.append(Unused(statement.line, text, why if is_nested else _why_not_plain(statement, key), key))

    def result(self) -> Imported:
        why = f"not one of {', '.join(VARIABLES)}"
        unknown = [
            Unused(line, f"{name}=…", why) for line, name in self.other_variables if name not in self.referred_to
        ]
        return Imported(self.values, sorted(self.unused + unknown, key=lambda item: item.line))

    def _assign(self, line: int, name: str, word: str) -> None:
        key = _key_of(name)
        if key is None:
            self.other_variables.append((line, name))
        elif key in self.values:
            del self.values[key]
            self.unused.append(Unused(*self.set_at[key], f"line {line} sets it again"))
        try:
            text = self._text(word, is_command=key in ("progress", "done"))
            if key:
                self.values[key], self.set_at[key] = _value(key, text), (line, f"{name}={word}")
            self.variables[name] = text
        except Unreadable as fault:
            self.variables[name] = UNKNOWN
            if key:
                self.unused.append(Unused(line, f"{name}={word}", str(fault), key))

    def _text(self, word: str, is_command: bool) -> str:
        if word.startswith(tuple(SMART_QUOTES)):
            raise Unreadable('it has typographic quotes. Use straight ones (")')
        names = re.findall(r"\$\{?([^\W\d]\w*)", word)
        self.referred_to.update(names)
        inherited = {name: f"${{{name}}}" for name in _INHERITED} if is_command else {}
        scope = Scope({**inherited, **self.variables, _RESULT: UNKNOWN}, inherited.get("PWD", UNKNOWN))
        commands_in(f"{_RESULT}={word}", scope)
        text = " ".join(scope.arrays.get(_RESULT, [scope.variables[_RESULT]]))
        if len(text) > MAX_VALUE_LENGTH:
            raise Unreadable(f"its value is longer than {MAX_VALUE_LENGTH} characters")
        if is_known(text):
            return text
        for name in names:
            if name not in scope.variables:
                raise Unreadable(f"this file gives no value for ${name}. Write it out, or put it in single quotes")
            if not is_known(scope.variables[name]):
                raise Unreadable(f"only a shell could work out ${name}. Write its value out")
        raise Unreadable("only a shell could work out its value. Write it out, or put it in single quotes")


def _blocks_opened(words: list[str]) -> int:
    """How many conditions, loops and functions the statement opens; -1 if it closes one."""
    first = next((word for word in words if word not in ("then", "else", "do")), "")
    opened = words.count("{")
    if first in _OPENS or words[0].endswith("(){"):
        opened += 1
    return opened - 1 if first in _CLOSES else opened


def _key_of(name: str) -> str | None:
    return VARIABLES.get(fold(name).upper())


def _value(key: str, text: str) -> Any:
    if not text.strip():
        raise Unreadable("it has no value")
    if key == "timeout" and re.fullmatch(NUMBER, text.strip()):
        text += " min"
    return KEYS[key].kind.read(text.split() if key == "protect" else text)


def _joined(words: list[str]) -> list[str]:
    """`NAME = value` is no assignment to a shell, but .env readers take it, and it can mean nothing else."""
    if len(words) == 3 and words[1] == "=":
        return ["".join(words)]
    if len(words) == 2 and _key_of(words[0].removesuffix("=")) and "=" not in words[1].removeprefix("="):
        return ["".join(words)] if words[0].endswith("=") != words[1].startswith("=") else words
    return words


def _masked(words: list[str]) -> str:
    """Files like this hold keys and tokens too, so the values of other variables are never shown."""
    for index, word in enumerate(words):
        name, equals, _ = word.partition("=")
        if equals and not _key_of(name or words[index - 1]):  # what follows may be the rest of the value
            return " ".join([*words[:index], f"{name}=…"])
    return " ".join(words)


def _why_not_plain(statement: Typed, key: str | None) -> str:
    if key and any(quote in word for word in statement.words for quote in SMART_QUOTES):
        return 'it has typographic quotes. Use straight ones (")'
    if key:
        return "a shell would run it as a command. Write the assignment alone, with quotes round a value with spaces"
    return "not an assignment, and nothing is run"
