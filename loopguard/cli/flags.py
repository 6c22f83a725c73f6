"""The settings as options of a command, made from their one definition."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from loopguard.errors import UsageError
from loopguard.settings import Key, Loaded, load
from loopguard.settings.kinds import SWITCH
from loopguard.settings.loading import job_folder
from loopguard.settings.model import TOP_LEVEL
from loopguard.settings.names import flag_names, flag_of
from loopguard.settings.topic import VARIABLE
from loopguard.store.places import working_folder

_PREFIX = "setting_"  # keeps these parameters apart from the command's own


class SettingsRequest(NamedTuple):
    """The settings flags as typed, and the value of `ask_via`'s variable, not yet read or checked."""

    config: str | None
    flags: Mapping[str, Any]
    sets: Sequence[str]
    ask_via: str

    def place(self) -> tuple[Path, str]:
        """The job's folder, and the subfolder of it in which the command was typed."""
        here = working_folder()
        folder = here if self.config else job_folder(here)
        return folder, "" if folder == here else str(here.relative_to(folder))

    def load(self, folder: Path, subfolder: str) -> Loaded:
        if self.config == "":
            raise UsageError("--config is empty. Give it a caps file's path, or leave it out")
        config = Path(self.config) if self.config else None
        return load(folder, config, self.flags, self.sets, self.ask_via, subfolder)


def take_ask_via() -> str:
    """Take `ask_via` out of the environment, so that nothing that loopguard starts inherits it."""
    return os.environ.pop(VARIABLE, "")


def with_settings_flags(command: Callable[..., None], args: Sequence[str] | None = None) -> Callable[..., None]:
    """Give a command `--config`, `--set` and a flag for each top-level key, in the place of its `request` parameter.

    typer reads a command's options from its signature, so that is where they are added. It is slow to prepare each,
    so given the `args` it gets only the keys among those, unless it must show its help or suggest a flag.
    """
    typed_flags = [word.partition("=")[0] for word in args or () if word.startswith("-")]
    needs_all = args is None or not flag_names().issuperset(takewhile(lambda flag: flag != "--", typed_flags))
    options = list(_options(flag_names() if needs_all else typed_flags))

    @wraps(command)
    def wrapper(**given: Any) -> None:
        flags = {option.name.removeprefix(_PREFIX): given.pop(option.name) for option in options}
        config, sets = flags.pop("config"), flags.pop("set") or []
        typed = {name: value for name, value in flags.items() if value not in (None, [])}
        command(**given, request=SettingsRequest(config, typed, sets, take_ask_via()))

    own = [parameter for parameter in signature(command).parameters.values() if parameter.name != "request"]
    wrapper.__signature__ = Signature([*own, *options])  # type: ignore[attr-defined]
    return wrapper


def _options(flags: Collection[str]) -> Iterator[Parameter]:
    yield _option("config", str, metavar="FILE", help="Caps file to read in place of tetos.toml or loopguard.toml.")
    yield _option("set", list[str], metavar="KEY=VALUE", help="Set any key, tables too: gate.wait=1m.")
    for key in TOP_LEVEL:
        if not any(flag_of(name) in flags for name in (key.name, f"no_{key.name}", *key.aliases)):
            continue
        # A value stays text here, so that the settings read it and word its errors as they do for a file.
        value_type = bool if key.kind is SWITCH else list[str] if key.kind.is_list else str
        yield _option(key.name, value_type, metavar=key.kind.metavar, help=_help(key), rich_help_panel=key.group)
        for alias in key.aliases:
            yield _option(alias, value_type, hidden=True)


def _option(name: str, value_type: Any, **details: Any) -> Parameter:
    """An option that is None unless it is given, so that a switch which is left out keeps the file's value."""
    flag = f"{flag_of(name)}/{flag_of('no_' + name)}" if value_type is bool else flag_of(name)
    annotation = Annotated[value_type | None, typer.Option(flag, **details)]
    return Parameter(_PREFIX + name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _help(key: Key) -> str:
    also = f" Also {flag_of(key.aliases[0])}." if key.aliases else ""
    repeats = " May be repeated." if key.kind.is_list else f" Default: {key.shown_default}."
    return key.help + repeats + also
