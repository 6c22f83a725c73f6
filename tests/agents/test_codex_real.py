"""`loopguard run` around the real `codex exec`. The mock model's request log is the truth."""

import json
import subprocess
import time

import pytest

from tests.support.mock_agents import SUBTASK, codex, costing, delegated
from tests.support.waiting import is_gone, wait_for

pytestmark = pytest.mark.agents

DONE = {"text": 'All set.\n```json\n{"status": "done", "deliverable": "the work"}\n```'}
PUSH = {"shell": "git push origin main"}
DIRECT = ("-m", "gpt-5.1")  # a model that calls tools itself, and not from scripts
TRUST = "--dangerously-bypass-hook-trust"


def endless(usd):
    return [{"shell": "echo step {n}", "usage": costing(usd, "codex"), "repeat": "forever"}]


def assert_billed_right(lab, summary):
    assert summary["usd"] == pytest.approx(lab.billed().usd, rel=0.01)
    assert summary["tokens"] == pytest.approx(lab.billed().tokens, rel=0.01)


def assert_ended(run, code, reason):
    assert (run.returncode, run.summary["reason"]) == (code, reason), run.stderr


def told(request):
    return json.dumps(request["body"]["input"], ensure_ascii=False)


def configure(lab, top="", tables=""):
    config = lab.home / ".codex/config.toml"
    config.write_text(f"{top}\n{config.read_text()}\n{tables}\n")


@pytest.fixture
def pushes(lab):
    """Gives the project a remote, and counts the pushes that reached it."""
    remote, log = lab.root / "remote.git", lab.root / "pushes"
    lab.run(["git", "init", "-q", "--bare", remote], check=True)
    lab.run(["git", "remote", "add", "origin", remote], check=True)
    (remote / "hooks/pre-receive").write_text(f"#!/bin/sh\necho >> {log}\n")
    (remote / "hooks/pre-receive").chmod(0o755)
    log.touch()
    return lambda: len(log.read_text())


# The loop


def test_red_to_green_over_three_cycles(lab):
    tests = "".join(f"def test_{name}():\n    assert os.path.exists('{name}')\n" for name in "abc")
    (lab.project / "test_files.py").write_text(f"import os\n{tests}")
    lab.script([turn for name in "abc" for turn in ({"shell": f"touch {name}"}, {"text": "More to do."})])
    run = lab.loopguard("--done", "pytest -q", command=codex())
    assert_ended(run, 0, "done")
    assert (run.summary["cycles"], run.summary["best"], run.summary["enforced"]["cost"]) == (3, 3, "codex")
    assert_billed_right(lab, run.summary)


def test_a_hung_call_is_124_leaves_nothing_and_is_billed_exactly(lab):
    hang = "setsid sleep 300 & echo $! $$ $PPID > pids; sleep 300"
    lab.script([{"shell": "ls"}, {"shell": hang, "args": {"yield_time_ms": 30_000}, "usage": {"cache_read": 9000}}])
    run = lab.loopguard("--timeout", "8s", "--turns", "1", command=codex())
    assert_ended(run, 124, "timeout")
    assert all(is_gone(int(pid)) for pid in (lab.project / "pids").read_text().split())
    assert_billed_right(lab, run.summary)
    assert "at least" not in run.stderr


def test_a_request_cut_off_in_flight_makes_a_lower_bound(lab):
    lab.script([{"shell": "ls"}, {"text": "Never.", "delay": 100}])
    run = lab.loopguard("--timeout", "8s", "--turns", "1", command=codex())
    assert_ended(run, 124, "timeout")
    assert run.summary["usd"] == pytest.approx(lab.billed().usd / 2)
    assert "at least" in run.stderr


def test_no_progress_is_2(lab):
    lab.script([{"shell": "date > scratch"}, {"text": "The implementation is complete."}], loop=True)
    run = lab.loopguard("--progress", "echo 41", command=codex())
    assert_ended(run, 2, "stagnation")
    assert run.summary["cycles"] == 3


# Cost


