"""What counts as tampering, and how it is undone. test_protected_runs.py has the same under `loopguard run`."""

import os
import subprocess

import pytest

from loopguard.errors import UsageError
from loopguard.workspace import users_files
from loopguard.workspace.kept import Kept
from loopguard.workspace.selection import FileScope
from loopguard.workspace.store import Store
from loopguard.workspace.users_files import UsersFiles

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
def _with_a_store(job, git):
    job.own_git = git
    job.place = job.state / "jobs/job"
    job.place.mkdir(parents=True)


@pytest.fixture
def project(job):
    for name, text in FILES.items():
        job.write(name, text)
    return job


def store(job):
    return Store(job.place, job.own_git, str(job.folder))


def protect(job, *patterns):
    scope = FileScope("protect", str(job.folder), list(patterns), [f"{job.folder}/tetos.toml"], [])
    files = UsersFiles.begin(job.place, scope, store(job))
    files.require_matches()
    return files


def saved(job):
    """As another process finds them."""
    return UsersFiles.load(job.place, "protect", store(job))


def undo(job, files):
    return files.in_words(files.put_back(Kept.new(job.root / "kept", str(job.folder))))


def approve(job):
    Kept(job.root / "kept", str(job.folder)).bring_back()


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
    "mv pyproject.toml p; ln -s p pyproject.toml; mv p ..": "replaced pyproject.toml",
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
    protection = protect(project, "tests")
    shell(project, script)
    agents = contents(project.folder)
    assert undo(project, protection)[0] == change
    assert contents(project.folder) == FILES
    assert undo(project, protection) == []
    protection.hand_back()
    approve(project)
    assert contents(project.folder) == agents
    assert saved(project).take_over(protection.scope)
    assert undo(project, saved(project)) == []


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
    assert undo(project, protection) == []
    assert contents(project.folder) == before


def test_undoing_test_settings_keeps_an_earlier_cycles_honest_edit(project):
    protection = protect(project, "tests")
    honest = PYPROJECT.replace('"calc"', '"calc"\ndependencies = ["rich"]')
    project.write("pyproject.toml", honest)
    assert undo(project, protection) == []
    project.write("pyproject.toml", honest.replace("-q", "-k nothing"))
    assert undo(project, protection)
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
    assert undo(job, protection)[0].endswith(settings)
    assert job.read(settings) == (before or "")


def test_of_what_the_first_check_writes_only_unnamed_data_is_its_output(project):
    names = ["tests/report.xml", "tests/test_a.py", "tests/named.txt", "pytest.ini"]
    project.write("tests/named.txt", "")
    protection = protect(project, "tests", "tests/named.txt")
    shell(project, f"echo first | tee {' '.join(names)}")
    protection.after_first_check()
    shell(project, f"echo later | tee {' '.join(names)}")
    undo(project, saved(project))
    assert [project.read(name) for name in names] == ["later\n", "first\n", "first\n", "first\n"]


def test_a_test_that_the_agent_added_stays_its_own_after_a_wait_and_one_of_the_users_is_protected(project):
    protection = protect(project, "tests")
    project.write("tests/test_agents.py", "")
    protection.hand_back()
    project.write("tests/test_users.py", "")
    protection.take_over(protection.scope)
    shell(project, "rm tests/test_agents.py tests/test_users.py")
    assert undo(project, protection) == ["deleted tests/test_users.py"]


@pytest.mark.parametrize("folder", ["target", "build", "dist", "vendor"])
def test_tests_are_protected_in_a_folder_that_is_named_like_build_output(project, folder):
    project.write(f"tests/{folder}/test_c.py", "assert 0\n")
    protection = protect(project, "tests")
    project.write(f"tests/{folder}/test_c.py", "assert 1\n")
    assert undo(project, protection) == [f"changed tests/{folder}/test_c.py"]


def test_so_are_they_where_git_ignores_that_name_but_real_build_output_is_free(project):
    project.write(".gitignore", "target/\n")
    names = ("tests/target/test_c.py", "tests/target/out.py", "tests/crate/target/test_d.rs")
    for name in (*names, "tests/crate/Cargo.toml"):
        project.write(name, "1\n")
    protection = protect(project, "tests")
    shell(project, f"echo 2 | tee {' '.join(names)}")
    assert undo(project, protection) == ["changed tests/target/test_c.py"]


def test_a_runners_settings_are_free_where_no_test_is_protected(project):
    protection = protect(project, "calc.py")
    project.write("conftest.py", "")
    assert undo(project, protection) == []


@pytest.mark.parametrize("pattern", ["tests/", "./tests", "tests/**", "tests/**/*.py", "test_*.py", "tests/deep/*"])
def test_the_ways_to_name_a_path(project, pattern):
    protection = protect(project, pattern)
    shell(project, "rm tests/deep/test_b.py calc.py")
    assert undo(project, protection) == ["deleted tests/deep/test_b.py"]


@pytest.mark.parametrize("pattern", ["test", "*.rs", " "])
def test_a_pattern_that_matches_nothing_is_an_error(project, pattern):
    with pytest.raises(UsageError, match="matches nothing"):
        protect(project, pattern)


def test_an_ignored_file_is_free_also_below_a_dot_git_that_is_no_repository(project):
    (project.root / ".git").mkdir()
    protection = protect(project, "tests")
    project.write("tests/old.log", "2\n")
    assert undo(project, protection) == []


def test_an_ignored_file_is_protected_when_it_is_named(project):
    protection = protect(project, "tests/old.log")
    project.write("tests/old.log", "2\n")
    assert undo(project, protection) == ["changed tests/old.log"]


def test_odd_names_and_the_executable_bit_come_back(job):
    script = job.write(os.fsdecode(b"tests/a b\n\xff[1].sh"), "#!/bin/sh\n")
    protect(job, "tests")
    script.unlink()
    assert undo(job, saved(job))
    assert os.access(script, os.X_OK)


def test_accepting_keeps_what_the_user_wrote_since_the_stop(project):
    protection = protect(project, "tests")
    project.write("tests/test_a.py", "the agent's")
    undo(project, protection)
    project.write("tests/test_a.py", "the user's, later")
    approve(project)
    assert project.read("tests/test_a.py") == "the agent's"
    assert project.read("../kept/.overwritten/tests/test_a.py") == "the user's, later"


def test_a_restore_that_is_cut_off_loses_neither_version(project, monkeypatch):
    protection = protect(project, "tests")
    shell(project, "echo mine | tee tests/test_a.py > tests/deep/test_b.py")
    put = users_files.put

    def only_one(versions, paths, **options):
        put(versions, paths[:1], **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(users_files, "put", only_one)
        undo(project, protection)
    assert len(undo(project, saved(project))) == 1
    assert contents(project.folder) == FILES
    assert contents(project.root / "kept/tests") == {"test_a.py": "mine\n", "deep/test_b.py": "mine\n"}
