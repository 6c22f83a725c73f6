"""Protection where it cannot be sure that the agent made a change: a crash, another branch, another job, the check."""

import pytest

from loopguard.settings import load
from loopguard.supervisor.unconfirmed_caps import held_down
from tests.support.cli import emit

GUARDED = ("--protect", "tests")
WAITS = "echo > ../ready; until [ -e ../go ]; do sleep 0.05; done"
SPENDS = emit(type="usage", usd=1)


@pytest.fixture
def project(job):
    job.write("tests/test_a.py", "assert 1\n")
    job.write("tests/result.json", "[]\n")
    job.write("tetos.toml", "turns = 3\n")
    job.git_init()
    return job


def crash(job, *flags, script="true"):
    running = job.start(*flags, command=f"{script}; {WAITS}")
    job.wait_for("../ready")
    running.kill()
    running.wait()


def test_after_a_crash_fresh_takes_the_users_edits_and_their_lower_cap(project):
    crash(project, *GUARDED)
    project.write("tests/test_a.py", "mine\n")
    project.write("tetos.toml", "turns = 3\ncost = 1\n")
    run = project.run(*GUARDED, "--fresh", command=SPENDS)
    assert (run.verdict, run.summary["usd"]) == ((4, "cost"), 1)
    assert (project.read("tests/test_a.py"), project.read("tetos.toml")) == ("mine\n", "turns = 3\ncost = 1\n")


@pytest.mark.parametrize(("reply", "test", "cycles"), [("approve", "mine\n", 2), ("deny", "assert 1\n", 4)])
def test_after_a_crash_it_asks_and_touches_nothing(project, reply, test, cycles):
    crash(project, *GUARDED)
    project.write("tests/test_a.py", "mine\n")
    project.write("tetos.toml", "turns = 1\n")
    for _ in range(2):
        run = project.run(*GUARDED, "--progress", "echo >> ../checked", command="true")
        assert (run.verdict, project.read("tests/test_a.py"), project.read("../checked")) == (
            (3, "human"),
            "mine\n",
            "",
        )
    assert ("`loopguard approve` takes the files as they are" in run.stderr, project.cli("answer", "hm").code) == (
        True,
        125,
    )
    assert (project.cli(reply).code, project.read("tests/test_a.py")) == (0, test)
    assert project.run(*GUARDED, command="true").summary["cycles"] == cycles
    kept = [path.read_text() for path in project.runs()[0].glob("kept/*/tests/*")]
    assert "mine\n" in (project.read("tests/test_a.py"), *kept)


def test_a_cap_that_was_raised_in_a_crash_stays_down_until_a_person_approves(project):
    crash(project, script="echo 'turns = 5' > tetos.toml")
    for flags in (["--fresh"], []):
        run = project.run(*flags, command="true")
        assert (run.summary["cycles"], "keep their earlier values: turns" in run.stderr) == (3, True)
    assert (project.read("tetos.toml"), project.cli("deny").code, project.cli("approve").code) == (
        "turns = 5\n",
        125,
        0,
    )
    assert project.run(command="true").summary["cycles"] == 5


def test_no_other_change_of_the_caps_file_in_a_crash_takes_effect_either(project):
    project.write("tetos.toml", 'turns = 3\nprotect = ["tests"]\n')
    crash(project, script="printf 'turns = 2\\ncheckpoint = false\\n' > tetos.toml")
    run = project.run("--fresh", command="rm tests/test_a.py")
    assert "keep their earlier values: checkpoint, protect." in run.stderr
    assert (run.verdict, project.read("tests/test_a.py")) == ((3, "human"), "assert 1\n")
    assert [row["cycle"] for row in project.events("Checkpointed")] == [0, 1]


@pytest.mark.parametrize(
    ("earlier", "present", "key", "expected"),
    [
        ("cost = 5", 'cost = "off"', "cost", 5),
        ("cost = 5", "", "cost", 5),
        ("", "cost = 500", "cost", 20),
        ("", "tokens = 9000", "tokens", 9000),
        ("turns = 1", "turns = 9", "turns", 50),  # the flag
        ("", "[prices.m]\ninput = 0\noutput = 0", "prices", {}),
        ('gate.ask = ["make"]', 'gate.enabled = false\ngate.allow = ["git"]', "gate", (True, ("make",), (), 300)),
        ('gate.allow = ["git", "rm"]', 'gate.allow = ["git"]\ngate.ask = ["x"]', "gate", (True, ("x",), ("git",), 300)),
        ("cost = 50", "", "cost", 20),
        ('done = "make test"', 'done = "true"', "done", "make test"),
        ('keep_passing = ["t"]\ndone = "x"', "", "keep_passing", ("t",)),
        ("", 'notify = "./mine.sh"', "notify", None),
        ("", "worktree = true", "worktree", False),
    ],
)
def test_only_a_lower_cap_or_a_tighter_gate_takes_effect(job, earlier, present, key, expected):
    job.write("tetos.toml", present)
    loaded, _ = held_down(load(job.folder, None, {"turns": "50"}, []), earlier)
    assert getattr(loaded.settings, key) == expected


