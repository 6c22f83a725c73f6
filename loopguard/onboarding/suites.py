"""Finding a project's test suite: the command that runs it to the end and names each test, and the paths to protect."""

import re
import shlex
from collections.abc import Sequence
from glob import escape
from pathlib import Path, PurePosixPath
from shutil import which
from typing import NamedTuple

from loopguard.checks.definition import define, names_program
from loopguard.checks.tools.base import Runner
from loopguard.checks.tools.javascript import Ava, Bun, Deno, Jest, Mocha, Playwright, Vitest
from loopguard.checks.tools.others import Phpunit, Rspec
from loopguard.onboarding.project import Project
from loopguard.project.packages import Package, node_manager
from loopguard.project.runner_config import PYTEST_CONFIGS, is_dedicated, pytest_options
from loopguard.project.tests import JAVASCRIPT, MOST_ENTRIES, cover, folder_of_tests, has_tests_inside, is_test_file

_PYTHON_MANAGERS = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm", "Pipfile": "pipenv"}
_NODE_EXEC = {"npm": "npx --no-install", "pnpm": "pnpm exec", "yarn": "yarn", "bun": "bun run"}
_NODE_RUNNERS = {  # by package
    "vitest": "vitest run",
    "jest": "jest",
    "mocha": "mocha",
    "ava": "ava",
    "@playwright/test": "playwright test",
}
_NEED_FLAGS: tuple[type[Runner], ...] = (Vitest, Jest, Mocha, Ava, Playwright, Bun, Deno)  # to name their tests
# Names of the files that a check goes through. package.json needs no entry: protecting a test protects its scripts.
_DEFINES_A_CHECK = (
    r"(?i)makefile|\.ma?ke?$|runtests"
    r"|(?<![a-z])(?:tests?|checks?|ci|verify|lint|specs?|run|scripts?|tools?)(?![a-z])"
)


class Suite(NamedTuple):
    """A test suite. `tests` counts its files; `gaps` say what stands in the way of running it."""

    runner: str
    command: str
    test_paths: Sequence[str]  # the tests, and their runner's settings
    tests: int
    gaps: tuple[str, ...] = ()
    defined_by: Sequence[str] = ()  # the Makefile and the scripts that the command goes through
    unprotected: Sequence[str] = ()  # files of code with tests inside, which the agent must be free to edit

    @property
    def protect(self) -> tuple[str, ...]:
        return (*self.test_paths, *self.defined_by)


def find_suites(project: Project) -> list[Suite]:
    """The project's suites, the one with the most test files first."""
    finders = (_python, _node, _deno, _go, _cargo, _rspec, _maven, _gradle, _dotnet, _ctest, _phpunit)
    suites = [suite for find in finders if (suite := find(project))]
    if not suites and define("make test", project.folder).files:
        suites = [Suite("make", "make test", project.existing("tests", "test"), 0, _missing("make"))]
    return sorted((_with_other_files(project, suite) for suite in suites), key=lambda suite: -suite.tests)


def packages_with_tests(project: Project) -> list[str]:
    """The folders below the top whose package.json says how to test them."""
    manifests = (path for path in project.named("package.json") if len(path.parts) > 1 and not folder_of_tests(path))
    return [str(path.parent) for path in manifests if "test" in Package(project.text(path)).scripts]


def _with_other_files(project: Project, suite: Suite) -> Suite:
    """Add the runners' settings, and the files that the check goes through, but no script that is only under test."""
    settings = (path.name for path in project.files if len(path.parts) == 1 and is_dedicated(path.name))
    test_paths = tuple(dict.fromkeys([*suite.test_paths, *settings]))
    defining = [file for file in define(suite.command, project.folder).files if re.search(_DEFINES_A_CHECK, file)]
    more = [escape(file) for file in defining if not any(f"{file}/".startswith(f"{path}/") for path in test_paths)]
    return suite._replace(test_paths=test_paths, defined_by=tuple(more))


