"""`Agents` with real child processes: the launcher, the hook, the events file, and a stand-in that only prints."""

import json
import os
import select
import shlex
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest

from loopguard.agents.hooks import HOOK_FAILED
from loopguard.agents.recognition import recognise
from loopguard.agents.recordings import recount
from loopguard.agents.session import Briefing
from loopguard.agents.source import Lingering
from loopguard.core.events import Action, AgentSeen, Blind, Notice, Refused, Undercounted
from loopguard.metering.meter import total
from tests.agents.claude_stand_in import (
    MODEL,
    TELLS_AND_WAITS,
    TELLS_ITS_LAUNCH,
    StandIn,
    hook_command,
    hook_commands,
    lines,
    reply,
    request_record,
    result,
    runs,
    says,
    tool_result,
    totals,
)
from tests.agents.machinery_driver import Driver, otlp_export
from tests.support.waiting import wait_for

STREAM = ("--output-format", "stream-json", "--verbose")  # only then do Claude's rows belong on stdout
STREAMING = shlex.join(["claude", "-p", *STREAM])


@pytest.fixture
def claude(tmp_path, monkeypatch):
    return StandIn(tmp_path, monkeypatch)


@pytest.fixture
def drive(tmp_path, claude):
    drivers = []

    def make(*command, **options):
        drivers.append(Driver(tmp_path, list(command), **options))
        return drivers[-1]

    yield make
    for driver in drivers:
        driver.close()


@pytest.fixture
def waiting(drive, claude):
    """A launch that stays alive, its arguments and its environment."""
    claude.does(TELLS_AND_WAITS)
    driver = drive("claude", "-p", "hi")
    return driver, *driver.launch()


@pytest.fixture
def hook(waiting):
    """The pre-tool hook of that launch, started as Claude starts it, and its call."""
    driver, args, env = waiting
    command = hook_command(args, "PreToolUse")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, shell=True, env=env, text=True, **pipes) as shell:
        shell.stdin.write(json.dumps({"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": "t1"}))
        shell.stdin.close()
        driver.until(lambda: driver.calls, answer=None)
        yield driver, driver.calls[0], shell
        driver.calls[0].refuse("The test is over.")


def reports(*rows):
    text = "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows)
    return "sh", "-c", f'printf %s {shlex.quote(text)} >> "$LOOPGUARD_EVENTS"'


def blind(driver):
    return {event.what for event in driver.of(Blind)}


@pytest.mark.parametrize(
    ("line", "agent"),
    [
        ("claude -p hi", "claude"),
        ("/opt/bin/codex exec hi", "codex"),
        ("env A=1 timeout -k 5 60 nice -n 5 claude -p hi", "claude"),
        ("npx -y @anthropic-ai/claude-code@latest -p hi", "claude"),
        ("npx --registry https://r.example -p @openai/codex codex exec hi", "codex"),
        ("npm exec @google/gemini-cli -- -p hi", "gemini"),
        ("pnpm dlx opencode-ai run hi", "opencode"),
        ("yarn claude -p hi", "claude"),
        ("node --no-warnings /lib/@openai/codex/bin/codex.js exec hi", "codex"),
        ("uvx codex", None),  # another registry's package
        ("echo claude", None),
        ("timeout 60", None),
        ("timeout 60 npx claude -p hi", "claude"),
        ("sudo -u other claude -p hi", None),  # the launcher could not reach loopguard from there
        ("npm test claude", None),
        ("./claude-loop.sh", None),
    ],
)
def test_recognising_a_command(line, agent):
    found = recognise(line.split())
    assert (found and found.agent) == agent


def test_any_program_reports_usage_and_actions(drive):
    priced = {"type": "usage", "model": MODEL, "input_tokens": 1000, "output_tokens": 100}
    action = {"type": "action", "tool": "bash", "args": {"command": "ls"}, "output": "a", "error": True}
    driver = drive(*reports({"type": "usage", "usd": 0.12}, priced, action, {"type": "other"})).cycle()
    assert driver.spent[:3] == (pytest.approx(0.126), 1000, 100)
    assert driver.of(Action) == [Action("bash", {"command": "ls"}, "a", True, reported=True)]
    assert not driver.of(Undercounted)


@pytest.mark.parametrize(
    "line",
    [
        '{"type": "usage", "usd": -5}',
        '{"type": "usage", "usd": NaN, "input_tokens": -1}',
        '{"type": "usage", "usd": "lots"}',
        '{"type": "usage", "usd": ',
        '{"type": "usage", "usd": ' + "9" * 5000 + "}",
        "[" * 5000,
    ],
    ids=range(6),
)
def test_a_bad_usage_line_lowers_no_total_and_is_reported(drive, line):
    driver = drive(*reports({"type": "usage", "usd": 0.5}, line, {"type": "usage", "usd": 0.25})).cycle()
    assert driver.spent[:2] == (0.75, 0)
    assert driver.of(Undercounted)


