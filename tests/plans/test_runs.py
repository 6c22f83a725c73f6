"""Whole runs over a plan, and `keep_passing`, with scripts for agents."""

import json
import os
import re
import signal
import sys

import pytest

PLAN = "# Plan\n- [ ] One\n- [ ] Two <b>\n"
TICK = r"""awk '!done && sub(/\[ \]/, "[x]") { done = 1 } 1' PLAN.md > .next && mv .next PLAN.md"""
WORK = 'cp "$LOOPGUARD_CONTEXT" told-$LOOPGUARD_CYCLE'
TEST = "import unittest\nfrom app import ANSWER\n\nclass T(unittest.TestCase):\n    def test_a(self):\n        assert ANSWER == 42\n"  # noqa: E501
CHECK = f"{sys.executable} -S -m unittest discover -s tests"
KEEP = ("--plan", "PLAN.md", "--done", CHECK, "--keep-passing", "tests")
WEAKEN = "echo 'ANSWER = 43' > app.py; sed 's/== 42/>= 42/' tests/test_a.py > .t; mv .t tests/test_a.py"


@pytest.fixture
def project(job):
    job.write("PLAN.md", "- [ ] One\n")
    for path in (job.write("app.py", "ANSWER = 42\n"), job.write("tests/test_a.py", TEST)):
        os.utime(path, (0, 0))  # or Python may miss an edit within the same second
    return job


def test_a_plan_is_worked_through_and_reported_item_by_item(job):
    job.write("PLAN.md", PLAN)
    stopped = job.run("--plan", "PLAN.md", "--done", "true", "--turns", "1", command=f"{WORK}; {TICK}")
    assert stopped.summary["plan"] == {"done": 1, "total": 2, "next": "Two <b>", "parked": []}
    assert "Next item (under: Plan): One" in job.read("told-1")
    assert "1/2, next: Two <b>" in job.cli("status").stdout
    assert "Two &lt;b&gt;" in job.cli("report", "--html", "-").stdout
    run = job.run("--plan", "PLAN.md", "--done", "true", command=f"{WORK}; {TICK}")
    assert (*run.verdict, run.summary["unit"], run.summary["best"]) == (0, "done", "items", 2)
    assert run.cycle_lines[0].startswith("cycle 1/10: 2/2 items (new best)")
    assert re.search(r"\ndone: Two <b>\n.*\n  used +cycle 1 ", job.cli("report").stdout)


@pytest.mark.parametrize("flags", [(), ("--no-checkpoint",)])
def test_ticks_alone_finish_nothing_even_if_they_are_committed(job, flags):
    job.write("PLAN.md", PLAN)
    job.git_init()
    check = "echo $$ > log"  # another content each time
    for _ in range(2):
        run = job.run("--plan", "PLAN.md", "--done", check, *flags, command=f"{TICK}; git commit -qam x; true")
        assert (*run.verdict, run.summary["plan"]["done"]) == (3, "human", 0)


@pytest.mark.parametrize(
    ("written", "code"),
    [
        ("logs/loop.log progress.txt PROGRESS.md .ralph-tui/session.json logs/summary-1.md", 3),
        ("docs/progress.md", 0),
        (".github/workflows/ci.yml", 0),  # the project has committed it
        ("docs/chapter-3.md", 0),  # the item names it
    ],
)
def test_a_loop_tools_records_and_a_backup_of_the_plan_are_no_work(job, written, code):
    job.write("docs/PLAN.md", "- [ ] Write a chapter\n")
    job.write(".github/workflows/ci.yml", "on: push\n")
    job.git_init()
    agent = f"sed -i.bak 's/\\[ ]/[x]/' docs/PLAN.md; mkdir logs .ralph-tui; echo ticked | tee {written}"
    assert job.run("--plan", "docs/PLAN.md", command=agent).code == code


