"""A caps file's text: reading it, with faults put in the user's terms, and writing TOML that reads back the same."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import tomli_w

from loopguard.errors import UsageError
from loopguard.settings.kinds import TOPIC
from loopguard.settings.model import KEYS, Key, Settings, price_key

MAX_FILE_SIZE = 256 * 1024
MAX_KEY_DEPTH = 16
COMMENT_COLUMN = 32
SMART_QUOTES = "“”„‘’«»"


def shown(value: object, most: int = 80) -> str:
    """A user's value made fit for a message: short, on one line, and with no control codes."""
    text = str(value)
    text = text if len(text) <= most else text[: most - 1] + "…"
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def read_text(path: Path, label: str) -> str:
    """A UTF-8 file of at most 256K, with or without a BOM and with any line ends."""
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_SIZE + 1)
    except OSError as fault:
        raise UsageError(f"cannot read {label}: {fault.strerror}. Check its path and permissions") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{label} is not UTF-8 text (UTF-16 or Latin-1, perhaps). Save it again as UTF-8")
    if len(text) > MAX_FILE_SIZE:
        raise UsageError(f"{label} is larger than {MAX_FILE_SIZE // 1024}K. Check that it is the right file")
    return text


def parse_toml(text: str, label: str) -> dict[str, Any]:
    # tomllib takes quadratic time over a key's dots.
    part = r"""[ \t]*+(?:[\w-]++|"(?>[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
    if re.search(rf"(?m)(?:^|[\[{{,])(?:{part}\.){{{MAX_KEY_DEPTH}}}", text):
        raise UsageError(f"{label} nests keys more than {MAX_KEY_DEPTH} deep. Check that it is the right file")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as fault:
        raise UsageError(_explain(str(fault), text, label)) from None
    except (RecursionError, ValueError):
        raise UsageError(f"{label} has a value too deep or too long to read. Check that it is the right file") from None


def entries(tables: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value with its path of tables. An empty table is a value."""
    for name, value in tables.items():
        if isinstance(value, dict) and value and len(path) < MAX_KEY_DEPTH:
            yield from entries(value, (*path, name))
        else:
            yield (*path, name), value


def _explain(fault: str, text: str, label: str) -> str:
    lines = text.rstrip("\n").split("\n")
    place = re.search(r"\(at line (\d+)", fault)
    number = min(int(place[1]), len(lines)) if place else len(lines)
    line = lines[number - 1].strip(" \t")
    return f"{label}, line {number}: {shown(line)}: {_cause(fault.rpartition(' (at ')[0], line[:400], label)}"


def _cause(fault: str, line: str, label: str) -> str:
    key, equals, value = (part.strip(" \t") for part in line.partition("="))
    if fault.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        return "it is given twice. Keep one"
    if any(quote in key + value[:2] + value[-2:] for quote in SMART_QUOTES):
        return 'it has typographic quotes. Use straight ones (")'
    if odd := next((char for char in line if not char.isprintable() and char != "\t"), None):
        return f"it holds the invisible character U+{ord(odd):04X}. Delete it, or type a plain space"
    if line.startswith(("```", "~~~")):
        return "this is a Markdown code fence. Delete it, and the one that closes it"
    if line.startswith((";", "//")):
        return "this is not a TOML comment. Start it with #"
    if re.match(r"[-* ]*\w[\w *]*:", line):
        return f"TOML needs key = value. For a file of `key: value` lines, run `loopguard init --from {label}`"
    if equals and not key.isascii() and key[0] not in "\"'":
        return f'a key with accents needs quotes. Write "{shown(key)}" = {shown(value)}'
    if "\\" in value and value.startswith('"'):
        return "a backslash is an escape inside double quotes. Put the value in 'single quotes'"
    bare = value.partition(" #")[0].strip()
    if equals and not bare:
        return "it has no value. Give it one, or delete the line"
    if equals and bare[0] not in "\"'[{":
        quote = "'" if '"' in bare or "\\" in bare else '"'
        cured = bare.lower() if bare.lower() in ("true", "false") else f"{quote}{bare}{quote}"
        return f"TOML needs quotes round all but plain numbers, true and false. Write {shown(key)} = {shown(cured)}"
    return f'this is not valid TOML ({shown(fault)}). Write key = "value", and a list as ["a", "b"]'


def assignment(key: Key, value: Any, comment: str = "", *, disabled: bool = False) -> str:
    """One `key = value` line, as it stands under the key's own table; a `disabled` one is commented out."""
    if key.kind is TOPIC and value is not None:
        return f"# {key.name} is set ({comment}), and is not shown: it is a secret"
    line = f"{'# ' * disabled}{key.name.rpartition('.')[2]} = {_literal(key.kind.write(value))}"
    return f"{line:<{COMMENT_COLUMN - 2}}  # {comment}" if comment else line


def effective_toml(settings: Settings, sources: Mapping[str, str]) -> str:
    """Every setting, each with its source in a comment."""

    def section(heading: str, values: list[tuple[Key, Any]]) -> str:
        lines = (assignment(key, value, sources.get(key.name, "default")) for key, value in values)
        return "\n".join((heading, *lines)) + "\n"

    sections = [
        section(heading, [(key, key.value_in(settings)) for key in keys])
        for heading, keys in groupby(KEYS.values(), _heading)
    ]
    sections += [
        section(f"[prices.{_literal(model)}]", [(price_key(model, field), usd) for field, usd in prices.items()])
        for model, prices in settings.prices.items()
    ]
    return "\n".join(sections)


def _heading(key: Key) -> str:
    return f"# {key.group}" if key.group else f"[{key.name.partition('.')[0]}]"


def _literal(value: Any) -> str:
    """A value as TOML on one line. tomli-w alone would give each item of a list a line."""
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").removesuffix("\n")
