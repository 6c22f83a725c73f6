"""Rollouts in, events out. The rows have the shapes that Codex 0.177 and 0.144 write."""

import json
import subprocess
import time
import tomllib
from contextlib import closing
from datetime import UTC, datetime

import pytest

from loopguard.agents.codex.reader import RolloutReader
from loopguard.agents.hooks import HOOK_FAILED
from loopguard.agents.tail import Rows
from loopguard.core.events import Action, AgentSeen, Blind, Refused, Undercounted, Usage
from loopguard.metering.meter import Meter, total
from tests.agents.claude_stand_in import TELLS_AND_WAITS, StandIn, lines
from tests.agents.machinery_driver import Driver

NOON = datetime(2026, 12, 25, 12, tzinfo=UTC).timestamp()
RATES = {"m": {"input": 10, "output": 50, "cache_read": 1, "cache_write": 20}}
PARENT, PARENT_TURN, CHILD, CHILD_TURN = (f"01a2aed7-{ms}-7353-a42b-902cdf7cc7a7" for ms in (1000, 2000, 3000, 4000))


def row(kind, at=NOON, **payload):
    return {"timestamp": datetime.fromtimestamp(at, UTC).isoformat(), "type": kind, "payload": payload}


def event(kind, **payload):
    return row("event_msg", type=kind, **payload)


def item(**fields):
    return event("item_completed", item=fields)


def opening(thread=PARENT, turn=PARENT_TURN, sandbox="workspace-write", **meta):
    return [
        row("session_meta", id=thread, **meta),
        event("task_started", turn_id=turn),
        row("turn_context", model="m", sandbox_policy={"type": sandbox}),
        item(type="UserMessage"),
    ]


def says(words):
    return row("response_item", type="message", role="assistant", content=[{"text": words}])


def shows(words, **fields):
    return item(type="AgentMessage", content=[{"text": words}], **fields)


def record(response, tokens=100, **counts):
    return row("token_usage_record", response_id=response, model="m", usage={"input_tokens": tokens, **counts})


def running_total(so_far, last, limits=None, **options):
    info = {"total_token_usage": {"input_tokens": so_far}, "last_token_usage": {"input_tokens": last}}
    return event("token_count", info=info, rate_limits=limits, **options)


def script(source, call="c"):
    return row("response_item", type="custom_tool_call", call_id=call, name="exec", input=source)


def script_result(*outputs, state="completed", call="c"):
    blocks = [{"text": words} for words in (f"Script {state}\nWall time 0.1 seconds\nOutput:\n", *outputs)]
    return row("response_item", type="custom_tool_call_output", call_id=call, output=blocks)


def direct(name, call="c", **args):
    return row("response_item", type="function_call", call_id=call, name=name, arguments=json.dumps(args))


def result(output, call="c"):
    return row("response_item", type="function_call_output", call_id=call, output=output)


def ran(command, output, key="exec-1", status="completed"):
    argv = ["/bin/bash", "-lc", command]
    return item(type="CommandExecution", id=key, command=argv, aggregated_output=output, status=status)


def fails(message, info="other"):
    return event("task_complete", error={"message": message, "codex_error_info": info})


def read(rows, kind=tuple, since=0.0):
    reader = RolloutReader(Meter(RATES), since)
    events = [*(event for row in rows for event in reader.read(row)), *reader.finish()]
    return [event for event in events if isinstance(event, kind)]


def tokens(rows, **options):
    return total(*read(rows, Usage, **options)).tokens


def a_turn(last_word="Feito ✓"):
    return [
        *opening(),
        script("text(await tools.exec_command({cmd: 'ls'}))"),
        record("r1"),
        ran("ls", "ação\n"),
        script_result("ação\n"),
        running_total(100, 100),
        shows(last_word),
        says(last_word),
        record("r2"),
        running_total(200, 100),
        event("task_complete", last_agent_message=last_word),
    ]


def test_a_turn():
    request = Usage(0.001, 100, model="m", next_usd=0.009)
    listing = Action("Bash", {"command": "ls"}, "ação\n")
    last = request._replace(closing=True, billing="api", next_usd=0.007)
    assert read(a_turn()) == [request, listing, AgentSeen("codex", "api"), last]


