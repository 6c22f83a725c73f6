"""The harness itself: other tests take its log for the truth."""

import json

import pytest

from tests.support.mock_agents import AGENTS, SUBTASK, claude, costing, delegated, opencode
from tests.support.waiting import wait_for

pytestmark = pytest.mark.agents


def test_only_loopback_and_dummy_keys_are_inside(lab, monkeypatch):
    monkeypatch.setenv("OUTSIDE_SECRET", "1")
    assert "OUTSIDE_SECRET" not in lab.run(["env"]).stdout
    assert [line.split()[0] for line in lab.run(["cat", "/proc/net/dev"]).stdout.splitlines()[2:]] == ["lo:"]


def test_the_pid_is_the_commands_own(lab):
    child = lab.popen(["sh", "-c", "echo $$ > pid; exec sleep 60"])
    pid = lab.project / "pid"
    assert int(wait_for(lambda: pid.exists() and pid.read_text())) == child.pid


@pytest.mark.parametrize("agent", AGENTS)
def test_a_subagent_plays_the_delegated_turns(lab, agent):
    finish = {"tool": {"name": "complete_task", "input": {"result": "ok"}}} if agent == "gemini" else {"text": "ok"}
    lab.script(delegated(agent, [{"shell": "touch made"}, finish]))
    ran = lab.run(AGENTS[agent]())
    assert "The subagent has finished." in ran.stdout, ran.stderr
    assert (lab.project / "made").exists()
    [asked_to_touch] = [request for request in lab.requests() if "shell" in request["turn"]]
    assert SUBTASK in json.dumps(asked_to_touch["body"])


def test_the_cursor_and_the_bill_span_commands(lab):
    cached = {"input": 10, "output": 20, "cache_read": 3000, "cache_write": 400}
    lab.script([{"text": "one", "usage": costing(0.1, "claude")}, {"text": "two", "usage": cached}])
    results = [json.loads(lab.run(claude("--output-format", "json")).stdout) for _ in range(2)]
    assert [result["result"] for result in results] == ["one", "two"]
    assert results[0]["total_cost_usd"] == pytest.approx(0.1)
    assert lab.billed().usd == pytest.approx(sum(result["total_cost_usd"] for result in results))


def test_chat_completions(lab):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": lab.env["OPENAI_BASE_URL"]}}
    (lab.project / "opencode.json").write_text(json.dumps({"provider": {"local": provider | {"models": {"m": {}}}}}))
    lab.script([{"shell": "touch made"}, {"text": "bye"}])
    assert lab.run(opencode("--model", "local/m")).stdout.strip() == "bye"
    assert (lab.project / "made").exists()
    assert {request["path"] for request in lab.requests()} == {"/v1/chat/completions"}
