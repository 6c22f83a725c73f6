"""A project's files: those that people wrote, and the caches, dependencies and build output that tools make again.

A name decides only where no person would choose it. `build` or `venv` may hold someone's work, so there a fact decides:
a tool's marker in the folder, or that git ignores it.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path, PurePosixPath

from loopguard.project.git import Git, under_dot_git
from loopguard.project.tests import folder_of_tests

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
_PACKAGE_MANIFESTS = ("package.json", "pyproject.toml", "setup.py")
# Names that people also give to their own work, each with the manifests of the tools that write such a folder.
_BUILD_FOLDERS = {
    "build": (*_PACKAGE_MANIFESTS, "build.gradle", "build.gradle.kts"),
    "dist": _PACKAGE_MANIFESTS,
    "target": ("Cargo.toml", "pom.xml", "build.sbt"),
    "coverage": ("package.json", "Gemfile"),
    "_build": ("mix.exs", "rebar.config", "dune-project"),
    "obj": (),
    ".cache": (),
}
# These may be ignored and still be someone's only copy, unless the manifest is there to fetch them again.
_DEPENDENCY_FOLDERS = {
    "vendor": ("composer.json", "go.mod", "Gemfile", "Cargo.toml"),
    "deps": ("mix.exs", "rebar.config"),
    "Pods": ("Podfile",),
}
_GENERATED_FILE = re.compile(
    r".*\.pyc|\.coverage(?:\..*)?|\.testmondata.*|\.eslintcache|\.rspec_status|\.phpunit\.result\.cache|\.DS_Store"
    r"|\..*\.sw[op]|\.loopguard-draft"
)

LARGEST_READ = 1024 * 1024


def is_generated_file(name: str) -> bool:
    """Whether a file's name shows it to be a cache."""
    return _GENERATED_FILE.fullmatch(name) is not None


def is_build_folder(path: str) -> bool:
    """Whether a folder that git ignores holds build output or dependencies."""
    name = os.path.basename(path)
    return name in _BUILD_FOLDERS or name.endswith(".egg-info") or is_beside_a_manifest(path)


def is_beside_a_manifest(path: str) -> bool:
    """Whether a folder lies next to the manifest of a tool that writes one of its name, as `target` to `Cargo.toml`."""
    parent, name = os.path.split(path)
    manifests = _BUILD_FOLDERS.get(name) or _DEPENDENCY_FOLDERS.get(name, ())
    return any(os.path.exists(os.path.join(parent, manifest)) for manifest in manifests)


def is_generated(path: str) -> bool:
    """Whether a path is a cache or a folder of dependencies, or lies in one, as far as that shows without git."""
    if is_generated_file(os.path.basename(path)) or not GENERATED_FOLDERS.isdisjoint(path.split("/")):
        return True
    return is_marked(lambda name: os.path.lexists(os.path.join(path, name)))


def is_marked(holds: Callable[[str], bool]) -> bool:
    """Whether the names that a folder holds show it to be a virtual environment, a cache or a build tree."""
    return any(map(holds, _MARKERS)) and not any(map(holds, _SIGNS_OF_A_PROJECT))


def read_start(path: Path) -> str:
    """The first megabyte of a file as text; nothing where there is no such file."""
    try:
        if not path.is_file():
            return ""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(LARGEST_READ)
    except OSError:
        return ""


def own_files(top: Path, git: Git) -> Iterator[str]:
    """The relative paths of the files outside generated and hidden folders, those nearest the top first.

    Among the tests, a folder is left out only if it is certainly generated. `tests/build` tests the build, and is
    listed even if a `build/` in `.gitignore` happens to match it.
    """
    level = [""]
    while level:
        below: list[str] = []
        for prefix in level:
            _, folders, files = next(os.walk(top / prefix), ("", [], []))
            if prefix and is_marked({*folders, *files}.__contains__):
                continue
            yield from (prefix + name for name in files)
            below += (prefix + name for name in folders if name != ".git" and name not in GENERATED_FOLDERS)
        outside_tests = [path for path in below if not folder_of_tests(PurePosixPath(path))]
        hidden = {path for path in outside_tests if os.path.basename(path).startswith(".")}
        built = _built(top, [path for path in outside_tests if is_build_folder(f"{top}/{path}")], git)
        left_out = hidden | built
        level = [f"{path}/" for path in below if path not in left_out and not os.path.islink(top / path)]


def glob_matches(entry: str, folder: str | Path) -> Iterator[Path]:
    """What a glob of `protect` or `keep_passing` matches, outside caches. With no slash, it matches at any depth."""
    parts = Path(os.path.expanduser(entry if "/" in entry.rstrip("/") else f"**/{entry}")).parts
    return _matches(Path(folder), parts) if has_magic(entry) else iter(())


def covered_by(entry: str, folder: Path, files: Iterable[Path]) -> set[Path]:
    """Those of these files that an entry of `protect` takes in: a file, a folder or a glob."""
    named = Path(os.path.normpath(folder / os.path.expanduser(entry)))
    matches = {named} if os.path.lexists(named) else set(glob_matches(entry, folder))
    return {file for file in files if file in matches or not matches.isdisjoint(file.parents)}


def _matches(path: Path, parts: Sequence[str]) -> Iterator[Path]:
    if not parts:
        yield from filter(os.path.lexists, [path])
        return
    first, *rest = parts
    if not has_magic(first):
        yield from _matches(path / first, rest)
        return
    _, folders, files = next(os.walk(path), ("", [], []))
    folders = [name for name in folders if name != ".git" and name not in GENERATED_FOLDERS]
    if first == "**":
        yield from _matches(path, rest) if path.is_dir() else ()
        yield from (
            match for name in folders if not (path / name).is_symlink() for match in _matches(path / name, parts)
        )
    else:
        names = (name for name in (*folders, *files) if fnmatchcase(name, first) and not is_generated_file(name))
        yield from (match for name in names if name != ".git" for match in _matches(path / name, rest))


def _built(top: Path, folders: list[str], git: Git) -> set[str]:
    """Which of these folders, all named like build output, hold that. Where git cannot say, their place does."""
    if folders and under_dot_git(top):
        asked = os.fsencode("".join(f"./{folder}\0" for folder in folders))
        answer = git.at(top).run("check-ignore", "-z", "--stdin", stdin=asked)
        if answer.code in (0, 1) and not answer.fault:
            return {path.removeprefix("./") for path in os.fsdecode(answer.stdout).split("\0")[:-1]}
    return {folder for folder in folders if is_beside_a_manifest(f"{top}/{folder}")}
