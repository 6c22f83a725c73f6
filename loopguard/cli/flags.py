"""The settings as options of a command, made from their one definition."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import typer

from loopguard.errors import UsageError
from loopguard.settings import Key, Loaded, load
from loopguard.settings.kinds import SWITCH
from loopguard.settings.model import TOP_LEVEL
from loopguard.settings.names import flag_of

_PREFIX = "setting_"  # keeps these parameters apart from the command's own


class SettingsRequest(NamedTuple):
    """The settings flags as typed, not yet read or checked."""

    config: str | None
    flags: Mapping[str, Any]
    sets: Sequence[str]

    def load(self, folder: Path) -> Loaded:
        """The effective settings for a job in `folder`."""
        if self.config == "":
            raise UsageError("--config is empty. Give it a caps file's path, or leave it out")
        return load(folder, Path(self.config) if self.config else None, self.flags, self.sets)


def with_settings_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a typer command `--config`, `--set` and a flag for each top-level key; they reach it as `request`."""

    def wrapper(**given: Any) -> Any:
        flags = {name.removeprefix(_PREFIX): given.pop(name) for name in list(given) if name.startswith(_PREFIX)}
        config, sets = flags.pop("config"), flags.pop("set")
        typed = {name: value for name, value in flags.items() if value is not None}
        return command(**given, request=SettingsRequest(config, typed, sets or ()))

    hints = get_type_hints(command, include_extras=True)
    own = [
        parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hints.get(name, parameter.annotation))
        for name, parameter in inspect.signature(command).parameters.items()
        if name != "request"
    ]
    # Typer reads the signature, and takes a type from it where `__annotations__` has none: that spares it
    # resolving fifty hints twice at each start.
    vars(wrapper)["__signature__"] = inspect.Signature([*own, *_options()])
    wrapper.__annotations__ = {}
    wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
    return wrapper


def _options() -> Iterator[inspect.Parameter]:
    about = "Caps file to read in place of tetos.toml or loopguard.toml."
    yield _option("config", str, metavar="FILE", help=about, is_eager=True, callback=_keep_raw)
    yield _option("set", list[str], metavar="KEY=VALUE", help="Set any key, tables too: gate.wait=1m.")
    for key in TOP_LEVEL:
        kind: Any = bool if key.kind is SWITCH else list[str] if key.kind.is_list else str
        yield _option(key.name, kind, metavar=key.kind.metavar, help=_help(key), rich_help_panel=key.group)
        for alias in key.aliases:
            yield _option(alias, kind, hidden=True)


def _keep_raw(context: typer.Context, value: str | None) -> str | None:
    """Hand the other settings flags over as typed; `--config` is eager, so this runs before any of them is read.

    Typer would build a pydantic validator for each, given or not, which is most of what these flags cost at a start.
    """
    for option in context.command.params:
        if option.name.startswith(_PREFIX):
            vars(option)["process_value"] = lambda _context, raw: raw
    return value


def _option(name: str, kind: Any, **looks: Any) -> inspect.Parameter:
    flag = f"{flag_of(name)}/{flag_of('no_' + name)}" if kind is bool else flag_of(name)
    option = typer.Option(None, flag, show_default=False, **looks)
    return inspect.Parameter(_PREFIX + name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)


def _help(key: Key) -> str:
    also = f" Also {flag_of(key.aliases[0])}." if key.aliases else ""
    repeats = " May be repeated." if key.kind.is_list else f" Default: {key.shown_default}."
    return key.help + repeats + also
