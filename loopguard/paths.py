"""Looking for a file in a folder and in those above it."""

import os
from pathlib import Path


def upward(folder: Path, name: str) -> tuple[Path, ...]:
    """The name in the folder, and in each one above it."""
    return tuple(above / name for above in (folder, *folder.parents))


def nearest_git(folder: Path) -> Path | None:
    """The `.git` of the repository that holds the folder."""
    return next((path for path in upward(folder, ".git") if os.access(path, os.F_OK)), None)