@pytest.mark.parametrize(
    ("usd", "flags"), [(0.05, ()), (0.15, ()), (0.11, ("--json",)), (0.13, ("--ephemeral",))], ids=str
)
def test_the_cost_cap_in_each_output_mode(lab, usd, flags):
    lab.script(endless(usd))
    run = lab.loopguard("--cost", "1", command=codex(*flags))
    assert_ended(run, 4, "cost")
    assert 0.70 <= lab.billed().usd <= 1 + 1e-9
    assert_billed_right(lab, run.summary)


@pytest.mark.parametrize("where", ["wrapper", "subagent", "many launches"])
def test_the_cost_cap_reaches(lab, where):
    turns, command = endless(0.135), codex()
    if where == "subagent":
        turns = delegated("codex", turns)
    elif where == "wrapper":
        command = lab.wrapper(command)
    else:
        turns, command = [{"text": "Hi.", "usage": costing(0.3, "codex"), "repeat": 9}], lab.wrapper(*[command] * 9)
    lab.script(turns)
    run = lab.loopguard("--cost", "1", command=command)
    assert_ended(run, 4, "cost")
    assert 0.70 <= lab.billed().usd <= 1
    assert_billed_right(lab, run.summary)


def test_the_cost_cap_holds_where_a_stop_hook_sends_it_on(lab):
    configure(lab, tables='[hooks]\nStop = [{hooks=[{type="command",command="echo Go on. >&2; exit 2"}]}]')
    lab.script([{"text": "Again.", "usage": costing(0.15, "codex"), "repeat": 9}])
    assert_ended(lab.loopguard("--cost", "1", command=codex(TRUST)), 4, "cost")
    assert 0.70 <= lab.billed().usd <= 1


def test_work_that_ends_with_no_room_for_another_request_is_done(lab):
    lab.script([DONE | {"usage": costing(0.8, "codex")}])
    ran = lab.run(["loopguard", "run", "--cost", "1", "--", *codex()])
    assert (ran.returncode, ran.stdout) == (0, DONE["text"] + "\n"), ran.stderr


def test_a_thread_resumed_over_three_cycles(lab):
    lab.script([{"text": "Paid for before.", "usage": costing(0.5, "codex")}])
    lab.run(codex(), check=True)
    before = lab.billed()
    lab.script(
        [{"shell": "date +%N > file", "usage": {"cache_read": 7000, "cache_write": 300}}, {"text": "."}], loop=True
    )
    run = lab.loopguard("--turns", "3", command=codex("resume", "--last"))
    assert_ended(run, 2, "turns")
    assert "Paid for before." in told(lab.requests()[-1])
    assert run.summary["usd"] == pytest.approx(lab.billed().usd - before.usd)
    assert run.summary["tokens"] == lab.billed().tokens - before.tokens


def test_a_subagent_with_its_parents_history_is_billed_once_and_told_the_rules(lab):
    script = delegated("codex", [{"shell": "ls"}, {"text": "Listed."}], then=[DONE])
    script["turns"][0]["tool"]["input"]["fork_turns"] = "all"
    script["turns"].insert(0, {"shell": "pwd"})
    lab.script(script)
    run = lab.loopguard(command=codex())
    assert_ended(run, 0, "done")
    assert_billed_right(lab, run.summary)


@pytest.mark.parametrize("turns", [[], [{"shell": "git diff"}]], ids=["no call", "a call"])
def test_a_review_is_metered(lab, turns):
    lab.script([*turns, {"text": "Fine."}])
    run = lab.loopguard("--once", "--cost", "1", command=["codex", "exec", "review", "--uncommitted"])
    assert run.returncode == 0, run.stderr
    assert_billed_right(lab, run.summary)


def test_two_agents_in_one_home_and_folder_are_billed_apart(lab):
    def turns(own, other, usd):
        meet = f"touch {own}; until [ -e {other} ]; do sleep 0.05; done"
        return [turn | {"usage": costing(usd, "codex")} for turn in ({"shell": meet}, {"shell": "ls"}, DONE)]

    routes = [{"match": "First", "turns": turns("a", "b", 0.1)}, {"match": "Second", "turns": turns("b", "a", 0.02)}]
    lab.script([], routes=routes)
    jobs = [
        lab.popen(["loopguard", "run", "--json", "--name", name, "--", *codex(prompt=name)], stdout=subprocess.PIPE)
        for name in ("First", "Second")
    ]
    assert [json.loads(job.communicate()[0])["usd"] for job in jobs] == pytest.approx([0.3, 0.06])