def test_every_split_point_gives_the_same_events():
    data = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in a_turn()).encode()
    expected = read(a_turn())
    for cut in range(len(data)):
        rows = Rows()
        assert read([*rows.feed(data[:cut]), *rows.feed(data[cut:])]) == expected, cut


def test_cached_tokens_are_a_part_of_the_input_and_priced_as_cached():
    counts = {"cached_input_tokens": 500, "cache_write_input_tokens": 70, "output_tokens": 40}
    [usage] = read([record("r", 1570, reasoning_output_tokens=10, **counts)])
    assert usage[1:5] == (1000, 40, 500, 70)
    assert usage.usd == pytest.approx((1000 * 10 + 40 * 50 + 500 * 1 + 70 * 20) / 1e6)


def test_a_request_reported_three_times_counts_once():
    assert tokens([record("r", 0, output_tokens=count) for count in (9, 9, 159)]) == 159


def test_a_repeated_running_total_adds_nothing():
    assert tokens([*opening(), running_total(100, 100), running_total(100, 100), running_total(250, 150)]) == 250


@pytest.mark.parametrize("recorded", [True, False])
def test_a_subagents_copy_of_its_parents_rows_is_not_billed_again(recorded):
    def request(name, so_far, last):
        return [says("…"), *([record(name, last)] if recorded else []), running_total(so_far, last)]

    parent = [*opening(), *request("r1", 100, 100)]
    meta, *turn = opening(CHILD, CHILD_TURN, parent_thread_id=PARENT)
    assert tokens(parent) + tokens([meta, *parent, *turn, *request("r2", 150, 50)]) == 150


def test_rows_before_a_subagents_first_ordinal_are_its_parents():
    rows = [row("session_meta", id="a", subagent_history_start_ordinal=2), record("r1", 100), record("r2", 50)]
    assert tokens([each | {"ordinal": number} for number, each in enumerate(rows)]) == 50


def test_a_resumed_thread_is_billed_for_each_cycle_alone():
    cycles = [running_total(100, 100), running_total(250, 150, at=NOON + 10), running_total(400, 150, at=NOON + 20)]
    assert [tokens([*opening(), *cycles[: n + 1]], since=NOON + 10 * n) for n in range(3)] == [100, 150, 150]


def test_saved_json_output_is_read_too():
    command = {"type": "command_execution", "command": "/bin/bash -lc ls", "aggregated_output": "a", "status": "failed"}
    rows = [{"type": "item.completed", "item": command}]
    for so_far in (100, 250, 400):
        rows += [
            {"type": "thread.started", "thread_id": "t"},
            {"type": "turn.completed", "usage": {"input_tokens": so_far}},
        ]
    assert tokens(rows) == 400
    assert read(rows, Action) == [Action("Bash", {"command": "/bin/bash -lc ls"}, "a", True)]


@pytest.mark.parametrize("junk", [-5, "many", None, [], {"a": []}, True, 1e400, float("nan"), 10**400])
def test_junk_in_any_field_lowers_no_total_and_crashes_nothing(junk):
    def spoilt(value):
        yield junk
        if isinstance(value, dict):
            yield from (value | {key: other} for key in value for other in spoilt(value[key]))

    limits = {"primary": {"used_percent": 100, "resets_at": NOON}}
    rows = [*a_turn(), direct("write_stdin", chars="x\n"), result("x"), running_total(300, 100, limits)]
    rows += [fails("try again at 8:23 PM", "usage_limit_exceeded"), fails("", {"x": {"http_status_code": 500}})]
    for index, good in enumerate(rows):
        for bad in filter(lambda bad: isinstance(bad, dict), spoilt(good)):
            requests = read([record("first"), *rows[:index], bad, *rows[index + 1 :]], Usage)
            assert all(min(usage[1:5]) >= 0 and (usage.usd or 0) >= 0 for usage in requests)
            assert 100 <= total(*requests).tokens < float("inf")


def test_only_the_last_word_of_the_leading_thread_closes():
    def closes(*rows, **meta):
        return read([*opening(**meta), *rows, record("r")], Usage)[0].closing

    assert closes(shows("Done."))
    assert closes(event("agent_message", message="Done."))
    assert not closes(shows("Looking."), script("1"))
    assert not closes(shows("Looking.", phase="commentary"))
    assert not closes(says("A compaction's summary."))
    assert not closes(shows("Done."), parent_thread_id="p")