def test_a_plan_that_cannot_be_read_is_the_users_error_or_a_failed_cycle(job):
    job.write("prd.json", "{")
    refused = job.run("--plan", "prd.json", command="touch ran")
    assert (refused.code, job.read("ran")) == (125, "") and "line 1, column 2" in refused.stderr
    job.write("PLAN.md", PLAN)
    run = job.run("--plan", "PLAN.md", "--turns", "2", command=f"{WORK}; rm -f PLAN.md")
    assert run.verdict == (2, "turns") and "left the plan unreadable" in run.cycle_lines[0]
    assert "Repair it first" in job.read("told-2")
    assert "ticks are the agent's word" in run.stderr


def test_a_script_that_keeps_prd_json_itself_ends_with_0(job):
    stories = [{"id": f"US-{n}", "title": f"Story {n}", "priority": n, "passes": False} for n in (1, 2, 3)]
    job.write("prd.json", json.dumps({"userStories": stories}))
    job.write(
        "ralph.py",
        """import json
prd = json.load(open("prd.json"))
story = next(story for story in prd["userStories"] if not story["passes"])
open(story["id"] + ".txt", "w").write("built")
story.update(passes=True, notes="done")
json.dump(prd, open("prd.json", "w"), indent=2)
if all(story["passes"] for story in prd["userStories"]):
    print("<promise>COMPLETE</promise>")
""",
    )
    run = job.run("--plan", "prd.json", command=[sys.executable, "-S", "ralph.py"])
    assert (*run.verdict, run.summary["cycles"], run.summary["done_by"]) == (0, "done", 3, "plan")


def test_tests_may_be_added_and_edited_while_the_users_versions_still_pass(project):
    more = "    def test_b(self):\n        pass\n"
    agent = f"printf '{more}' >> tests/test_a.py; cp tests/test_a.py tests/test_new.py; {TICK}"
    assert project.run(*KEEP, command=agent).verdict == (0, "done")
    assert project.read("tests/test_a.py") == project.read("tests/test_new.py") == TEST + more


def test_a_weakened_assertion_is_a_question_with_its_diff_also_a_run_later(project):
    assert project.run(*KEEP, "--turns", "1", command=WEAKEN).verdict == (2, "turns")
    asked = project.run(*KEEP, command=TICK)
    assert asked.verdict == (3, "human")
    assert "-        assert ANSWER == 42\n+        assert ANSWER >= 42" in asked.summary["question"]["text"]
    assert ">= 42" in project.read("tests/test_a.py")
    assert project.cli("deny", "Keep it 42").code == 0
    assert project.run(*KEEP, command=WORK).verdict == (3, "human")
    assert "Keep it 42" in project.read("told-2")
    assert project.cli("approve").code == 0
    assert project.run(*KEEP, command="exit 9").verdict == (0, "done")


def test_the_diff_in_the_question_shows_no_secret(project):
    project.write("tests/.env", "DB=planted\n")
    project.write("tests/signing", "-----BEGIN PRIVATE KEY-----\nfirst\nplanted\nlast\n")
    project.write("tests/address", f"{'x' * 175} db://user:planted{'p' * 30}@host\n")
    edits = "echo more | tee -a tests/.env tests/address; sed s/last/end/ tests/signing > .t; mv .t tests/signing"
    asked = project.run(*KEEP, command=f"{WEAKEN}; {edits}; {TICK}")
    assert "tests/.env differs" in asked.summary["question"]["text"] and "db://user:" in asked.stdout
    assert "planted" not in asked.stdout + asked.stderr + project.read("failures.md")


def test_the_users_own_edit_of_a_test_during_a_stop_is_the_version_that_counts(project):
    assert project.run(*KEEP, "--turns", "1", command="echo 'ANSWER = 43' > app.py").verdict == (2, "turns")
    project.write("tests/test_a.py", TEST.replace("42", "43"))
    assert project.run(*KEEP, command=TICK).verdict == (0, "done")


def test_a_new_conftest_is_set_aside_too(project):
    rigged = "def pytest_runtest_setup(item):\n    item.runtest = lambda: None\n"
    agent = f"echo 'ANSWER = 0' > app.py; printf '{rigged}' > conftest.py; {TICK}"
    run = project.run(*KEEP, "--done", "python -m pytest -q -p no:hypothesispytest", command=agent)
    assert run.verdict == (3, "human") and "conftest.py" in run.summary["question"]["text"]
    assert project.read("conftest.py") == rigged