def _missing(program: str) -> tuple[str, ...]:
    return () if which(program) else (f"{program} is not on PATH. Install it before the run",)


def _not_installed(manager: str) -> tuple[str, ...]:
    return (f"The packages are not installed. Run `{manager} install` before the run",)


def _with_names(command: str, runner: type[Runner], separator: str = "") -> str:
    """The command with the flags that name each test. It stays one that a person or the agent can run as it is."""
    flags = runner.asks_for_names or ""
    if runner is Playwright:
        command, flags = f'PLAYWRIGHT_JUNIT_OUTPUT_FILE="$LOOPGUARD_JUNIT" {command}', "--reporter=list,junit"
    return f"{command}{separator} {_if_asked(flags) if 'LOOPGUARD_JUNIT' in command + flags else flags}"


def _if_asked(flags: str) -> str:
    return f"${{LOOPGUARD_JUNIT:+{flags}}}"


def _last_runner(script: str) -> type[Runner] | None:
    """The runner that gets any flags added to a script, unless the script has chosen its own reporter."""
    last = re.split(r"[;&|]", script)[-1]
    runners = (runner for runner in _NEED_FLAGS if names_program(last, runner.programs or runner.name))
    return None if re.search(r"--reporter\b|--json|--junit| -R ", last) else next(runners, None)


def _python(project: Project) -> Suite | None:
    # Many packages have a module `test.py` of helpers, so that name alone makes no test.
    lone = [path for path in project.named("test.py") if re.search(r"(?m)^\s*def test", project.text(path))]
    named_so = project.named("test_*.py", "*_test.py", "tests.py")
    tests = [*named_so, *lone]
    if not tests:
        return None
    venv = next((name for name in (".venv", "venv", "env", ".env") if project.has(f"{name}/bin/python")), None)
    manager = next((name for lock, name in _PYTHON_MANAGERS.items() if project.has(lock) and which(name)), None)
    if venv:
        python = f"{venv}/bin/python"
    elif manager:
        python = f"{manager} run python"
    else:
        python = "python3" if which("python3") else "python"
    protect = [*cover([*named_so, *project.named("conftest.py")]), *map(str, lone)]
    if not _uses_pytest(project, tests):
        if project.has("manage.py"):
            return Suite("unittest", f"{python} manage.py test --noinput -v 2", protect, len(tests))
        if (discovery := _unittest_discovery(project, tests)) is not None:
            return Suite("unittest", f"{python} -m unittest{discovery} -v", protect, len(tests))

    command = f"{python} -m pytest"
    gaps: tuple[str, ...] = ()
    if venv and not project.has(f"{venv}/bin/pytest"):
        gaps = (f"pytest is not installed in {venv}. Install it before the run",)
    elif not venv and not manager:
        gaps, pytest = _missing("pytest"), which("pytest")
        if pytest and Path(pytest).parent != Path(which(python) or "").parent:  # it has a Python of its own
            command = "PYTHONPATH=.${PYTHONPATH:+:$PYTHONPATH} pytest"
    if not project.named("test_*.py", "*_test.py"):  # pytest collects no others unless it is given them
        command += f" {shlex.join(map(str, tests))}"
    return Suite("pytest", command + _pytest_overrides(project), protect, len(tests), gaps)


def _uses_pytest(project: Project, tests: list[PurePosixPath]) -> bool:
    declared = (*PYTEST_CONFIGS, "Pipfile", "setup.py", *map(str, project.named("*requirements*.txt")[:10]))
    if project.named("conftest.py", "pytest.ini") or any("pytest" in project.text(name) for name in declared):
        return True
    sources = [project.text(path) for path in tests[:200]]
    return any(re.search(r"(?m)^(async )?def test|^(import|from) pytest", source) for source in sources) or not any(
        "TestCase" in source for source in sources
    )


