"""How paths lie to each other, looking for a file in the folders above, and getting one onto the disk."""

import fcntl
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path


def is_within(path: str, folder: str) -> bool:
    """Whether a path is the folder or lies in it."""
    return path == folder or path.startswith(f"{folder.rstrip('/')}/")


@lru_cache(maxsize=256)  # each cycle asks several times, and making paths is slow
def upward(folder: Path, name: str) -> tuple[Path, ...]:
    """The name in the folder, and in each one above it."""
    return tuple(above / name for above in (folder, *folder.parents))


def nearest_git(folder: Path) -> Path | None:
    """The `.git` of the repository that holds the folder."""
    return next((path for path in upward(folder, ".git") if os.access(path, os.F_OK)), None)


def up_to_the_repository(folder: Path) -> tuple[Path, ...]:
    """The folder, and those above it in the same repository."""
    dot_git = nearest_git(folder)
    return (folder, *folder.parents[: len(folder.parts) - len(dot_git.parts) + 1 if dot_git else 0])


def sync_to_disk(descriptor: int) -> None:
    """Make what was written to a file safe from a power cut. On a Mac, `fsync` leaves it in the drive's own cache."""
    os.fsync(descriptor)
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
