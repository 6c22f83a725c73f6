import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from loopguard.onboarding.project import Project
from loopguard.onboarding.starter import draft
from loopguard.onboarding.suites import find_suites

PYTEST = "def test_a(): assert 0\ndef test_b(): pass\n"
UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
PROGRAMS = ["python3", "pytest", "uv", "poetry", "npm", "node"]
JEST = '${LOOPGUARD_JUNIT:+--json --outputFile="$LOOPGUARD_JUNIT"}'
VITEST = '${LOOPGUARD_JUNIT:+--reporter=default --reporter=junit --outputFile.junit="$LOOPGUARD_JUNIT"}'
RSPEC = '${LOOPGUARD_JUNIT:+--format progress --format json --out "$LOOPGUARD_JUNIT"}'
DOTNET = '${LOOPGUARD_JUNIT:+--logger trx --results-directory "$LOOPGUARD_JUNIT.d"}'

MONOREPO = ("src/a.ts", "src/a.test.ts", "src/__tests__/b.ts", "src/__tests__/c.test.ts")


def package(script=None, *needs, **more):
    scripts = {"test": script} if script else {}
    return {"package.json": json.dumps({"scripts": scripts, "devDependencies": dict.fromkeys(needs, "*"), **more})}


@pytest.mark.parametrize(
    ("files", "command", "protect"),
    [
        ({"tests/unit/test_a.py": PYTEST, "conftest.py": ""}, "python3 -m pytest", ["tests", "conftest.py"]),
        ({"test_a.py": PYTEST, "src/a/b_test.py": PYTEST}, "python3 -m pytest", ["test_*.py", "src/**/*_test.py"]),
        ({"a/tests/test_a.py": PYTEST, ".venv/bin/python": ""}, ".venv/bin/python -m pytest", ["a/tests"]),
        ({"test.py": PYTEST, "web/test.py": "class Client: ..."}, "python3 -m pytest test.py", ["test.py"]),
        ({"tests/test_a.py": PYTEST, "uv.lock": ""}, "uv run python -m pytest", ["tests"]),
        ({"tests/test_a.py": PYTEST, "poetry.lock": ""}, "poetry run python -m pytest", ["tests"]),
        ({"tests/test_a.py": UNITTEST}, "python3 -m unittest discover -s tests -v", ["tests"]),
        ({"tests/test_a.py": UNITTEST, "requirements-dev.txt": "pytest"}, "python3 -m pytest", ["tests"]),
        ({"app/tests.py": UNITTEST, "manage.py": ""}, "python3 manage.py test --noinput -v 2", ["app/**/tests.py"]),
        ({f"p{n}/tests/test_a.py": PYTEST for n in range(9)}, "python3 -m pytest", ["**/tests/**"]),
        (package("jest") | {"src/a.test.ts": "", "jest.config.js": ""}, f"npm test -- {JEST}",
         ["src/**/*.test.ts", "jest.config.js"]),
        (package("vitest") | {"pnpm-lock.yaml": "", "test/a.js": ""}, f"CI=true pnpm test {VITEST}", ["test"]),
        (package("jest --watchAll", packageManager="yarn@4") | {"a/__tests__/b.js": ""},
         f"yarn jest {JEST}", ["a/__tests__"]),
        (package("vitest run") | {"bun.lock": ""}, f"bun run test {VITEST}", []),
        (package(None, "vitest") | {"a.spec.js": ""}, f"npx --no-install vitest run {VITEST}", ["*.spec.js"]),
        (package("echo 'Error: no test specified' && exit 1") | {"a.test.mjs": ""}, "node --test", ["*.test.mjs"]),
        ({"package.json": "[broken", "test/a.js": ""}, "node --test", ["test"]),
        ({"go.mod": "", "a_test.go": "", "x/b_test.go": ""}, "go test -v ./...", ["*_test.go"]),
        (package("ava") | {"index.js": "", "test.js": ""}, "npm test -- --tap", ["test.js"]),
        (package("turbo test") | {f"packages/p{n}/{name}": "" for n in range(8) for name in MONOREPO}, "npm test",
         ["**/__tests__/**", "packages/**/*.test.ts"]),
        ({"Cargo.toml": "", "src/lib.rs": "#[test]"}, "cargo test --no-fail-fast", []),
        ({"Cargo.toml": "[workspace]", "a/tests/t.rs": "#[test]"}, "cargo test --workspace --no-fail-fast",
         ["a/tests"]),
        ({"Gemfile": "gem 'rspec'", "spec/a_spec.rb": "", ".rspec": ""}, f"bundle exec rspec {RSPEC}",
         ["spec", ".rspec"]),
        (package("xo && ava") | {"test/a.js": ""}, "npm test -- --tap", ["test"]),
        (package("ava && xo") | {"test/a.js": ""}, "npm test", ["test"]),
        ({"pom.xml": "", "mvnw": "", "core/src/test/java/ATest.java": ""}, "./mvnw -B --fail-at-end test",
         ["core/src/test"]),
        ({"build.gradle.kts": "", "src/test/kotlin/A.kt": ""}, "gradle test --continue", ["src/test"]),
        ({"App.sln": "", "App.Tests/App.Tests.csproj": "Microsoft.NET.Test.Sdk"}, f"dotnet test App.sln {DOTNET}",
         ["App.Tests"]),
        ({"Makefile": "test: all\n\t./t"}, "make test", ["Makefile"]),
        ({"Makefile": "test:\n\tsh ci/all.sh", "ci/all.sh": "./app.sh", "app.sh": "true"}, "make test",
         ["Makefile", "ci/all.sh"]),
        (package("./run-tests.sh") | {"run-tests.sh": "node --test", "test/a.js": ""}, "npm test",
         ["test", "run-tests.sh"]),
    ],
)  # fmt: skip
def test_finds_the_command_and_what_to_protect(make_project, git, files, command, protect):
    [suite] = find_suites(Project(make_project(files, PROGRAMS), git))
    assert (suite.command, list(suite.protect)) == (command, protect)


