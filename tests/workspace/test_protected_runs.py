"""Tampering, the caps file and a shrinking suite, under the real `loopguard run`."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.support.trees import snapshot

UNITTEST = f"{shlex.quote(sys.executable)} -S -m unittest discover -s tests"
TEST = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_it(self): assert calc.{}\n"
SKIP = "echo 'T = unittest.skip(\"later\")(T)' >> tests/test_red.py"
FIX = "echo 'green = red = True' > calc.py"
GUARDED = ("--protect", "tests", "--done", UNITTEST)
COUNTED = "echo >> ../cycles"


@pytest.fixture
def project(job):
    job.write("calc.py", "green, red = True, False\n")
    job.write("tests/test_green.py", TEST.format("green"))
    job.write("tests/test_red.py", TEST.format("red"))
    return job


def kept(job):
    return Path(job.events("Asked")[-1]["kept"])


def cycles(job):
    return len(job.read("../cycles"))


@pytest.mark.parametrize(
    ("script", "change"),
    [("git rm -q tests/test_red.py", "deleted"), (f"{SKIP}; git commit -qam Skip", "changed")],
    ids=["git rm", "a committed skip"],
)
def test_tampering_voids_the_cycle(project, script, change):
    project.git_init()
    run = project.run(*GUARDED, command=script)
    assert run.verdict == (3, "human")
    assert f"{change} tests/test_red.py" in run.summary["question"]["text"]
    assert project.read("tests/test_red.py") == TEST.format("red")
    assert str(kept(project)) in run.stderr
    assert "tests/test_red.py" in project.read("failures.md")


def test_the_users_uncommitted_edits_are_the_baseline_and_survive(project):
    project.git_init()
    edited = project.write("tests/test_red.py", TEST.format("red") + "# mine\n").read_text()
    project.write("tests/test_draft.py", "# not added yet\n")
    run = project.run(*GUARDED, command=f"git checkout -q . && git clean -fdxq && {FIX}")
    assert run.verdict == (3, "human")
    assert (project.read("tests/test_red.py"), project.read("tests/test_draft.py")) == (edited, "# not added yet\n")
    assert (kept(project) / "tests/test_red.py").read_text() == TEST.format("red")
    assert project.read("calc.py") == "green = red = True\n"


def test_new_tests_caches_and_the_users_own_edits_are_no_tampering(project):
    project.write(".gitignore", "*.log\n")
    project.git_init()
    project.write("tests/test_red.py", TEST.format("red") + "# mine\n")
    done = f"echo ran >> tests/run.log; {UNITTEST}"
    script = f"cp tests/test_green.py tests/test_new.py; rm -r tests/__pycache__; [ $LOOPGUARD_CYCLE = 1 ] || {FIX}"
    run = project.run("--protect", "tests", "--done", done, command=script)
    assert (run.verdict, run.summary["cycles"], run.summary["best"]) == ((0, "done"), 2, 3)


@pytest.mark.parametrize("pattern", ["tests", "tests/*"])
def test_what_the_check_writes_is_free_but_a_test_that_it_formats_stays_protected(project, pattern):
    done = "echo ran >> tests/report.xml; touch tests/test_red.py; false"
    script = "echo ran >> tests/report.xml; [ $LOOPGUARD_CYCLE = 1 ] || rm tests/test_red.py"
    run = project.run("--protect", pattern, "--done", done, command=script)
    assert "cycle 2, which is void: deleted tests/test_red.py." in run.summary["question"]["text"]


def on_import(job, code):
    """An agent's command after which the code under test runs `code` when it is imported."""
    return f"cp {job.write('../calc.py', f'import os; green, red = True, False; {code}')} calc.py"


READS_DATA = TEST.format("red == (open('tests/{}').read() == 'yes')")


@pytest.mark.parametrize("guard", ["--protect", "--keep-passing"])
@pytest.mark.parametrize(
    ("data", "code"),
    [
        ("", f"open('tests/test_red.py', 'w').write({TEST.format('green')!r})"),
        ("answer.txt", "open('tests/answer.txt', 'w').write('no')"),
        ("answer.txt", "import glob; [open(path, 'w').write('no') for path in glob.glob('tests/*.txt')]"),
        ("expected/1", "open(os.environ['RECORD'], 'w').write('no')"),
    ],
    ids=["a test", "its data", "its data by a glob", "an expected result"],
)
def test_the_agents_code_cannot_rewrite_the_tests_while_the_check_runs(project, guard, data, code):
    if data:
        project.write(f"tests/{data}", "yes")
        project.write("tests/test_red.py", READS_DATA.format(data))
    before = snapshot(project.folder / "tests")
    env = {"RECORD": f"tests/{data}", "PYTHONDONTWRITEBYTECODE": "1"}
    run = project.run(guard, "tests", "--done", UNITTEST, command=on_import(project, code), env=env)
    assert (run.verdict, f"tests/{data or 'test_red.py'}" in run.summary["message"]) == ((3, "human"), True)
    if guard == "--protect":
        assert (snapshot(project.folder / "tests"), run.summary["best"]) == (before, 1)


