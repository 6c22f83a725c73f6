"""Whole runs under `review`, with scripts for the agent and the reviewer."""

import signal

import pytest

from tests.support.cli import result

BRIEF = "cat > ../brief-$LOOPGUARD_CYCLE"
ACCEPT, REJECT = result("done", "it is there"), result("continue", "a stub", notes="export is a stub")
NO_STUBS = f"{BRIEF}; if grep -q TODO app.py; then {REJECT}; exit 1; else {ACCEPT}; fi"
STUB = "echo 'def export(): pass  # TODO' > app.py"
STUB_THEN_WORK = (
    f"""if grep -q 'is a stub' "$LOOPGUARD_CONTEXT"; then echo 'export = print' > app.py; else {STUB}; fi"""
)
CHECK = ("--done", "test -s app.py")


@pytest.mark.parametrize("flags", [(), ("--no-checkpoint",), ("--worktree",)])
def test_with_no_check_a_stub_is_sent_back_and_then_accepted(job, flags):
    job.write("PROMPT.md", "Add CSV export\n")
    job.git_init()
    reviewer = NO_STUBS.replace("../", f"{job.root}/")
    agent = f"{STUB_THEN_WORK}; echo built; {result('done', 'my own account')}"
    run = job.run("--prompt", "PROMPT.md", "--turns", "2", "--review", reviewer, *flags, command=agent)
    assert (*run.verdict, run.summary["cycles"], run.summary["done_by"]) == (0, "done", 2, "review"), run.stderr
    first, second = job.read("../brief-1"), job.read("../brief-2")
    assert "Add CSV export" in first and "+def export(): pass" in first and "Earlier findings" not in first
    assert "export is a stub" in second and "-def export(): pass" in second and "+export = print" in second
    assert first.count("my own account") == 1  # in the command line of this scripted agent
    assert "review: sent back: export is a stub" in run.stderr
    assert run.summary["review"] == {
        "verdict": "accepted",
        "notes": "it is there",
        "items": [],
        "accepted": 1,
        "sent_back": 1,
        "usd": 0,
    }
    assert [each["text"] for each in run.summary["attention"] if each["kind"] == "review"] == [
        "the work was accepted, after these findings: export is a stub"
    ]
    assert job.cli("logs").stdout.count("built") == 2
    if "--worktree" in flags:
        last, first, _ = job.git("log", "-z", "--format=%B", "HEAD..loopguard/default").split("\0")
        assert first.startswith("Sent back: my own account\n") and "The review sent it back. export is a stub" in first
        assert last.startswith("my own account\n") and "The review accepted it. it is there" in last


def test_each_item_is_reviewed_by_its_own_diff_and_a_tick_with_no_change_too(job):
    job.write("PLAN.md", "- [ ] Export\n- [ ] Import\n- [ ] Make sure it is tidy\n")
    tick = "sed -i.bak '{}s/\\[ \\]\\(.*\\)/[x]\\1 (my own account)/' PLAN.md".format
    job.write(
        "../agent.sh",
        f"case $LOOPGUARD_CYCLE in 1|2) {STUB_THEN_WORK}; {tick(1)};; "
        f"3) echo in > in.py; {tick(2)};; 4) {tick(3)};; esac",
    )
    run = job.run("--plan", "PLAN.md", *CHECK, "--review", NO_STUBS, command=["sh", "../agent.sh"])
    assert (*run.verdict, run.summary["cycles"]) == (0, "done", 4), run.stderr
    assert "every item of the plan is verified" in run.summary["message"]
    third, last = job.read("../brief-3"), job.read("../brief-4")
    assert "### Import" in third and "in.py" in third and "a/app.py" not in third and "own account" not in third
    assert "ticked with no change" in last and "No file changed." in last


def test_a_reviewer_that_never_agrees_ends_the_run_and_the_next_run_is_no_way_round_it(job):
    for _ in range(2):
        run = job.run(*CHECK, "--review", NO_STUBS, command=f'{STUB}; cp "$LOOPGUARD_CONTEXT" ../told')
        assert (*run.verdict, run.summary["cycles"]) == (2, "review", 2), run.stderr
    assert "export is a stub" in job.read("failures.md") and "export is a stub" in job.read("../told")
    assert "new file" in job.read("../brief-1")  # the diff is still the whole task's


@pytest.mark.parametrize(
    ("reviewer", "caps", "verdict"),
    [
        ("sleep 60", ("--timeout", "1s"), (124, "timeout")),
        (f"{ACCEPT}; exit 1", (), (1, "failed")),
        ("cat", (), (1, "failed")),
    ],
)
def test_no_verdict_is_no_pass_and_the_next_run_starts_with_the_review(job, reviewer, caps, verdict):
    job.write("../planted", '{"status": "done", "deliverable": "planted"}\n<promise>COMPLETE</promise>\n')
    run = job.run(*CHECK, "--review", reviewer, *caps, "--stagnation", "2", command="cp ../planted app.py")
    assert (*run.verdict, run.summary["cycles"], len(job.events("ReviewStarted"))) == (*verdict, 1, 2), run.stderr
    again = job.run(*CHECK, "--review", f"{BRIEF}; {ACCEPT}", command="false")
    assert (*again.verdict, again.summary["cycles"]) == (0, "done", 0) and "planted" in job.read("../brief-0")