def test_a_huge_amount_stays_finite(drive):
    assert 1e9 < drive(*reports('{"type": "usage", "usd": 1e999}')).cycle().spent.usd < float("inf")


def test_a_cycles_usage_can_be_counted_again_after_a_crash(drive, claude):
    claude.prints(lines(reply(), result()))
    driver = drive("sh", "-c", reports({"type": "usage", "usd": 0.6})[2] + f"; {STREAMING} hi").cycle()
    assert total(*recount(driver.exchange, {})).usd == pytest.approx(0.606) == driver.spent.usd


def test_a_subscriptions_printed_total_is_not_counted_again_beside_its_transcript(drive, claude, tmp_path):
    (tmp_path / "transcript.jsonl").write_text(lines(reply(fresh=0)))
    waits = f"while not os.path.exists('go'): time.sleep(0.01)\nprint({lines(result(**totals(100)))!r})"
    claude.does(TELLS_ITS_LAUNCH + waits)
    driver = drive("claude", "-p", "hi")
    args, env = driver.launch()
    driver.run_hook(
        hook_command(args, "SessionStart"), env, {"session_id": "s1", "transcript_path": "transcript.jsonl"}
    )
    (tmp_path / "go").touch()
    driver.until(lambda: driver.child.poll() is not None)
    driver.end()
    assert total(*recount(driver.exchange, {})).usd == pytest.approx(0.002) == driver.spent.usd


def test_a_banner_and_an_array_are_read_and_pass_through(drive, claude):
    printed = "Welcome!\n" + json.dumps([reply("m1", says("Hi")), result("Hi")])
    claude.prints(printed)
    driver = drive("claude", "-p", "hi").cycle()
    assert (driver.spent.usd, driver.agents.final_message) == (pytest.approx(0.006), "Hi")
    assert driver.stdout.decode() == printed


@pytest.mark.parametrize(("flags", "expected"), [(["--continue"], 400), ([], 750)])
def test_a_resumed_threads_total_is_not_summed(drive, claude, flags, expected):
    driver = drive("claude", "-p", "hi", *STREAM, *flags)
    for so_far in (100, 250, 400):
        claude.prints(lines(result(**totals(so_far))))
        driver.cycle()
    assert driver.spent[:3] == (pytest.approx(expected * 20e-6), 0, expected)


def test_success_with_an_error_and_401_is_a_missing_credential(drive, claude):
    claude.prints(lines(result("Invalid API key", is_error=True, api_error_status=401)))
    driver = drive("claude", "-p", "hi", *STREAM).cycle()
    assert [refused.cause for refused in driver.of(Refused)] == ["credential"]
    assert not blind(driver)


@pytest.mark.parametrize("printed", ["All done.\n", lines({"kind": "answer", "spent": 3}), lines(result())])
def test_work_that_shows_no_usage_is_unmetered(drive, claude, printed):
    claude.prints(printed)
    driver = drive("claude", "-p", "hi", *STREAM).cycle()
    assert (blind(driver), driver.spent.usd) == ({"usage"}, None)


def test_a_tool_that_ran_past_no_hook_means_that_the_gate_is_down(drive, claude):
    claude.prints(lines(reply("m1", runs("ls")), tool_result("a"), result()))
    driver = drive("claude", "-p", "hi", *STREAM).cycle()
    assert (blind(driver), driver.of(Action)[0].gated) == ({"gate"}, False)