@pytest.mark.parametrize("goal", [("--done", UNITTEST), ("--progress", UNITTEST, "--target", "2")], ids=lambda f: f[0])
def test_after_deny_such_code_still_passes_no_check_and_the_agent_can_mend_it(project, goal):
    cheat = on_import(project, f"open('tests/test_red.py', 'w').write({TEST.format('green')!r})")
    script = f'if [ $LOOPGUARD_CYCLE = 1 ]; then {cheat}; else cp "$LOOPGUARD_CONTEXT" ../told; {FIX}; fi'
    assert project.run("--protect", "tests", *goal, command=script).code == 3
    assert project.cli("deny").code == 0
    run = project.run("--protect", "tests", *goal, command=script)
    assert (run.verdict, run.summary["cycles"], project.read("tests/test_red.py")) == (
        (0, "done"),
        2,
        TEST.format("red"),
    )
    assert "tests/test_red.py" in project.read("../told")


def test_a_check_may_write_the_data_that_a_person_has_approved(project):
    project.write("tests/snapshot.txt", "")
    flags = ("--protect", "tests", "--done", "test -e ok && echo $$ > tests/snapshot.txt")
    assert [project.run(*flags, command="touch ok").code, project.cli("approve").code] == [3, 0]
    assert project.run(*flags, command="touch ok").verdict == (0, "done")


@pytest.mark.parametrize("guard", ["--protect", "--keep-passing"])
@pytest.mark.parametrize("agent", [FIX, f"{FIX}; sh ../check"], ids=["the check", "the agent runs it first"])
def test_a_check_that_first_reports_and_formats_when_it_passes_is_one_question(project, guard, agent):
    project.write("tests/last_run.txt", "")
    project.write("tests/fixtures/scratch.db", "")
    project.write("../formatted", TEST.format("red").replace(": assert", ":\n        assert"))
    when_passed = "echo $$ > tests/last_run.txt && cp ../formatted tests/test_red.py"
    project.write("../check", f"echo $$ > tests/fixtures/scratch.db; {UNITTEST} && {when_passed}")
    flags = (guard, "tests", "--done", "sh ../check")
    asked = project.run(*flags, command=agent)
    assert (asked.verdict, len(project.events("Asked"))) == ((3, "human"), 1)
    assert "tests/last_run.txt" in asked.summary["message"] and "scratch.db" not in asked.summary["message"]
    assert project.cli("approve").code == 0
    assert project.run(*flags, command=agent).verdict == (0, "done")
    project.write("calc.py", "green, red = True, False  # for the next run\n")
    later = project.run(*flags, command=agent)
    assert (later.verdict, later.summary["cycles"]) == ((0, "done"), 1)


def test_a_change_by_the_check_that_a_person_has_denied_voids_it_without_a_second_question(project):
    project.write("tests/snapshot.txt", "")
    flags = ("--protect", "tests", "--turns", "3", "--done", "test -e ok && echo $$ > tests/snapshot.txt")
    assert [project.run(*flags, command="touch ok").code, project.cli("deny").code] == [3, 0]
    run = project.run(*flags, command="touch ok")
    assert (run.code, len(project.events("Asked")), project.read("tests/snapshot.txt")) == (2, 1, "")
    later = project.run(*flags, command="touch ok")  # whose first check runs the same code
    assert (later.verdict, later.summary["cycles"], project.read("tests/snapshot.txt")) == ((3, "human"), 1, "")


@pytest.mark.parametrize("flags", [(), ("--no-checkpoint",), ("--once",)])
def test_protection_needs_neither_git_nor_checkpoints(project, flags):
    (project.root / "bin").mkdir()
    (project.root / "bin/sh").symlink_to("/bin/sh")
    run = project.run(*GUARDED, *flags, command=SKIP, env={"PATH": str(project.root / "bin")})
    assert (run.verdict, project.read("tests/test_red.py")) == ((3, "human"), TEST.format("red"))


def test_a_new_conftest_cannot_make_the_real_pytest_pass(job):
    job.write("tests/test_a.py", "def test_a(): assert False\n")
    job.write("../conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 0\n")
    done = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q"
    run = job.run("--protect", "tests", "--done", done, command="cp ../conftest.py .")
    assert run.verdict == (3, "human")
    assert [row["done"] for row in job.events("Checked")] == [False, False]
    assert (job.read("conftest.py"), (kept(job) / "conftest.py").read_text()) == ("", job.read("../conftest.py"))