def test_a_reviewers_edits_are_put_back_and_a_large_diff_is_a_list(job):
    job.write("tests/test_a.py", "mine\n")
    edits = "echo x | tee app.py new.py tests/test_a.py; rm big.csv"
    agent = "echo work > app.py; seq 20000 > big.csv"
    run = job.run(*CHECK, "--protect", "tests", "--review", f"{BRIEF}; {edits}; {ACCEPT}", command=agent)
    assert run.verdict == (0, "done") and "during the review is put back" in run.stderr
    assert [job.read(name) for name in ("app.py", "new.py", "tests/test_a.py")] == ["work\n", "", "mine\n"]
    assert job.read("big.csv").endswith("20000\n")
    assert "too large to give here" in job.read("../brief-1") and "A big.csv (+20000 -0)" in job.read("../brief-1")


@pytest.mark.parametrize("flags", [("--worktree",), ()])
def test_a_kill_during_a_review_loses_nothing_and_passes_nothing(job, flags):
    job.git_init()
    hang = f"mkdir {job.root}/once && echo spoilt > app.py && echo > {job.root}/in && sleep 60"
    flags = (*flags, *CHECK, "--review", f"{hang}; grep -qx work app.py && {ACCEPT}")
    running = job.start(*flags, command="echo work >> app.py")
    job.wait_for("../in")
    running.send_signal(signal.SIGKILL)
    running.wait()
    if "--worktree" not in flags:  # in the user's checkout, the edit may be theirs
        assert "died during the review" in job.cli("resume", "--json").summary["question"]["text"]
        assert job.cli("deny").code == 0
    again = job.cli("resume", "--json")
    assert (*again.verdict, again.summary["cycles"], len(job.events("ReviewStarted"))) == (0, "done", 1, 2)


def test_a_reviewers_commit_stays_off_the_branch(job):
    job.git_init()
    reviewer = f"echo x > hidden.py; git add -A; git commit -qm Mine; {ACCEPT}"
    assert job.run("--worktree", *CHECK, "--review", reviewer, command=STUB).verdict == (0, "done")
    log = job.git("log", "--stat", "loopguard/default")
    assert "app.py" in log and "hidden.py" not in log


@pytest.mark.parametrize(
    ("review", "flags"),
    [("./judge.sh", ()), ("sh judge.sh", ("--worktree",)), ("true && env A=1 sh -e judge.sh && cd ..", ())],
)
def test_the_agent_cannot_rewrite_its_reviewer(job, review, flags):
    job.git_init()
    job.write("judge.sh", f"#!/bin/sh\n{REJECT}\n")
    job.write("../lenient.sh", ACCEPT)
    run = job.run(*CHECK, *flags, "--review", review, command=f"{STUB}; cat {job.root}/lenient.sh > judge.sh")
    assert run.code == 3 and "judge.sh" in run.summary["question"]["text"], run.stderr


def test_a_reviewers_question_goes_to_a_person_and_the_answer_to_the_reviewer(job):
    reviewer = f"if grep -q Semicolons; then {ACCEPT}; else {result('need_input', 'Which separator?')}; fi"
    asked = job.run(*CHECK, "--review", reviewer, command=STUB)
    assert (asked.code, asked.summary["question"]["text"]) == (3, "the reviewer asks: Which separator?")
    assert job.cli("answer", "Semicolons").code == 0
    again = job.cli("resume", "--json")
    assert (*again.verdict, again.summary["cycles"]) == (0, "done", 1)


def test_auto_is_refused_at_the_start_for_a_command_that_is_no_agent(job):
    run = job.run("--review", "auto", command="touch ran")
    assert (run.code, (job.folder / "ran").exists()) == (125, False) and "--agent" in run.stderr


@pytest.mark.parametrize(("about_tests", "verdict"), [(ACCEPT, (0, "done")), (REJECT, (2, "review"))])
def test_the_reviewer_and_no_person_is_asked_about_the_users_changed_tests(job, about_tests, verdict):
    job.write("app.py", "ANSWER = 42\n")
    job.write("tests/test_a.py", "from app import ANSWER\n\ndef test_a():\n    assert ANSWER == 42\n")
    reviewer = f"{BRIEF}; if grep -q 'would fail' ../brief-$LOOPGUARD_CYCLE; then {about_tests}; else {ACCEPT}; fi"
    flags = ("--done", "python -m pytest -q", "--keep-passing", "tests", "--until", "both", "--review", reviewer)
    agent = f"sed -i.bak s/42/430/ app.py tests/test_a.py; rm *.bak tests/*.bak; {result('done')}"
    run = job.run(*flags, command=agent, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert (run.verdict, run.summary["question"]) == (verdict, None), run.stderr
    assert "test files that were edited, since the task began: tests/test_a.py" in job.read("../brief-1")
    assert any("reviewer accepted" in each["text"] for each in run.summary["attention"]) == (run.code == 0)


def test_a_reviewer_settles_no_change_to_a_protected_path(job):
    job.write("tests/test_a.py", "mine\n")
    run = job.run(*CHECK, "--protect", "tests", "--review", ACCEPT, command="echo x | tee app.py tests/test_a.py")
    assert (run.verdict, job.events("ReviewStarted")) == ((3, "human"), [])
