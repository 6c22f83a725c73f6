"""The real Claude under the cost cap, and its failure classes. The mock's log is the truth about what was billed."""

import json
import shlex
import shutil
import subprocess
import sys
import time

import pytest

from tests.agents.claude_scenes import (
    DONE,
    MODES,
    SUBSCRIPTION,
    WAITS_FOR_GO,
    assert_bill_matches,
    assert_ends,
    own_hook,
    refusing,
    spending,
    write_settings,
)
from tests.support.mock_agents import SUBTASK, claude, costing, delegated
from tests.support.waiting import wait_for

pytestmark = pytest.mark.agents

PRICES = (0.05, 0.15, 0.1, 0.12, 0.07)
COMPACTION = [
    {"shell": "true"},
    {"shell": "echo full", "usage": {"input": 150_000}},
    {"text": "<summary>So far.</summary>", "usage": {"input": 40_000}},
]


def assert_stops_short_of_a_dollar(lab, command):
    run = lab.loopguard("--cost", "1", command=command)
    assert_ends(run, 4, "cost")
    assert 0.70 <= round(lab.billed().usd, 4) <= 1.00
    assert_bill_matches(run, lab)


@pytest.mark.parametrize("mode", MODES)
def test_the_cap_holds_in_each_output_mode(lab, mode):
    lab.script(spending(*PRICES), loop=True)
    assert_stops_short_of_a_dollar(lab, claude(*MODES[mode]))


@pytest.mark.parametrize("usd", [0.05, 0.15])
def test_the_cap_holds_inside_a_wrapper(lab, usd):
    lab.script(spending(usd), loop=True)
    assert_stops_short_of_a_dollar(lab, lab.wrapper(["echo", "Starting"], claude()))


def test_the_cap_holds_over_launches_that_make_no_call(lab):
    lab.script([{"text": "Again.", "usage": costing(0.15, "claude")}], loop=True)
    assert_stops_short_of_a_dollar(lab, lab.wrapper(*[claude()] * 10))


def test_the_cap_holds_when_a_subagent_spends(lab):
    lab.script(delegated("claude", spending(*PRICES)), loop=True)
    assert_stops_short_of_a_dollar(lab, claude())


@pytest.mark.parametrize("mode", ["text", "no transcript"])
def test_the_cap_holds_between_a_subagents_last_request_and_its_parents_next(lab, mode):
    last = {"text": "ok", "usage": costing(0.15, "claude")}
    lab.script(delegated("claude", [*spending(*[0.15] * 5), last], then=spending(0.15)))
    assert_stops_short_of_a_dollar(lab, claude(*MODES[mode]))
    assert len(lab.requests()) == 7


def test_a_thread_resumed_over_three_cycles_is_billed_once(lab):
    cached = {"input": 50, "output": 300, "cache_read": 20_000, "cache_write": 4000, "cache_write_1h": 1000}
    lab.script([{"shell": "touch made{n}", "usage": cached}, {"text": "More to do."}], loop=True)
    run = lab.loopguard("--turns", "3", command=claude("--continue", *MODES["json"]))
    assert_ends(run, 2, "turns")
    assert len(list(lab.home.glob(".claude/projects/*/*.jsonl"))) == 1
    assert_bill_matches(run, lab)


@pytest.mark.parametrize("flags", [("--continue",), ("--continue", "--fork-session")], ids=["resumed", "forked"])
def test_what_a_thread_cost_before_the_run_is_not_billed(lab, flags):
    lab.script([*spending(0.5), {"text": "Earlier."}, *spending(0.1), {"text": DONE}])
    lab.run(claude(), check=True)
    before = lab.billed().usd
    run = lab.loopguard(command=claude(*flags))
    assert_ends(run, 0, "done")
    assert run.summary["usd"] == pytest.approx(lab.billed().usd - before, rel=0.01)


def test_compaction_counts_in_mid_cycle(lab):
    lab.script([*COMPACTION, {"shell": "sleep 2; kill -9 $CLAUDE_PID"}])
    assert_bill_matches(lab.loopguard("--turns", "1", command=claude("--autocompact", "100000")), lab)