def test_a_plan_shows_in_its_usage_windows():
    limits = {"primary": {"used_percent": 3}}
    rows = [record("r"), running_total(100, 100, limits), running_total(100, 100, {"primary": None})]
    assert read(rows, AgentSeen) == [AgentSeen("codex", "subscription")]


@pytest.mark.parametrize(
    ("rows", "cut_off"),
    [
        ([], True),
        ([script("1")], True),
        ([script("1"), record("r")], False),
        ([script("1"), record("r"), result("aborted by user after 3.0s"), event("turn_aborted")], False),
        ([script("1"), record("r"), result("gRPC code-mode session closed"), event("turn_aborted")], True),
        ([script("1"), record("r"), result("Script terminated\nOutput:\n"), event("turn_aborted")], False),
        ([script("1"), record("r"), script_result(), event("turn_aborted")], True),
        ([says("Done."), record("r")], False),
    ],
)
def test_a_request_in_flight_at_the_end_makes_a_lower_bound(rows, cut_off):
    assert bool(read([*opening(), *rows], Undercounted)) == cut_off


def test_work_with_no_usage_is_unmetered_at_the_end_or_after_two_replies():
    assert read([*opening(), says("Done."), event("task_complete")], Blind)[0].what == "usage"
    assert read([*opening(), *[script("1"), script_result()] * 2, script("1")], Blind)[0].what == "usage"
    assert not read([*opening(), script("1", "a"), script("2", "b"), script("3", "c"), record("r")], Blind)


def test_a_review_is_left_to_the_thread_that_does_it():
    rows = [item(type="EnteredReviewMode"), *opening()[1:], ran("ls", ""), says("Fine."), event("task_complete")]
    assert read(rows) == []


def status(code):
    return {"http_connection_failed": {"http_status_code": code}}


@pytest.mark.parametrize(
    ("message", "info", "cause"),
    [
        ("unexpected status 401 Unauthorized: Incorrect API key provided: sk-secret", status(401), "credential"),
        ("unexpected status 401 Unauthorized: sk-secret", "other", "credential"),
        ("Missing environment variable: `OPENAI_API_KEY`.", "other", "credential"),
        ("Your access token could not be refreshed.", "unauthorized", "credential"),
        ("unexpected status 402 Payment Required", status(402), "credit"),
        ("Quota exceeded. Check your plan and billing details.", "usage_limit_exceeded", "credit"),
        ("To use Codex with your ChatGPT plan, upgrade to Plus", "usage_limit_exceeded", "credit"),
        ("You’ve hit your usage limit.", "usage_limit_exceeded", "usage_limit"),
        ("exceeded retry limit, last status: 429 Too Many Requests", None, "usage_limit"),
        ("in new words", "rate_limit_exceeded", "usage_limit"),
        ("in new words", "internal_server_error", "unavailable"),
        ("Selected model is at capacity. Please try a different model.", None, "unavailable"),
        ("unexpected status 502 Bad Gateway: see status 401", status(502), "unavailable"),
        ("error sending request", status(None), "unavailable"),
        ("workspace routing discovery failed", "other", "unavailable"),
        ("Fatal error: workspace routing discovery timed out", None, "unavailable"),
        ("workspace routing discovery unauthorized (401)", "other", "credential"),
        ("Your API project has reached its spend limit.", "project_spend_limit_exceeded", "credit"),
        ("unexpected status 404 Not Found: no such model", status(404), None),
        ("Codex ran out of room in the model's context window.", "context_window_exceeded", None),
    ],
)
def test_failures(message, info, cause):
    refusals = read([*opening(), fails(message, info)], Refused)
    assert [refused.cause for refused in refusals] == ([cause] if cause else [])
    assert "sk-secret" not in str(refusals)


def test_talk_of_limits_is_no_limit():
    assert not read(a_turn("You’ve hit your usage limit: unexpected status 401, Quota exceeded"), Refused)


