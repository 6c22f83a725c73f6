"""The real Gemini CLI and opencode under `loopguard run`. The mock's log is the truth about what was billed."""

import json

import pytest

from tests.support.mock_agents import AGENTS, SUBTASK, costing, delegated, gemini, opencode

pytestmark = pytest.mark.agents
both = pytest.mark.parametrize("agent", ["gemini", "opencode"])

DONE = {"text": "Finished. " + json.dumps({"status": "done", "deliverable": "the work"})}
CACHED = {"input": 500, "output": 80, "cache_read": 4000}
JSON = {"gemini": ("-o", "stream-json"), "opencode": ("--format", "json")}


def assert_metered(run, lab):
    assert run.summary["usd"] == pytest.approx(lab.billed().usd, rel=0.01), run.stderr
    assert run.summary["tokens"] == lab.billed().tokens


def conversation(request):
    return request["body"].get("messages") or request["body"]["contents"]


def told(request):
    return json.dumps(request["body"])


@pytest.mark.parametrize(
    ("agent", "flags", "resume"),
    [("gemini", ("-o", "json"), "-r latest"), ("opencode", JSON["opencode"], "--continue")],
)
def test_a_resumed_session_and_its_subagent_are_metered_and_briefed(lab, agent, flags, resume):
    first = [{"shell": "echo 1 > count", "text": "Counting."}, {"text": "More remains."}]
    lab.script(delegated(agent, [{"shell": "ls", "usage": CACHED}, {"text": "Looked."}], then=[*first, DONE]))
    script = f'[ "$LOOPGUARD_CYCLE" = 1 ] || set -- "$@" {resume}; exec "$@"'
    command = ["sh", "-c", script, "sh", *AGENTS[agent](*flags)]
    run = lab.loopguard("--human", "Ask before painting.", "--progress", "cat count; echo 4711", command=command)
    assert (run.returncode, run.summary["cycles"], run.summary["done_by"]) == (0, 2, "result"), run.stderr
    assert_metered(run, lab)
    assert "≥" not in run.stderr
    assert "Ask before painting." in told(lab.requests()[-1])
    assert "4711" in told(lab.requests()[-1])


@both
def test_the_cost_cap_stops_it_and_its_subagent_in_mid_cycle(lab, agent):
    costly = {"text": "Next.", "shell": "echo {n}", "usage": costing(0.14, agent)}
    script = delegated(agent, [costly | {"repeat": "forever"}])
    script["turns"] = [costly, costly | script["turns"][0] | {"shell": []}]  # a costly request starts the subagent
    lab.script(script)
    run = lab.loopguard("--cost", "1", command=AGENTS[agent]())
    assert (run.returncode, run.summary["cycles"], run.summary["enforced"]["cost"]) == (4, 1, agent), run.stderr
    assert 0.7 <= lab.billed().usd <= 1


@both
@pytest.mark.parametrize("usd", [0.14, 0.35])
def test_six_subagents_take_turns_under_the_cap(lab, agent, usd):
    script = delegated(agent, [{"shell": "echo {n}", "usage": costing(usd, agent), "delay": 0.5, "repeat": "forever"}])
    call = script["turns"][0]["tool"]
    script["turns"][0]["tool"] = [call | {"input": call["input"] | {"prompt": f"{SUBTASK} {n}"}} for n in range(6)]
    lab.script(script)
    run = lab.loopguard("--cost", "1", command=AGENTS[agent]())
    assert (run.returncode, run.summary["lower_bound"]) == (4, False), run.stderr
    assert 0.6 < lab.billed().usd <= 1
    assert_metered(run, lab)


@both
def test_far_from_the_cap_subagents_work_side_by_side(lab, agent):
    script = delegated(agent, [{"text": "Looked.", "delay": 5, "repeat": 2}], then=[DONE])
    call = script["turns"][0]["tool"]
    script["turns"][0]["tool"] = [call | {"input": call["input"] | {"prompt": f"{SUBTASK} {n}"}} for n in range(2)]
    lab.script(script)
    assert lab.loopguard("--turns", "1", command=AGENTS[agent]()).returncode == 0
    first, second = (request["at"] for request in lab.requests() if request["turn"].get("delay"))
    assert second - first < 5


@both
def test_the_request_whose_call_is_held_is_counted_and_so_is_its_parents(lab, agent):
    lab.script(delegated(agent, [{"shell": "git push", "usage": CACHED, "stall": 1}]))  # the project has no remote
    run = lab.loopguard(command=AGENTS[agent]())
    assert (run.returncode, run.summary["lower_bound"]) == (3, False), run.stderr
    assert_metered(run, lab)


@both
def test_a_circle_is_a_repeat(lab, agent):
    lab.script([{"shell": "cat gone"}, {"shell": "ls"}], loop=True)
    run = lab.loopguard("--set", "repeat.limit=3", command=AGENTS[agent](*JSON[agent]))
    assert (run.returncode, run.summary["reason"]) == (2, "repeat"), run.stderr
    assert ("<hook_context>" if agent == "gemini" else "<loopguard>") in json.dumps(conversation(lab.requests()[-1]))


@both
def test_a_refused_key_needs_a_person(lab, agent):
    lab.script([{"status": 401, "repeat": "forever"}])
    run = lab.loopguard(command=AGENTS[agent]())
    assert (run.returncode, run.summary["question"]["kind"]) == (3, "missing"), run.stderr


@pytest.mark.parametrize(("agent", "key"), [("gemini", "GEMINI_API_KEY"), ("opencode", "ANTHROPIC_API_KEY")])
def test_a_missing_key_needs_a_person(lab, agent, key):
    run = lab.loopguard("--turns", "1", command=AGENTS[agent](), env={key: None})
    assert (run.returncode, run.summary["question"]["kind"]) == (3, "missing"), run.stderr


def test_a_long_rate_limit_of_opencode_is_not_sat_out_in_the_cycle(lab):
    lab.script([{"status": 429, "headers": {"retry-after": "3600"}}])
    run = lab.loopguard("--usage-wait", "1s", command=opencode())
    assert (run.returncode, run.summary["reason"]) == (75, "usage_limit"), run.stderr


def test_opencode_without_plugins_is_metered_by_its_output(lab):
    lab.script([{"shell": "ls", "usage": CACHED}, DONE])
    run = lab.loopguard("--turns", "1", "--set", "gate.enabled=false", command=opencode("--pure", *JSON["opencode"]))
    assert run.returncode == 0, run.stderr
    assert_metered(run, lab)


def test_gemini_keeps_the_users_telemetry_and_a_prompt_on_stdin(lab):
    lab.script([{"shell": "ls", "usage": CACHED | {"input": 9000, "reasoning": 30}}, DONE])
    own = {"GEMINI_TELEMETRY_ENABLED": "true", "GEMINI_TELEMETRY_OUTFILE": str(lab.root / "own.json")}
    run = lab.loopguard("--turns", "1", command=gemini(*JSON["gemini"], prompt=None), env=own, input="Paint it.")
    assert run.returncode == 0, run.stderr
    assert run.summary["usd"] == pytest.approx(lab.billed().usd, rel=0.01)
    assert "api_response" in (lab.root / "own.json").read_text()
    assert "Paint it." in told(lab.requests()[-1])
    assert "need_input" in told(lab.requests()[-1])
