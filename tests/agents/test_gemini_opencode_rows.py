"""The readers and command lines of Gemini CLI and opencode, with stand-ins where the real ones cannot serve."""

import json
import os
import time
from contextlib import ExitStack, chdir, closing
from pathlib import Path

import pytest

from loopguard.agents.gemini.reader import GeminiReader
from loopguard.agents.opencode.reader import OpencodeReader
from loopguard.agents.recognition import agent_at_work
from loopguard.agents.session import Briefing
from loopguard.core.events import Action, Blind, Refused, Usage
from loopguard.metering.meter import Meter
from tests.agents.claude_stand_in import TELLS_AND_WAITS, TELLS_ITS_LAUNCH, StandIn, lines
from tests.agents.machinery_driver import Driver

PRO = "gemini-3.1-pro-preview-customtools"  # $2 in and $12 out a million; more past 200,000 tokens


def read(reader, *rows, prices=None):
    reader = reader(Meter(prices or {}))
    return [*(event for row in rows for event in reader.read(row)), *reader.finish()]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def reply(*calls, content=""):
    tokens = {"input": 1000, "cached": 400, "output": 70, "thoughts": 30}
    return {"type": "gemini", "id": "a", "content": content, "model": PRO, "tokens": tokens, "toolCalls": [*calls]}


def call(key, status, tool="run_shell_command", **response):
    result = [{"functionResponse": {"response": response}}]
    return {"id": key, "name": tool, "args": {"command": key, "description": "x"}, "status": status, "result": result}


def step(cost, **row):
    tokens = {"input": 1000, "output": 70, "reasoning": 30, "cache": {"read": 0, "write": 0}}
    return {"type": "step_finish", "sessionID": "s", "part": {"id": "p", "tokens": tokens, "cost": cost}, **row}


def test_a_reply_of_gemini_that_is_written_again_counts_once():
    done = call("make", "success", output="<untrusted_context>\nOutput: no\nExit Code: 2\nProcess Group PGID: 7\n")
    rows = [reply(), reply(call("make", "scheduled")), reply(done), reply(done, call("git push", "executing"))]
    events = read(GeminiReader, *rows)
    assert [usage[1:4] for usage in only(Usage, events)] == [(600, 100, 400)]
    assert only(Action, events) == [
        Action("Bash", {"command": "make"}, "Output: no\nExit Code: 2", error=True),
        Action("Bash", {"command": "git push"}),
    ]


def test_text_before_a_call_of_gemini_is_not_its_last_word():
    events = read(GeminiReader, reply(content="Next"), reply(call("ls", "scheduled"), content="Next"))
    assert [usage.closing for usage in only(Usage, events)] == [True, False]


def test_a_tool_that_gemini_withholds_never_ran():
    action, refused = read(GeminiReader, reply(call("x", "error", "write_file", error='Tool "write_file" not found')))[
        1:
    ]
    assert (action.gated, refused.cause) == (True, "permission")


def test_geminis_total_is_not_priced_as_one_long_prompt():
    stats = {"models": {PRO: {"input_tokens": 2_000_000, "output_tokens": 90_000, "total_tokens": 2_100_000}}}
    [usage] = read(GeminiReader, {"type": "result", "stats": stats})
    assert (usage.tokens, usage.usd) == (2_100_000, pytest.approx(5.2, rel=0.001))


def test_opencodes_dollars_yield_to_the_users_prices_and_zero_is_not_free():
    assert read(OpencodeReader, step(0.5), step(0.5)) == [Usage(0.5, 1000, 100, billing="api")]
    [usage] = read(OpencodeReader, step(0.5, model="m"), prices={"m": {"input": 1, "output": 10}})
    assert usage.usd == pytest.approx(0.002)
    assert [blind.what for blind in only(Blind, read(OpencodeReader, step(0, model="house-model")))] == ["price"]


def test_opencodes_retries_are_cut_off_once_they_are_many_or_far():
    def retry(attempt, seconds, message):
        status = {"type": "retry", "attempt": attempt, "message": message, "next": (now + seconds) * 1000}
        return [(each.cause, each.reset_at) for each in read(OpencodeReader, {"type": "status", "status": status})]

    now = int(time.time())
    assert retry(1, 2, "Overloaded") == []
    assert retry(5, 30, "Overloaded") == [("unavailable", None)]
    assert retry(5, 30, "Rate limited") == [("usage_limit", None)]
    assert retry(1, 3600, "Later") == [("usage_limit", now + 3600)]