def test_a_subagents_failure_is_its_parents_to_deal_with():
    assert not read([*opening(parent_thread_id="p"), fails("", "server_overloaded")], Refused)


@pytest.mark.parametrize(("weekly_percent", "wait"), [(40, 500), (100, 50_000)])
def test_a_usage_limit_lasts_until_every_full_window_resets(weekly_percent, wait):
    limits = {
        "primary": {"used_percent": 100.0, "resets_at": NOON + 500},
        "secondary": {"used_percent": weekly_percent, "resets_at": NOON + 50_000},
    }
    [refused] = read([event("token_count", rate_limits=limits), fails("", "usage_limit_exceeded")], Refused)
    assert refused.reset_at == NOON + wait


@pytest.fixture
def three_hours_west(monkeypatch):
    monkeypatch.setenv("TZ", "WEST+3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("words", "minutes"),
    [("9:05 AM", 6), ("12:00 PM", 181), ("Dec 26th, 2026 12:30 AM", 931), ("Feb 31st, 2027 1:00 AM", None)],
)
def test_a_reset_in_words_is_the_end_of_that_local_minute(three_hours_west, words, minutes):
    [refused] = read([fails(f"You’ve hit your usage limit. Try again at {words}.", "usage_limit_exceeded")], Refused)
    assert refused.reset_at == (minutes and NOON + 60 * minutes)


def test_a_direct_call_is_one_action_without_its_timings():
    output = (
        "Chunk ID: a3fc92\nWall time: 0.3 seconds\nProcess exited with code 1\nOriginal token count: 1\nOutput:\nno"
    )
    call, ending = direct("exec_command", cmd="make", yield_time_ms=5), ran("make", "no", "c", "failed")
    for rows in ([call, ending, result(output)], [call, result(output), ending]):
        assert read(rows, Action) == [Action("Bash", {"command": "make"}, "no", True)]


def test_each_call_of_a_script_is_an_action_and_an_empty_script_is_one():
    rows = [script("…"), ran("a", "1"), ran("b", "2", "exec-2"), script_result("12")]
    assert [action.args for action in read(rows, Action)] == [{"command": "a"}, {"command": "b"}]
    rows = [script("foo("), script_result("SyntaxError", state="failed")]
    assert read(rows, Action) == [Action("exec", {"script": "foo("}, "SyntaxError", True)]


def test_an_mcp_call_has_the_name_that_its_hook_has():
    call = item(type="McpToolCall", id="x", server="db", tool="drop", arguments={"t": 1}, result={"content": []})
    assert read([call], Action) == [Action("mcp__db__drop", {"t": 1})]


@pytest.mark.parametrize(
    ("call", "tool", "args"),
    [
        (direct("write_stdin", session_id=7, chars="git push\n"), "Bash", {"command": "git push"}),
        (script("await tools.write_stdin({session_id: 7, chars: 'git push\\n'})"), "Bash", {"command": "git push"}),
        (direct("write_stdin", session_id=7), "write_stdin", {"chars": ""}),
        (script('await tools.write_stdin({"session_id": 7, "chars": ""})'), "write_stdin", {"chars": ""}),
    ],
)
def test_a_typed_line_is_an_ungated_command_and_an_empty_write_a_poll(call, tool, args):
    assert read([call, result("")], Action) == [Action(tool, args)]


def test_a_line_that_found_no_terminal_is_no_command():
    rows = [direct("write_stdin", chars="git push\n"), result("write_stdin failed: stdin is closed for this session")]
    assert [(action.tool, action.gated) for action in read(rows, Action)] == [("write_stdin", True)]


def test_a_blocked_or_aborted_call_is_not_judged_as_having_run():
    push = direct("exec_command", cmd="git push")
    assert [action.gated for action in read([push, result("Command blocked by PreToolUse hook: no")], Action)] == [True]
    assert not read([push, result("Wall time: 0.2 seconds\naborted by user")], Action)


