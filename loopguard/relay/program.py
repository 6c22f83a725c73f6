"""What a command line shows of the program that it starts: its scripts, and the `.env` files that it may load."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from loopguard.paths import nearest_git, upward

_SCRIPT_BYTES = 256 << 10
_LONGEST_PATH = 1024


class RelayedProgram:
    """A command that runs in `folder`, for a user whose home is `home`."""

    def __init__(self, command: list[str], folder: Path, home: Path) -> None:
        self._command = command
        self._folder = folder
        self._home = home
        words = [word for argument in command for word in [argument, *argument.split()[:32]]]
        for module in [word.replace(".", "/") for flag, word in pairwise(words) if flag == "-m"]:
            words += [f"{module}.py", f"{module}/__main__.py"]
        names = (word for word in words if len(word) < _LONGEST_PATH and ("." in word or "/" in word))
        self._scripts = _existing(Path(os.path.abspath(folder / name)) for name in names)

    @cached_property
    def starts_aider(self) -> bool:
        """Whether it names aider, which looks for `.env` files in its own way."""
        return "aider" in self._text and re.search(r"(?<![\w.-])aider(?![\w-])", self._text) is not None

    def dotenv_files(self) -> list[Path]:
        """Those that python-dotenv finds, the nearest at or above a script or the working folder; and aider's."""
        starts = [*(script.parent for script in self._scripts if script.suffix), self._folder]  # of no interpreter
        nearest = [path for start in starts for path in _existing(upward(start, ".env"))[:1]]
        return _existing([*nearest, *(self.aiders_files(".env") if self.starts_aider else [])])

    def aiders_files(self, name: str) -> list[Path]:
        """The files of this name that aider reads. A later one wins."""
        repository = dot_git.parent if (dot_git := nearest_git(self._folder)) else self._folder
        return _existing(place / name for place in (self._home, repository, self._folder))

    def mentions(self, pattern: str) -> bool:
        """Whether the command line, a script that it names or aider's settings match."""
        return any(re.search(pattern, text) for text in (self._text, *self._aiders_settings))

    @cached_property
    def _text(self) -> str:
        return "\n".join([" ".join(self._command), *map(_start_of, self._scripts)])

    @cached_property
    def _aiders_settings(self) -> list[str]:
        return [re.sub(r"(?m)^\s*#.*", "", _start_of(path)) for path in self.aiders_files(".aider.conf.yml")]


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]


def _start_of(path: Path) -> str:
    """Empty for a file that is no text."""
    with suppress(OSError), open(path, "rb") as file:
        if b"\0" not in (start := file.read(1024)):
            return (start + file.read(_SCRIPT_BYTES)).decode(errors="replace")
    return ""
