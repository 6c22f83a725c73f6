"""The command that installs a project's dependencies in a new checkout, from its manifests and lock files."""

import shlex
import tomllib
from pathlib import Path
from shutil import which
from typing import Any

from loopguard.project.files import read_start
from loopguard.project.package import Package

# Of each group, the first whose file is there. They install what the file says, and do not rewrite it.
_BY_FILE = (
    {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "bun.lock": "bun install --frozen-lockfile",
        "bun.lockb": "bun install --frozen-lockfile",
        "package-lock.json": "npm ci",
        "package.json": "npm install --no-package-lock",
    },
    {"Cargo.toml": "cargo fetch"},
    {"go.mod": "go mod download"},
)
# With another environment active, Poetry would install into that one, which is the user's.
_POETRY = "env -u VIRTUAL_ENV -u CONDA_PREFIX POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"


def setup_command(folder: Path) -> str | None:
    """None where there is nothing to install, or nothing shows how."""
    commands = [next((group[name] for name in group if (folder / name).exists()), "") for group in _BY_FILE]
    package = Package(read_start(folder / "package.json"))
    if not (package.dependencies or "workspaces" in package.fields or (folder / "pnpm-workspace.yaml").exists()):
        del commands[0]
    usable = [command for command in commands if command and which(command.split()[0])]
    return " && ".join(filter(None, [_python(folder), *usable])) or None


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
