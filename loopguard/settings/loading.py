"""Laying flags over the caps file over the defaults, and checking that the settings fit together."""

import glob
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os.path import normpath
from pathlib import Path
from typing import Any, NamedTuple

from loopguard.errors import UsageError
from loopguard.paths import up_to_the_repository
from loopguard.settings import kinds, names, topic
from loopguard.settings.files import effective_toml, entries, parse_toml, read_text, shown
from loopguard.settings.model import DEFAULTS, HOUR, KEYS, TABLES, Key, Settings, build
from loopguard.settings.units import Unreadable

FILE_NAMES = ("tetos.toml", "loopguard.toml")
NOTES_NAME = "tetos.md"
FLAG = "flag"
_REMOTE_REPLY_WAIT = 8 * HOUR
# Pairs of an inner and an outer cap. An inner cap that is larger than its outer one never acts.
_NESTED_CAPS = (("idle", "timeout"), ("timeout", "total_time"), ("cycle_cost", "cost"), ("cycle_tokens", "tokens"))


class Loaded(NamedTuple):
    """Settings, and where they came from: `sources` maps a dotted key to a file's name or "flag".

    `candidates` are the paths at which a caps file would be read at the next start.
    """

    settings: Settings
    sources: dict[str, str]
    file: Path | None
    candidates: tuple[Path, ...]
    warnings: tuple[str, ...]

    def is_set(self, key: str) -> bool:
        """Whether the user gave this dotted key, even if as its default."""
        return key in self.sources

    def for_an_absent_user(self) -> "Loaded":
        """The same settings for a person who is at no terminal: `gate.wait` defaults to hours, not minutes."""
        if self.is_set("gate.wait"):
            return self
        gate = self.settings.gate._replace(wait=_REMOTE_REPLY_WAIT)
        return self._replace(settings=self.settings._replace(gate=gate))

    def to_toml(self) -> str:
        """A caps file that loads back to equal settings, with each value's source in a comment."""
        return effective_toml(self.settings, self.sources)


class _Given(NamedTuple):
    """One value as the user gave it. `written` quotes it, with its place, for messages."""

    path: tuple[str, ...]
    raw: Any
    written: str


def job_folder(typed_in: Path) -> Path:
    """The nearest folder in the repository that has a caps file. With none, the one where the command was typed."""
    return next((folder for folder in up_to_the_repository(typed_in) if _caps_files_in(folder)), typed_in)


def load(
    folder: Path,
    config: Path | None,
    flags: Mapping[str, Any],
    sets: Sequence[str],
    ask_via: str = "",
    subfolder: str = "",
) -> Loaded:
    """Read the caps file of `folder` (or `config`), then `flags` by key and `--set` texts. None is a flag not given.

    `ask_via` is the value of its variable, which ranks between the file and the flags. The flags were typed in
    `subfolder`, and the result's paths and checks all belong to `folder`.
    """
    folder = folder.absolute()
    present = [folder / os.path.expanduser(config)] if config else _caps_files_in(folder)
    file = present[0] if present else None
    searched = [each for each in up_to_the_repository(folder / subfolder) if not file or each.is_relative_to(folder)]
    candidates = tuple(present if config else (each / name for each in searched for name in FILE_NAMES))
    warnings = [f"{path.name} is not read, because {present[0].name} comes first" for path in present[1:]]

    from_file: dict[str, Any] = {}
    label = shown(config, 200) if config else os.path.relpath(file, folder / subfolder) if file else ""
    if file is None or subfolder:
        warnings += _unread_files(folder / subfolder)
    if file and not (config or file.is_file()):
        raise UsageError(f"{label} is not a regular file. Replace it with one, or remove it")
    if file:
        from_file = read_values(read_text(file, label), label)

    from_flags = _checked([*_flags_given(flags), *_sets_given(sets)])
    if subfolder:
        from_flags = {name: _seen_from_above(name, value, subfolder) for name, value in from_flags.items()}
    from_variable = _checked([_Given(("ask_via",), ask_via, topic.VARIABLE)] if ask_via.strip() else [])
    sources = dict.fromkeys(from_file, label) | dict.fromkeys(from_variable, topic.VARIABLE)
    sources |= dict.fromkeys(from_flags, FLAG)
    settings = reconciled(build(from_file | from_variable | from_flags), sources)
    loaded = Loaded(settings, sources, file, candidates, (*warnings, *_warnings(settings, sources)))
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


