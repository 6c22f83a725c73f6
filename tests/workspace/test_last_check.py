"""The check with the user's own tests leaves no trace, also after a crash."""

import shutil
import sys
import zipfile

import pytest

from tests.support.cli import PROGRAMS
from tests.support.trees import snapshot

OWN_PLUGINS_ONLY = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
# The agent mends the code, extends the user's test, and adds a test and a lock file.
AGENT = "echo 42 > answer; echo true >> tests/a.sh; echo true > tests/new.sh; echo agents > lock"
IN_TRIAL = "grep -q 42 answer && ! test -e tests/new.sh"
HANGS_ONCE = "if mkdir ~/once; then echo > ~/in; sleep 60; fi"


@pytest.fixture
def project(job):
    job.write("answer", "41\n")
    job.write("tests/a.sh", "grep -q 42 answer || exit 1\n")
    job.git_init()
    return job


def flags(during_the_trial):
    return "--keep-passing", "tests", "--done", f"if {IN_TRIAL}; then {during_the_trial}; fi; sh tests/a.sh"


def files(folder):
    return snapshot(folder, (".git", "failures.md"))


def kill_in_the_trial(job, *flags):
    running = job.start(*flags, command=f"{AGENT}; cp -a . ../agents")
    job.wait_for("../home/in")
    running.kill()
    running.wait()


@pytest.mark.parametrize("more", [(), ("--no-checkpoint",)])
def test_all_that_it_writes_is_undone_and_kept_in_case_it_was_the_users(project, more):
    writes = "echo trial > lock; rm answer; echo 42 > answer; chmod 600 answer; mkdir d; echo mine > d/NOTES.md"
    run = project.run(*flags(writes), *more, command=f"{AGENT}; cp -a . ../agents")
    assert (run.verdict, files(project.folder)) == ((0, "done"), files(project.root / "agents"))
    (notes,) = project.runs()[0].glob("kept/*/d/NOTES.md")
    assert (notes.read_text(), "d/NOTES.md" in run.stderr) == ("mine\n", True)


@pytest.mark.parametrize("again", [(), ("--fresh",), ("--once",)])
def test_a_kill_during_it_leaves_the_agents_work_on_the_worktrees_branch(project, again):
    line = (*flags(f"echo trial > lock; {HANGS_ONCE}"), "--worktree")
    kill_in_the_trial(project, *line)
    assert project.run(*line, *again, command="true").code == 0
    on_branch = [project.git("show", f"loopguard/default:{name}") for name in ("tests/a.sh", "tests/new.sh", "lock")]
    assert on_branch == ["grep -q 42 answer || exit 1\ntrue\n", "true\n", "agents\n"]


def test_after_a_kill_the_next_start_brings_the_agents_tests_back(project):
    kill_in_the_trial(project, *flags(HANGS_ONCE))
    assert project.run(*flags(HANGS_ONCE), command="true").verdict == (0, "done")
    assert files(project.folder) == files(project.root / "agents")


@pytest.mark.parametrize(("reply", "lock", "notes"), [("deny", "agents\n", ""), ("approve", "trial\n", "mine\n")])
def test_after_a_kill_other_changes_may_be_the_users_and_are_one_question(project, reply, lock, notes):
    line = flags(f"echo trial > lock; {HANGS_ONCE}")
    kill_in_the_trial(project, *line)
    project.write("NOTES.md", "mine\n")
    run = project.run(*line, command="true")
    assert (run.verdict, "NOTES.md, lock" in run.summary["question"]["text"]) == ((3, "human"), True)
    assert (project.read("tests/new.sh"), project.read("NOTES.md")) == ("true\n", "mine\n")
    assert project.cli(reply).code == 0
    assert project.run(*line, command="true").verdict == (0, "done")
    assert (project.read("lock"), project.read("NOTES.md")) == (lock, notes)
    assert "mine\n" in (notes, *(path.read_text() for path in project.runs()[0].glob("kept/**/NOTES.md")))


def test_a_caps_file_that_it_rewrote_before_a_kill_does_not_take_effect(project):
    project.write("tetos.toml", "turns = 2\n")
    kill_in_the_trial(project, *flags(f"echo 'turns = 4' > tetos.toml; {HANGS_ONCE}"))
    assert project.run("--fresh", command="true").summary["cycles"] == 2


