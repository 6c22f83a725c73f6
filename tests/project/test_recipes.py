"""The one reading of a Makefile and of package.json, which the gate and the checks share."""

import json

from loopguard.checks.definition import define
from loopguard.project.packages import Package
from loopguard.project.recipes import MAKEFILES, Recipes
from loopguard.shell.model import UNKNOWN

FILES = {
    "Makefile": "-include rules.mk .env\r\nifdef CI\r\nRUN = tox\r\nelse\r\nRUN = pytest\r\nendif\r\n"
    "test: lint\r\n\t@$(RUN) \\\r\n\t$@ $$HOME $(shell date)\r\n",
    "rules.mk": "include Makefile\nlint: test\n\t-mypy .\n",
    ".env": "RUN = never read\n",
}


def test_targets_are_followed_through_includes_and_variables(tmp_path):
    recipes = Recipes(str(tmp_path), MAKEFILES, FILES.get, {})
    assert recipes.files == ["Makefile", "rules.mk"]
    commands = [line.split() for target in recipes.reached_from(["test"]) for line in recipes.commands(target)]
    assert commands == [["pytest", "test", "$HOME", UNKNOWN], ["mypy", "."]]


def test_with_the_environment_unknown_both_sides_of_a_conditional_count(tmp_path):
    recipes = Recipes(str(tmp_path), MAKEFILES, FILES.get)
    assert recipes.as_written("test").splitlines()[-2:] == ["tox", "pytest"]
    assert recipes.as_written("lint") == "\t-mypy ."


def test_a_script_reaches_those_that_it_calls_and_their_hooks():
    scripts = {
        "test": "run-s unit lint",
        "preunit": "tsc",
        "unit": "jest dev",
        "lint": "npm test",
        "dev": "vite",
        "x": 1,
    }
    package = Package("\ufeff" + json.dumps({"scripts": scripts}))
    assert list(package.reached_from(["test", "x"])) == ["test", "preunit", "unit", "lint"]


def test_a_check_stands_for_the_default_goal_and_for_a_justfiles_recipe(tmp_path):
    (tmp_path / "Makefile").write_text("all:\n\tmypy .\ntest:\n\tpytest\n")
    (tmp_path / "justfile").write_text("test: lint\n    pytest\nlint:\n    -ruff check\n")
    assert define("make -j4 && pytest", tmp_path).linters == ["mypy"]
    assert define("make test", tmp_path).linters == []
    by_just = define("just test", tmp_path)
    assert (by_just.files, by_just.excused) == (("justfile",), ("ruff",))