def _caps_files_in(folder: Path) -> list[Path]:
    return [folder / name for name in FILE_NAMES if os.path.lexists(folder / name)]


def _seen_from_above(name: str, value: Any, subfolder: str) -> Any:
    """A flag's value, written so that in the job's folder it means what it meant in `subfolder`."""
    kind = KEYS[name].kind if name in KEYS else None
    if not value or value == "-":
        return value
    if kind is kinds.FILE:
        return normpath(os.path.join(subfolder, value))
    if kind is kinds.PATHS:
        # A glob with no slash matches at any depth.
        deep = (f"**/{path}" if glob.has_magic(path) and "/" not in path else path for path in value)
        return tuple(normpath(os.path.join(glob.escape(subfolder), path)) for path in deep)
    if kind is kinds.COMMAND:
        return f"cd {shlex.quote(subfolder)} && {value}"
    return value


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
        if isinstance(raw, list) and len(raw) == 1:
            raw = raw[0]  # as text, `--protect off` can empty the file's list
        if raw not in (None, []):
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


def _quoted(raw: Any) -> str:
    if isinstance(raw, str):
        return f'"{shown(raw)}"'
    try:
        return str(raw).lower() if isinstance(raw, bool) else shown(raw)
    except ValueError:  # Python refuses to spell an integer of thousands of digits
        return "…"


def _unread_files(folder: Path) -> list[str]:
    """Where there is no caps file, warn of each file that the user may believe to be one."""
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


def reconciled(settings: Settings, sources: Mapping[str, str]) -> Settings:
    """Refuse contradictions, and let a default give way to what the user set."""
    if settings.target is not None and settings.progress is None and settings.done is None:
        raise UsageError(
            f"{_cited('target', settings, sources)} has no measure to be compared with. "
            "Set progress to a command that prints one, or remove target"
        )
    if settings.on_regress == "revert" and not settings.checkpoint:
        raise UsageError(f"{_cited('on_regress', settings, sources)} needs checkpoints. Turn `checkpoint` on")
    if "daily_cost" not in sources:
        settings = settings._replace(daily_cost=_default_daily_cost(settings.cost))
    if settings.keep_passing and settings.done is None and settings.progress is None:
        if sources.get("done") == "flag":  # `--done off` over a caps file
            settings = settings._replace(keep_passing=())
        else:
            raise UsageError("keep_passing has no check to run. Set done to the command that runs those tests")
    if both := set(map(normpath, settings.protect)).intersection(map(normpath, settings.keep_passing)):
        raise UsageError(
            f"{min(both)!r} is in `protect`, which forbids edits, and in `keep_passing`, which allows them. "
            "Take it out of one, as with --protect off"
        )
    repeat = settings.repeat
    if repeat.limit is None or repeat.limit <= repeat.window:
        return settings
    if "repeat.window" in sources:
        raise UsageError(
            f"{_cited('repeat.limit', settings, sources)} can never be reached within "
            f"{_cited('repeat.window', settings, sources)}. Widen the window, or lower the limit"
        )
    return settings._replace(repeat=repeat._replace(window=repeat.limit))


def _warnings(settings: Settings, sources: Mapping[str, str]) -> Iterator[str]:
    """Warnings about settings that have no effect."""
    for inner, outer in _NESTED_CAPS:
        small, large = getattr(settings, inner), getattr(settings, outer)
        # A short run under the default cycle time is ordinary, so only a cap that the user set gets a warning.
        if inner in sources and small is not None and large is not None and small > large:
            yield f"{_cited(inner, settings, sources)} is over {_cited(outer, settings, sources)}, which acts first"
    if settings.progress is None and settings.done is None:
        for name in ("measure", "samples", "on_regress"):
            if getattr(settings, name) != getattr(DEFAULTS, name):
                yield f"{name} has no effect without progress or done"
    if settings.writable and not settings.read_only:
        yield "writable has no effect without read_only"
    if settings.gate.ask and not settings.gate.enabled:
        yield "gate.ask has no effect while gate.enabled is false"


def _default_daily_cost(cost: float | None) -> float | None:
    return None if cost is None else max(DEFAULTS.daily_cost or 0, 2 * cost)


def _cited(name: str, settings: Settings, sources: Mapping[str, str]) -> str:
    key = KEYS[name]
    return f"{name} = {key.kind.write(key.value_in(settings))} ({sources.get(name, 'default')})"
