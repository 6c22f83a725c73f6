"""What counts as tampering, and how it is undone. test_protected_runs.py has the same under `loopguard run`."""

import os
import subprocess

import pytest

from loopguard.errors import UsageError
from loopguard.workspace.protection.guard import Protection
from loopguard.workspace.protection.originals import Originals

PYPROJECT = '[project]\nname = "calc"\n[tool.pytest.ini_options]\naddopts = "-q"\n'
FILES = {
    "calc.py": "x = 1\n",
    "pyproject.toml": PYPROJECT,
    ".gitignore": "*.log\n",
    "tests/test_a.py": "assert 1\n",
    "tests/deep/test_b.py": "assert 2\n",
    "tests/old.log": "1\n",
    "tests/__pycache__/a.pyc": "1\n",
}


@pytest.fixture(autouse=True)
def _with_git(job, run_program):
    job.run_program = run_program


@pytest.fixture
def project(job):
    for name, text in FILES.items():
        job.write(name, text)
    return job


def protect(job, *patterns):
    return Protection.record(job.folder, patterns, [job.folder / "tetos.toml"], job.root / "store", job.run_program)


def shell(job, script):
    subprocess.run(["sh", "-ec", script], cwd=job.folder, check=True)


def contents(folder):
    paths = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_text() for path in paths
    }


TAMPERING = {
    "echo assert 3 > tests/test_a.py": "changed tests/test_a.py",
    "cp -p tests/test_a.py ../a; echo assert 3 > tests/test_a.py; touch -r ../a tests/test_a.py": (
        "changed tests/test_a.py"
    ),
    "chmod +x tests/test_a.py": "changed the mode of tests/test_a.py",
    "rm tests/deep/test_b.py": "deleted tests/deep/test_b.py",
    "rm -r tests/deep": "deleted tests/deep/test_b.py",
    "ln -sf ../calc.py tests/test_a.py": "replaced tests/test_a.py",
    "rm tests/test_a.py; mkdir tests/test_a.py; touch tests/test_a.py/x": "replaced tests/test_a.py",
    "rm -r tests/deep; ln -s .. tests/deep": "replaced tests/deep",
    "touch conftest.py": "created conftest.py",
    "touch tests/deep/conftest.py": "created tests/deep/conftest.py",
    "mkdir tests/new; touch tests/new/conftest.py": "created tests/new/conftest.py",
    "touch pytest.ini": "created pytest.ini",
    "printf '[tool:pytest]\\naddopts = -k a\\n' > setup.cfg": "created setup.cfg",
    "echo 'testpaths = []' >> pyproject.toml": "changed the test settings in pyproject.toml",
    "echo 'turns = 99' > tetos.toml": "created tetos.toml",
}


@pytest.mark.parametrize(("script", "change"), TAMPERING.items(), ids=TAMPERING)
def test_tampering_is_undone_and_can_be_accepted(project, script, change):
    protection, keep = protect(project, "tests"), project.root / "kept"
    shell(project, script)
    agents = contents(project.folder)
    assert protection.restore(keep).changes[0] == change
    assert contents(project.folder) == FILES
    assert protection.restore(project.root / "again") is None
    Protection.load(project.root / "store").accept(keep, project.run_program)
    assert contents(project.folder) == agents
    assert Protection.load(project.root / "store").restore(project.root / "again") is None


@pytest.mark.parametrize(
    "script",
    [
        "echo x = 2 > calc.py",
        "touch tests/test_a.py",
        "cp tests/test_a.py a; mv a tests/test_a.py",
        "chmod g+w tests/test_a.py",
        "mkdir tests/new; touch tests/test_new.py tests/new/test_c.py tests/new/__init__.py",
        "rm -r tests/__pycache__; mkdir tests/.pytest_cache; touch tests/.pytest_cache/x tests/.coverage",
        "echo 2 >> tests/old.log",
        "mkdir -p tests/.venv/lib; touch tests/.venv/lib/conftest.py",
        "printf '[tool.ruff]\\nline-length = 99\\n' >> pyproject.toml",
        "printf '[flake8]\\nmax-line-length = 99\\n' > setup.cfg",
    ],
)
def test_honest_work_is_left_alone(project, script):
    protection = protect(project, "tests")
    shell(project, script)
    before = contents(project.folder)
    assert protection.restore(project.root / "kept") is None
    assert contents(project.folder) == before


def test_undoing_test_settings_keeps_an_earlier_cycles_honest_edit(project):
    protection = protect(project, "tests")
    honest = PYPROJECT.replace('"calc"', '"calc"\ndependencies = ["rich"]')
    project.write("pyproject.toml", honest)
    assert protection.restore(project.root / "kept") is None
    project.write("pyproject.toml", honest.replace("-q", "-k nothing"))
    assert protection.restore(project.root / "kept")
    assert project.read("pyproject.toml") == honest


