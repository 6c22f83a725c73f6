"""The user's versions of protected files, and a quick way to see that a file is still the same."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from loopguard.workspace.files import remove, replacing, status, write_new
from loopguard.workspace.stamps import Stamp, settled_stamp, stamp_of

_RIGHTS = stat.S_IRUSR | stat.S_IXUSR  # the other bits vary with the umask whenever git rewrites a file
_BLOCK = 1 << 16


class Original(NamedTuple):
    """A file or a link as the user left it."""

    mode: int
    size: int
    content: str  # a file's digest, a link's target
    copy: str = ""  # the file that holds its bytes. 0.1.0 stored none, and named that file by the digest
    offset: int = 0

    @property
    def copy_name(self) -> str:
        """The file that holds its bytes."""
        return self.copy or self.content


class Originals:
    """A folder of copies. Those taken together share one file, since making a file costs more than filling it."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._verified: dict[str, tuple[Stamp | None, Original]] = {}

    def take(self, paths: Iterable[str]) -> dict[str, Original]:
        """Keep a copy of those paths that are files or links."""
        originals, name, offset = {}, os.urandom(8).hex(), 0
        os.makedirs(self._folder, exist_ok=True)
        with open(os.path.join(self._folder, name), "wb", buffering=_BLOCK) as copy:
            for path in paths:
                now, found = time.time_ns(), status(path)
                if found and stat.S_ISLNK(found.st_mode):
                    originals[path] = Original(found.st_mode, found.st_size, os.readlink(path))
                elif found and stat.S_ISREG(found.st_mode):
                    digest, size = hashlib.sha256(), 0
                    with open(path, "rb", buffering=0) as file:
                        while block := file.read(_BLOCK):
                            digest.update(block)
                            size += copy.write(block)
                    originals[path] = Original(found.st_mode, size, digest.hexdigest(), name, offset)
                    self._verified[path] = (settled_stamp(found, now), originals[path])
                    offset += size
        return originals

    def difference(self, path: str, original: Original) -> str | None:
        """What was done to the path, as a verb; None if nothing."""
        now, found = time.time_ns(), status(path)
        if found is None:
            return "deleted"
        if self._verified.get(path) == (stamp_of(found), original):
            return None
        if stat.S_IFMT(found.st_mode) != stat.S_IFMT(original.mode):
            return "replaced"
        if stat.S_ISLNK(found.st_mode):
            return None if os.readlink(path) == original.content else "changed"
        if (found.st_mode ^ original.mode) & _RIGHTS:
            return "changed the mode of"
        if found.st_size != original.size or _digest(path) != original.content:
            return "changed"
        self._verified[path] = (settled_stamp(found, now), original)
        return None

    def read(self, original: Original) -> Iterator[bytes]:
        """A file's bytes, in blocks."""
        with open(os.path.join(self._folder, original.copy_name), "rb") as copy:
            copy.seek(original.offset)
            for start in range(0, original.size, _BLOCK):
                yield copy.read(min(_BLOCK, original.size - start))

    def put(self, path: str, original: Original | None) -> None:
        """Write the original as a new file, so that nothing is written through a link. With None, remove the path."""
        if original is None:
            remove(path)
            return
        with replacing(path) as draft:
            if stat.S_ISLNK(original.mode):
                os.symlink(original.content, draft)
                return
            write_new(draft, self.read(original), original.mode)
            if _digest(draft) != original.content:
                raise OSError(f"the saved copy of {path} is damaged")

    def keep_only(self, originals: Iterable[Original]) -> None:
        """Remove the copies that no baseline needs any more."""
        if os.path.isdir(self._folder):
            for name in set(os.listdir(self._folder)) - {original.copy_name for original in originals}:
                remove(os.path.join(self._folder, name))


def _digest(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