@pytest.mark.parametrize("reader", [GeminiReader, OpencodeReader])
@pytest.mark.parametrize("junk", [None, -5, "x", [[]], {"a": 1}, 1e999, 10**400])
def test_junk_in_any_field_lowers_no_total_and_crashes_nothing(reader, junk):
    def spoilt(value):
        yield junk
        if isinstance(value, dict):
            yield from (value | {key: each} for key in value for each in spoilt(value[key]))
        elif isinstance(value, list):
            yield from ([each] for item in value for each in spoilt(item))

    rows = [reply(call("ls", "success", output="")), step(1), {"type": "result", "stats": {"models": {PRO: {}}}}]
    rows += [{"type": "status", "status": {"type": "retry", "attempt": 1, "next": 1}}, {"type": "error", "error": {}}]
    rows += [{"type": "tool_use", "part": {"state": {"status": "error", "input": {}}}}, {"attributes": {"role": ""}}]
    events = read(reader, *(each for row in rows for each in spoilt(row) if isinstance(each, dict)))
    assert min(min(usage.usd or 0, *usage[1:5]) for usage in only(Usage, events)) >= 0
    assert all(isinstance(refused.text, str) for refused in only(Refused, events))


@pytest.mark.parametrize(
    ("args", "briefed"),
    [
        (["-p", "go", "-m", "pro"], ["-p", "go+", "-m", "pro"]),
        (["--prompt=go", "-y"], ["--prompt=go+", "-y"]),
        (["-y", "go", "-r", "latest"], ["-y", "go+", "-r", "latest"]),
        (["-p", "--dry-run is broken"], ["-p", "--dry-run is broken+"]),
        (["-m", "pro"], ["--prompt", "+", "-m", "pro"]),
    ],
)
def test_the_briefing_follows_geminis_prompt_and_names_no_file(gemini_program, tmp_path, args, briefed):
    gemini_program.does(TELLS_ITS_LAUNCH)
    command = ["sh", "-c", 'echo task | gemini "$@"', "sh", *args]
    with closing(Driver(tmp_path, command, gate=False, briefing=Briefing("see @x"))) as driver:
        given, _ = driver.launch()
    if given[0] == "--session-id":
        del given[:2]
    assert given == [word.replace("+", "\n\nsee \\@x") for word in briefed]


@pytest.mark.parametrize(
    ("line", "works"),
    [
        ("gemini --version", False),
        ("gemini mcp list", False),
        ("gemini --list-sessions", False),
        ("gemini -p mcp", True),
        ("opencode --version", False),
        ("opencode auth login", False),
        ("opencode run models", True),
        ("opencode run -- explain grep -v", True),
        ("opencode --agent debug run go", True),
    ],
)
def test_only_housekeeping_passes_untouched(line, works):
    assert bool(agent_at_work(line.split())) == works


def stand_in(job, agent, *rows):
    job.write("rows", "".join(json.dumps(row) + "\n" for row in rows))
    return str(job.write(f"bin/{agent}", "#!/bin/sh\ncat rows\n"))


@pytest.mark.parametrize(
    ("agent", "args", "row"),
    [
        ("gemini", ["-o", "stream-json"], {"type": "message", "role": "assistant", "content": "Hello"}),
        ("gemini", ["-o", "stream-json"], {"kind": "from the future"}),
        ("opencode", ["run", "--format", "json"], {"type": "step_finish", "sessionID": "s", "part": {"spent": 5}}),
        ("opencode", ["run", "--format", "json"], {"kind": "from the future"}),
    ],
)
def test_a_format_that_has_drifted_is_unmetered_not_free(job, agent, args, row):
    run = job.run(
        "--cost", "5", "--turns", "1", "--set", "gate.enabled=false", command=[stand_in(job, agent, row), *args]
    )
    assert (*run.verdict, run.summary["usd"]) == (125, "error", None)
    assert "unmetered" in run.summary["message"]


