"""A project's folder, looked at without running any of its code."""

import os
import re
from collections import deque
from collections.abc import Iterable
from fnmatch import translate
from glob import escape
from pathlib import Path, PurePosixPath

MAX_FILES = 50_000  # nearest the top first, so that `init` in a huge folder still answers at once
MAX_READ = 256 * 1024
MAX_LISTED = 6  # more paths than this become one glob

_NOT_OURS = frozenset(
    {"node_modules", "__pycache__", "site-packages", "vendor", "third_party", "target", "dist", "build", "coverage"}
)
_TEST_FOLDERS = frozenset({"test", "tests", "testes", "spec", "specs", "__tests__", "testdata"})


class Project:
    """The files of a folder, less the hidden, installed and built ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.files = sorted(_own_files(self.folder))
        self.in_git = self.has_here_or_above(".git")

    def has(self, path: str) -> bool:
        """Whether this file or folder exists."""
        return os.path.exists(self.folder / path)

    def has_here_or_above(self, name: str) -> bool:
        """Whether this folder, or one that holds it, has something of this name."""
        return any(os.path.exists(parent / name) for parent in (self.folder, *self.folder.parents))

    def text(self, path: str | PurePosixPath) -> str:
        """The start of a file, or nothing where it cannot be read."""
        if not os.path.isfile(self.folder / path):
            return ""
        try:
            with open(self.folder / path, encoding="utf-8-sig", errors="replace") as stream:
                return stream.read(MAX_READ)
        except OSError:
            return ""

    def named(self, *patterns: str) -> list[PurePosixPath]:
        """The files, at any depth, whose name matches a pattern."""
        matches = re.compile("|".join(map(translate, patterns))).match
        return [path for path in self.files if matches(path.name)]

    def cover(self, patterns: Iterable[str], also: Iterable[str] = ()) -> tuple[str, ...]:
        """A few paths that cover the files named like `patterns`, and those of `also` that exist.

        A file in a test folder is covered by that folder; one that lies beside the code, by a glob.
        """
        folders: dict[str, set[str]] = {}
        beside_code: dict[str, set[str]] = {}
        for pattern in patterns:
            for path in self.named(pattern):
                if home := folder_of_tests(path):
                    folders.setdefault(f"**/{home.name}/**", set()).add(escape(str(home)))
                else:
                    under = f"{escape(path.parts[0])}/**/" if len(path.parts) > 1 else ""
                    beside_code.setdefault(f"**/{pattern}", set()).add(under + pattern)
        groups = (folders | beside_code).items()
        paths = [path for glob, few in groups for path in (sorted(few) if len(few) <= MAX_LISTED else [glob])]
        return tuple(dict.fromkeys([*paths, *filter(self.has, also)]))


def folder_of_tests(path: PurePosixPath) -> PurePosixPath | None:
    """The outermost folder of tests that holds this file."""
    return next((parent for parent in reversed(path.parents) if parent.name.lower() in _TEST_FOLDERS), None)


def _own_files(folder: Path) -> list[PurePosixPath]:
    files: list[PurePosixPath] = []
    waiting, seen = deque([PurePosixPath()]), 0
    while waiting and seen < MAX_FILES:
        here = waiting.popleft()
        _, folders, names = next(os.walk(folder / here), ("", [], []))
        if here.parts and ("pyvenv.cfg" in names or "conda-meta" in folders or os.path.islink(folder / here)):
            continue
        seen += len(folders) + len(names)
        files += [here / name for name in names if name.isprintable()]
        waiting += [here / name for name in folders if name[0] != "." and name not in _NOT_OURS and name.isprintable()]
    return files
