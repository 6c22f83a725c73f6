"""The cost caps and `quota` against the mock's bill: dear requests, subagents, tiers, overage and refusals."""

import json
import re
import shlex
import subprocess
import time

import pytest

from tests.agents.claude_scenes import (
    DONE,
    MODES,
    SUBSCRIPTION,
    assert_bill_matches,
    assert_ends,
    own_hook,
    refusing,
    spending,
    write_settings,
)
from tests.support.cli import emit
from tests.support.mock_agents import SUBTASK, claude, codex, costing, delegated

pytestmark = pytest.mark.agents
OPUS = ("--model", "claude-opus-5-6")


def claude_limits(short=0.1, weekly=0.1, overage=False, reset_in=3600):
    now = int(time.time())
    fields = {"status": "allowed", "reset": now + reset_in, "representative-claim": "five_hour"}
    fields |= {"5h-utilization": short, "5h-reset": now + reset_in, "7d-utilization": weekly, "7d-reset": now + 7200}
    if overage:
        fields |= {"status": "rejected", "overage-status": "allowed", "overage-in-use": "true"}
    return {f"anthropic-ratelimit-unified-{name}": str(value) for name, value in fields.items()}


def codex_limits(short=10, weekly=10):
    fields = {"credits-has-credits": "true", "credits-unlimited": "false"}
    for name, used, minutes in (("primary", short, 300), ("secondary", weekly, 10080)):
        reset_at = int(time.time()) + 3600
        fields |= {f"{name}-used-percent": used, f"{name}-window-minutes": minutes, f"{name}-reset-at": reset_at}
    return {f"x-codex-{name}": str(value) for name, value in fields.items()}


def working(usd, agent="claude", **more):
    return {"shell": "echo step {n}", "usage": costing(usd, agent), "repeat": "forever", **more}


def test_a_cache_miss_on_the_whole_context_does_not_pass_the_cap(lab):
    cached = {"shell": "echo {n}", "usage": {"input": 10, "cache_read": 150_000, "output": 300}, "repeat": 17}
    missed = {"shell": "echo {n}", "usage": {"input": 10, "cache_write": 150_000, "output": 300}}
    lab.script([cached, missed])
    run = lab.loopguard("--cost", "1", command=claude())
    assert_ends(run, 4, "cost")
    assert lab.billed().usd <= 1
    assert_bill_matches(run, lab)


@pytest.mark.parametrize(("agent", "usd"), [("claude", 0.14), ("claude", 0.35), ("codex", 0.14)])
def test_six_subagents_take_turns_under_the_cap(lab, agent, usd):
    if agent == "claude":
        task = {"description": "Part", "prompt": SUBTASK, "subagent_type": "general-purpose", "run_in_background": True}
        turns = [{"tool": {"name": "Agent", "input": task}, "repeat": 6}, {"text": "Waiting.", "repeat": "forever"}]
    else:
        spawns = ({"task_name": f"worker{n}", "message": SUBTASK, "fork_turns": "none"} for n in range(6))
        turns = [{"tool": {"namespace": "collaboration", "name": "spawn_agent", "input": spawn}} for spawn in spawns]
        wait = {"namespace": "collaboration", "name": "wait_agent", "input": {"timeout_ms": 600_000}}
        turns.append({"tool": wait, "repeat": "forever"})
    lab.script({"turns": turns, "routes": [{"match": SUBTASK, "turns": [working(usd, agent, delay=0.5)]}]})
    run = lab.loopguard("--cost", "1", "--set", "repeat.limit=off", command=claude() if agent == "claude" else codex())
    assert_ends(run, 4, "cost")
    assert 0.35 < lab.billed().usd <= 1
    assert_bill_matches(run, lab)
    assert not run.summary["lower_bound"]


@pytest.mark.parametrize("env", [{}, {"OTEL_SERVICE_NAME": "mine"}])
def test_fast_mode_is_priced_as_such(lab, env):
    lab.script([working(0.6, speed="fast")])
    run = lab.loopguard("--cost", "6", command=claude(), env=env)
    assert_ends(run, 4, "cost")
    assert run.summary["usd"] == pytest.approx(2 * lab.billed().usd)
    assert 4 < run.summary["usd"] <= 6