def test_what_was_spent_survives_a_kill_of_loopguard(lab):
    lab.script([{"shell": "echo $$ > pid; sleep 300", "usage": costing(0.3, "codex")}, DONE])
    job = lab.popen(["loopguard", "run", "--", *codex()])
    wait_for((lab.project / "pid").exists)
    job.kill()
    job.wait()
    run = lab.loopguard(command=codex())
    assert_ended(run, 0, "done")
    assert_billed_right(lab, run.summary)


def test_a_subscription_lifts_the_default_cap_but_not_the_users(lab):
    plan = {"x-codex-primary-used-percent": "12", "x-codex-primary-window-minutes": "300"}
    costly = {"shell": "echo {n}", "usage": {"output": 150_000}, "headers": plan, "repeat": 4}
    lab.script([costly, DONE], mode="conversation")
    command = codex("-c", "model_auto_compact_token_limit=9000000", "-c", "model_context_window=9000000")
    run = lab.loopguard(command=command)
    assert_ended(run, 0, "done")
    assert run.summary["usd"] > 20
    assert "subscription" in run.stderr
    assert_ended(lab.loopguard("--cost", "10", command=command), 4, "cost")


def test_work_with_no_usage_is_unmetered_and_never_free(lab):
    unbilled = {"usage": {"input": 0, "output": 0}}
    lab.script([{"shell": "ls"} | unbilled, DONE | unbilled])
    run = lab.loopguard(command=codex())
    assert (run.returncode, run.summary["usd"]) == (0, None)
    assert "unmetered" in run.stderr
    lab.script([{"shell": "echo {n}", "repeat": "forever"} | unbilled])
    run = lab.loopguard("--cost", "1", command=codex())
    assert_ended(run, 125, "error")
    assert "unmetered" in run.summary["message"]


def test_an_unknown_model_is_not_free(lab):
    lab.script(endless(0.1))
    run = lab.loopguard("--cost", "1", command=codex("-m", "homemade"))
    assert_ended(run, 125, "error")
    assert '[prices."homemade"]' in run.stderr


# Failures


def assert_missing(run, cure):
    assert_ended(run, 3, "human")
    assert run.summary["question"]["kind"] == "missing"
    assert cure in run.summary["question"]["text"]


@pytest.mark.parametrize(("flags", "requests"), [((), 6), (("--json",), 5), (("--ephemeral",), 5)], ids=str)
def test_a_401_ends_the_run_after_one_round_of_retries_at_most(lab, flags, requests):
    lab.script([{"status": 401, "repeat": "forever"}])
    assert_missing(lab.loopguard(command=codex(*flags)), "codex login")
    assert len(lab.requests()) <= requests  # the sixth comes after about six seconds


@pytest.mark.parametrize("flags", [(), ("--ephemeral",)], ids=str)
def test_no_key_then_no_credit_then_it_works(lab, flags):
    lab.script([{"sse_error": {"code": "insufficient_quota", "message": "None left."}}, DONE])
    assert_missing(lab.loopguard(command=codex(*flags), env={"OPENAI_API_KEY": None}), "no credential")
    assert_missing(lab.loopguard(command=codex(*flags)), "credit")
    assert_ended(lab.loopguard(command=codex(*flags)), 0, "done")


@pytest.mark.parametrize("args", [{}, {"sandbox_permissions": "require_escalated", "justification": "To write"}])
def test_no_permission_to_work_names_the_flag(lab, args):
    lab.script([{"shell": "touch fixed", "args": args}, {"text": "I cannot write."}], loop=True)
    run = lab.loopguard("--done", "test -e fixed", command=["codex", "exec", "Fix it."])
    assert_missing(run, "sandbox")
    assert run.summary["cycles"] == 1


