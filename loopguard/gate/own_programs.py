"""Tells the project's own programs, which the agent runs in order to test them, from installed ones."""

import os
import posixpath
import re

from loopguard.gate.disk import Disk
from loopguard.shell.model import Command

_INSTALLED = re.compile(r"/(?:node_modules|\.?venv|vendor)/")
_PLACES = ("{}", "{}.py", "src/{}", "src/{}.py", "lib/{}", "bin/{}", "exe/{}", "cmd/{}", "src/bin/{}.rs")
_WORKSPACES = ("packages/{}", "crates/{}", "apps/{}")
# For each manifest, how it declares a package or a program of some name.
_DECLARATIONS = {
    "pyproject.toml": r"""^name\s*=\s*["']NAME["']|^["']?NAME["']?\s*=\s*["'][\w.]+:[\w.]+["']""",
    "setup.cfg": r"^\s*NAME\s*=\s*[\w.]+:\w",
    "setup.py": r"""["']NAME\s*=\s*[\w.]+:\w""",
    "package.json": r'"name"\s*:\s*"(?:@[\w.-]+/)?NAME"|"bin"\s*:\s*\{[^{}]*"NAME"\s*:',
    "Cargo.toml": r'^name\s*=\s*"NAME"',
    "go.mod": r"^module\s+(?:\S+/)?NAME(?:/v\d+)?$",
}
_SIGNS_OF_A_PROGRAM = ("__init__.py", "__main__.py", "main.go", "package.json", "Cargo.toml", "pyproject.toml")


def is_own(command: Command, disk: Disk) -> bool:
    """Whether the program lies in the project or the temp folder, or the project builds one of this name."""
    word, scope, places = command.argv[0], command.scope, disk.places
    if "/" in word and not _INSTALLED.search(f"/{word}"):
        path = scope.path(word)
        return not word.startswith("/") or places.in_project(path) or places.in_temp(path)
    if not places.project or scope.remote:
        return False
    name = command.program.partition(".")[0]  # `python -m app.cli`
    if name == posixpath.basename(places.project[0]):
        return True
    for folder in dict.fromkeys([scope.cwd, places.project[0]]):
        if places.in_project(folder) and (_holds(folder, name) or _declares(folder, name, command, disk)):
            return True
    return False


def _holds(folder: str, name: str) -> bool:
    """A folder counts only with code in it: `vault/` may hold no more than the settings for that program."""
    for place in (*_PLACES, *_WORKSPACES):
        for spelling in {name, name.replace("-", "_")}:
            path = posixpath.join(folder, place.format(spelling))
            if os.path.isfile(path) or any(os.path.isfile(f"{path}/{sign}") for sign in _SIGNS_OF_A_PROGRAM):
                return True
    return False


def _declares(folder: str, name: str, command: Command, disk: Disk) -> bool:
    for manifest, pattern in _DECLARATIONS.items():
        text = disk.text(posixpath.join(folder, manifest), command.scope)
        if text and re.search(pattern.replace("NAME", re.escape(name)), text, re.MULTILINE):
            return True
    return False