def test_a_weakened_test_that_a_restore_brings_back_is_not_the_users(project):
    line = ("--keep-passing", "tests", "--done", "sh tests/a.sh && test -e ok", "--turns", "2")
    assert project.run(*line, command='echo "true $LOOPGUARD_CYCLE" > tests/a.sh').code == 2
    assert project.cli("restore", "1").code == 0
    run = project.run(*line, command="touch ok")
    assert (run.verdict, "your own versions of tests/a.sh" in run.stderr) == ((3, "human"), True)


def test_a_fresh_run_on_the_same_branch_takes_no_weakened_test_for_the_users(project):
    line = ("--worktree", "--keep-passing", "tests", "--done", "sh tests/a.sh && test -e ok", "--turns", "1")
    assert project.run(*line, command="echo true > tests/a.sh").code == 2
    run = project.run(*line, "--fresh", command="touch ok")
    assert (run.verdict, "your own versions of tests/a.sh" in run.stderr) == ((3, "human"), True)


def test_a_job_goes_on_after_its_store_was_deleted(project):
    assert project.run(*flags("true"), "--turns", "1", command="echo 43 > answer").code == 2
    shutil.rmtree(project.state / "checkpoints")
    assert project.run(*flags("true"), command=AGENT).verdict == (0, "done")


def test_a_test_that_was_only_written_again_under_another_umask_is_not_changed(project):
    run = project.run(*flags("true"), command="echo 42 > answer; chmod 600 tests/a.sh")
    assert (run.verdict, "your tests were changed" in run.stderr) == ((0, "done"), False)


def test_a_new_snapshot_is_set_aside_with_the_syrupy_test_that_uses_it(job):
    pytest.importorskip("syrupy")
    check = "python -m pytest -q -p syrupy"
    job.write("app.py", "ANSWER = 41\n")
    job.write("tests/test_app.py", "from app import ANSWER\ndef test_a(): assert ANSWER == 42\n")
    more = "echo 'def test_b(snapshot): assert ANSWER == snapshot' >> tests/test_app.py"
    agent = f"echo 'ANSWER = 42  # mended' > app.py; {more}; {check} --snapshot-update"
    run = job.run("--keep-passing", "tests", "--done", check, command=agent, env=OWN_PLUGINS_ONLY)
    assert (run.verdict, "checking once more" in run.stderr) == ((0, "done"), True)
    assert "42" in job.read("tests/__snapshots__/test_app.ambr")


@pytest.mark.tools
def test_the_lock_file_that_uv_writes_for_the_old_pyproject_does_not_stay(job):
    uv = shutil.which("uv", path=str(PROGRAMS)) or shutil.which("uv") or pytest.skip("needs uv")
    with zipfile.ZipFile(job.root / "answers-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("answers.py", "ANSWER = 42\n")
        wheel.writestr("answers-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answers\nVersion: 1.0\n")
        wheel.writestr("answers-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("answers-1.0.dist-info/RECORD", "")
    job.write("pyproject.toml", '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n')
    job.write("app.py", "ANSWER = 41\n")
    job.write("tests/test_app.py", "from app import ANSWER\ndef test_a(): assert ANSWER == 42\n")
    env = OWN_PLUGINS_ONLY | {"UV_OFFLINE": "1", "UV_NO_INDEX": "1", "UV_FIND_LINKS": str(job.root)}
    env |= {"UV_PYTHON": sys.executable, "PYTHONPATH": pytest.__path__[0].removesuffix("/pytest")}
    marker = "printf '[tool.pytest.ini_options]\\nmarkers = [\"slow\"]\\n' >> pyproject.toml"
    agent = f"{uv} add answers; {marker}; echo 'from answers import ANSWER' > app.py; cp uv.lock ../agents.lock"
    run = job.run("--keep-passing", "tests", "--done", f"{uv} run python -m pytest -q", command=agent, env=env)
    assert (run.verdict, "is put back: uv.lock" in run.stderr) == ((0, "done"), True)
    assert job.read("uv.lock") == job.read("../agents.lock")
    assert job.popen([uv, "lock", "--check"], env=env).finish().code == 0