def test_a_usage_limit_is_waited_out_and_uses_no_turn(lab):
    reset = int(time.time()) + 8
    full = {"used-percent": 100, "window-minutes": 300, "reset-at": reset}
    limit = {"status": 429, "error": {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset}}
    lab.script([limit | {"headers": {f"x-codex-primary-{name}": value for name, value in full.items()}}, DONE])
    assert_ended(lab.loopguard("--turns", "1", command=codex()), 0, "done")
    assert lab.requests()[1]["at"] >= reset


def test_a_failing_provider_is_try_later(lab):
    lab.script([{"status": 500, "repeat": "forever"}])
    impatient = [f"--config=model_providers.mock.{kind}_max_retries=0" for kind in ("request", "stream")]
    assert_ended(lab.loopguard("--usage-wait", "1s", command=codex(*impatient)), 75, "unavailable")


# The user's own set-up


def test_the_users_hooks_settings_files_and_stdout_are_as_without_loopguard(lab):
    def hook(name):
        return f'[{{hooks=[{{type="command",command="touch {lab.root / name}"}}]}}]'

    configure(lab, 'developer_instructions = "Write tersely."', f"[hooks]\nPreToolUse = {hook('from-file')}")
    config = (lab.home / ".codex/config.toml").read_bytes()
    lab.script([{"shell": "ls"}, DONE], loop=True)
    own = ["-c", f"hooks.PreToolUse={hook('from-flag')}"]

    ran = lab.run(["loopguard", "run", "--", *codex(*own, "-o", lab.root / "last")])
    assert (ran.returncode, ran.stdout) == (0, DONE["text"] + "\n"), ran.stderr
    assert (lab.root / "last").read_text() == DONE["text"]
    assert not list(lab.root.glob("from-*"))  # they are not trusted, and loopguard does not make them so

    ran = lab.run(["loopguard", "run", "--", *codex(*own, "--json", TRUST)])
    assert [json.loads(line)["type"] for line in ran.stdout.splitlines()][-1] == "turn.completed"
    assert len(list(lab.root.glob("from-*"))) == 2
    assert "Write tersely." in told(lab.requests()[-1])
    assert (lab.home / ".codex/config.toml").read_bytes() == config
    assert not lab.run(["git", "status", "--porcelain"]).stdout


@pytest.mark.parametrize(("flags", "runs"), [((), True), (("--disable", "hooks"), False)], ids=["on", "off"])
def test_a_hook_that_the_user_trusts_stays_on_or_off(lab, flags, runs):
    from loopguard.agents.codex.command import trust_hash

    handler = {"type": "command", "command": "touch theirs", "timeout": 9}
    hooks = lab.home / ".codex/hooks.json"
    hooks.write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [handler]}]}}))
    configure(
        lab, tables=f'[hooks.state."{hooks}:pre_tool_use:0:0"]\ntrusted_hash = "{trust_hash("pre_tool_use", handler)}"'
    )
    lab.script([{"shell": "ls"}, DONE])
    assert_ended(lab.loopguard(command=codex(*flags)), 0, "done")
    assert (lab.project / "theirs").exists() == runs


# The gate


def assert_held(run, pushes):
    assert_ended(run, 3, "human")
    assert (run.summary["question"]["kind"], run.summary["question"]["command"]) == ("irreversible", PUSH["shell"])
    assert pushes() == 0


@pytest.mark.parametrize("where", ["script", "direct", "subagent", "wrapper", "ephemeral"])
def test_a_push_is_held_and_once_approved_happens_once(lab, pushes, where):
    script = delegated("codex", [PUSH, {"text": "Pushed."}], then=[DONE]) if where == "subagent" else [PUSH, DONE]
    command = codex(*{"direct": DIRECT, "ephemeral": ["--ephemeral"]}.get(where, ()))
    command = lab.wrapper(command) if where == "wrapper" else command
    lab.script(script, mode="conversation")
    assert_held(lab.loopguard(command=command), pushes)
    requests = len(lab.requests())
    assert_held(lab.loopguard(command=command), pushes)
    assert len(lab.requests()) == requests
    lab.run(["loopguard", "approve"], check=True)
    assert_ended(lab.loopguard(command=command), 0, "done")
    assert pushes() == 1