@pytest.mark.parametrize("flags", [(), ("--ephemeral",)])
def test_the_priority_tier_is_priced_as_such(lab, flags):
    lab.script([working(0.6, "codex")])
    run = lab.loopguard("--cost", "6", command=codex("-c", 'service_tier="priority"', *flags))
    assert_ends(run, 4, "cost")
    assert run.summary["usd"] == pytest.approx(2 * lab.billed().usd)
    assert 4 < run.summary["usd"] <= 6


@pytest.mark.parametrize("mode", ["text", "json", "stream", "no transcript", "piped"])
def test_overage_is_real_money_in_each_output_format(lab, mode):
    lab.script([working(4, headers=claude_limits(overage=True))])
    command = claude(*OPUS, *MODES.get(mode, ()))
    if mode == "piped":
        command = ["sh", "-c", '"$@" | cat > /dev/null', "sh", *command]
    run = lab.loopguard("--quiet", command=command, env=SUBSCRIPTION)
    assert_ends(run, 4, "cost")
    assert 12 <= lab.billed().usd <= 20
    assert_bill_matches(run, lab)
    assert (run.summary["notional"], run.summary["notional_usd"]) == (False, 0)
    assert "overage" in run.stderr


def test_a_codex_plan_that_spends_credits_is_real_money(lab):
    lab.script([working(2, "codex", headers=codex_limits(short=100))])
    run = lab.loopguard(command=codex())
    assert_ends(run, 4, "cost")
    assert lab.billed().usd <= 20
    assert run.summary["notional_usd"] == 0


@pytest.mark.parametrize(
    ("flags", "last"),
    [
        ((), {"text": "Finished: é\n\nthe end"}),
        (("--max-turns", "1"), {"text": "unreached"}),
        (("--max-budget-usd", "0.001"), {"text": "unreached"}),
        ((), refusing(400, "invalid_request_error", "Something new")),
        (("--json-schema", '{"type":"object"}'), {"tool": {"name": "StructuredOutput", "input": {"a": "é"}}}),
        (("--input-format", "stream-json"), {"text": "unreached"}),
        (MODES["json"], {"text": "bye"}),
        ((*MODES["json"], "--verbose"), {"text": "bye"}),
    ],
)
def test_on_a_login_stdout_is_what_the_user_asked_for(lab, flags, last):
    def shape(ran):
        if "json" not in flags:
            return ran.returncode, ran.stdout
        rows = json.loads(ran.stdout)
        rows = rows if "--verbose" in flags else [rows]
        return ran.returncode, ran.stdout.count("\n"), {row["type"] for row in rows}, set(rows[-1]), rows[-1]["result"]

    turns = [{"shell": "echo one", "headers": claude_limits()}, last]
    lab.script(turns)
    plain = lab.run(claude(*flags), env=SUBSCRIPTION)
    lab.script(turns)
    supervised = lab.run(["loopguard", "run", "--once", "--", *claude(*flags)], env=SUBSCRIPTION)
    assert shape(supervised) == shape(plain)


@pytest.mark.parametrize("flags", [(), MODES["json"]], ids=["text", "json"])
def test_on_a_login_the_answers_before_a_background_task_ended_are_printed(lab, flags):
    task = {"description": "Part", "prompt": SUBTASK, "subagent_type": "general-purpose", "run_in_background": True}
    late = {"shell": "until [ -f stopped ]; do sleep .05; done"}
    write_settings(lab.project, hooks=own_hook("Stop", "touch stopped"))
    turns = [{"tool": {"name": "Agent", "input": task}}, {"text": "Waiting."}, {"text": "All done."}]
    lab.script({"turns": turns, "routes": [{"match": SUBTASK, "turns": [late, {"text": "Done."}]}]})
    printed = lab.run(["loopguard", "run", "--once", "--", *claude(*flags)], env=SUBSCRIPTION).stdout
    if flags:
        assert (json.loads(printed)["earlier_results"], json.loads(printed)["result"]) == (["Waiting."], "All done.")
    else:
        assert printed == "Waiting.\n\nAll done.\n"


