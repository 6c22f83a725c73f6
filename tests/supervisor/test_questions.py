"""The gate and `need_input` with nobody at a terminal. The only push is to a bare repository in a temporary folder."""

import pytest

from tests.support.cli import emit, result

PUSH = "git push -q ../remote.git HEAD:refs/heads/main"
PUSHER = f'echo x >> calls; cp "$LOOPGUARD_CONTEXT" told; loopguard ask -- {PUSH} && touch pushed'
DONE = ["--done", "test -f pushed"]


@pytest.fixture
def branches(job):
    job.git_init()
    job.git("init", "-q", "--bare", "../remote.git")
    return lambda: job.git("-C", "../remote.git", "branch").split()


def test_a_held_call_waits_for_approval_and_then_runs_once(job, branches):
    run = job.run(*DONE, "--turns", "1", command=PUSHER)
    assert (run.verdict, branches()) == ((3, "human"), [])
    assert (run.summary["question"]["kind"], run.summary["question"]["command"]) == ("irreversible", PUSH)

    again = job.run(*DONE, command=PUSHER)
    assert (again.verdict, again.summary["question"]) == ((3, "human"), run.summary["question"])
    assert (job.read("calls"), job.read("failures.md").count("**human**")) == ("x\n", 1)

    assert job.cli("approve").code == 0
    finished = job.run(*DONE, "--turns", "1", command=PUSHER)
    assert (finished.verdict, finished.summary["run"], branches()) == ((0, "done"), run.summary["run"], ["main"])
    assert PUSH in job.read("told")


@pytest.mark.parametrize("second", [PUSH, f"{PUSH} --force"])
def test_an_approval_serves_once_and_for_that_command_only(job, branches, second):
    job.run(command=PUSHER)
    job.cli("approve")
    first = PUSHER if second == PUSH else "true"
    run = job.run(command=f"{first}; loopguard ask -- {second}; touch past-the-gate")
    assert (run.code, run.summary["question"]["command"]) == (3, second)
    assert not (job.folder / "past-the-gate").exists()


@pytest.mark.parametrize("reply", [["deny", "open a pull request"], ["answer", "open", "a", "pull", "request"]])
@pytest.mark.parametrize("context", ["true", "false"])
def test_a_reply_reaches_the_next_cycle(job, branches, reply, context):
    job.run(command=PUSHER)
    assert job.cli(*reply).code == 0
    assert job.run("--set", f"context.enabled={context}", command=PUSHER).code == 3
    assert "open a pull request" in job.read("told")
    assert branches() == []


def test_fresh_drops_the_question(job, branches):
    job.run(command=PUSHER)
    assert job.run("--fresh", "--turns", "1", command="true").verdict == (2, "turns")


def test_a_reply_from_inside_any_cycle_is_refused(job, branches):
    job.run(command=PUSHER)
    inside = job.run("--name", "other", "--once", command="env -u LOOPGUARD_RUNS loopguard approve")
    assert inside.verdict == (125, "exited")
    assert "inside a cycle" in inside.stderr
    assert job.run(command=PUSHER).code == 3


@pytest.mark.parametrize("setting", ["gate.allow=git push", "gate.enabled=false"])
def test_the_user_can_open_the_gate(job, branches, setting):
    assert job.run(*DONE, "--set", setting, command=PUSHER).code == 0
    assert branches() == ["main"]


def test_the_user_can_hold_more(job):
    run = job.run("--set", "gate.ask=touch", command="loopguard ask -- touch made")
    assert (run.code, (job.folder / "made").exists()) == (3, False)


def test_ask_gives_the_commands_own_code(job):
    assert job.run("--once", command="loopguard ask -- sh -c 'exit 7'").code == 7
    assert job.run("--once", command="loopguard ask -- no-such-program").code == 127


@pytest.mark.parametrize("args", [["ask", "--", "touch", "made"], ["approve"], ["deny"], ["answer", "yes"], ["answer"]])
def test_steering_with_nothing_to_steer_is_exit_125(job, args):
    run = job.cli(*args)
    assert (run.code, run.stderr.startswith("loopguard: error:")) == (125, True)
    assert not (job.folder / "made").exists()


def test_a_call_that_is_only_reported_stops_the_run_after_it(job):
    run = job.run(command=emit(type="action", tool="bash", args={"command": "npm publish"}) + "; sleep 60")
    assert (run.verdict, run.summary["question"]["command"]) == ((3, "human"), "npm publish")
    assert "already run" in run.summary["message"]


def test_reporting_an_approved_call_is_no_new_question(job, branches):
    agent = f"{PUSHER}; {emit(type='action', tool='bash', args={'command': PUSH})}"
    job.run(*DONE, command=agent)
    job.cli("approve")
    assert job.run(*DONE, command=agent).verdict == (0, "done")


def test_need_input_carries_its_kind_and_options(job):
    asks = result("need_input", "Which plan?", kind="spend", options=["the free one", "the paid one"])
    run = job.run("--name", "night", command=asks)
    question = {"kind": "spend", "text": "Which plan?", "options": ["the free one", "the paid one"]}
    assert (run.verdict, run.summary["question"], run.summary["turns_used"]) == ((3, "human"), question, 0)
    assert "`loopguard answer --name night TEXT`" in run.stderr
    job.cli("answer", "--name", "night", "1")
    job.run("--name", "night", "--turns", "1", command='cp "$LOOPGUARD_CONTEXT" told')
    assert "A person answered: the free one" in job.read("told")