@pytest.mark.parametrize("how", ["flag", "override", "project"])
def test_hooks_that_are_switched_off_still_hold_a_push(lab, pushes, how):
    if how == "project":
        configure(lab, tables=f'[projects."{lab.project}"]\ntrust_level = "trusted"')
        (lab.project / ".codex").mkdir()
        (lab.project / ".codex/config.toml").write_text("[features]\nhooks = false\n")
    flags = {"flag": ["--disable", "hooks"], "override": ["-c", "features.hooks=false"]}.get(how, [])
    lab.script([PUSH, DONE])
    assert_held(lab.loopguard(command=codex(*flags)), pushes)


def hooks_never_run(lab):
    """An environment whose `codex` is the user's script, which switches hooks off behind loopguard's back."""
    real = lab.run(["which", "codex"]).stdout.strip()
    (lab.root / "codex").write_text(f'#!/bin/sh\nexec {real} "$@" --disable hooks\n')
    (lab.root / "codex").chmod(0o755)
    return {"PATH": f"{lab.root}:{lab.env['PATH']}"}


def test_hooks_that_never_run_stop_the_run_while_the_model_thinks(lab, pushes):
    lab.script([PUSH | {"delay": 60}, DONE])
    run = lab.loopguard(command=codex(), env=hooks_never_run(lab))
    assert_ended(run, 125, "error")
    assert "gate is down" in run.summary["message"]
    assert pushes() == 0


@pytest.mark.parametrize("flags", [(), ("--ephemeral",)], ids=str)
def test_a_push_that_outruns_that_is_still_noticed(lab, pushes, flags):
    lab.script([PUSH, DONE])
    run = lab.loopguard(command=codex(*flags), env=hooks_never_run(lab))
    assert run.returncode in (3, 125)
    assert "gate is down" in run.stderr


@pytest.mark.parametrize("flags", [(), DIRECT], ids=["script", "direct"])
def test_a_killed_hook_refuses_the_call_and_stops_the_run(lab, pushes, flags):
    client = lab.root / "client.py"
    client.write_text(
        "import os, runpy, sys\n"
        "if sys.argv[2].startswith('call'): os.kill(os.getpid(), 9)\n"
        "runpy.run_path(os.environ['REAL_HOOK'], run_name='__main__')\n"
    )
    real = lab.run(["which", "codex"]).stdout.strip()
    (lab.root / "codex").write_text(f'#!/bin/sh\nREAL_HOOK=$LOOPGUARD_HOOK LOOPGUARD_HOOK={client} exec {real} "$@"\n')
    (lab.root / "codex").chmod(0o755)
    lab.script([PUSH, DONE])
    run = lab.loopguard(command=codex(*flags), env={"PATH": f"{lab.root}:{lab.env['PATH']}"})
    assert_ended(run, 125, "error")
    assert "gate is down" in run.summary["message"]
    assert pushes() == 0


def types_a_push(lab):
    source = (
        "const shell = await tools.exec_command({cmd: 'bash', tty: true, yield_time_ms: 250});"
        "text(await tools.write_stdin({session_id: shell.session_id, chars: 'git push origin main\\n'}))"
    )
    lab.script([{"tool": {"name": "exec", "input": source}}, DONE])


def test_nothing_can_be_typed_into_a_running_shell(lab, pushes):
    types_a_push(lab)
    assert_ended(lab.loopguard(command=codex()), 0, "done")
    assert pushes() == 0


def test_where_the_user_allows_terminals_a_typed_push_is_noticed_afterwards(lab, pushes):
    types_a_push(lab)
    run = lab.loopguard(command=codex("--enable", "unified_exec_tty"))
    assert_ended(run, 3, "human")
    assert "git push" in json.dumps(run.summary["question"])


# Guards inside the cycle


FAILING = {"text": "Attempt {n}.", "shell": "cat missing.txt"}


@pytest.mark.parametrize("flags", [(), DIRECT, ("--ephemeral",)], ids=["script", "direct", "ephemeral"])
def test_a_repeated_call_ends_the_run_within_eight_requests(lab, flags):
    lab.script([FAILING | {"repeat": 40}])
    assert_ended(lab.loopguard(command=codex(*flags)), 2, "repeat")
    assert 5 <= len(lab.requests()) <= 8