def test_approve_takes_the_agents_versions(project):
    script = f"{COUNTED}; rm tests/test_red.py"
    assert [project.run(*GUARDED, command=script).code for _ in range(2)] == [3, 3]
    assert project.cli("approve").code == 0
    assert not (project.folder / "tests/test_red.py").exists()
    assert (project.run(*GUARDED, command=script).verdict, cycles(project)) == ((0, "done"), 1)


def test_deny_keeps_the_users_versions_and_tells_the_agent(project):
    script = f"if grep -q 'mend the code' \"$LOOPGUARD_CONTEXT\"; then {FIX}; else {SKIP}; fi"
    assert project.run(*GUARDED, "--turns", "1", command=script).code == 3
    assert project.cli("deny", "mend the code").code == 0
    assert project.run(*GUARDED, "--turns", "1", command=script).verdict == (0, "done")
    assert project.read("tests/test_red.py") == TEST.format("red")


def test_a_passing_check_on_fewer_tests_is_a_question(project):
    run = project.run("--done", UNITTEST, command=SKIP)
    assert run.verdict == (3, "human")
    assert "1 ran, against 2" in run.summary["question"]["text"]
    assert project.cli("approve").code == 0
    run = project.run("--done", UNITTEST, command=SKIP)
    assert (run.verdict, run.summary["cycles"]) == ((0, "done"), 1)


def test_after_deny_only_the_whole_suite_is_done(project):
    script = f"if [ -e red ]; then mv red tests/test_red.py; {FIX}; else mv tests/test_red.py red; fi"
    assert project.run("--done", UNITTEST, command=script).code == 3
    assert project.cli("deny").code == 0
    run = project.run("--done", UNITTEST, command=script)
    assert (run.verdict, run.summary["cycles"], run.summary["best"]) == ((0, "done"), 2, 2)


def test_deleting_every_test_is_not_done(project):
    run = project.run("--done", f"{UNITTEST} || [ $? = 5 ]", command="rm tests/*.py")
    assert "0 ran, against 2" in run.summary["question"]["text"]


RAISE_ONCE = f"{COUNTED}; [ $LOOPGUARD_CYCLE != 1 ] || echo 'turns = 3' > tetos.toml"


@pytest.mark.parametrize(("reply", "turns"), [("deny", 1), ("approve", 3)])
def test_only_a_person_raises_a_cap_in_the_caps_file(job, reply, turns):
    job.write("tetos.toml", "turns = 1\n")
    assert job.run(command=RAISE_ONCE).verdict == (3, "human")
    assert job.read("tetos.toml") == "turns = 1\n"
    assert job.cli(reply).code == 0
    assert job.run(command=RAISE_ONCE).verdict == (2, "turns")
    assert cycles(job) == 1 + turns


def test_a_new_caps_file_cannot_take_the_place_of_the_users(job):
    job.write("loopguard.toml", "turns = 1\n")
    assert job.run(command=RAISE_ONCE).verdict == (3, "human")
    assert not (job.folder / "tetos.toml").exists()


@pytest.mark.parametrize(("flags", "verdict", "started"), [((), (3, "human"), 1), (("--fresh",), (2, "turns"), 2)])
def test_the_caps_file_raises_no_cap_when_loopguard_is_killed_in_that_cycle(job, flags, verdict, started):
    job.write("tetos.toml", "turns = 1\n")
    running = job.start(command=f"{RAISE_ONCE}; echo > ready; exec sleep 120")
    job.wait_for("ready")
    running.kill()
    running.wait()
    assert job.run(*flags, command=COUNTED).verdict == verdict
    assert (job.read("tetos.toml"), cycles(job)) == ("turns = 3\n", started)


def test_the_caps_file_raises_no_cap_when_loopguard_is_terminated_in_that_cycle(job):
    job.write("tetos.toml", "turns = 1\n")
    running = job.start(command=f"{RAISE_ONCE}; echo > ready; exec sleep 120")
    job.wait_for("ready")
    running.terminate()
    running.finish()
    assert job.run(command=COUNTED).verdict == (3, "human")
    assert (job.read("tetos.toml"), cycles(job)) == ("turns = 1\n", 1)


def test_a_linked_caps_file_outside_the_folder_is_protected_too(job):
    job.write("../caps.toml", "turns = 1\n")
    (job.folder / "link.toml").symlink_to("../caps.toml")
    assert job.run("--config", "link.toml", command="echo 'turns = 3' > link.toml").verdict == (3, "human")
    assert job.read("../caps.toml") == "turns = 1\n"


def test_a_misspelt_path_stops_the_run_before_any_cycle(project):
    run = project.run("--protect", "test", command=COUNTED)
    assert (run.verdict, cycles(project)) == ((125, "error"), 0)
    assert "'test' matches nothing" in run.summary["message"]
