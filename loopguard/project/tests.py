"""Which files are tests, going by their paths from the top of the project."""

import re
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from glob import escape
from pathlib import PurePosixPath

PYTHON = (".py", ".pyi")
JAVASCRIPT = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
MOST_ENTRIES = 6  # more paths of one kind than this become one glob

_TEST = re.compile(r"(?i:(?<![a-z])(?:test|spec|e2e)|tests?(?![a-z]))|Spec|\.(?:t|bats|feature)$")
_ONLY_TESTS = re.compile(r"(?i)(?:__)?(?:test(?:e?s|data)?|specs?)(?:__)?")
_TEST_FILE = re.compile(
    r"(?:test_.*|.*_(?:test|spec)|.*\.(?:test|spec|cy)|tests?)\.\w+|.*(?:Tests?\d*|IT)\.(?:java|kt|scala|php|cs|swift)"
    r"|.*\.(?:t|bats|feature)|.*\.(?:test|spec)\.\w+\.snap"
)
_STEMS = ("test_*", "*_test", "*_spec", "*.test", "*.spec", "*.cy", "*Test")
_SOURCE_CODE = re.compile(
    r"\.(?:pyi?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|php|p[lm]|t|sh|bash|bats|feature|java|kts?|scala|swift|dart|lua"
    r"|exs?|erl|hs|ml|clj|zig|[cf]s|[ch](?:pp|c|h)?|sql|tf|[rR]|jl)\Z"
)


def is_test(path: str) -> bool:
    """Whether a file or folder, or a folder above it, is named as tests are. Fixtures and snapshots count."""
    return _TEST.search(path) is not None


def is_test_file(path: str) -> bool:
    """Whether runners take a file for a test, or it lies among tests. Unlike `is_test`, it passes over `latest.py`."""
    file = PurePosixPath(path)
    is_named_so = _TEST_FILE.fullmatch(file.name) is not None and (is_source_code(path) or file.suffix == ".snap")
    home = folder_of_tests(file)
    # `specs` more often holds what the work is to be, in prose.
    return is_named_so or (home is not None and (home.name != "specs" or is_source_code(path)))


def code_named_as_tests(
    paths: Iterable[str], reported: set[str], guarded: set[str], users: Collection[str], read: Callable[[str], str]
) -> set[str]:
    """Those of some files that only their names make tests, such as `app/spec/paths.py` and `app/openapi_spec.py`.

    `reported` are the files in which the runner shows tests. It also loads a file that holds none, if that has a
    test's own name. So such a file is code only if one of its possible `users`, or more such code, names it.
    """
    known = reported | guarded
    homes = homes_of(filter(is_test_file, known))
    doubtful = {path for path in paths if known and path not in known and homes.isdisjoint(homes_of([path]))}
    code = {path for path in doubtful if not is_test_file(PurePosixPath(path).name)}
    stems = {path: PurePosixPath(path).stem for path in doubtful - code if reported}
    stems = {path: stem for path, stem in stems.items() if not _ONLY_TESTS.fullmatch(stem)}
    readers = [*users, *code]
    for reader in readers:  # the list grows as it is read
        text = read(reader) if stems and is_source_code(reader) else ""
        for path in [path for path, stem in stems.items() if re.search(rf"\b{re.escape(stem)}\b", text)]:
            del stems[path]
            code.add(path)
            readers.append(path)
    return code


def cover(tests: Iterable[PurePosixPath]) -> list[str]:
    """A few entries of `protect` for these files: their folders of tests, and globs for those beside the code."""
    folders: dict[str, set[str]] = {}
    beside_code: dict[str, set[str]] = {}
    for path in sorted(tests, key=lambda path: (len(path.parts), path)):
        if home := folder_of_tests(path):
            folders.setdefault(f"**/{home.name}/**", set()).add(escape(str(home)))
        else:
            name = next((stem for stem in _STEMS if fnmatchcase(path.stem, stem)), escape(path.stem)) + path.suffix
            under = f"{escape(path.parts[0])}/**/" if len(path.parts) > 1 else ""
            beside_code.setdefault(f"**/{name}", set()).add(under + name)
    entries = []
    for glob, few in (folders | beside_code).items():
        if "*" in (name := glob.removeprefix("**/")) and name in few:  # with no slash, it matches at any depth
            few = {name}
        entries += sorted(few) if len(few) <= MOST_ENTRIES else [glob]
    return entries


def homes_of(paths: Iterable[str]) -> set[PurePosixPath]:
    """The folders of tests that hold these files."""
    return set(filter(None, (folder_of_tests(PurePosixPath(path)) for path in paths)))


def has_tests_inside(path: str, read: Callable[[str], bytes | None]) -> bool:
    """Whether a file defines tests in Rust's way, which may be beside the code."""
    return path.endswith(".rs") and re.search(rb"#\[(?:\w+::)?test\b", read(path) or b"") is not None


def is_source_code(path: str) -> bool:
    """Whether a file's suffix is that of a programming language."""
    return _SOURCE_CODE.search(path) is not None


def folder_of_tests(path: PurePosixPath) -> PurePosixPath | None:
    """The outermost folder above a path that holds only tests, such as `tests` but not `test-runner`."""
    return next((parent for parent in reversed(path.parents) if _ONLY_TESTS.fullmatch(parent.name)), None)


def suffixes_of_tests(paths: Iterable[str]) -> list[str]:
    """The suffixes of the tests among these paths, which tell whose runners' settings matter."""
    suffixes: set[str] = set()
    for path in paths:
        name = path[path.rfind("/") + 1 :]
        suffix = name[name.rfind(".") :] if "." in name else ""
        if suffix not in suffixes and is_test(path):
            suffixes.add(suffix)
    return sorted(suffixes)