def test_other_peoples_tests_are_not_the_projects(make_project, git):
    files = ["node_modules/x/a.test.js", ".tox/test_a.py", "myenv/pyvenv.cfg", "myenv/lib/test_a.py"]
    folder = make_project(dict.fromkeys(files, ""), PROGRAMS)
    (folder / "loop").symlink_to(folder)
    assert find_suites(Project(folder, git)) == []


def test_node_is_not_guessed_for_a_package_that_says_how_to_test_it(make_project, git):
    folder = make_project({f"packages/ms/{name}": text for name, text in (package("jest") | {"a.test.js": ""}).items()})
    assert find_suites(Project(folder, git)) == []
    assert "There are tests in packages/ms" in " ".join(draft(folder, git).advice)


def test_the_larger_suite_leads_and_gaps_are_named(make_project, git):
    files = package("jest", "jest") | {"a.test.js": "", "b.test.js": "", "test_a.py": PYTEST}
    node, python = find_suites(Project(make_project(files, ["python3"]), git))
    assert [gap.split(".")[0] for gap in (*node.gaps, *python.gaps)] == [
        "npm is not on PATH",
        "The packages are not installed",
        "pytest is not on PATH",
    ]


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"tests/test_a.py": "import app\n" + PYTEST, "app.py": ""}, "1 failed, 1 passed"),
        ({"test_a.py": PYTEST, "pytest.ini": "[pytest]\naddopts = -qq -x"}, "1 failed, 1 passed"),
        ({"tests/test_a.py": "import app\n" + UNITTEST, "app.py": ""}, "Ran 1 test"),
        ({"tests/__init__.py": "", "tests/a_test.py": UNITTEST, "test_b.py": UNITTEST}, "Ran 2 tests"),
    ],
)
def test_the_python_commands_really_count_every_test(make_project, git, monkeypatch, files, count):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    [suite] = find_suites(Project(make_project(files), git))
    ran = subprocess.run(suite.command, shell=True, capture_output=True, text=True)
    assert count in ran.stdout + ran.stderr
