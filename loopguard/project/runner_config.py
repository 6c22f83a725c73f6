"""Which files configure a test runner, and so can make tests pass without touching them."""

import json
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

LARGEST = 1024 * 1024  # more of a file than this is not looked at
REACHES_EVERY_TEST = "conftest.py"  # its hooks act on the whole session, wherever it lies
IN_SUBFOLDERS = (".config/nextest.toml", ".cargo/config.toml", ".cargo/config")

_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")  # make reads the first that it finds
_DEDICATED = (
    r"conftest\.py|\.?pytest\.(?:ini|toml)|(?:site|user)customize\.py|pytest\.py|unittest\.py"
    r"|(?:jest|vitest|ava|playwright|cypress)\.(?:config|workspace|projects|setup)\.(?:[cm]?[jt]s|json)"
    r"|\.mocharc(?:\.\w+)?|\.taprc|karma\.conf\.[jt]s|node\.config\.json"
    r"|\.rspec(?:-local)?|(?:spec|rails)_helper\.rb|\.proverc|nextest\.toml|setup_suite\.bash"
    r"|phpunit(?:\.dist)?\.xml(?:\.dist)?|junit-platform\.properties"
)
_SOURCE_CODE = (
    r"(?s).*\.(?:pyi?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|php|p[lm]|t|sh|bash|bats|feature|java|kts?|scala|swift|dart|lua"
    r"|exs?|erl|hs|ml|clj|zig|[cf]s|[ch](?:pp|c|h)?|sql|tf|[rR]|jl)"
)
_TEST = r"(?i:(?<![a-z])(?:test|spec|e2e)|tests?(?![a-z]))|Spec|\.(?:t|bats|feature)$"


def _toml(text: str) -> dict[str, Any]:
    import tomllib

    return tomllib.loads(text)


def _pyproject(text: str) -> object:
    return _toml(text).get("tool", {}).get("pytest")


def _ini(text: str) -> object:
    sections = re.findall(r"(?m)^\[(?:tool:)?pytest\].*((?:\n(?!\[).*)*)", text)
    lines = (line.strip() for section in sections for line in section.splitlines())
    return [line for line in lines if line and line[0] not in "#;"]


def _package_json(text: str) -> object:
    package = json.loads(text)
    parts = {key: package[key] for key in ("jest", "mocha", "ava", "tap") if key in package}
    scripts, reached = package.get("scripts", {}), ["pretest", "test", "posttest"]
    for name in reached:  # the list grows as it is read
        called = re.findall(r"\b(?:npm|pnpm|yarn|bun)(?: run(?:-script)?)?(?: -\S+)* ([\w:.-]+)", scripts.get(name, ""))
        reached += [other for other in called if other not in reached]
    return parts | {name: scripts[name] for name in reached if name in scripts}


def _vite_config(text: str) -> object:
    start = re.search(r"""\btest["']?\s*:\s*\{""", text)
    if not start:
        return None
    depth = 0
    for brace in re.finditer(r"[{}]", text[start.start() :]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return "".join(brace.string[: brace.end()].split())
    return text


def _cargo_manifest(text: str) -> object:
    manifest = _toml(text)
    targets = [manifest.get("package", {}), manifest.get("lib", {}), *manifest.get("test", [])]
    switches = ("autotests", "test", "doctest", "harness")
    return [(target.get("name"), key) for target in targets for key in switches if target.get(key) is False]


def _cargo_config(text: str) -> object:
    return {name: target["runner"] for name, target in _toml(text).get("target", {}).items() if "runner" in target}


def _defines(function: str) -> Callable[[str], object]:
    """Reads a function from its first line to the next one that starts in the margin."""
    return lambda text: re.findall(rf"(?m)^{function}\(.*(?:\n(?:[ \t].*)?)*", text.rstrip() + "\n\n.")


_JAVASCRIPT = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts")
# Files with other jobs too: the end of the path, the tests that they bear on, and how to read the runner's part.
_SHARED: tuple[tuple[tuple[str, ...], tuple[str, ...], Callable[[str], object]], ...] = (
    (("/pyproject.toml",), (".py",), _pyproject),
    (("/setup.cfg", "/tox.ini"), (".py",), _ini),
    (("/__init__.py",), (".py",), _defines("def load_tests")),
    (("/package.json",), _JAVASCRIPT, _package_json),
    (tuple(f"/vite.config{suffix}" for suffix in _JAVASCRIPT), _JAVASCRIPT, _vite_config),
    (("/Cargo.toml",), (".rs",), _cargo_manifest),
    (("/.cargo/config.toml", "/.cargo/config"), (".rs",), _cargo_config),
    (("_test.go",), (".go",), _defines("func TestMain")),
)


def looks_like_test(path: str) -> bool:
    """Whether a relative path is named as tests are."""
    return re.search(_TEST, path) is not None


def suffixes_of_tests(paths: Iterable[str]) -> list[str]:
    """The suffixes of those relative paths that look like tests. With none, no runner's settings matter."""
    suffixes: set[str] = set()
    for path in paths:
        name = path[path.rfind("/") + 1 :]
        suffix = name[name.rfind(".") :] if "." in name else ""
        if suffix not in suffixes and looks_like_test(path):
            suffixes.add(suffix)
    return sorted(suffixes)


def read_in_place_of(paths: Iterable[str]) -> list[str]:
    """The files that make would prefer to the makefiles among these absolute paths."""
    makefiles = (os.path.split(path) for path in paths if path.endswith(("/makefile", "/Makefile")))
    return [f"{folder}/{other}" for folder, name in makefiles for other in _MAKEFILES[: _MAKEFILES.index(name)]]


def is_data(path: str) -> bool:
    """Whether a file is neither source code nor a runner's settings, and so could be a check's output."""
    return not re.fullmatch(_SOURCE_CODE, path) and not is_dedicated(path)


def is_dedicated(path: str) -> bool:
    """Whether the whole file is a runner's."""
    return re.fullmatch(_DEDICATED, path.rpartition("/")[2]) is not None


def is_shared(path: str, suffixes: Iterable[str]) -> bool:
    """Whether a part of the file may configure the runner of tests with these suffixes."""
    return any(path.endswith(ends) and not set(languages).isdisjoint(suffixes) for ends, languages, _ in _SHARED)


def runner_part(path: str) -> str | None:
    """The runner's part of a shared file in a form to compare: empty if it has none, None if it cannot be parsed."""
    if not os.path.isfile(path):
        return ""
    read = next(read for ends, _, read in _SHARED if path.endswith(ends))
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            part = read(file.read(LARGEST))
        return json.dumps(part, sort_keys=True, default=str) if part else ""
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return None