def test_compaction_counts_where_the_user_has_their_own_telemetry(lab):
    lab.script([*COMPACTION, {"text": "More to do."}], loop=True)
    command = claude("--autocompact", "100000", "--continue")
    assert_bill_matches(lab.loopguard("--turns", "2", command=command, env={"OTEL_SERVICE_NAME": "mine"}), lab)


def test_the_request_after_a_compaction_waits_until_that_is_counted(lab):
    summary = COMPACTION[-1] | {"usage": {"input": 150_000}}
    lab.script([*COMPACTION[:-1], summary, *spending(1)])
    run = lab.loopguard("--cost", "2", "--timeout", "60s", command=claude("--autocompact", "100000"))
    assert_ends(run, 4, "cost")
    assert (len(lab.requests()), "cut short: $1.21 spent" in run.stderr) == (3, True)


@pytest.mark.parametrize("by", ["a stop hook", "further prompts"])
def test_the_cap_holds_where_claude_is_sent_on_after_its_last_word(lab, by):
    lab.script([{"text": "Again.", "usage": costing(0.15, "claude")}], loop=True)
    command = claude()
    if by == "a stop hook":
        write_settings(lab.project, hooks=own_hook("Stop", """echo '{"decision": "block", "reason": "Go on."}'"""))
    else:
        command = claude("--input-format", "stream-json", *MODES["stream"], prompt=None)
        prompt = shlex.quote(json.dumps({"type": "user", "message": {"role": "user", "content": "Go on."}}))
        answered = 'grep -c \'"type":"result"\' out'
        ask = f'for n in $(seq 9); do echo {prompt}; until [ "$({answered})" = $n ]; do sleep 0.02; done; done'
        command = ["sh", "-c", f": > out; {ask} | {shlex.join(command)} > out"]
    assert_stops_short_of_a_dollar(lab, command)


def test_work_that_ends_with_no_room_for_another_request_is_done(lab):
    lab.script([{"text": DONE, "usage": costing(0.8, "claude")}])
    ran = lab.run(["loopguard", "run", "--cost", "1", "--", *claude()], env=SUBSCRIPTION)
    assert (ran.returncode, ran.stdout) == (0, DONE + "\n"), ran.stderr


def test_a_claude_that_claude_starts_is_billed_and_gives_no_result(lab):
    inner = {"match": "Inner task", "turns": [{"text": DONE, "usage": costing(0.1, "claude")}]}
    lab.script({"turns": [{"shell": "claude -p 'Inner task'"}, {"text": "More to do."}], "routes": [inner]})
    run = lab.loopguard("--turns", "1", command=claude())
    assert_ends(run, 2, "turns")
    assert lab.billed().usd > 0.1
    assert_bill_matches(run, lab)


def test_the_cap_holds_after_a_tool_has_gone_on_with_the_agents_own_session(lab):
    lab.script([{"shell": "claude -p --continue 'Sum up.'"}, {"text": "So far."}, *spending(*[0.15] * 9)])
    assert_stops_short_of_a_dollar(lab, claude())


def test_without_hooks_and_gate_it_is_still_metered(lab):
    lab.script([*spending(0.1, 0.1), {"text": DONE}])
    run = lab.loopguard("--cost", "5", "--relay", "off", "--set", "gate.enabled=false", command=claude("--bare"))
    assert_ends(run, 0, "done")
    assert_bill_matches(run, lab)