def test_with_no_session_file_geminis_cap_acts_between_cycles_and_says_so(job):
    stats = {"models": {PRO: {"input_tokens": 0, "output_tokens": 40_000}}}
    program = stand_in(job, "gemini", {"type": "init", "session_id": "12345678"}, {"type": "result", "stats": stats})
    run = job.run("--cost", "1", command=[program, "-o", "stream-json"])
    assert (*run.verdict, run.summary["usd"]) == (4, "cost", pytest.approx(0.96))
    assert "only between cycles" in run.stderr


def test_a_script_does_not_go_on_starting_a_gemini_that_has_no_key(job):
    job.write("bin/gemini", "#!/bin/sh\necho 'Please set an Auth method' >&2; exit 41\n")
    env = {"PATH": f"{job.folder}/bin:{os.environ['PATH']}"}
    run = job.run(command=["sh", "-c", "gemini -p hi; sleep 20; touch went-on"], env=env)
    assert not (job.folder / "went-on").exists()
    assert (*run.verdict, run.summary["question"]["kind"]) == (3, "human", "missing")


@pytest.mark.parametrize(("agent", "flag"), [("gemini", "--sandbox"), ("opencode", "--attach=http://127.0.0.1:1")])
def test_a_gate_rule_of_the_users_cannot_be_kept_out_of_the_hooks_reach(job, agent, flag):
    run = job.run("--set", "gate.ask=make deploy", command=[stand_in(job, agent), "run", flag])
    assert run.verdict == (125, "error")
    assert "only stop the run after it has run" in run.summary["message"]


@pytest.fixture
def gemini_program(tmp_path, monkeypatch):
    return StandIn(tmp_path, monkeypatch, "gemini")


def test_gemini_is_judged_by_the_settings_of_the_folder_that_it_runs_in(gemini_program, tmp_path):
    gemini_program.does(TELLS_ITS_LAUNCH)
    (tmp_path / "project/.gemini").mkdir(parents=True)
    (tmp_path / "project/.gemini/settings.json").write_text('{"hooksConfig": {"enabled": false}}')
    with chdir("project"), closing(Driver(tmp_path, ["sh", "-c", "cd ..; gemini --sandbox=false -p hi"])) as driver:
        assert "--require" in driver.launch()[1]["NODE_OPTIONS"]
        assert driver.of(Blind) == []


@pytest.fixture
def idle_gemini(tmp_path, gemini_program):
    """Starts a `gemini` that only waits; the driver, its arguments and its telemetry file."""
    gemini_program.does(TELLS_AND_WAITS)
    with ExitStack() as stack:

        def start(*flags):
            driver = stack.enter_context(closing(Driver(tmp_path, ["gemini", *flags, "-p", "hi"], gate=False)))
            args, env = driver.launch()
            return driver, args, Path(env["GEMINI_TELEMETRY_OUTFILE"])

        yield start


def write_session(home, session):
    path = home / f".gemini/tmp/project/chats/session-today-{session[:8]}.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text(lines(reply()))


@pytest.mark.parametrize("flags", [(), ("--session-id", "the-users-own")], ids=["loopguard's id", "the user's id"])
def test_geminis_session_is_metered_before_its_telemetry_begins(idle_gemini, tmp_path, flags):
    driver, args, _ = idle_gemini(*flags)
    assert args.count("--session-id") == 1
    write_session(tmp_path, args[args.index("--session-id") + 1])
    driver.until(lambda: driver.spent.tokens)


def test_a_session_that_is_found_late_is_read_at_once_and_is_not_unmetered(idle_gemini, tmp_path):
    driver, args, telemetry = idle_gemini("--resume", "latest")
    assert "--session-id" not in args
    write_session(tmp_path, "resumed-session")
    answered = {"attributes": {"event.name": "gemini_cli.api_response", "session.id": "resumed-session"}}
    telemetry.write_text(lines(*[answered] * 9))
    driver.skew = 1
    driver.step()
    assert driver.agents.next_poll == 0
    driver.until(lambda: driver.spent.tokens)
    assert driver.of(Blind) == []


def test_a_call_of_opencode_has_its_duration():
    state = {"status": "completed", "input": {}, "time": {"start": 1_800_000_000_000, "end": 1_800_000_005_000}}
    [action] = read(OpencodeReader, {"type": "tool_use", "part": {"tool": "bash", "state": state}})
    assert action.seconds == 5