@pytest.mark.parametrize("mode", ["text", "json", "stream"])
def test_a_claude_that_cannot_start_has_failed_and_is_not_unmetered(lab, mode):
    command = claude("--resume", "11111111-1111-4111-8111-111111111111", *MODES[mode])
    ran = lab.run(["loopguard", "run", "--once", "--cost", "5", "--", *command], env=SUBSCRIPTION)
    assert (ran.returncode, ran.stdout.count("\n"), bool(ran.stdout)) == (1, mode == "stream", mode == "stream")
    assert "unmetered" not in ran.stderr


def test_a_subscription_run_that_is_resumed_with_a_key_counts_the_keys_dollars(lab):
    paid_by_plan = [turn | {"headers": claude_limits()} for turn in spending(8, 8, 8)]
    lab.script([*paid_by_plan, refusing(400, "invalid_request_error", "Your credit balance is too low"), working(4)])
    first = lab.loopguard(command=claude(*OPUS), env=SUBSCRIPTION)
    assert (first.returncode, first.summary["usd"], first.summary["notional"]) == (3, pytest.approx(24), True)
    again = lab.loopguard(command=claude(*OPUS))
    assert_ends(again, 4, "cost")
    real = lab.billed().usd - 24
    assert 12 <= real <= 20
    assert (again.summary["notional"], again.summary["notional_usd"]) == (False, pytest.approx(24))
    spent = json.loads(lab.run(["loopguard", "spend", "--json"]).stdout)
    assert (spent["usd"], spent["notional_usd"]) == pytest.approx((real, 24))


def test_a_key_that_works_beside_a_subscription_is_real_money(lab):
    meet = {"shell": "touch codex-began; until [ -f claude-ended ]; do sleep .05; done"}
    script = delegated("codex", [meet, working(1, "codex")])
    on_the_plan = {"text": "Planned.", "headers": claude_limits(), "usage": costing(0.5, "claude")}
    script["routes"].append({"match": "Make a plan.", "turns": [on_the_plan]})
    lab.script(script)
    planner = shlex.join(claude(*OPUS, prompt="Make a plan."))
    both = f"{shlex.join(codex())} & until [ -f codex-began ]; do sleep .05; done; {planner}; touch claude-ended; wait"
    run = lab.loopguard("--turns", "1", command=["sh", "-c", both], env=SUBSCRIPTION)
    assert_ends(run, 4, "cost")
    assert 15 < lab.billed().usd - 0.5 <= 20
    assert run.summary["notional_usd"] == pytest.approx(0.5)


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_job_on_a_subscription_works_on_when_others_have_spent_the_day(lab, agent):
    command, limits = (claude(), claude_limits()) if agent == "claude" else (codex(), codex_limits())
    lab.script([{"shell": "echo {n}", "headers": limits}, {"text": DONE, "headers": limits}], loop=True)
    assert_ends(lab.loopguard(command=command, env=SUBSCRIPTION), 0, "done")
    lab.loopguard("--name", "paid", "--once", "--cost", "200", command=["sh", "-c", emit(type="usage", usd=100)])
    assert_ends(lab.loopguard(command=lab.wrapper(command, command), env=SUBSCRIPTION), 0, "done")
    lab.script([working(0.01, agent)])  # the same job, now on a key
    made = len(lab.requests())
    assert_ends(lab.loopguard(command=command), 75, "daily_cost")
    assert len(lab.requests()) - made <= 2


