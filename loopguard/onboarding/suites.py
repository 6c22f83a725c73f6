"""Finding a project's test suite: the command that runs it to the end and prints a count, and the paths to protect."""

import re
import shlex
from dataclasses import dataclass, replace
from glob import escape
from pathlib import Path, PurePosixPath
from shutil import which

from loopguard.checks.definition import define
from loopguard.onboarding.project import Project
from loopguard.project.package import Package
from loopguard.project.tests import JAVASCRIPT, folder_of_tests

_PYTHON_TESTS = ("test_*.py", "*_test.py", "tests.py")
_PYTHON_CONFIGS = ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", ".pytest.ini", "pytest.toml")
_PYTHON_MANAGERS = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm", "Pipfile": "pipenv"}
_NODE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_NODE_EXEC = {"npm": "npx --no-install", "pnpm": "pnpm exec", "yarn": "yarn", "bun": "bun run"}
_NODE_RUNNERS = {"vitest": "vitest run", "jest": "jest", "mocha": "mocha --reporter tap"}
# Names of the files that a check goes through. package.json needs no entry: protecting a test protects its scripts.
_DEFINES_A_CHECK = (
    r"(?i)makefile|\.ma?ke?$|runtests"
    r"|(?<![a-z])(?:tests?|checks?|ci|verify|lint|specs?|run|scripts?|tools?)(?![a-z])"
)


@dataclass(frozen=True)
class Suite:
    """A test suite. `tests` counts its files; `gaps` say what stands in the way of running it."""

    runner: str
    command: str
    protect: tuple[str, ...]
    tests: int
    gaps: tuple[str, ...] = ()
    defined_by: tuple[str, ...] = ()  # those of `protect` that are no tests

    @property
    def test_paths(self) -> tuple[str, ...]:
        """The tests, and their runner's settings."""
        return tuple(path for path in self.protect if path not in self.defined_by)


def find_suites(project: Project) -> list[Suite]:
    """The project's suites, the one with the most test files first."""
    suites = [suite for find in (_python, _node, _go, _cargo, _rspec) if (suite := find(project))]
    if not suites and define("make test", project.folder).files:
        suites = [Suite("make", "make test", project.cover((), ("tests", "test")), 0, _missing("make"))]
    suites = [_with_defining_files(project, suite) for suite in suites]
    return sorted(suites, key=lambda suite: -suite.tests)


def _with_defining_files(project: Project, suite: Suite) -> Suite:
    """Protect the Makefile and the scripts that the check goes through, but no script that is only under test."""
    files = define(suite.command, project.folder).files
    defining = [file for file in files if re.search(_DEFINES_A_CHECK, file)]
    more = [escape(file) for file in defining if not any(f"{file}/".startswith(f"{path}/") for path in suite.protect)]
    return replace(suite, protect=(*suite.protect, *more), defined_by=tuple(more))


def _missing(program: str) -> tuple[str, ...]:
    return () if which(program) else (f"{program} is not on PATH. Install it before the run",)


def _python(project: Project) -> Suite | None:
    tests = project.named(*_PYTHON_TESTS)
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
    protect = project.cover((*_PYTHON_TESTS, "conftest.py"), ("pytest.ini", ".pytest.ini", "pytest.toml"))
    if not _uses_pytest(project, tests):
        if project.has("manage.py"):
            return Suite("unittest", f"{python} manage.py test --noinput", protect, len(tests))
        if (discovery := _unittest_discovery(project, tests)) is not None:
            return Suite("unittest", f"{python} -m unittest{discovery}", protect, len(tests))

    command = f"{python} -m pytest"
    gaps: tuple[str, ...] = ()
    if venv and not project.has(f"{venv}/bin/pytest"):
        gaps = (f"pytest is not installed in {venv}. Install it before the run",)
    elif not venv and not manager:
        gaps, pytest = _missing("pytest"), which("pytest")
        if pytest and Path(pytest).parent != Path(which(python) or "").parent:  # it has a Python of its own
            command = "PYTHONPATH=.${PYTHONPATH:+:$PYTHONPATH} pytest"
    return Suite("pytest", command + _pytest_overrides(project), protect, len(tests), gaps)