@pytest.mark.parametrize(("released", "gated"), [(True, [True]), (False, [])])
def test_a_scripts_call_that_left_no_item_is_an_action_only_if_it_was_let_through(
    tmp_path, monkeypatch, released, gated
):
    StandIn(tmp_path, monkeypatch, "codex").does(TELLS_AND_WAITS)
    rollout = tmp_path / "rollout.jsonl"
    rollout.write_text(lines(script("…"), record("r1")))
    call = {"tool_name": "Bash", "tool_input": {"command": "git push"}, "tool_use_id": "exec-1"}
    with closing(Driver(tmp_path, ["codex", "exec", "go"], prices=RATES)) as driver:
        args, env = driver.launch()
        [hook] = tomllib.loads(args[-1].removeprefix("--config="))["hooks"]["PreToolUse"][0]["hooks"]
        with subprocess.Popen(hook["command"], shell=True, env=env, text=True, stdin=subprocess.PIPE) as shell:
            with shell.stdin:
                json.dump(call | {"transcript_path": str(rollout)}, shell.stdin)
            driver.until(lambda: driver.calls, answer=None)
            if released:
                driver.calls[0].allow()
            failure = script_result("Script error:\nanything", state="failed")
            with rollout.open("a") as file:
                file.write(lines(failure | {"timestamp": datetime.now(UTC).isoformat()}))
            driver.end()
    assert [action.gated for action in driver.of(Action) if action.tool == "Bash"] == gated


@pytest.mark.parametrize(("sandbox", "cure"), [("read-only", "workspace-write"), ("workspace-write", "--add-dir")])
def test_an_approval_that_nobody_can_give_is_no_permission(sandbox, cure):
    [refused] = read([*opening(sandbox=sandbox), ran("touch x", "", status="declined")], Refused)
    assert (refused.cause, cure in refused.text) == ("permission", True)


def test_a_failed_hook_puts_the_gate_down_but_a_mention_does_not():
    blocked = f"Script error:\nCommand blocked by PreToolUse hook: Killed\n{HOOK_FAILED[:-1]}"
    assert [blind.what for blind in read([script("…"), script_result(blocked, state="failed")], Blind)] == ["gate"]
    assert not read([ran("grep -r hook .", f"shims.py: {HOOK_FAILED}", status="failed")], Blind)


@pytest.mark.parametrize(
    ("sandbox", "output", "cure"),
    [
        ("read-only", "touch: cannot touch 'x': Read-only file system", "--sandbox workspace-write"),
        ("workspace-write", "bwrap: No permissions to create a new namespace", "user namespaces"),
        ("workspace-write", "touch: cannot touch '/etc/x': Read-only file system", None),
        ("read-only", "2 failed", None),
    ],
)
def test_no_permission_to_work(sandbox, output, cure):
    chunk = json.dumps({"chunk_id": "d6d217", "exit_code": 1, "output": output})
    refusals = read([*opening(sandbox=sandbox), script("…"), script_result(chunk)], Refused)
    assert [(each.cause, cure in each.text) for each in refusals] == ([("permission", True)] if cure else [])


def test_a_rollout_that_is_still_empty_when_it_is_found_leads_to_its_reviewer(tmp_path, monkeypatch):
    monkeypatch.setattr("loopguard.agents.codex._FIRST_HOOK_WITHIN", 0)
    folder = tmp_path / ".codex" / "sessions" / time.strftime("%Y/%m/%d", time.gmtime())
    folder.mkdir(parents=True)
    main, reviewer = folder / "rollout-1.jsonl", folder / "rollout-2.jsonl"
    StandIn(tmp_path, monkeypatch, "codex").does(f"held = open({str(main)!r}, 'a')\n{TELLS_AND_WAITS}")
    with closing(Driver(tmp_path, ["codex", "exec", "review"], prices=RATES)) as driver:
        driver.launch()
        driver.skew = 1  # a search is due
        driver.step()
        main.write_text(lines(row("session_meta", id=PARENT)))
        reviewer.write_text(lines(*opening(CHILD, CHILD_TURN, parent_thread_id=PARENT), record("r1")))
        driver.until(lambda: driver.of(Usage))
    assert driver.spent.input_tokens == 100


def test_a_scripts_command_is_timed_from_the_call_that_started_it():
    ending = ran("sleep 5", "")
    ending["payload"] |= {"started_at_ms": (NOON + 1) * 1000, "completed_at_ms": (NOON + 5) * 1000}
    assert [action.seconds for action in read([script("…"), ending], Action)] == [5]