def test_a_cheap_agent_that_a_dear_one_starts_does_not_hide_its_size(lab):
    large = {"input": 10, "cache_write": 150_000, "output": 100}
    helper = {"shell": shlex.join(claude("--model", "claude-haiku-4-5", prompt=SUBTASK)), "usage": large}
    helping = [working(0.4) | {"repeat": 14}, {"text": "Helped."}]  # $0.10 each on this model
    turns = [helper, {"text": "Finished.", "usage": large}]
    lab.script({"turns": turns, "routes": [{"match": SUBTASK, "turns": helping}]})
    run = lab.loopguard("--cost", "2.8", command=claude(*OPUS))
    assert_ends(run, 4, "cost")
    assert 1.5 < lab.billed().usd <= 2.8


def test_a_model_newer_than_the_table_keeps_the_default_cap(lab):
    lab.script([working(1.3)])
    run = lab.loopguard("--quiet", command=claude("--model", "claude-opus-9"))
    assert_ends(run, 4, "cost")
    assert 1.3 * len(lab.requests()) <= run.summary["usd"] <= 20
    assert run.summary["estimated"]
    assert "estimated" in run.stderr


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_at_its_share_of_the_week_it_exits_75_and_stays_stopped(lab, agent):
    low, high = (claude_limits(weekly=0.5), claude_limits(weekly=0.8))
    command, env = claude(), SUBSCRIPTION
    if agent == "codex":
        low, high, command, env = codex_limits(weekly=50), codex_limits(weekly=80), codex(), {}
    lab.script([{"shell": "echo one", "headers": low}, working(0.01, agent, headers=high)])
    run = lab.loopguard("--quota", "80%", command=command, env=env)
    assert_ends(run, 75, "usage_limit")
    assert (run.summary["turns_used"], run.summary["notional"]) == (0, True)
    assert (made := len(lab.requests())) <= 3
    assert_ends(lab.loopguard("--quota", "80%", command=command, env=env), 75, "usage_limit")
    assert len(lab.requests()) == made
    assert "weekly 80%" in lab.run(["loopguard", "report"]).stdout


def test_at_its_share_of_the_short_window_it_waits_for_the_reset(lab):
    lab.script([working(0.01, headers=claude_limits(short=0.9))])
    command = ["loopguard", "run", "--quota", "80%", "--", *claude()]
    run = lab.popen(command, env=SUBSCRIPTION, stderr=subprocess.PIPE, text=True)
    assert re.search(r"waiting (5\dm\w*|1h) for the usage", next(line for line in run.stderr if "waiting" in line))
    assert len(lab.requests()) <= 2
    assert "90% of 80%, 5h" in lab.run(["loopguard", "status"]).stdout


def test_a_quota_with_no_windows_is_125(lab):
    lab.script([working(0.01)])
    assert_ends(lab.loopguard("--quota", "80%", command=claude()), 125, "error")
    assert len(lab.requests()) <= 4


SPEND_LIMIT = "You have reached your specified API usage limits. You will regain access on 2027-01-01 at 00:00 UTC."
PROJECT_LIMIT = {"type": "invalid_request_error", "code": "project_spend_limit_exceeded", "message": "No more."}


@pytest.mark.parametrize(
    ("command", "turn", "words"),
    [
        (claude(), refusing(400, "invalid_request_error", SPEND_LIMIT), "spending limit"),
        (claude(), refusing(400, "invalid_request_error", "This organization has been disabled."), "disabled"),
        (codex(), {"status": 429, "error": PROJECT_LIMIT}, "spending limit"),
        (codex(), {"sse_error": PROJECT_LIMIT}, "spending limit"),
    ],
)
def test_an_account_that_may_not_spend_needs_a_person(lab, command, turn, words):
    lab.script([turn | {"repeat": "forever"}])
    run = lab.loopguard(command=command)
    assert_ends(run, 3, "human")
    assert words in run.summary["message"]


@pytest.mark.parametrize("command", [claude(), codex()], ids=["claude", "codex"])
def test_an_unknown_refusal_is_told_in_the_providers_words(lab, command):
    lab.script([refusing(400, "invalid_request_error", "The moon is in the wrong phase", repeat="forever")])
    run = lab.loopguard("--stagnation", "1", command=command)
    assert_ends(run, 1, "failed")
    assert run.summary["message"].startswith("the provider said:")
    assert "wrong phase" in run.summary["message"]
