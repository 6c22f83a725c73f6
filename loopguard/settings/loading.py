"""Laying flags over the caps file over the defaults."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from loopguard.errors import UsageError
from loopguard.settings import coherence, names, topic
from loopguard.settings.files import entries, parse_toml, read_text, shown
from loopguard.settings.model import HOUR, TABLES, Key, Settings, build
from loopguard.settings.units import Unreadable

FILE_NAMES = ("tetos.toml", "loopguard.toml")
NOTES_NAME = "tetos.md"
FLAG = "flag"
_WAIT_FOR_THE_ABSENT = 8 * HOUR


class Loaded(NamedTuple):
    """Settings, and where they came from: `sources` maps a dotted key to a file's name or "flag"."""

    settings: Settings
    sources: dict[str, str]
    file: Path | None
    candidates: tuple[Path, ...]
    warnings: tuple[str, ...]

    def is_set(self, key: str) -> bool:
        """Whether the user gave this dotted key, even if as its default."""
        return key in self.sources

    def for_an_absent_user(self) -> "Loaded":
        """The same settings, with the default time to reply of a person who is at no terminal."""
        if self.is_set("gate.wait"):
            return self
        gate = self.settings.gate._replace(wait=_WAIT_FOR_THE_ABSENT)
        return self._replace(settings=self.settings._replace(gate=gate))

    def to_toml(self) -> str:
        """A caps file that loads back to equal settings, with each value's source in a comment."""
        from loopguard.settings.writing import effective_toml

        return effective_toml(self.settings, self.sources)


class _Given(NamedTuple):
    """One value as the user gave it. `written` quotes it, with its place, for messages."""

    path: tuple[str, ...]
    raw: Any
    written: str


def load(folder: Path, config: Path | None, flags: Mapping[str, Any], sets: Sequence[str], ask_via: str = "") -> Loaded:
    """Read the caps file of `folder` (or `config`), then `flags` by key and `--set` texts. None is a flag not given.

    `ask_via` is the value of its variable, which ranks between the file and the flags.
    """
    folder = folder.absolute()
    candidates = (folder / os.path.expanduser(config),) if config else tuple(folder / name for name in FILE_NAMES)
    present = candidates if config else [path for path in candidates if os.path.lexists(path)]
    file = present[0] if present else None
    warnings = [f"{path.name} is not read, because {present[0].name} comes first" for path in present[1:]]

    from_file: dict[str, Any] = {}
    label = shown(config, 200) if config else file.name if file else ""
    if file is None:
        warnings += _unread_files(folder)
    elif config or file.is_file():
        from_file = read_values(read_text(file, label), label)
    else:
        raise UsageError(f"{label} is not a regular file. Replace it with one, or remove it")

    from_flags = _checked([*_flags_given(flags), *_sets_given(sets)])
    from_variable = _checked([_Given(("ask_via",), ask_via, topic.VARIABLE)] if ask_via.strip() else [])
    sources = dict.fromkeys(from_file, label) | dict.fromkeys(from_variable, topic.VARIABLE)
    sources |= dict.fromkeys(from_flags, FLAG)
    settings = coherence.settle(build(from_file | from_variable | from_flags), sources)
    loaded = Loaded(settings, sources, file, candidates, (*warnings, *coherence.doubts(settings, sources)))
    return loaded.for_an_absent_user() if settings.ask_via else loaded


def read_values(text: str, label: str) -> dict[str, Any]:
    """The checked values of a caps file's text, by dotted name."""
    return _checked(
        _Given(path, raw, f"{label}: {shown('.'.join(path))} = {_quoted(raw)}")
        for path, raw in entries(parse_toml(text, label))
        if not (raw == {} and len(path) == 1 and names.fold(path[0]) in (*TABLES, "prices"))
    )


def notes_in(folder: Path) -> str | None:
    """The name of the folder's `tetos.md`, in whatever letter case it has."""
    return next((name for name in _names_in(folder) if name.lower() == NOTES_NAME), None)


def _checked(given: Iterable[_Given]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    first: dict[str, _Given] = {}
    for item in given:
        try:
            key = names.resolve(item.path)
            values[key.name] = key.kind.read(item.raw)
        except Unreadable as fault:
            raise UsageError(f"{item.written}: {fault}") from None
        if first.setdefault(key.name, item) is not item:
            raise UsageError(f"{key.name} is given twice ({first[key.name].written}, and {item.written}). Keep one")
    return values


def _flags_given(flags: Mapping[str, Any]) -> Iterator[_Given]:
    for name, raw in flags.items():
        if isinstance(raw, list | tuple):
            raw = _one_or_all(list(raw)) if raw else None
        if raw is not None:
            yield _Given((name,), raw, f"{names.flag_of(name)} {_quoted(raw)}")


def _sets_given(sets: Sequence[str]) -> Iterator[_Given]:
    """Like flags, a repeated `--set` adds to a list and replaces anything else."""
    texts: dict[tuple[str, ...], list[str]] = {}
    for text in sets:
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise UsageError(f"--set {_quoted(text)}: it needs a key and a value. Write it as --set gate.wait=1m")
        texts.setdefault(_set_path(name.strip()), []).append(value.strip())
    for path, values in texts.items():
        name = ".".join(path)
        key = names.lookup(name)
        raws = [_set_value(value, key) for value in values]
        if key and key.kind.is_list and len(raws) > 1:
            raws = [[item for raw in raws for item in (raw if isinstance(raw, list) else [raw])]]
        yield _Given(path, raws[-1], f"--set {shown(name)}={shown(values[-1])}")


def _set_path(name: str) -> tuple[str, ...]:
    table, _, rest = name.partition(".")
    if names.fold(table) == "prices" and "." in rest:
        model, _, field = rest.rpartition(".")
        return table, model.strip("\"'"), field
    return tuple(name.split("."))


def _set_value(text: str, key: Key | None) -> Any:
    """Plain text, unless the whole of it is a TOML string or, for a list, a TOML array."""
    if text.startswith(('"', "'")) or (key and key.kind.is_list and text.startswith("[")):
        try:
            return parse_toml(f"value = {text}", "--set")["value"]
        except UsageError:
            return text
    return text


def _one_or_all(items: list[Any]) -> Any:
    # A lone value stays text, so that `--protect off` can empty the file's list.
    return items[0] if len(items) == 1 else items


def _quoted(raw: Any) -> str:
    if isinstance(raw, str):
        return f'"{shown(raw)}"'
    try:
        return str(raw).lower() if isinstance(raw, bool) else shown(raw)
    except ValueError:  # Python refuses to spell an integer of thousands of digits
        return "…"


def _unread_files(folder: Path) -> list[str]:
    """With no caps file, speak of any file that its owner may take for one."""
    if notes := notes_in(folder):
        raise UsageError(
            f"{notes} is not read as it is, so its caps would not hold. "
            f"Import it with `loopguard init --from {notes}`, or pass --config {os.devnull} to go without it"
        )
    return [
        f"{name} is not read. Rename it to {FILE_NAMES[0]}, or pass it with --config"
        for name in _names_in(folder)
        if name.lower().removesuffix(".txt").removeprefix(".") in FILE_NAMES
    ]


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
