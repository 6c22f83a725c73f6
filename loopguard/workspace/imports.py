"""Keeps a worktree's check from testing the user's checkout, which an editable install names by its full path.

A hook on PYTHONPATH redirects such imports. A check can drop it in many ways, so what it opens is watched too.
"""

import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loopguard.project.git import Git

_IN_OPEN = 0x20
_EVENT = struct.Struct("iIII")  # inotify's: the watch, what happened, a cookie, and the length of the name that follows


def redirecting(checkout: Path, top: Path, python_path: str) -> dict[str, str]:
    """The variables that make a Python import from `top` where it would import from the checkout."""
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).with_name("python_path")), python_path])),
        "LOOPGUARD_CHECKOUT_TOP": str(checkout),
        "LOOPGUARD_WORKTREE_TOP": os.path.realpath(top),
    }


@contextmanager
def opened_modules(git: Git, checkout: Path, *, compiled_only: bool = False) -> Iterator[set[str]]:
    """Afterwards the set holds the tracked Python files that any process opened meanwhile. Only Linux tells.

    An editor, a search and git open sources too. Only Python opens what it has compiled, unless it is set to keep none.
    """
    keeps_none = os.environ.get("PYTHONDONTWRITEBYTECODE") or os.environ.get("PYTHONPYCACHEPREFIX")
    places = ["__pycache__"] if compiled_only and not keeps_none else ["__pycache__", ""]
    opened: set[str] = set()
    modules = set(git.at(checkout).fields("ls-files", "-z", "--", "*.py")) if sys.platform == "linux" else set()
    if not modules:
        yield opened
        return
    import ctypes

    libc = ctypes.CDLL(None)
    descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if descriptor < 0:  # the user's other programs hold all that the kernel allows
        yield opened
        return
    try:
        folders = {
            libc.inotify_add_watch(descriptor, os.fsencode(checkout / folder / below), _IN_OPEN): folder
            for folder in set(map(os.path.dirname, modules))
            for below in places
        }
        yield opened
        for watch, name in _events(descriptor):
            source = f"{name.partition('.')[0]}.py" if name.endswith(".pyc") else name
            opened.add(os.path.join(folders.get(watch, ""), source))
        opened &= modules
    finally:
        os.close(descriptor)


def _events(descriptor: int) -> Iterator[tuple[int, str]]:
    """One read takes a full queue, and a program that keeps opening files cannot make it last."""
    data, start = b"", 0
    with suppress(BlockingIOError):
        data = os.read(descriptor, 1 << 20)
    while start < len(data):
        watch, _, _, length = _EVENT.unpack_from(data, start)
        start += _EVENT.size + length
        yield watch, os.fsdecode(data[start - length : start].rstrip(b"\0"))