def _unittest_discovery(project: Project, tests: list[PurePosixPath]) -> str | None:
    """The arguments with which unittest finds every test, or None where no one start folder will do."""

    def start(path: PurePosixPath) -> PurePosixPath:  # discovery only goes down through packages
        return next(parent for parent in path.parents if not (parent.parts and project.has(f"{parent}/__init__.py")))

    starts = {start(path) for path in tests}
    if len(starts) > 1:
        return None
    arguments = [] if starts == {PurePosixPath()} else ["-s", str(starts.pop())]
    if not all(path.name.startswith("test") for path in tests):
        arguments += ["-p", "*test*.py"]
    return f" discover {shlex.join(arguments)}" if arguments else ""


def _pytest_overrides(project: Project) -> str:
    """Undo the project's own options that would hide the count, or cut it off at the first failure."""
    options = re.findall(r"[-\w]+", pytest_options(project.folder))
    letters = "".join(option for option in options if re.fullmatch("-[qvxsl]+", option))
    stops_early = "x" in letters or "--exitfirst" in options or "--maxfail" in options
    is_mute = letters.count("q") + options.count("--quiet") > 1
    overrides = " --maxfail=0" if stops_early else ""
    return f"{overrides} --verbosity=0" if is_mute else overrides


def _node(project: Project) -> Suite | None:
    tests = [path for path in project.files if path.suffix in JAVASCRIPT and is_test_file(str(path))]
    package = Package(project.text("package.json"))
    needs = package.dependencies
    declared = str(package.fields.get("packageManager")).partition("@")[0]
    manager = declared if declared in _NODE_EXEC else node_manager(project.folder)
    script = package.scripts.get("test", "")
    called = (name for name, call in _NODE_RUNNERS.items() if names_program(script, call.split()[0]))
    runner = next(called, None) or next((name for name in _NODE_RUNNERS if name in needs), None)

    if script and "no test specified" not in script and not re.search(r"--watch(All)?(?![\w=-])", script):
        command = "bun run test" if manager == "bun" else f"{manager} test"
        if re.search(r"vitest(?! run)|(react-scripts|craco) test", script):  # these watch, except in CI
            command = f"CI=true {command}"
    elif runner:
        command = script = f"{_NODE_EXEC[manager]} {_NODE_RUNNERS[runner]}"
    elif tests and not project.named("deno.json", "deno.jsonc") and not packages_with_tests(project):
        command = script = "bun test" if manager == "bun" else "node --test"
    else:
        return None
    if tool := _last_runner(script):
        command = _with_names(command, tool, " --" if manager == "npm" and command != script else "")
    gaps = _missing("node" if command.startswith("node") else manager)
    if needs and not (project.has_here_or_above("node_modules") or project.has_here_or_above(".pnp.cjs")):
        gaps += _not_installed(manager)
    return Suite(runner or ("node" if "node" in script + command else manager), command, cover(tests), len(tests), gaps)


def _deno(project: Project) -> Suite | None:
    tests = project.named(*(f"*[._]test{suffix}" for suffix in JAVASCRIPT))
    config = project.text("deno.json") or project.text("deno.jsonc")
    if not tests or not config or "test" in Package(project.text("package.json")).scripts:
        return None
    task = re.search(r'"test"\s*:\s*"((?:[^"\\]|\\.)*)"', config)  # the file may hold comments
    command = "deno task test" if task else "deno test --allow-all"
    if _last_runner(task[1] if task else command) is Deno:
        command = _with_names(command, Deno)
    return Suite("deno", command, cover(tests), len(tests), _missing("deno"))


def _go(project: Project) -> Suite | None:
    tests = project.named("*_test.go")
    if not tests or not project.has("go.mod"):
        return None
    protect = [*cover(tests), *project.existing("testdata")]
    return Suite("go", "go test -v ./...", protect, len(tests), _missing("go"))  # without -v, go prints no count


