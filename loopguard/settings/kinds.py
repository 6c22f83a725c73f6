"""The kinds of value that a setting can take: how each is read, checked and written back."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from loopguard.settings import units
from loopguard.settings.topic import Topic
from loopguard.settings.units import Raw, Unreadable

OFF = "off"
_OFF_WORDS = frozenset({OFF, "none"})
_TRUTH = dict.fromkeys(("true", "yes", "on", "1", "sim"), True) | dict.fromkeys(
    ("false", "no", OFF, "0", "não", "nao"), False
)
_TMPFS_OPTION = r"r[ow]|(no)?(exec|suid|dev|atime)|size=[1-9][0-9]{0,17}[kKmMgG]?|mode=[0-7]{3,4}"
_QUOTED = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*["]"""

_STRING, _BOOLEAN, _STRINGS, _NUMERIC = (str,), (str, bool), (str, list), (str, int, float)


@dataclass(frozen=True)
class Kind:
    """One kind of value. `types` are those that it may have in TOML; `form` shows people how to write one."""

    metavar: str
    form: str
    types: tuple[type, ...]
    parse: Callable[[Any], Any]
    spell: Callable[[Any], Any] = lambda value: value
    least: float | None = None
    positive: bool = False
    can_be_off: bool = False
    is_list: bool = False
    none_word: str = OFF

    def read(self, raw: Any) -> Any:
        """The value that `raw` stands for, or `Unreadable` with the cause and the cure."""
        try:
            return self._read(raw)
        except Unreadable as fault:
            cure = f"Write {self.form}" + (', or "off"' if self.can_be_off and not self.is_list else "")
            raise Unreadable(f"{fault}. {cure}" if str(fault) else f"it cannot be read. {cure}") from None

    def write(self, value: Any) -> Any:
        """The TOML value that reads back as `value`."""
        return self.none_word if value is None else self.spell(value)

    def _read(self, raw: Any) -> Any:
        has_wrong_item = isinstance(raw, list) and not all(isinstance(item, str) for item in raw)
        if type(raw) not in self.types or has_wrong_item:
            raise Unreadable("it has the wrong type")
        if isinstance(raw, str) and self.can_be_off and raw.strip().casefold() in _OFF_WORDS:
            return () if self.is_list else None
        if self.is_list:
            return tuple(self.parse(item) for item in ([raw] if isinstance(raw, str) else raw))
        value = self.parse(raw)
        if self.positive and value <= 0:
            raise Unreadable("it must be more than zero")
        if self.least is not None and value < self.least:
            raise Unreadable(f"it must be at least {self.least}")
        return value


def choice(*options: str) -> Kind:
    """One of a few words, in any letter case."""

    def pick(raw: str) -> str:
        word = "".join(raw.split()).casefold()
        if word not in options:
            raise Unreadable("it is not one of the choices")
        return word

    return Kind("CHOICE", f"{', '.join(options[:-1])} or {options[-1]}", _STRING, pick)


def _text(raw: str) -> str:
    if not raw.strip():
        raise Unreadable("it is empty")
    if re.search("[\0\ud800-\udfff]", raw):
        raise Unreadable("it holds a NUL or a byte that is not UTF-8")
    return raw


def _path(raw: str) -> str:
    return os.path.expanduser(_text(raw))


def _switch(raw: bool | str) -> bool:
    word = str(raw).strip().casefold()
    if word not in _TRUTH:
        raise Unreadable("")
    return _TRUTH[word]


def _mount(raw: str) -> str:
    path, _, options = _text(raw).partition(":")
    if not path.startswith("/") or not os.path.normpath(path).strip("/"):
        raise Unreadable("a mount point is an absolute path other than /")
    if re.search(r",(r[ow]\b|\w+=)", path):
        raise Unreadable("a colon goes between the path and its options")
    for option in options.split(",") if options else ():
        if not re.fullmatch(_TMPFS_OPTION, option):
            raise Unreadable(f"{option!r} is not one of rw, ro, size=, mode=, [no]exec, [no]suid, [no]dev, [no]atime")
    return raw


def _shell_text(raw: str) -> str:
    """Text that is copied from a web page has no-break spaces, at which a shell splits no words. Quoted ones stay."""
    return re.sub(rf"({_QUOTED})|[^\S\0-\x7f]", lambda found: found[1] or " ", _text(raw))