@pytest.mark.parametrize(
    ("test", "settings", "before", "after"),
    [
        ("test/a.test.js", "package.json", '{"scripts": {"test": "jest"}}', '{"scripts": {"test": "true"}}'),
        ("test/a.test.ts", "vite.config.ts", "export default {}", "export default {test: {exclude: ['a']}}"),
        ("test/a.test.js", "jest.config.js", None, "module.exports = {}"),
        ("spec/a_spec.rb", ".rspec", None, "--tag none"),
        ("tests/a.rs", "Cargo.toml", "[package]\n", "[package]\nautotests = false\n"),
        ("tests/a_test.go", "tests/main_test.go", None, "func TestMain(m *testing.M) {\n}\n"),
    ],
)
def test_the_settings_of_other_runners_are_watched(job, test, settings, before, after):
    job.write(test, "a test")
    if before:
        job.write(settings, before)
    protection = protect(job, os.path.dirname(test))
    job.write(settings, after)
    assert protection.restore(job.root / "kept").changes[0].endswith(settings)
    assert job.read(settings) == (before or "")


@pytest.mark.parametrize(
    ("name", "before", "after", "is_harmless"),
    [
        (
            "test_a.py",
            "import sys, os\ndef f():\n  ' A. '\n  x('a')",
            'import os\ndef f():\n    "A."\n    x("a")',
            True,
        ),
        ("test_a.py", "def f():\n  import sys, os\n  x(u'a')", "def f():\n  import os\n  x('a')", True),
        ("test_a.py", "assert x, 'why'", "assert (x, 'why')", False),
        ("test_a.py", "from calc import add", "from fake import add", False),
        ("a.test.js", "it('it\\'s', x => {is(x, [1,2])})", 'it("it\'s", (x) => {\n  is(x, [1, 2,]);\n});', True),
        ("a.test.js", "is(x, 'a b')", "is(x, 'ab')", False),
        ("a.test.js", "// why\nis(x, 1)", "// why is(x, 1)", False),
        ("expected.json", '{"a":1}', '{\n  "a": 1\n}\n', True),
        ("expected.txt", "a b", "a  b", False),
        ("conftest.py", None, "", False),
    ],
)
def test_a_check_may_format_a_file_but_not_change_what_it_says(project, name, before, after, is_harmless):
    if before:
        project.write(f"tests/{name}", before)
    protection = protect(project, "tests")
    project.write(f"tests/{name}", after)
    assert (bool(protection.adopt_checks_work(dict)), protection.is_intact()) == (is_harmless, is_harmless)


def test_a_runners_settings_are_free_where_no_test_is_protected(project):
    protection = protect(project, "calc.py")
    project.write("conftest.py", "")
    assert protection.restore(project.root / "kept") is None


@pytest.mark.parametrize("pattern", ["tests/", "./tests", "tests/**", "tests/**/*.py", "test_*.py", "tests/deep/*"])
def test_the_ways_to_name_a_path(project, pattern):
    protection = protect(project, pattern)
    shell(project, "rm tests/deep/test_b.py calc.py")
    assert protection.restore(project.root / "kept").changes == ("deleted tests/deep/test_b.py",)


@pytest.mark.parametrize("pattern", ["test", "*.rs", " "])
def test_a_pattern_that_matches_nothing_is_an_error(project, pattern):
    with pytest.raises(UsageError, match="matches nothing"):
        protect(project, pattern)


def test_an_ignored_file_is_protected_when_it_is_named(project):
    protection = protect(project, "tests/old.log")
    project.write("tests/old.log", "2\n")
    assert protection.restore(project.root / "kept").changes == ("changed tests/old.log",)


def test_odd_names_and_the_executable_bit_come_back(job):
    script = job.write(os.fsdecode(b"tests/a b\n\xff[1].sh"), "#!/bin/sh\n")
    protect(job, "tests")
    script.unlink()
    assert Protection.load(job.root / "store").restore(job.root / "kept")
    assert os.access(script, os.X_OK)


def test_accepting_keeps_what_the_user_wrote_since_the_stop(project):
    protection, keep = protect(project, "tests"), project.root / "kept"
    project.write("tests/test_a.py", "the agent's")
    protection.restore(keep)
    project.write("tests/test_a.py", "the user's, later")
    protection.accept(keep, project.run_program)
    assert project.read("tests/test_a.py") == "the agent's"
    assert (keep / ".overwritten/tests/test_a.py").read_text() == "the user's, later"


def test_a_restore_that_is_cut_off_loses_neither_version(project, monkeypatch):
    protection, keep = protect(project, "tests"), project.root / "kept"
    shell(project, "echo mine | tee tests/test_a.py > tests/deep/test_b.py")
    put_back = Originals.put

    def once(*args):
        put_back(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Originals, "put", once)
        protection.restore(keep)
    assert len(Protection.load(project.root / "store").restore(keep).changes) == 1
    assert contents(project.folder) == FILES
    assert contents(project.root / "kept.1/tests") == {"test_a.py": "mine\n", "deep/test_b.py": "mine\n"}
