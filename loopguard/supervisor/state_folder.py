"""The state folder as a whole: finding one that can be written, and telling its errors."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loopguard.errors import UsageError
from loopguard.store.places import state_root


@contextmanager
def any_state_root() -> Iterator[Path]:
    """The state folder or, where that cannot be written, a temporary one: `--once` has nothing to resume."""
    if root := _writable_root():
        yield root
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="loopguard-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def is_about_the_state(error: OSError) -> bool:
    """Whether an error means that the state cannot be written."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
    path, root = Path(os.fsdecode(error.filename or "")), _root_or_none()
    return is_full or (
        root is not None and path.is_absolute() and (root in (path, *path.parents) or path in root.parents)
    )


def _writable_root() -> Path | None:
    with suppress(OSError, UsageError):
        root = state_root()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(root, os.W_OK):
            return root
    return None


def _root_or_none() -> Path | None:
    with suppress(UsageError):
        return state_root()
    return None