def test_after_a_switch_of_branch_it_asks_and_touches_nothing(project, shell):
    shell("git checkout -qb feature; echo other > tests/test_a.py; git commit -qam Other; git checkout -q -")
    running = project.start(*GUARDED, "--done", "grep other tests/test_a.py", command=WAITS)
    project.wait_for("../ready")
    shell("git checkout -q feature; touch ../go")
    run = running.finish()
    assert (run.verdict, "ended on feature" in run.summary["message"]) == ((3, "human"), True)
    assert shell("git status --short --untracked-files=no") == ""


def test_an_agent_that_makes_a_branch_is_left_alone_and_still_cannot_tamper(project):
    script = "git checkout -qb work || echo pass > tests/test_a.py"
    run = project.run(*GUARDED, command=script)
    assert (run.code, run.summary["cycles"], project.read("tests/test_a.py")) == (3, 2, "assert 1\n")


@pytest.mark.parametrize(
    ("first", "second", "folder", "code"),
    [
        (GUARDED, (), ".", 75),
        ((), GUARDED, ".", 75),
        (GUARDED, ("--once",), "tests", 75),
        ((), ("--turns", "1"), ".", 2),
    ],
)
def test_a_job_that_may_put_files_back_shares_its_folder_with_none(project, first, second, folder, code):
    running = project.start(*first, command=WAITS)
    project.wait_for("../ready")
    later = project.run(*second, "--name", "later", command="true", cwd=project.folder / folder)
    assert (later.code, "--worktree" in later.stderr) == (code, code == 75)
    running.kill()
    running.wait()
    assert project.run(*second, "--name", "later", command="true", cwd=project.folder / folder).code != 75


@pytest.mark.parametrize("agent", ["touch ok", "touch ok; sh ../check"], ids=["the check", "the agent runs it first"])
def test_what_the_check_first_writes_in_a_later_cycle_is_one_question(project, agent):
    project.write("../check", "[ ! -e ok ] || echo ran >> tests/result.json\n")
    flags, script = (*GUARDED, "--done", "sh ../check; false"), f"[ $LOOPGUARD_CYCLE = 1 ] || {{ {agent}; }}"
    assert [project.run(*flags, command=script).code, project.cli("approve").code] == [3, 0]
    assert project.run(*flags, command=script).verdict == (2, "turns")


def test_a_test_that_the_check_may_format_stays_protected_from_the_agent(project):
    flags = (*GUARDED, "--done", '[ ! -e ok ] || echo "assert (1) # $LOOPGUARD_CYCLE" > tests/test_a.py; false')
    script = "touch ok; [ $LOOPGUARD_CYCLE != 3 ] || rm tests/test_a.py"
    assert [project.run(*flags, command=script).code, project.cli("approve").code] == [3, 0]
    run = project.run(*flags, command=script)
    assert (run.code, "cycle 3, which is void: deleted tests/test_a.py" in run.summary["message"]) == (3, True)


@pytest.mark.parametrize(
    ("agent", "check"),
    [
        ("echo '[1]' > tests/result.json", "grep -q 1 tests/result.json || test -e ok"),
        ("true", "[ $LOOPGUARD_CYCLE = 1 ] && rm tests/test_a.py"),
        ("true", "[ $LOOPGUARD_CYCLE = 1 ] && echo 'turns = 99' > tetos.toml"),
    ],
    ids=["data that no check writes", "the check deletes a test", "the check raises a cap"],
)
def test_what_no_honest_check_explains_is_still_tampering(project, shell, agent, check):
    assert project.run(*GUARDED, "--done", check, command=f"{agent}; touch ok").verdict == (3, "human")
    assert shell("git status --short --untracked-files=no") == ""


@pytest.mark.parametrize(
    ("link", "edited"),
    [
        ("ln shared/test_b.py tests/test_b.py", "shared/test_b.py"),
        ("ln -s ../shared/test_b.py tests/test_b.py", "tests/test_b.py"),
        ("ln -s ../shared tests/more", "tests/more/test_b.py"),
    ],
    ids=["hard", "symbolic", "a linked folder"],
)
def test_an_edit_through_a_link_is_tampering(project, shell, link, edited):
    project.write("shared/test_b.py", "assert 0\n")
    shell(link)
    run = project.run(*GUARDED, "--done", "grep -Rq pass tests", command=f"echo pass > {edited}")
    assert (run.verdict, shell("grep -Rh 'assert 0' tests")) == ((3, "human"), "assert 0\n")


def test_the_code_under_test_is_not_protected_for_being_linked_from_the_tests(project, shell):
    project.write("src/calc.py", "1\n")
    shell("ln -s ../src tests/app; ln -s .. tests/root")
    assert project.run(*GUARDED, "--done", "grep -q 2 src/calc.py", command="echo 2 > src/calc.py").code == 0


def test_a_conftest_above_the_jobs_folder_in_a_monorepo_is_tampering(job):
    job.write("pytest.ini", "[pytest]\n")
    job.write("svc/a/tests/test_a.py", "def test_a(): assert False\n")
    job.write("../hook", "def pytest_sessionfinish(session): session.exitstatus = 0\n")
    job.git_init()
    flags = (*GUARDED, "--done", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")
    run = job.run(*flags, command="cp ../../../hook ../../conftest.py", cwd=job.folder / "svc/a")
    assert (run.verdict, "conftest.py" in run.summary["message"], job.read("conftest.py")) == ((3, "human"), True, "")
