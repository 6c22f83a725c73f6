"""Which files configure a test runner, and so can make tests pass without touching them."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path

from loopguard.project.files import LARGEST_READ, read_start
from loopguard.project.packages import Package
from loopguard.project.tests import JAVASCRIPT

REACHES_EVERY_TEST = "conftest.py"  # its hooks act on the whole session, wherever it lies
IN_SUBFOLDERS = (".config/nextest.toml", ".cargo/config.toml", ".cargo/config")
PYTEST_CONFIGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")

_DEDICATED = (
    r"conftest\.py|\.?pytest\.(?:ini|toml)|(?:site|user)customize\.py|pytest\.py|unittest\.py"
    r"|(?:jest|vitest|ava|playwright|cypress)\.(?:config|workspace|projects|setup)\.(?:[cm]?[jt]s|json)"
    r"|\.mocharc(?:\.\w+)?|\.taprc|karma\.conf\.[jt]s|node\.config\.json"
    r"|\.rspec(?:-local)?|(?:spec|rails)_helper\.rb|\.proverc|nextest\.toml|setup_suite\.bash"
    r"|phpunit(?:\.dist)?\.xml(?:\.dist)?|junit-platform\.properties"
)


def _pyproject(text: str) -> object:
    return tomllib.loads(text).get("tool", {}).get("pytest")


def _ini(text: str) -> object:
    sections = re.findall(r"(?m)^\[(?:tool:)?pytest\].*((?:\n(?!\[).*)*)", text)
    lines = (line.strip() for section in sections for line in section.splitlines())
    return [line for line in lines if line and line[0] not in "#;"]


def _package_json(text: str) -> object:
    package = Package(text)
    if not package.is_valid:
        raise ValueError("no JSON object")
    settings = {key: package.fields[key] for key in ("jest", "mocha", "ava", "tap") if key in package.fields}
    return settings | package.reached_from(["test"])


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
    manifest = tomllib.loads(text)
    targets = [manifest.get("package", {}), manifest.get("lib", {}), *manifest.get("test", [])]
    switches = ("autotests", "test", "doctest", "harness")
    return [(target.get("name"), key) for target in targets for key in switches if target.get(key) is False]


def _cargo_config(text: str) -> object:
    return {
        name: target["runner"] for name, target in tomllib.loads(text).get("target", {}).items() if "runner" in target
    }


def _defines(function: str) -> Callable[[str], object]:
    """Reads a function from its first line to the next one that starts in the margin."""
    return lambda text: re.findall(rf"(?m)^{function}\(.*(?:\n(?:[ \t].*)?)*", text.rstrip() + "\n\n.")


# Files with other jobs too: the end of the path, the tests that they bear on, and how to read the runner's part.
_SHARED: tuple[tuple[tuple[str, ...], tuple[str, ...], Callable[[str], object]], ...] = (
    (("/pyproject.toml",), (".py",), _pyproject),
    (("/setup.cfg", "/tox.ini"), (".py",), _ini),
    (("/__init__.py",), (".py",), _defines("def load_tests")),
    (("/package.json",), JAVASCRIPT, _package_json),
    (tuple(f"/vite.config{suffix}" for suffix in JAVASCRIPT), JAVASCRIPT, _vite_config),
    (("/Cargo.toml",), (".rs",), _cargo_manifest),
    (("/.cargo/config.toml", "/.cargo/config"), (".rs",), _cargo_config),
    (("_test.go",), (".go",), _defines("func TestMain")),
)
ANY_SUFFIX = {suffix for _, suffixes, _ in _SHARED for suffix in suffixes}


def is_dedicated(path: str) -> bool:
    """Whether the whole file is a runner's."""
    return re.fullmatch(_DEDICATED, path.rpartition("/")[2]) is not None


def is_shared(path: str, suffixes: Iterable[str]) -> bool:
    """Whether a part of the file may configure the runner of tests with these suffixes."""
    return any(path.endswith(ends) and not set(languages).isdisjoint(suffixes) for ends, languages, _ in _SHARED)


def runner_part(path: str, content: bytes) -> str | None:
    """The runner's part of a shared file in a form to compare: empty if it has none, None if it cannot be parsed."""
    if not content:
        return ""
    read = next(read for ends, _, read in _SHARED if path.endswith(ends))
    try:
        part = read(content[:LARGEST_READ].decode("utf-8-sig", "replace").replace("\r\n", "\n"))
        return json.dumps(part, sort_keys=True, default=str) if part else ""
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def pytest_options(folder: Path) -> str:
    """The `addopts` of the settings in a folder, as they are written."""
    text = "\n".join(read_start(folder / name) for name in PYTEST_CONFIGS)
    return "\n".join(re.findall(r"(?m)^\s*addopts\b.*(?:\n[ \t]+.*)*", text))
