"""Caches, dependencies and build output. Tools make them again, so they are neither saved, protected nor work."""

import os
import re
from collections.abc import Callable

GENERATED_FOLDERS = frozenset(
    {
        "__pycache__",
        ".pytest_cache",
        ".mypy_cache",
        ".ruff_cache",
        ".hypothesis",
        ".tox",
        ".nox",
        ".venv",
        ".eggs",
        "htmlcov",
        "node_modules",
        "bower_components",
        ".pnpm-store",
        ".nyc_output",
        ".turbo",
        ".next",
        ".nuxt",
        ".svelte-kit",
        ".parcel-cache",
        ".gradle",
        ".dart_tool",
        ".stack-work",
        ".zig-cache",
    }
)
# A folder that holds one of these is a virtual environment, a cache or a build tree, whatever its name.
_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt")
# Unless it also holds one of these: `cmake .` and `python -m venv .` put their marker among a person's work.
_SIGNS_OF_A_PROJECT = (".git", "CMakeLists.txt", "pyproject.toml", "setup.py", "requirements.txt")
# People also give these names to their own work, so such a folder counts only if git ignores it.
_BUILD_FOLDERS = frozenset({"build", "_build", "dist", "target", "coverage", "obj", ".cache"})
_FOLDERS_BESIDE_A_MANIFEST = {
    "vendor": ("composer.json", "go.mod", "Gemfile", "Cargo.toml"),
    "deps": ("mix.exs", "rebar.config"),
    "Pods": ("Podfile",),
}
_GENERATED_FILE = re.compile(
    r".*\.pyc|\.coverage(?:\..*)?|\.testmondata.*|\.eslintcache|\.rspec_status|\.phpunit\.result\.cache|\.DS_Store"
    r"|\..*\.sw[op]|\.loopguard-draft"
)


def is_generated_file(name: str) -> bool:
    """Whether a file's name shows it to be a cache."""
    return _GENERATED_FILE.fullmatch(name) is not None


def is_build_folder(path: str) -> bool:
    """Whether a folder that git ignores holds build output or dependencies."""
    parent, name = os.path.split(path)
    if name in _BUILD_FOLDERS or name.endswith(".egg-info"):
        return True
    return any(os.path.exists(os.path.join(parent, manifest)) for manifest in _FOLDERS_BESIDE_A_MANIFEST.get(name, ()))


def is_generated(path: str) -> bool:
    """Whether a path is a cache or a folder of dependencies, or lies in one, as far as that shows without git."""
    if is_generated_file(os.path.basename(path)) or not GENERATED_FOLDERS.isdisjoint(path.split("/")):
        return True
    return is_marked(lambda name: os.path.lexists(os.path.join(path, name)))


def is_marked(holds: Callable[[str], bool]) -> bool:
    """Whether the names that a folder holds show it to be a virtual environment, a cache or a build tree."""
    return any(map(holds, _MARKERS)) and not any(map(holds, _SIGNS_OF_A_PROJECT))
