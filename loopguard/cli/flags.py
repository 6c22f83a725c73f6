"""The settings as options of a command, made from their one definition."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

from loopguard.cli.help import GroupedOption
from loopguard.errors import UsageError
from loopguard.settings import Key, Loaded, load
from loopguard.settings.kinds import SWITCH
from loopguard.settings.model import TOP_LEVEL
from loopguard.settings.names import flag_of
from loopguard.settings.topic import VARIABLE

_PREFIX = "setting_"  # keeps these parameters apart from the command's own

Function = Callable[..., Any]


class SettingsRequest(NamedTuple):
    """The settings flags as typed, and the value of `ask_via`'s variable, not yet read or checked."""

    config: str | None
    flags: Mapping[str, Any]
    sets: Sequence[str]
    ask_via: str

    def load(self, folder: Path) -> Loaded:
        """The effective settings for a job in `folder`."""
        if self.config == "":
            raise UsageError("--config is empty. Give it a caps file's path, or leave it out")
        return load(folder, Path(self.config) if self.config else None, self.flags, self.sets, self.ask_via)


def take_ask_via() -> str:
    """Take `ask_via` out of the environment, so that nothing that loopguard starts inherits it."""
    return os.environ.pop(VARIABLE, "")


def with_settings_flags(command: Function) -> Function:
    """Give a command `--config`, `--set` and a flag for each top-level key; they reach it as `request`."""

    @wraps(command)
    def wrapper(**given: Any) -> Any:
        flags = {name.removeprefix(_PREFIX): given.pop(name) for name in list(given) if name.startswith(_PREFIX)}
        config, sets = flags.pop("config"), flags.pop("set")
        typed = {name: list(value) if isinstance(value, tuple) else value for name, value in flags.items()}
        typed = {name: value for name, value in typed.items() if value not in (None, [])}
        return command(**given, request=SettingsRequest(config, typed, sets, take_ask_via()))

    for add_option in reversed(list(_options())):
        add_option(wrapper)
    return wrapper


def _options() -> Iterator[Callable[[Function], Function]]:
    yield _option("config", metavar="FILE", help="Caps file to read in place of tetos.toml or loopguard.toml.")
    yield _option("set", multiple=True, metavar="KEY=VALUE", help="Set any key, tables too: gate.wait=1m.")
    for key in TOP_LEVEL:
        form: dict[str, Any] = {"is_switch": key.kind is SWITCH, "multiple": key.kind.is_list}
        yield _option(key.name, **form, metavar=key.kind.metavar, help=_help(key), heading=key.group)
        for alias in key.aliases:
            yield _option(alias, **form, hidden=True)


def _option(name: str, *, is_switch: bool = False, **details: Any) -> Callable[[Function], Function]:
    flag = f"{flag_of(name)}/{flag_of('no_' + name)}" if is_switch else flag_of(name)
    return click.option(flag, _PREFIX + name, cls=GroupedOption, default=None, **details)


def _help(key: Key) -> str:
    also = f" Also {flag_of(key.aliases[0])}." if key.aliases else ""
    repeats = " May be repeated." if key.kind.is_list else f" Default: {key.shown_default}."
    return key.help + repeats + also
