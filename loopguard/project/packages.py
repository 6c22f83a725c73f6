"""The packages that a project's manifests name, the scripts of its `package.json`, and how to install it."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from shutil import which
from typing import Any

from loopguard.project.files import read_start

_SCRIPT_RUNNERS = frozenset({"npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all"})
_REQUIREMENT = r"(?m)^[ \t]*(?:-e[ \t]+)?(\w[\w+]*://\S+|\w[\w.-]*)"
_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_FETCHES = {"Cargo.toml": "cargo fetch", "go.mod": "go mod download"}
# With another environment active, Poetry would install into that one, which is the user's.
_POETRY = "env -u VIRTUAL_ENV -u CONDA_PREFIX POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"


class Package:
    """The text of a `package.json`. One that is no JSON object is not `is_valid`, and has no fields."""

    def __init__(self, text: str) -> None:
        try:
            value = json.loads(text.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            value = None
        self.is_valid = isinstance(value, dict)
        self.fields: dict[str, Any] = value if self.is_valid else {}
        self.scripts = {
            name: script for name, script in _table(self.fields, "scripts").items() if isinstance(script, str)
        }

    @property
    def dependencies(self) -> set[str]:
        """The packages that it needs, also for development."""
        return _table(self.fields, "dependencies").keys() | _table(self.fields, "devDependencies").keys()

    @property
    def programs(self) -> set[str]:
        """The names that it may be run by: those in `bin`, and its own without the scope."""
        name = self.fields.get("name")
        return _table(self.fields, "bin").keys() | ({name.rpartition("/")[2]} if isinstance(name, str) else set())

    def with_hooks(self, name: str) -> list[str]:
        """The scripts that running one stands for, in order: `pretest`, `test`, `posttest`."""
        return [script for script in (f"pre{name}", name, f"post{name}") if script in self.scripts]

    def reached_from(self, names: Iterable[str]) -> dict[str, str]:
        """These scripts, their hooks, and the scripts that those may call in turn, by name."""
        reached: dict[str, str] = {}
        waiting = list(names)
        for name in waiting:  # the list grows as it is read
            for script in self.with_hooks(name):
                if script not in reached:
                    reached[script] = self.scripts[script]
                    waiting += possible_scripts(self.scripts[script])
        return reached


def possible_scripts(command: str) -> list[str]:
    """The words of a command that could name a script: all if it calls a package manager, and otherwise none."""
    words = re.findall(r"[\w@+./:-]+", command)
    return words if any(word.rpartition("/")[2] in _SCRIPT_RUNNERS for word in words) else []


def is_manifest(path: str) -> bool:
    return _reader(path) is not None


def dependencies_in(path: str, content: bytes) -> set[str] | None:
    """None if the file cannot be read as what its name says."""
    reader = _reader(path)
    try:
        return set(reader(content.decode("utf-8-sig", "replace"))) if reader else None
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def _reader(path: str) -> Callable[[str], Iterable[str]] | None:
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


_READERS: dict[str, Callable[[str], Iterable[str]]] = {
    "*/package.json": _json,
    "*/composer.json": _json,
    "*/pyproject.toml": _pyproject,
    "*/Cargo.toml": _cargo,
    "*requirements*.txt": _requirements,
    "*/go.mod": re.compile(r"(?m)^(?:require)?[ \t]+(\S+) v\S+[ \t\r]*(?://(?! indirect).*)?$").findall,
    "*/Gemfile": re.compile(r"""(?m)^[ \t]*gem[ (]+["']([^"']+)""").findall,
}


def setup_command(folder: Path) -> str | None:
    """None where there is nothing to install, or nothing shows how."""
    commands = [_node(folder), *(command for name, command in _FETCHES.items() if (folder / name).exists())]
    usable = [command for command in commands if command and which(command.split()[0])]
    return " && ".join(filter(None, [_python(folder), *usable])) or None


def node_manager(folder: Path) -> str:
    """The package manager whose lock file is there."""
    return next((name for lock, name in _NODE_LOCKS.items() if (folder / lock).exists()), "npm")


def _node(folder: Path) -> str | None:
    """It installs what the lock file says, and does not rewrite that."""
    package = Package(read_start(folder / "package.json"))
    if not (package.dependencies or "workspaces" in package.fields or (folder / "pnpm-workspace.yaml").exists()):
        return None
    if (manager := node_manager(folder)) != "npm":
        return f"{manager} install --frozen-lockfile"
    return "npm ci" if (folder / "package-lock.json").exists() else "npm install --no-package-lock"


def _python(folder: Path) -> str | None:
    try:
        pyproject = tomllib.loads(read_start(folder / "pyproject.toml"))
    except tomllib.TOMLDecodeError:
        pyproject = {}
    venvs = sorted(path.parent.name for path in folder.glob("*/pyvenv.cfg"))
    venv = ".venv" if ".venv" in venvs or not venvs else venvs[0]
    extras = _with_pytest(pyproject, "project", "optional-dependencies")
    groups = _with_pytest(pyproject, "dependency-groups")
    if venv == ".venv" and (folder / "uv.lock").exists() and which("uv"):
        flags = [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups if name != "dev")]
        members = ["--all-packages"] if _table(pyproject, "tool", "uv", "workspace") else []
        return shlex.join(["uv", "sync", *members, *flags])
    if venv == ".venv" and (folder / "poetry.lock").exists() and which("poetry"):
        names = [*groups, *_with_pytest(pyproject, "tool", "poetry", "group")]
        flags = [*(f"--extras={name}" for name in extras), *(f"--with={name}" for name in names)]
        return f"{_POETRY} {shlex.join(flags)}".strip()
    if not venvs:
        return None
    files = sorted([*folder.glob("*requirements*.txt"), *folder.glob("requirements/*.txt")])
    for_tests = [path for path in files if path.name == "requirements.txt" or "pytest" in read_start(path)]
    wanted = [word for path in for_tests for word in ("-r", str(path.relative_to(folder)))]
    if "build-system" in pyproject or "project" in pyproject or (folder / "setup.py").exists():
        wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
    wanted += [each for group in groups.values() for each in group if isinstance(each, str)]
    if (folder / venv / "bin/pytest").exists():
        wanted.append("pytest")
    venv = shlex.quote(venv)
    make = f'"$LOOPGUARD_CHECKOUT"/{venv}/bin/python -m venv {venv}'
    return f"{make} && {venv}/bin/python -m pip install -q {shlex.join(wanted)}" if wanted else make


def _with_pytest(pyproject: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The first extra or group of a table that holds pytest. Two may conflict."""
    found = [(name, members) for name, members in _table(pyproject, *keys).items() if "pytest" in str(members)]
    return dict(found[:1])


def _table(table: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}