def test_a_request_cut_off_in_flight_makes_a_lower_bound(lab):
    lab.script([*spending(0.1), {"text": "Slowly.", "stall": 100, "usage": costing(0.1, "claude")}])
    run = lab.popen(["loopguard", "run", "--json", "--", *claude()], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    wait_for(lambda: len(lab.requests()) == 2)
    wait_for(lambda: next(lab.home.glob(".claude/projects/*/*.jsonl")).read_text().count('"api-request"') == 2)
    run.terminate()
    summary, said = run.communicate()
    assert 0.099 <= json.loads(summary)["usd"] < lab.billed().usd
    assert "at least $0.10" in said.decode()


def test_money_spent_before_loopguard_was_killed_still_counts(lab):
    lab.script([*spending(0.2, 0.2), {"shell": "touch waiting; sleep 300", "usage": costing(0.2, "claude")}])
    first = lab.popen(["loopguard", "run", "--cost", "1", "--", *claude()], stderr=subprocess.DEVNULL)
    wait_for((lab.project / "waiting").exists)
    first.kill()
    first.wait()
    lab.script(spending(0.1), loop=True)
    assert_stops_short_of_a_dollar(lab, claude())


def test_two_agents_in_one_home_and_folder_are_not_billed_to_each_other(lab):
    def route(name, usd, other):
        meet = {"shell": f"touch {name}; until [ -e {other} ]; do sleep 0.1; done"}
        return {"match": f"Task {name}", "turns": [meet, *spending(usd, usd), {"text": DONE}]}

    lab.script({"turns": [], "routes": [route("one", 0.1, "two"), route("two", 0.3, "one")]})
    runs = [
        lab.popen(
            ["loopguard", "run", "--json", "--name", name, "--", *claude(prompt=f"Task {name}")], stdout=subprocess.PIPE
        )
        for name in ("one", "two")
    ]
    assert [json.loads(run.communicate()[0])["usd"] for run in runs] == pytest.approx([0.212, 0.612])


def test_a_subscription_has_no_default_cost_cap(lab):
    lab.script([{"shell": "echo {n}", "usage": {"output": 600_000}, "past_limit": True, "repeat": 5}, {"text": DONE}])
    run = lab.loopguard(command=claude(), env=SUBSCRIPTION)
    assert_ends(run, 0, "done")
    assert lab.billed().usd > 20
    assert "subscription" in run.stderr and "counts only overage" in run.stderr


def test_a_key_beside_a_subscription_is_said_to_be_billed(lab):
    lab.script([{"text": DONE}])
    run = lab.loopguard(command=claude(), env={"CLAUDE_CODE_OAUTH_TOKEN": SUBSCRIPTION["CLAUDE_CODE_OAUTH_TOKEN"]})
    assert run.stderr.count("ANTHROPIC_API_KEY is set") == 1
    assert lab.env["ANTHROPIC_API_KEY"] not in run.stderr


def test_an_unknown_model_is_not_free(lab):
    lab.script([{"shell": "echo {n}", "repeat": 3}, {"text": DONE}], mode="conversation")
    command = claude("--model", "house-model")
    unpriced = lab.loopguard("--cost", "1", command=command)
    assert_ends(unpriced, 125, "error")
    assert "house-model" in unpriced.summary["message"]
    rates = ("--set", "prices.house-model.input=1", "--set", "prices.house-model.output=10")
    priced = lab.loopguard("--fresh", "--cost", "1", *rates, command=command)
    assert_ends(priced, 0, "done")
    assert priced.summary["usd"] == pytest.approx(4 * 0.002)


def test_work_that_shows_no_usage_is_unmetered_and_not_free(lab):
    nothing = {"input": 0, "output": 0}
    lab.script([{"shell": "touch made", "usage": nothing}, {"text": DONE, "usage": nothing}], loop=True)
    run = lab.loopguard(command=claude())
    assert (run.returncode, run.summary["usd"]) == (0, None), run.stderr
    assert "unmetered" in run.stderr
    assert_ends(lab.loopguard("--cost", "1", command=claude()), 125, "error")


def test_one_started_by_its_path_without_the_plugin_is_reported_as_out_of_reach(lab):
    lab.script([{"shell": "sleep 60"}])
    program = shutil.which("claude", path=lab.env["PATH"])
    run = lab.loopguard(
        "--cost",
        "1",
        "--relay",
        "off",
        command=lab.wrapper(["env", "-u", "CLAUDE_CODE_PLUGIN_DIRS", program, *claude()[1:]]),
    )
    assert_ends(run, 125, "error")
    assert "out of loopguard's reach" in run.summary["message"]


@pytest.mark.parametrize("mode", ["text", "stream", "no transcript"])
def test_a_401_needs_a_person_without_minutes_of_retries(lab, mode):
    lab.script([refusing(401, "authentication_error", "invalid x-api-key", repeat="forever")])
    run = lab.loopguard(command=claude(*MODES[mode]))
    assert_ends(run, 3, "human")
    assert run.summary["question"]["kind"] == "missing"
    assert len(lab.requests()) <= 5  # Claude makes the fifth of its eleven within ten seconds
    lab.script([{"text": DONE}])
    assert_ends(lab.loopguard(command=claude(*MODES[mode])), 0, "done")


@pytest.mark.parametrize(
    ("turns", "command", "env", "cure"),
    [
        ([], claude(), {"ANTHROPIC_API_KEY": None}, "log in"),
        ([refusing(400, "invalid_request_error", "Your credit balance is too low.")], claude(), {}, "Add credit"),
        ([{"shell": "touch made"}, {"text": "I may not."}], ["claude", "-p", "Work."], {}, "--permission-mode"),
    ],
    ids=["no credential", "no credit", "no permission"],
)
def test_what_is_missing_needs_a_person(lab, turns, command, env, cure):
    lab.script(turns)
    run = lab.loopguard(command=command, env=env)
    assert_ends(run, 3, "human")
    assert (run.summary["question"]["kind"], run.summary["cycles"]) == ("missing", 1)
    assert cure in run.summary["question"]["text"]


def test_a_usage_limit_is_waited_out_and_uses_no_turn(lab):
    reset = int(time.time()) + 10
    limits = {"status": "rejected", "reset": reset, "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limits.items()}
    lab.script([refusing(429, "rate_limit_error", "Limit.", headers=headers), {"text": DONE}])
    run = lab.loopguard("--turns", "1", "--usage-wait", "25s", command=claude(), env=SUBSCRIPTION)
    assert_ends(run, 0, "done")
    assert lab.requests()[1]["at"] >= reset


def test_an_overload_that_outlasts_the_wait_is_75(lab):
    lab.script([refusing(529, "overloaded_error", "Overloaded", repeat="forever")])
    run = lab.loopguard("--usage-wait", "1s", command=claude(), env={"CLAUDE_CODE_MAX_RETRIES": "0"})
    assert_ends(run, 75, "unavailable")


@pytest.mark.parametrize("flags", ["", "--settings '{\"disableAllHooks\": true}'"], ids=["hooked", "no hooks"])
def test_a_claude_that_a_hook_starts_and_kills_just_after_a_request_is_not_left_out_of_an_exact_total(lab, flags):
    """The hook's shell becomes that claude, once a watcher has its id."""
    watch = f"(until grep -q '{SUBTASK}' {lab.root}/requests.jsonl; do sleep .005; done; kill -9 $$) &"
    (lab.project / "hook.sh").write_text(
        f"mkdir once || exit 0\n{watch}\nexec claude -p '{SUBTASK}' {flags} </dev/null"
    )
    write_settings(lab.project, hooks=own_hook("Stop", "sh hook.sh; true"))
    lab.script({"turns": [{"text": DONE}], "routes": [{"match": SUBTASK, "turns": spending(0.3)}]})
    run = lab.loopguard("--set", "gate.enabled=false", command=claude())
    assert lab.billed().usd > 0.3
    assert run.summary["lower_bound"] or run.summary["usd"] == pytest.approx(lab.billed().usd), run.stderr


def test_claude_waits_at_its_hook_for_the_room_that_another_job_has_reserved(lab):
    reserve = "import time; from loopguard.store import spending as s; day = s.DailyLedger(s.state_root(), 'other'); "
    reserve += "day.add(s.Spending(time.time(), 'other', 0, 0, 0, False, in_flight=%s))"
    lab.script([WAITS_FOR_GO, {"shell": "touch ran", "usage": costing(0.1, "claude")}, {"text": DONE}])
    run = lab.popen(["loopguard", "run", "--once", "--daily-cost", "5", "--", *claude()])
    wait_for((lab.project / "ready").exists)
    lab.run([sys.executable, "-c", reserve % 4.85], check=True)
    (lab.project / "go").touch()
    wait_for(lambda: len(lab.requests()) == 2)
    time.sleep(3)  # what must not happen gives no sign
    assert (run.poll(), (lab.project / "ran").exists()) == (None, False)
    lab.run([sys.executable, "-c", reserve % 0], check=True)
    assert (run.wait(60), (lab.project / "ran").exists()) == (0, True)
