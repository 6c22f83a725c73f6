"""Settings as TOML that reads back the same."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import tomli_w

from loopguard.settings.kinds import TOPIC
from loopguard.settings.model import KEYS, Key, Settings, price_key

COMMENT_COLUMN = 32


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