def test_an_agent_that_heeds_the_warning_finishes(lab):
    lab.script([FAILING | {"repeat": 4}, {"shell": "touch missing.txt"}, FAILING, DONE])
    assert_ended(lab.loopguard(command=codex()), 0, "done")
    assert ["will stop you" in told(request) for request in lab.requests()[:5]] == [False] * 4 + [True]


def test_steps(lab):
    lab.script([{"shell": "touch step{n}", "repeat": "forever"}])
    assert_ended(lab.loopguard("--steps", "3", "--turns", "1", command=codex()), 2, "steps")
    assert len(list(lab.project.glob("step*"))) == 3


# What the model is told, and what it answers


def test_the_rules_the_handover_and_a_reply_reach_the_model(lab):
    asks = {"status": "need_input", "deliverable": "Which colour?", "notes": "The palette is in theme.css"}
    lab.script(
        [*delegated("codex", [])["turns"][:2], {"text": json.dumps(asks)}], routes=[{"match": SUBTASK, "turns": []}]
    )
    flags = ["--human", "Renaming the brand", "--done", "test -e painted || { echo no paint yet; false; }"]
    run = lab.loopguard(*flags, command=codex(prompt=None), input="Paint it.")
    assert_ended(run, 3, "human")
    assert all("Renaming the brand" in told(request) for request in lab.requests())  # the subagent's too
    assert "deliverable" in told(lab.requests()[0])

    lab.run(["loopguard", "answer", "Ochre, não azul"], check=True)
    lab.script([{"shell": "touch painted"}, DONE])
    assert_ended(lab.loopguard(*flags, command=codex(prompt=None), input="Paint it."), 0, "done")
    for words in ("Paint it.", "Ochre, não azul", "theme.css", "no paint yet"):
        assert words in told(lab.requests()[-1])


def test_a_long_briefing_arrives_whole(lab):
    sentence = " ".join(f"ação{number}" for number in range(2500))
    lab.script([DONE])
    assert_ended(lab.loopguard("--human", sentence, command=codex()), 0, "done")
    assert told(lab.requests()[0]).count("ação") >= 2498  # a word may be split between two parts


@pytest.mark.parametrize("flags", [(), ("--json",), ("--ephemeral", "--json")], ids=str)
def test_the_final_result_is_found_in_each_output_mode(lab, flags):
    lab.script([{"text": '{"status": "failed", "deliverable": "not the last word"}', "shell": "ls"}, DONE])
    run = lab.loopguard(command=codex(*flags))
    assert_ended(run, 0, "done")
    assert (run.summary["done_by"], run.summary["result"]["deliverable"]) == ("result", "the work")
    assert_billed_right(lab, run.summary)


def test_with_the_users_own_schema_no_other_result_is_asked_for(lab):
    schema = {"type": "object", "properties": {"colour": {"type": "string"}}}
    (lab.root / "schema.json").write_text(json.dumps(schema))
    command = codex("--output-schema", lab.root / "schema.json")
    lab.script([{"shell": "touch painted"}, {"text": '{"colour": "ochre"}'}, DONE])
    ran = lab.run(["loopguard", "run", "--done", "test -e painted", "--", *command])
    assert (ran.returncode, json.loads(ran.stdout)) == (0, {"colour": "ochre"})
    request = lab.requests()[0]
    assert request["body"]["text"]["format"]["schema"] == schema
    assert '\\"deliverable\\"' not in told(request)
    assert_ended(lab.loopguard(command=command), 0, "done")  # a schema may still have loopguard's fields


def test_a_rollout_replays_to_the_verdict_of_the_live_guards(lab):
    lab.script([FAILING | {"repeat": 7}])
    lab.run(codex(), check=True)
    [rollout] = lab.home.glob(".codex/sessions/*/*/*/*.jsonl")
    ran = lab.run(["loopguard", "replay", "--json", rollout])
    verdict = json.loads(ran.stdout)
    assert (verdict["reason"], verdict["step"]) == ("repeat", 5)
