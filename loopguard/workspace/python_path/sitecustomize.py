"""Makes the project's Python import the worktree where it would import the user's checkout.

An editable install, a `.pth` file or a PYTHONPATH names the checkout by its full path, so a check would pass or fail on
code that the agent never touched. This folder is put on PYTHONPATH, and each Python that starts runs this file. That is
any Python from 3.7, without loopguard installed.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # to import `typing` would slow each start
if TYPE_CHECKING:
    from typing import Any

_CHECKOUT = os.environ.get("LOOPGUARD_CHECKOUT_TOP", "")
_WORKTREE = os.environ.get("LOOPGUARD_WORKTREE_TOP", "")


def _is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def _in_worktree(path: str) -> str:
    """Python itself and its installed packages stay where they are, also in a `.venv` of the checkout."""
    real = os.path.realpath(path)
    pythons = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]
    staying = [_WORKTREE, *(prefix for prefix in pythons if not _is_within(_CHECKOUT, prefix))]
    is_installed = "site-packages" in real.split("/") or any(_is_within(real, folder) for folder in staying)
    return _WORKTREE + real[len(_CHECKOUT) :] if _is_within(real, _CHECKOUT) and not is_installed else path


def _redirect(finder: Any) -> None:
    """Some editable installs have a finder of their own, in the place of an entry on the path."""
    find_spec = finder.find_spec

    def find_in_worktree(name: str, *arguments: Any, **options: Any) -> Any:
        spec = find_spec(name, *arguments, **options)
        if spec and spec.has_location and _in_worktree(spec.origin) != spec.origin:
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, _in_worktree(spec.origin))
        return spec

    finder.find_spec = find_in_worktree


def _start() -> None:
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
    if _CHECKOUT and _WORKTREE:
        sys.path[:] = map(_in_worktree, sys.path)
        for finder in sys.meta_path:
            if hasattr(finder, "find_spec") and not finder.__module__.startswith("_frozen_importlib"):
                _redirect(finder)
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this file stands in front of
    except ImportError:
        sys.modules["sitecustomize"] = this_module


if __name__ == "sitecustomize":
    _start()