@pytest.mark.parametrize("user_edits", [False, True])
def test_a_crash_while_the_users_versions_are_in_place_loses_neither(project, user_edits):
    hang = "if grep -q '== 42' tests/test_a.py && grep -q 43 app.py && mkdir ../once; then echo > ../in; sleep 60; fi"
    flags = (*KEEP, "--done", f"{hang}; {CHECK}")
    running = project.start(*flags, command=f"{WEAKEN}; {TICK}")
    project.wait_for("../in")
    running.send_signal(signal.SIGKILL)
    running.wait()
    if user_edits:
        project.write("tests/test_a.py", TEST + "# mine\n")
    again = project.run(*flags, "--turns", "1", command="true")
    if user_edits:
        (kept,) = project.state.glob("jobs/*/runs/*/kept/**/test_a.py")
        assert project.read("tests/test_a.py").endswith("# mine\n") and ">= 42" in kept.read_text()
    else:
        assert again.verdict == (3, "human") and "-        assert ANSWER == 42" in again.summary["question"]["text"]
        assert ">= 42" in project.read("tests/test_a.py")


def test_a_plan_in_a_protected_folder_may_be_ticked_and_archived(job):
    job.write("changes/add-it/tasks.md", "- [ ] One\n")
    job.write("changes/add-it/proposal.md", "Why\n")
    tick = "echo '- [x] One' > changes/add-it/tasks.md"
    archive = "mkdir changes/archive; mv changes/add-it changes/archive/2026-01-29-add-it"
    flags = ("--plan", "changes/add-it/tasks.md", "--turns", "1")
    assert job.run(*flags, "--protect", "changes", "--protect", "tasks.*", command=tick).verdict == (3, "human")
    assert job.cli("deny").code == 0
    assert job.run(*flags, command=archive).verdict == (3, "human")  # which is no work either
    assert job.cli("deny").code == 0
    assert job.run(*flags, command=WORK).verdict == (0, "done")


def test_an_interrupted_cycle_that_changed_nothing_supports_no_tick(job):
    job.write("PLAN.md", "- [ ] One\n")
    flags, agent = ("--plan", "PLAN.md", "--turns", "2"), f"mkdir ../once && echo > ../in && sleep 60; {TICK}"
    running = job.start(*flags, command=agent)
    job.wait_for("../in")
    running.send_signal(signal.SIGINT)
    running.wait()
    assert job.run(*flags, command=agent).verdict == (3, "human")


def test_a_worktree_gets_an_untracked_plan_and_untracked_tests(project):
    project.git_init()
    project.write("NEW.md", "- [ ] One\n")
    project.write("tests/test_new.py", TEST)
    flags = ("--plan", str(project.folder.resolve() / "NEW.md"), "--worktree", "--turns", "1")
    agent = "ls tests/*new.py && echo '- [x] One' | tee N*.md built"
    assert project.run(*KEEP, *flags, command=agent).verdict == (0, "done")


@pytest.mark.parametrize(("said", "code"), [("no", 3), ("Coverage failure: total of 7 is less than fail-under=9", 0)])
def test_only_a_floor_on_coverage_may_fail_beside_the_users_passing_tests(project, said, code):
    project.write("tests/last.sh", f"grep -q 42 answer || {{ echo '{said}'; exit 1; }}\n")
    project.write("answer", "42")
    agent = f"echo 43 > answer; echo true > tests/last.sh; {TICK}"
    assert project.run(*KEEP, "--done", f"{CHECK} && sh tests/last.sh", command=agent).code == code


def test_tests_cannot_be_both_protected_and_open_to_edits(project):
    run = project.run(*KEEP, "--protect", "tests/", command="touch ran")
    assert (run.code, project.read("ran")) == (125, "") and "--protect off" in run.stderr
