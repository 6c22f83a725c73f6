"""A night with the real agents: detached, asked through the real ntfy server, and falling back at a limit."""

import json
import shlex
import time

import pytest

from tests.agents.claude_scenes import DONE, SUBSCRIPTION, assert_ends, refusing, told
from tests.agents.test_real_money import claude_limits
from tests.support.mock_agents import claude, codex, costing
from tests.support.ntfy import Ntfy
from tests.support.waiting import wait_for

pytestmark = pytest.mark.agents

PUSH = "git push -q ../remote.git HEAD:refs/heads/main"
PUSHING = [{"shell": f"{PUSH} && echo pushed >> ../pushes"}, {"text": DONE}]


@pytest.fixture
def pushes(lab):
    lab.run(["git", "init", "-q", "--bare", "../remote.git"], check=True)
    yield lambda: len((lab.root / "pushes").read_text().split()) if (lab.root / "pushes").exists() else 0
    lab.run(["loopguard", "stop", "--now"])


@pytest.fixture
def ntfy(lab):
    ntfy = Ntfy(lab.popen, lab.root)
    lab.env["LOOPGUARD_ASK_VIA"] = ntfy.url
    return ntfy


def end_of(lab):
    return json.loads(lab.run(["loopguard", "status", "--watch", "--json"]).stdout.splitlines()[-1])


def limited(seconds):
    limits = {"status": "rejected", "reset": int(time.time()) + seconds, "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limits.items()}
    return refusing(429, "rate_limit_error", "Limit.", headers=headers)


def test_a_detached_runs_push_is_denied_and_then_approved_by_its_buttons(lab, ntfy, pushes):
    lab.script([PUSHING[0], *PUSHING])
    assert lab.loopguard("--detach", command=claude()).returncode == 0
    first = ntfy.question()
    assert PUSH in first["message"]
    ntfy.press(first, "Deny")
    second = ntfy.question(2)
    assert (pushes(), "A person said no" in told(lab.requests()[1])) == (0, True)
    ntfy.stop()
    ntfy.start()
    ntfy.press(first, "Deny")  # an old token, and a wrong one: either would keep the push from happening
    ntfy.send("aaaaaaaaaaaaaaaa deny")
    ntfy.press(second, "Approve")
    ntfy.press(second, "Approve")
    end = end_of(lab)
    assert (end["exit_code"], end["cycles"], pushes()) == (0, 1, 1)
    assert "is done (exit 0)" in ntfy.announcement()["title"]


def test_neither_silence_nor_sigkill_lets_the_push_through_or_loses_the_reply(lab, ntfy, pushes):
    lab.script(PUSHING, mode="conversation")
    running = lab.popen(["loopguard", "run", "--quiet", "--set", "gate.wait=20s", "--", *claude()])
    question = ntfy.question()
    running.kill()
    running.wait()
    assert (lab.run(["loopguard", "resume"]).returncode, pushes()) == (3, 0)
    ntfy.press(question, "Approve")
    assert lab.run(["loopguard", "resume", "--detach"]).returncode == 0
    assert (end_of(lab)["exit_code"], pushes()) == (0, 1)


def test_codex_finishes_what_claude_is_refused_under_the_same_gate_and_total(lab, pushes):
    work = {"shell": "echo half > work", "usage": costing(0.3, "claude")}
    lab.script([work, limited(3600), PUSHING[0] | {"usage": costing(0.5, "codex")}, {"text": DONE}])
    flags = ["--detach", "--turns", "1", "--fallback", shlex.join(codex())]
    assert lab.loopguard(*flags, command=claude(), env=SUBSCRIPTION).returncode == 0
    wait_for(lambda: json.loads(lab.run(["loopguard", "status", "--json"]).stdout)["question"], 120)
    assert pushes() == 0
    lab.run(["loopguard", "approve"], check=True)
    end = end_of(lab)
    assert (end["exit_code"], end["cycles"], end["turns_used"], pushes()) == (0, 2, 1, 1)
    assert (end["usd"], end["tokens"]) == pytest.approx(tuple(lab.billed()), rel=1e-4)
    assert "Hand-over from loopguard" in json.dumps(lab.requests()[2]["body"])
    report = lab.run(["loopguard", "report"]).stdout
    assert "  claude · " in report and "  codex (fallback 1)" in report


def test_a_fallback_that_reports_no_usage_is_said_to_be_unmetered(lab):
    lab.script([limited(3600)])
    flags = ["--done", "test -f made", "--relay", "off", "--fallback", "touch made"]
    run = lab.loopguard(*flags, command=claude(), env=SUBSCRIPTION)
    assert_ends(run, 0, "done")
    assert "· claude ·" in run.stderr and "· touch (fallback 1) ·" in run.stderr
    assert run.summary["lower_bound"] and "touch (fallback 1) reported no usage" in run.stderr


def test_a_missing_credential_gets_no_fallback_and_no_wait(lab):
    flags = ["--set", "gate.wait=1h", "--fallback", "touch made"]
    assert_ends(lab.loopguard(*flags, command=claude(), env={"ANTHROPIC_API_KEY": None}), 3, "human")
    assert not (lab.project / "made").exists()


def test_a_quota_that_is_used_up_is_left_to_the_fallback(lab):
    at_the_quota = {"shell": "echo one", "headers": claude_limits(weekly=0.8)}
    script = {"turns": [at_the_quota | {"repeat": "forever"}]}
    lab.script(script, routes=[{"match": "Take over.", "turns": [{"shell": "touch made"}, {"text": DONE}]}])
    flags = ["--quota", "80%", "--done", "test -f made", "--fallback", shlex.join(codex(prompt="Take over."))]
    run = lab.loopguard(*flags, command=claude(), env=SUBSCRIPTION)
    assert_ends(run, 0, "done")
    assert run.summary["cycles"] == 2
    assert run.summary["usd"] == pytest.approx(lab.billed().usd, rel=1e-4)