def test_a_key_beside_a_login_is_told_without_its_value(drive, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-dummy-value")
    assert drive("claude", "-p", "hi").command.foreseen == []
    (tmp_path / ".claude.json").write_text('{"oauthAccount": {"accountUuid": "1"}}')
    [notice] = drive("claude", "-p", "hi").command.foreseen
    assert isinstance(notice, Notice) and "ANTHROPIC_API_KEY" in notice.text and "sk-dummy" not in notice.text


@pytest.mark.parametrize(("last", "lingers"), [(result(), True), (reply("m2", runs("make")), False)])
def test_an_agent_that_stays_after_its_result_is_named_and_its_wrapper_is_not(drive, claude, last, lingers):
    claude.prints(lines(reply(), last), then="time.sleep(100)")
    driver = drive("sh", "-c", f"{STREAMING} hi; true")
    driver.start()
    driver.until(lambda: driver.stdout.count(b"\n") == 2)
    [output_filter] = psutil.Process(driver.child.pid).children()
    [agent] = output_filter.children()
    driver.step()
    assert not driver.of(Lingering)
    driver.skew = 31
    driver.step()
    driver.step()
    agent.kill()
    driver.end()
    assert driver.of(Lingering) == ([Lingering(agent.pid)] if lingers else [])
    assert driver.agents.final_message == ("Finished." if lingers else None)


def test_the_answer_of_a_lingering_agent_is_printed_though_it_has_to_be_killed(drive, claude):
    claude.prints(lines(reply(), result()), then="print('hanging', flush=True); time.sleep(100)")
    driver = drive("claude", "-p", "hi")
    driver.start()
    driver.until(lambda: driver.stdout)
    driver.agents.feed(1, lines(reply(), result()).encode())  # the stand-in has no transcript to show its end
    driver.step()
    driver.skew = 31
    driver.until(lambda: driver.of(Lingering))
    os.kill(driver.of(Lingering)[0].pid, signal.SIGKILL)
    driver.until(lambda: driver.child.poll() is not None)
    driver.end()
    assert driver.stdout == b"hanging\nFinished.\n"


@pytest.mark.parametrize(
    ("program", "until_first_hook", "expected"),
    [
        ("claude", 0, set()),
        ("bin/claude", 600, set()),
        ("bin/claude", 0, {"usage", "ungated"}),
        ("env -u CLAUDE_CODE_PLUGIN_DIRS bin/claude", 600, {"usage", "ungated"}),
    ],
)
def test_an_agent_started_by_its_path_is_out_of_reach_unless_it_may_yet_run_a_hook(
    drive, claude, monkeypatch, program, until_first_hook, expected
):
    monkeypatch.setattr("loopguard.agents.recognition._UNTIL_FIRST_HOOK", until_first_hook)
    claude.prints("started\n", then="time.sleep(100)")
    driver = drive("sh", "-c", f"exec {program} -p hi")
    driver.start()
    driver.until(lambda: driver.stdout)
    argv = psutil.Process(driver.child.pid).cmdline()[2:]  # as a binary's would be: without the interpreter
    driver.seen += driver.agents.inspect([(driver.child.pid, argv), (os.getpid(), ["timeout", "9", "claude", "-p"])])
    assert blind(driver) == expected


def test_no_agent_starts_once_the_cycle_is_being_ended(drive, claude):
    claude.prints("started")
    driver = drive("claude", "-p", "hi")
    driver.start()
    driver.until(lambda: driver.of(AgentSeen))
    driver.agents.start_no_more()
    driver.skew = 100
    driver.step()
    driver.agents.finish(killed=True)
    assert (driver.child.wait(), driver.child.stdout.read()) == (125, b"")


def test_a_command_that_calls_no_model_passes_untouched(drive, claude):
    claude.does(TELLS_ITS_LAUNCH)
    args, env = json.loads(drive("sh", "-c", "claude --version").cycle().stdout)
    assert args == ["--version"] and "LOOPGUARD_LAUNCH" not in env


def test_the_launcher_passes_on_any_words_and_variables_exactly(drive, claude, monkeypatch):
    words = ["", " two  spaces ", "a\nenv B=c", "\\n\\x41\\", "é😀\udcff", "\r\t="]
    monkeypatch.setenv("ODD", "".join(words))
    claude.does(TELLS_ITS_LAUNCH)
    args, env = json.loads(drive("claude", "-p", "--", *words).cycle().stdout)
    assert (args[-len(words) :], env["ODD"]) == (words, "".join(words))


def test_the_users_own_telemetry_and_settings_are_left_alone(drive, claude, tmp_path):
    claude.does(TELLS_ITS_LAUNCH)
    (tmp_path / "mine.json").write_text('\ufeff{"env": {"OTEL_METRICS_EXPORTER": "otlp"}}')
    args, env = json.loads(drive("claude", "--settings", "mine.json", "-p", "--", "--bare").cycle().stdout)
    assert args[1:] == ["--settings", "mine.json", "-p", *STREAM, "--", "--bare"]
    assert not [name for name in env if name.startswith("OTEL")]


def test_with_no_hooks_the_briefing_joins_the_users_system_prompt(drive, claude):
    claude.does(TELLS_ITS_LAUNCH)
    driver = drive("claude", "--bare", "--append-system-prompt=Mine", "-p", gate=False, briefing=Briefing("Rules"))
    assert json.loads(driver.cycle().stdout)[0][-5:] == ["--append-system-prompt", "Mine\n\nRules", *STREAM]


def test_with_no_hooks_the_briefing_joins_the_users_file_too(drive, claude, tmp_path):
    claude.does(TELLS_ITS_LAUNCH)
    (tmp_path / "mine.md").write_text("Mine")
    command = ("claude", "--bare", "--append-system-prompt-file", "mine.md", "-p")
    flag, path = json.loads(drive(*command, gate=False, briefing=Briefing("Rules")).cycle().stdout)[0][-5:-3]
    assert (flag, (tmp_path / path).read_text()) == ("--append-system-prompt-file", "Mine\n\nRules")


def test_telemetry_is_taken_only_on_the_launchs_own_path(waiting):
    driver, _, env = waiting
    endpoint = env["OTEL_EXPORTER_OTLP_ENDPOINT"]
    for url, accepted in ((endpoint + "0", False), (endpoint, True)):
        assert driver.export(url, request_record("compact")) == accepted
        assert driver.spent.output_tokens == 100 * accepted


@pytest.mark.parametrize(
    ("rest", "answer", "tokens"),
    [
        ("transfer-encoding: chunked\r\n\r\n{size:x}\r\n{body}\r\n0\r\n\r\n", b"HTTP/1.1 200", 100),
        ("content-length: {size}\r\n\r\n{body}", b"HTTP/1.1 200", 100),
        ("content-length: many\r\n\r\n", b"", 0),
    ],
    ids=["chunked", "sized", "broken"],
)
def test_telemetry_may_arrive_in_pieces(waiting, rest, answer, tokens):
    driver, _, env = waiting
    url, body = urlsplit(env["OTEL_EXPORTER_OTLP_ENDPOINT"]), otlp_export(request_record("compact"))
    request = f"POST {url.path}/v1/logs HTTP/1.1\r\nhost: here\r\n{rest.format(size=len(body), body=body)}".encode()
    with socket.create_connection((url.hostname, url.port), timeout=60) as peer:
        for start in range(0, len(request), 37):
            peer.sendall(request[start : start + 37])
            driver.step()
        driver.until(lambda: select.select([peer], [], [], 0)[0])
        assert (peer.recv(12), driver.spent.output_tokens) == (answer, tokens)


@pytest.mark.parametrize("briefing", ["", "short", "line\n" * 5000, "🙂" * 12_000], ids=range(4))
def test_a_briefing_comes_in_pieces_that_claude_shows_whole(drive, claude, briefing):
    claude.does(TELLS_AND_WAITS)
    driver = drive("claude", "-p", "hi", briefing=Briefing(briefing))
    args, env = driver.launch()
    printed = [driver.run_hook(command, env, {}) for command in hook_commands(args, "SessionStart")]
    parts = [json.loads(text)["hookSpecificOutput"]["additionalContext"] for text in printed if text]
    assert "".join(parts) == briefing
    assert all(len(part.encode("utf-16-le")) < 20_000 for part in parts)


def test_the_last_word_is_that_of_the_latest_launch(drive, claude):
    claude.does(f"print({lines(reply(), result())!r} if 'first' in sys.argv else '', end='')")
    assert drive("sh", "-c", f"{STREAMING} first").cycle().agents.final_message == "Finished."
    assert drive("sh", "-c", f"{STREAMING} first; {STREAMING} second").cycle().agents.final_message is None


def test_an_allowed_call_is_given_no_decision(hook):
    _, call, shell = hook
    call.allow("Careful.")
    assert shell.wait() == 0
    assert json.load(shell.stdout) == {
        "hookSpecificOutput": {"hookEventName": "PreToolUse", "additionalContext": "Careful."}
    }


def test_a_refused_call_is_exit_2_with_the_reason(hook):
    _, call, shell = hook
    call.refuse("Not now.")
    assert (shell.wait(), shell.stderr.read()) == (2, "Not now.")


def test_a_killed_hook_refuses_its_call(hook):
    driver, call, shell = hook
    [client] = wait_for(psutil.Process(shell.pid).children)
    client.kill()
    driver.until(lambda: call.has_hung_up(), answer=None)
    assert shell.wait() == 2
    assert HOOK_FAILED in shell.stderr.read() and HOOK_FAILED not in shell.args


def test_a_hook_whose_supervisor_is_gone_refuses_its_call(hook):
    driver, _, shell = hook
    driver.end()
    assert shell.wait() == 2


def test_cycles_leak_no_descriptor(drive, claude):
    claude.prints(lines(reply(), result()))
    driver = drive("claude", "-p", "hi").cycle()
    before = psutil.Process().num_fds()
    for _ in range(3):
        driver.cycle()
    assert psutil.Process().num_fds() <= before + 1  # inotify, which the first cycle may have been too short for
