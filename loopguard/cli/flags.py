"""Prepares a command for typer, with the settings as its options, made from their one definition."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from loopguard.cli.common import JobName, job_that_is_meant
from loopguard.errors import UsageError
from loopguard.settings import Key, Loaded, load
from loopguard.settings.kinds import SWITCH
from loopguard.settings.loading import job_folder
from loopguard.settings.model import TOP_LEVEL
from loopguard.settings.names import flag_of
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


def for_typer(command: Callable[..., None], args: Sequence[str] | None = None) -> Callable[..., None]:
    """A command as typer is to read it, from its signature. `args` are those after its name, if they are known.

    A `request` parameter becomes `--config`, `--set` and a flag for each top-level key. A `JobName` that is not typed
    becomes the job that is meant.
    """
    own = dict(signature(command).parameters)
    settings = list(_options()) if own.pop("request", None) else []
    has_a_job = "name" in own and own["name"].annotation is JobName
    if has_a_job:
        own["name"] = own["name"].replace(default=None)

    @wraps(command)
    def wrapper(**given: Any) -> None:
        if settings:
            flags = {option.name.removeprefix(_PREFIX): given.pop(option.name, None) for option in settings}
            config, sets = flags.pop("config"), flags.pop("set") or []
            typed = {name: value for name, value in flags.items() if value not in (None, [])}
            given["request"] = SettingsRequest(config, typed, sets, take_ask_via())
        if has_a_job and given.get("name") is None:
            given["name"] = job_that_is_meant()
        command(**given)

    parameters = [*own.values(), *settings]
    wrapper.__signature__ = Signature(parameters if args is None else _needed(parameters, args))  # type: ignore[attr-defined]
    return wrapper


def _needed(parameters: list[Parameter], args: Sequence[str]) -> list[Parameter]:
    """Those that `args` may fill, or all if typer must show its help or suggest a flag.

    typer is slow to prepare each parameter, and for any but a switch it loads pydantic, which doubles a short command.
    """
    typed = {word.partition("=")[0] for word in takewhile(lambda word: word != "--", args) if word.startswith("-")}
    flags = {parameter.name: _flags_of(parameter) for parameter in parameters}
    if typed.difference(*flags.values()):
        return parameters
    has_values = not typed.issuperset(args)

    def is_needed(parameter: Parameter) -> bool:
        if its_flags := flags[parameter.name]:
            return not typed.isdisjoint(its_flags)
        return has_values or parameter.default is Parameter.empty

    return list(filter(is_needed, parameters))


def _flags_of(parameter: Parameter) -> set[str]:
    """An argument has none."""
    declared = parameter.annotation.__metadata__[0]
    if not isinstance(declared, typer.models.OptionInfo):
        return set()
    names = [name for name in (declared.default, *(declared.param_decls or ())) if isinstance(name, str)]
    return set("/".join(names).split("/")) if names else {flag_of(parameter.name)}


def _options() -> Iterator[Parameter]:
    yield _option("config", str, metavar="FILE", help="Caps file to read in place of tetos.toml or loopguard.toml.")
    yield _option("set", list[str], metavar="KEY=VALUE", help="Set any key, tables too: gate.wait=1m.")
    for key in TOP_LEVEL:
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
