"""The packages that a project's manifests ask for by name."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import Any

_REQUIREMENT = r"(?m)^[ \t]*(?:-e[ \t]+)?(\w[\w+]*://\S+|\w[\w.-]*)"


def is_manifest(path: str) -> bool:
    return _reader(path) is not None


def dependencies_in(path: str, content: bytes) -> set[str] | None:
    """None if the file cannot be read as what its name says."""
    reader = _reader(path)
    try:
        return set(reader(content.decode("utf-8-sig", "replace"))) if reader else None
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def _reader(path: str) -> Callable[[str], Iterator[str]] | None:
    name = "/".join(PurePosixPath("/", path).parts[-2:])
    return next((reader for pattern, reader in _READERS.items() if fnmatch(name, pattern)), None)


def _in_tables(value: Any, pattern: str) -> Iterator[Any]:
    """At any depth, what stands under a key that fits the pattern."""
    for key, part in value.items() if isinstance(value, dict) else ():
        yield from [part] if re.fullmatch(pattern, key) else _in_tables(part, pattern)


def _json(text: str) -> Iterator[str]:
    for key, table in json.loads(text).items():
        if re.fullmatch(r"(?:dev|peer|optional)Dependencies|dependencies|require(?:-dev)?", key):
            yield from table.keys()


def _cargo(text: str) -> Iterator[str]:
    for table in _in_tables(tomllib.loads(text), r"(?:dev-|build-)?dependencies"):
        yield from table.keys()


def _pyproject(text: str) -> Iterator[str]:
    """Poetry has tables by name. The standard has lists of requirements, and tables of such lists."""
    document = tomllib.loads(text)
    for found in _in_tables(document, r"(?:dev-)?dependencies|requires"):
        yield from _requirements("\n".join(map(str, found)))
    for groups in _in_tables(document, r"optional-dependencies|dependency-groups"):
        yield from _requirements("\n".join(str(line) for group in groups.values() for line in group))


def _requirements(text: str) -> Iterator[str]:
    for name in re.findall(_REQUIREMENT, text):
        yield name if "://" in name else re.sub(r"[-_.]+", "-", name).lower()


def _matches(pattern: str) -> Callable[[str], Iterator[str]]:
    return lambda text: iter(re.findall(pattern, text))


_READERS = {
    "*/package.json": _json,
    "*/composer.json": _json,
    "*/pyproject.toml": _pyproject,
    "*/Cargo.toml": _cargo,
    "*requirements*.txt": _requirements,
    "*/go.mod": _matches(r"(?m)^(?:require)?[ \t]+(\S+) v\S+[ \t\r]*(?://(?! indirect).*)?$"),
    "*/Gemfile": _matches(r"""(?m)^[ \t]*gem[ (]+["']([^"']+)"""),
}
