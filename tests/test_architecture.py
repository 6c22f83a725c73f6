"""The shape of the package, as docs/internals.md draws it."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from loopguard.core.registry import AGENTS

PACKAGE = Path(__file__).parent.parent / "loopguard"
MODULES = {path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in sorted(PACKAGE.rglob("*.py"))}

PARTS = {"contain", "agents", "gate", "checks", "store", "views", "settings", "workspace", "project"}
MAY_IMPORT = {
    "errors": set(),
    "paths": set(),
    "suspension": set(),
    "core": set(),
    **{part: {"core"} for part in PARTS},
    "shell": set(),
    "actions": {"core", "shell"},
    "project": {"core", "shell"},
    "checks": {"core", "project", "shell"},
    "gate": {"core", "project", "shell"},
    "workspace": {"core", "project"},
    "metering": {"core"},
    "agents": {"core", "metering", "shell"},
    "relay": {"core", "metering"},
    "onboarding": {"core", "project", "checks", "agents", "settings", "shell"},
    "library": {"core", "actions", "metering"},
    "terminal": {"core", "views"},
    "supervisor": {"core", "actions", "relay", "terminal", *PARTS},
    "doctor": {"core", "metering", "supervisor", *PARTS},
    "cli": {"core", "doctor", "onboarding", "supervisor", "terminal", *PARTS},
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


def public_names(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and not node.name.startswith("_"):
            if not any(getattr(decorator, "id", None) == "overload" for decorator in node.decorator_list):
                yield node
            if isinstance(node, ast.ClassDef):
                yield from public_names(node.body)


def test_every_public_name_has_a_docstring():
    nodes = [(path, node) for path, tree in MODULES.items() for node in (tree, *public_names(tree.body))]
    assert [f"{path}: {getattr(node, 'name', '')}" for path, node in nodes if not ast.get_docstring(node)] == []


def test_one_name_means_one_class():
    nodes = (node for tree in MODULES.values() for node in public_names(tree.body))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