def _command_line(raw: str) -> str:
    raw = _shell_text(raw)
    try:
        shlex.split(raw)
    except ValueError as error:
        raise Unreadable(f"it cannot be split into words ({str(error).lower()})") from None
    for quoted_or_special in re.findall(rf"{_QUOTED}|[|&;<>$`]", raw):
        first = quoted_or_special[0]
        expands = first == '"' and re.search(r"(?<!\\)(`|\$[({A-Za-z_])", quoted_or_special)
        if expands or first in "|&;<>$`":
            raise Unreadable("it runs through no shell, so $, `, |, &, ; and < > do nothing. Wrap it in sh -c '...'")
    return raw


def _topic(raw: str) -> str:
    Topic.of(raw.strip())
    return raw.strip()


def _measure(raw: str) -> str:
    word = _text(raw).strip().casefold()
    if word in ("auto", "tests", "coverage", "problems"):
        return word
    try:
        groups = re.compile(raw).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise Unreadable(f"it is no regular expression ({error})") from None
    if groups != 1:
        raise Unreadable("it is not one of the choices, and not a regular expression with exactly one group")
    return raw


def _samples(raw: Raw) -> float | None:
    if isinstance(raw, str) and raw.strip().casefold() == "auto":
        return None
    if (count := units.count(raw)) < 1:
        raise Unreadable("it must be at least 1")
    return count


def _shortest(amount: float) -> float:
    return int(amount) if amount == int(amount) else amount


def _cap(metavar: str, form: str, parse: Callable[[Raw], float], spell: Callable[[Any], Any] = _shortest) -> Kind:
    return Kind(metavar, form, _NUMERIC, parse, spell, positive=True, can_be_off=True)


def _list(metavar: str, form: str, parse: Callable[[str], str]) -> Kind:
    return Kind(metavar, f"{form}, or a list of them", _STRINGS, parse, list, can_be_off=True, is_list=True)


COUNT = _cap("N", "a whole number such as 10", units.count)
TOKENS = _cap("N", "a count such as 80000, 500k or 2M", units.tokens)
DURATION = _cap("TIME", "a duration such as 90s, 20m or 1h30m", units.duration, units.spell_duration)
SIZE = _cap("SIZE", "a size such as 512M or 8G", units.size, units.spell_size)
MONEY = _cap("USD", "US dollars such as 5 or 0.50", units.money)
SHARE = _cap("PERCENT", 'a share such as "80%"', units.share, units.spell_share)
CPUS = replace(_cap("N", "a number of cores such as 2 or 0.5", units.number), least=0.01)
NUMBER = replace(_cap("N", "a number such as 48 or 0.95", units.number), positive=False)

WINDOW = replace(COUNT, can_be_off=False)
FIXED_SIZE = replace(SIZE, can_be_off=False)
DELAY = replace(DURATION, positive=False, can_be_off=False)
PRICE = replace(MONEY, positive=False, can_be_off=False)

SAMPLES = Kind("N", "a whole number such as 5, or auto", _NUMERIC, _samples, none_word="auto")
MEASURE = Kind("WHAT", "tests, coverage, problems, or a regular expression such as 'score: (\\d+)'", _STRING, _measure)
SWITCH = Kind("", "true or false", _BOOLEAN, _switch)
COMMAND = Kind("CMD", "a shell command in quotes", _STRING, _shell_text, can_be_off=True)
COMMAND_LINE = replace(COMMAND, form="a command in quotes", parse=_command_line)
REVIEWER = replace(COMMAND, form="a shell command in quotes, or auto")
COMMAND_OR_URL = replace(COMMAND, metavar="CMD|URL", form="a shell command or a URL in quotes")
TOPIC = Kind(
    "URL", "a URL such as https://ntfy.sh/TOPIC or https://:<TOKEN>@HOST/TOPIC", _STRING, _topic, can_be_off=True
)
FILE = Kind("FILE", "a file's path in quotes", _STRING, _path, can_be_off=True)

SENTENCES = _list("TEXT", "a sentence in quotes", _text)
MARKERS = _list("TEXT", "a line of text in quotes", lambda raw: _text(raw).strip())
PATTERNS = _list("PATTERN", "a command pattern in quotes", _text)
COMMAND_LINES = _list("CMD", "a command in quotes", _command_line)
PATHS = _list("PATH", "a path in quotes", _path)
MOUNTS = _list("MOUNT", 'a mount as docker spells it, such as "/tmp:rw,size=256m"', _mount)
