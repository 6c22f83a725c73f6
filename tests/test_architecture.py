"""The shape of the package, as docs/internals.md draws it."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from loopguard.core.calls import AGENTS

PACKAGE = Path(__file__).parent.parent / "loopguard"
MODULES = {path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in sorted(PACKAGE.rglob("*.py"))}

PARTS = {"contain", "agents", "gate", "checks", "store", "views", "settings", "workspace"}
MAY_IMPORT = {
    "errors": set(),
    "paths": set(),
    "suspension": set(),
    "core": {"shell"},
    **{part: {"core"} for part in PARTS},
    "shell": set(),
    "project": {"core", "shell"},
    "checks": {"core", "project", "shell"},
    "gate": {"core", "project", "shell"},
    "workspace": {"core", "project", "shell"},
    "metering": {"core"},
    "agents": {"core", "metering", "shell"},
    "relay": {"core", "metering"},
    "onboarding": {"core", "project", "checks", "agents", "settings", "shell"},
    "library": {"core", "metering"},
    "terminal": {"core", "views"},
    "supervisor": {"core", "project", "relay", "terminal", *PARTS},
    "doctor": {"core", "project", "metering", "supervisor", *PARTS},
    "cli": {"core", "project", "doctor", "onboarding", "supervisor", "terminal", *PARTS},
    "__main__": {"cli"},
    "__init__": {"library"},
}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def modules_of(part):
    return {path: tree for path, tree in MODULES.items() if path.parts[0].removesuffix(".py") == part}


def test_every_part_has_its_place():
    assert {path.parts[0].removesuffix(".py") for path in MODULES} == set(MAY_IMPORT)


@pytest.mark.parametrize("part", sorted(MAY_IMPORT))
def test_imports_point_down(part):
    allowed = {part, "errors", "paths", "suspension", *MAY_IMPORT[part]}
    upward = [
        f"{path} imports {name}"
        for path, tree in modules_of(part).items()
        for name in imports(tree)
        if name.startswith("loopguard.") and name.split(".")[1] not in allowed
    ]
    assert upward == []


def test_no_import_goes_in_a_circle():
    trees = {".".join(["loopguard", *path.with_suffix("").parts]): tree for path, tree in MODULES.items()}
    trees = {name.removesuffix(".__init__"): tree for name, tree in trees.items()}

    def imported_modules(tree):
        for node in ast.walk(tree):  # also inside functions, and under TYPE_CHECKING
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in trees else node.module for name in names)

    TopologicalSorter({name: set(imported_modules(tree)) for name, tree in trees.items()}).prepare()  # or CycleError


def test_only_its_own_folder_imports_an_agent():
    reaching_in = [
        f"{path} imports {name}"
        for path, tree in MODULES.items()
        for name in imports(tree)
        if (found := re.match(rf"loopguard\.agents\.({'|'.join(AGENTS)})\b", name)) and path.parent.name != found[1]
    ]
    assert reaching_in == []


def test_the_core_has_no_io_and_no_clock():
    impure = {"os", "sys", "time", "datetime", "pathlib", "subprocess", "socket", "threading", "random", "io"}
    assert [(path, name) for path, tree in modules_of("core").items() for name in imports(tree) if name in impure] == []


def test_every_module_says_what_it_is_for():
    assert [path for path, tree in MODULES.items() if not ast.get_docstring(tree)] == []


def test_one_name_means_one_class():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    counts = Counter(node.name for node in nodes if not node.name.startswith("_"))
    assert [name for name, count in counts.items() if count > 1] == []


def test_a_possessive_group_is_atomic_too():
    """Otherwise Python 3.11.2, which Debian 12 has, can end the match in the wrong place."""
    lines = (line for path in MODULES for line in (PACKAGE / path).read_text("utf-8").splitlines())
    assert [line for line in lines if re.search(r"\)(?:[*+?]|\{[\d,]+\})\+", line) and "(?>" not in line] == []
