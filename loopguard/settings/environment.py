"""The variables that a project's programs may see: those of its `.env` files, and loopguard's own."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from io import StringIO
from itertools import pairwise
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from loopguard.core.secrets import is_secret_file, secrets_in
from loopguard.paths import up_to_the_repository, upward

_LARGEST = 1 << 20  # characters read of one file
_MOST_WORDS = 32  # of one argument, which may be a shell's command line or a long prompt


def read_dotenv(path: Path) -> dict[str, str]:
    """The variables of a `.env` file, as written. It is empty for a file that is missing, unreadable or a pipe."""
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return _parse(path, (status.st_ctime_ns, status.st_size))
    return {}


def dotenv_files(folder: Path) -> Iterator[Path]:
    """The `.env`, `.env.local` and the like of a folder, and of those above it in the same repository."""
    for above in up_to_the_repository(folder):
        with suppress(OSError):
            names = [name for name in os.listdir(above) if name.startswith(".env") or name.endswith(".env")]
            yield from (above / name for name in sorted(names) if is_secret_file(name))


def dotenv_files_of(command: list[str], folder: Path) -> list[Path]:
    """Those that a command may load: the project's, any above it or above a script that it names, and the user's."""
    words = [word for argument in command for word in argument.split()[:_MOST_WORDS]]
    modules = [word.replace(".", "/") for flag, word in pairwise(words) if flag == "-m"]
    scripts = [Path(os.path.abspath(folder / name)) for name in (*words, *modules) if "/" in name and ":" not in name]
    above = [path for start in (folder, *scripts) for path in upward(start, ".env")]
    paths = dict.fromkeys([*dotenv_files(folder), *above, Path(os.path.expanduser("~/.env"))])
    return [path for path in paths if os.path.isfile(path)]


def loaded_dotenv(path: Path) -> dict[str, str]:
    """A file's variables with each `${NAME}` filled in, as `load_dotenv()` does it."""
    values: dict[str, str] = {}
    for name, value in read_dotenv(path).items():
        values[name] = "".join(atom.resolve({**values, **os.environ}) for atom in parse_variables(value))
    return values


def dotenv_secrets(folder: Path) -> dict[str, str]:
    """The secret values in a project's `.env` files, each with its variable's name."""
    return secrets_in_files(dotenv_files(folder))


def secrets_in_files(paths: Iterable[Path]) -> dict[str, str]:
    """The secret values in these `.env` files, each with its variable's name."""
    return secrets_in(variable for path in paths for variable in read_dotenv(path).items())


def secrets_around(folder: Path) -> dict[str, str]:
    """A project's secrets, with those of this process's environment."""
    return dotenv_secrets(folder) | secrets_in(os.environ.items())


@lru_cache(maxsize=64)
def _parse(path: Path, version: object) -> dict[str, str]:
    """`version` changes with the file, so that the cache gives no stale variables."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        bindings = parse_stream(StringIO(file.read(_LARGEST)))  # `dotenv_values` would log each bad line
    return {binding.key: binding.value for binding in bindings if binding.key and binding.value is not None}
