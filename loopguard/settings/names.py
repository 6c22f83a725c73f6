"""From a key as someone wrote it to the setting that it names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from loopguard.settings.kinds import SWITCH
from loopguard.settings.model import KEYS, PRICE_FIELDS, TABLES, TOP_LEVEL, Key, price_key
from loopguard.settings.units import Unreadable

FLAGS_ONLY = ("config", "set", "name", "json", "quiet", "fresh", "once", "detach", "task")


def fold(name: str) -> str:
    """A name without its letter case and accents, its words joined by underscores."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    bare = "".join(letter for letter in letters if unicodedata.category(letter) not in ("Mn", "Cf"))
    return "_".join(bare.replace("-", " ").split())


_BY_FOLDED_NAME = {fold(name): key for key in KEYS.values() for name in (key.name, *key.aliases)}


def flag_of(name: str) -> str:
    """`total_time` as `--total-time`."""
    return "--" + name.replace("_", "-")


def flag_names() -> frozenset[str]:
    """Every long flag of `loopguard run`, aliases too."""
    names = [name for key in TOP_LEVEL for name in (key.name, *key.aliases)]
    negations = [f"no_{key.name}" for key in TOP_LEVEL if key.kind is SWITCH]
    return frozenset(map(flag_of, (*names, *negations, *FLAGS_ONLY)))


def lookup(name: str) -> Key | None:
    """The setting with this dotted name or alias, however it is cased and accented."""
    return _BY_FOLDED_NAME.get(fold(name))


def resolve(path: Sequence[str]) -> Key:
    """The setting at a path of tables, or `Unreadable` with the likeliest cure."""
    if fold(path[0]) == "prices":
        return _price(path[1:])
    key = lookup(".".join(path))
    if key is None:
        raise Unreadable(_advice([fold(part) for part in path]))
    return key


def _price(path: Sequence[str]) -> Key:
    if path and (key := lookup(path[-1])):
        raise Unreadable(_misplaced(key))
    if len(path) > 2:
        raise Unreadable(f'a model\'s name with a dot needs quotes. Write [prices."{".".join(path[:-1])[:80]}"]')
    if len(path) < 2 or not path[0].strip() or not path[0].isprintable():
        raise Unreadable(f'prices belong to a model. Write [prices."MODEL"], and under it {", ".join(PRICE_FIELDS)}')
    if fold(path[1]) not in PRICE_FIELDS:
        raise Unreadable(f"there is no such price. The prices are {', '.join(PRICE_FIELDS)}")
    return price_key(path[0], fold(path[1]))


def _advice(path: list[str]) -> str:
    name, last = ".".join(path), path[-1]
    if name in FLAGS_ONLY:
        return f"this is a flag, not a setting. Pass {flag_of(name)} on the command line"
    if name in TABLES:
        return f"[{name}] is a table. Set one of its keys: {', '.join(_keys_under(name))}"
    if key := lookup(last):
        return _misplaced(key)
    if in_tables := [other for other in KEYS if other.endswith(f".{last}")]:
        return f"there is no such setting. Did you mean {' or '.join(_nearest(name, in_tables) or in_tables)}?"
    known = _BY_FOLDED_NAME
    # A name such as `max_turns` or `memory_limit` contains the key that was meant.
    contained = [word for word in re.split("[._]", last) if word in known]
    if near := _nearest(name, known, 0.8) or contained or _nearest(last, known, 0.8) or _nearest(name, known):
        return f"there is no such setting. Did you mean {near[0]}?"
    if path[0] in TABLES:
        return f"there is no such setting. The keys of [{path[0]}] are {', '.join(_keys_under(path[0]))}"
    return "there is no such setting. `loopguard run --help` lists them"


def _misplaced(key: Key) -> str:
    return f"{key.name} belongs to no table. Write it on its own, above the first [table] line"


def _keys_under(table: str) -> list[str]:
    return [name for name in KEYS if name.startswith(f"{table}.")]


def _nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> list[str]:
    return get_close_matches(name[:80], list(known), n=1, cutoff=cutoff)
