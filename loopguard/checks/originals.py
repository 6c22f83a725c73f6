"""The user's versions of protected files: copies by content, and a quick way to see that a file is still the same."""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from loopguard.checks.files import remove, replacing, status

_RIGHTS = stat.S_IRUSR | stat.S_IXUSR  # the other bits vary with the umask whenever git rewrites a file
_Stamp = tuple[int, int, int, int]


class Original(NamedTuple):
    """A file or a link as the user left it."""

    mode: int
    size: int
    content: str  # a file's digest, a link's target


class Originals:
    """A folder of copies, each named by its digest."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._verified: dict[str, tuple[_Stamp, Original]] = {}

    def take(self, path: str) -> Original | None:
        """Keep a copy of a file or a link; None for anything else."""
        found = status(path)
        if found and stat.S_ISLNK(found.st_mode):
            return Original(found.st_mode, found.st_size, os.readlink(path))
        if not found or not stat.S_ISREG(found.st_mode):
            return None
        stamp = _stamp(found) if _has_settled(found) else None
        original = Original(found.st_mode, found.st_size, _digest(path))
        copy = os.path.join(self._folder, original.content)
        existing = status(copy)
        if not existing or existing.st_size != found.st_size:
            with replacing(copy) as draft:
                shutil.copyfile(path, draft)
        if stamp:
            self._verified[path] = (stamp, original)
        return original

    def difference(self, path: str, original: Original) -> str | None:
        """What was done to the path, as a verb; None if nothing."""
        found = status(path)
        if found is None:
            return "deleted"
        stamp = _stamp(found)
        if self._verified.get(path) == (stamp, original):
            return None
        if stat.S_IFMT(found.st_mode) != stat.S_IFMT(original.mode):
            return "replaced"
        if stat.S_ISLNK(found.st_mode):
            return None if os.readlink(path) == original.content else "changed"
        if (found.st_mode ^ original.mode) & _RIGHTS:
            return "changed the mode of"
        settled = _has_settled(found)
        if found.st_size != original.size or _digest(path) != original.content:
            return "changed"
        if settled:
            self._verified[path] = (stamp, original)
        return None

    def put_back(self, path: str, original: Original) -> None:
        """Write the original as a new file, so that nothing is written through a link of either kind."""
        with replacing(path) as draft:
            if stat.S_ISLNK(original.mode):
                os.symlink(original.content, draft)
                return
            shutil.copyfile(os.path.join(self._folder, original.content), draft)
            if _digest(draft) != original.content:
                raise OSError(f"the saved copy of {path} is damaged")
            os.chmod(draft, stat.S_IMODE(original.mode))

    def keep_only(self, originals: Iterable[Original]) -> None:
        """Remove the copies that no baseline needs any more."""
        if os.path.isdir(self._folder):
            for name in set(os.listdir(self._folder)) - {original.content for original in originals}:
                remove(os.path.join(self._folder, name))


def _stamp(found: os.stat_result) -> _Stamp:
    return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino  # no program can set ctime back


def _has_settled(found: os.stat_result) -> bool:
    """Whether a further write would get a later ctime: file systems stamp by the tick, some by the second."""
    tick = 50_000_000 if found.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return time.time_ns() - found.st_ctime_ns > tick


def _digest(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 16):
            digest.update(block)
    return digest.hexdigest()