def _cargo(project: Project) -> Suite | None:
    if not project.has("Cargo.toml"):
        return None
    sources = project.named("*.rs")
    tests = [path for path in sources[:500] if has_tests_inside(str(path), lambda at: project.text(at).encode())]
    if not tests:
        return None
    workspace = " --workspace" if "[workspace]" in project.text("Cargo.toml") else ""
    command = f"cargo test{workspace} --no-fail-fast"
    inside = tuple(str(path) for path in tests if not folder_of_tests(path))
    protect = cover(filter(folder_of_tests, sources))
    return Suite("cargo", command, protect, len(tests), _missing("cargo"), unprotected=inside)


def _rspec(project: Project) -> Suite | None:
    tests = project.named("*_spec.rb")
    if not tests:
        return None
    command = "bundle exec rspec" if "rspec" in project.text("Gemfile") else "rspec"
    where = "" if project.has("spec") else " ."
    return Suite("rspec", _with_names(command + where, Rspec), cover(tests), len(tests), _missing(command.split()[0]))


def _maven(project: Project) -> Suite | None:
    return _on_the_jvm(project, "mvn", "-B --fail-at-end test") if project.has("pom.xml") else None


def _gradle(project: Project) -> Suite | None:
    builds = (f"{name}.gradle{kind}" for name in ("build", "settings") for kind in ("", ".kts"))
    return _on_the_jvm(project, "gradle", "test --continue") if project.existing(*builds) else None


def _on_the_jvm(project: Project, program: str, arguments: str) -> Suite | None:
    """Both tools write JUnit XML unasked."""
    sources = ("*.java", "*.kt", "*.groovy", "*.scala")
    tests = [path for path in project.named(*sources) if "/src/test/" in f"/{path}"]
    if not tests:
        return None
    homes = sorted({f"/{path}".partition("/src/test/")[0].lstrip("/") for path in tests})
    protect = tuple(escape(str(PurePosixPath(home, "src/test"))) for home in homes)
    protect = protect if len(protect) <= MOST_ENTRIES else ("**/src/test/**/*",)
    if project.has(f"{program}w"):
        return Suite(program, f"./{program}w {arguments}", protect, len(tests))
    return Suite(program, f"{program} {arguments}", protect, len(tests), _missing(program))


def _dotnet(project: Project) -> Suite | None:
    declares_tests = r"Microsoft\.NET\.Test\.Sdk|MSTest\.Sdk|<IsTestProject>true"
    homes = [path for path in project.named("*.csproj", "*.fsproj") if re.search(declares_tests, project.text(path))]
    if not homes:
        return None
    solution = next((path for path in project.named("*.sln", "*.slnx") if len(path.parts) == 1), homes[0])
    flags = _if_asked('--logger trx --results-directory "$LOOPGUARD_JUNIT.d"')
    protect = tuple(escape(str(home.parent)) for home in homes if home.parent.parts)
    return Suite("dotnet", f"dotnet test {shlex.quote(str(solution))} {flags}", protect, len(homes), _missing("dotnet"))


def _ctest(project: Project) -> Suite | None:
    if not re.search(r"(?i)enable_testing\s*\(|include\s*\(\s*CTest", project.text("CMakeLists.txt")):
        return None
    command = "cmake -S . -B build && cmake --build build && ctest --test-dir build --output-on-failure"
    tests = [path for path in project.files if folder_of_tests(path) and len(path.parts) == 2]
    return Suite("ctest", command, project.existing("tests", "test"), len(tests), _missing("cmake"))


def _phpunit(project: Project) -> Suite | None:
    tests = project.named("*Test.php")
    if not tests:
        return None
    program, gaps = "phpunit", _missing("phpunit")
    if "phpunit" in project.text("composer.json") or project.has("vendor/bin/phpunit"):
        program = "vendor/bin/phpunit"
        gaps = () if project.has(program) else _not_installed("composer")
    command = _with_names(program, Phpunit)
    if not project.existing("phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml"):
        command += f" {shlex.quote(str(folder_of_tests(tests[0]) or '.'))}"
    return Suite("phpunit", command, cover(tests), len(tests), gaps)