def _uses_pytest(project: Project, tests: list[PurePosixPath]) -> bool:
    declared = (*_PYTHON_CONFIGS, "Pipfile", "setup.py", *map(str, project.named("*requirements*.txt")[:10]))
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
    configs = "\n".join(map(project.text, _PYTHON_CONFIGS))
    options = re.findall(r"[-\w]+", " ".join(re.findall(r"(?m)^addopts\b.*(?:\n[ \t]+.*)*", configs)))
    letters = "".join(option for option in options if re.fullmatch("-[qvxsl]+", option))
    stops_early = "x" in letters or "--exitfirst" in options or "--maxfail" in options
    is_mute = letters.count("q") + options.count("--quiet") > 1
    overrides = " --maxfail=0" if stops_early else ""
    return f"{overrides} --verbosity=0" if is_mute else overrides


def _node(project: Project) -> Suite | None:
    patterns = [f"*.{kind}{suffix}" for kind in ("test", "spec") for suffix in JAVASCRIPT]
    folders = {folder_of_tests(path) for path in project.named(*(f"*{suffix}" for suffix in JAVASCRIPT))}
    homes = sorted(str(home) for home in folders if home and (len(home.parts) == 1 or home.name == "__tests__"))
    configs = [str(path) for path in project.named("jest.config.*", "vitest.config.*") if len(path.parts) == 1]
    protect, tests = project.cover(patterns, (*homes, *configs)), len(project.named(*patterns)) or len(homes)

    package = Package(project.text("package.json"))
    needs = package.dependencies
    declared = str(package.fields.get("packageManager")).partition("@")[0]
    locked = next((name for lock, name in _NODE_MANAGERS.items() if project.has(lock)), "npm")
    manager = declared if declared in _NODE_EXEC else locked
    script = package.scripts.get("test", "")
    runner = next((name for known in (script, needs) for name in _NODE_RUNNERS if name in known), None)

    if script and "no test specified" not in script and not re.search(r"--watch(All)?(?![\w=-])", script):
        command = "bun run test" if manager == "bun" else f"{manager} test"
        if re.search(r"vitest(?! run)|(react-scripts|craco) test", script):  # these watch, except in CI
            command = f"CI=true {command}"
    elif runner:
        command = f"{_NODE_EXEC[manager]} {_NODE_RUNNERS[runner]}"
    elif tests:
        command = "bun test" if manager == "bun" else "node --test"
    else:
        return None
    gaps = _missing("node" if command.startswith("node") else manager)
    if needs and not (project.has_here_or_above("node_modules") or project.has_here_or_above(".pnp.cjs")):
        gaps += (f"The packages are not installed. Run `{manager} install` before the run",)
    return Suite(runner or ("node" if "node" in script + command else manager), command, protect, tests, gaps)


def _go(project: Project) -> Suite | None:
    tests = project.named("*_test.go")
    if not tests or not project.has("go.mod"):
        return None
    # Without -v, go prints no count.
    return Suite("go", "go test -v ./...", project.cover(["*_test.go"], ["testdata"]), len(tests), _missing("go"))


def _cargo(project: Project) -> Suite | None:
    if not project.has("Cargo.toml"):
        return None
    sources = project.named("*.rs")
    tests = [path for path in sources[:500] if re.search(r"#\[(\w+::)?test\b", project.text(path))]
    if not tests:
        return None
    homes = sorted({str(home) for path in sources if (home := folder_of_tests(path))})
    workspace = " --workspace" if "[workspace]" in project.text("Cargo.toml") else ""
    command = f"cargo test{workspace} --no-fail-fast"
    return Suite("cargo", command, project.cover((), homes), len(tests), _missing("cargo"))


def _rspec(project: Project) -> Suite | None:
    tests = project.named("*_spec.rb")
    if not tests:
        return None
    command = "bundle exec rspec" if "rspec" in project.text("Gemfile") else "rspec"
    where = "" if project.has("spec") else " ."
    protect = project.cover(["*_spec.rb"], [".rspec"])
    return Suite("rspec", command + where, protect, len(tests), _missing(command.split()[0]))
