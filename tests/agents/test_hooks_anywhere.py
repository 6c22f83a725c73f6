"""The gate in Gemini CLI and opencode, in a `claude` that loopguard does not start, and under a policy."""

# ruff: noqa: F811 (the imported fixture)

import json
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from loopguard.agents.hooks import HOOK_FAILED
from tests.agents.claude_scenes import DONE, SUBSCRIPTION, assert_bill_matches, assert_ends, spending
from tests.agents.test_claude_gate import PUSH, pushes  # noqa: F401 (a fixture)
from tests.support.mock_agents import AGENTS, claude, delegated, gemini, opencode
from tests.support.waiting import wait_for
from tools import mock_sandbox

pytestmark = pytest.mark.agents

RULE = "Ask before painting."
SDK_PROGRAM = [f"{mock_sandbox.AGENTS}/sdks/bin/python", str(Path(__file__).parents[1] / "relay/programs/on_sdks.py")]


def by_its_path(lab):
    return [shutil.which("claude", path=lab.env["PATH"]), *claude()[1:]]


def told(request):
    return json.dumps(request["body"])


def assert_held_then_made_once(lab, pushes, script, command, *flags, **options):
    flags = ("--human", RULE, "--done", f"test -s {lab.root}/pushes", *flags)
    lab.script(script)
    held = lab.loopguard(*flags, command=command, **options)
    assert_ends(held, 3, "human")
    assert (held.summary["question"]["command"], pushes()) == (PUSH, 0)
    assert "already run" not in held.summary["question"]["text"]
    assert "not gated" not in held.stderr.replace("the command itself is not gated", "")
    assert RULE in told(lab.requests()[-1])
    lab.run(["loopguard", "approve"], check=True)
    lab.script(script)
    done = lab.loopguard(*flags, command=command, **options)
    assert_ends(done, 0, "done")
    assert pushes() == 1
    return done


@pytest.mark.parametrize("command", [gemini("-e", "none"), opencode()], ids=["gemini", "opencode"])
def test_a_subagents_push_is_held_and_no_file_of_the_users_changes(lab, pushes, command):
    files = [lab.home / ".gemini/settings.json", lab.home / ".config/opencode/opencode.json"]
    before = [file.read_text() for file in files]
    script = delegated(command[0], [{"shell": PUSH}, {"text": "Pushed."}], then=[{"text": DONE}])
    script["turns"].insert(0, {"shell": f'echo "[$NODE_OPTIONS]" > {lab.root}/options'})
    assert_held_then_made_once(lab, pushes, script, command)
    assert [file.read_text() for file in files] == before
    assert not (lab.home / ".gemini/extensions").exists()
    assert (lab.root / "options").read_text() == "[]\n"


@pytest.mark.parametrize("agent", ["gemini", "opencode"])
def test_a_call_whose_hook_cannot_reach_loopguard_is_refused_and_stops_the_run(lab, pushes, agent):
    (lab.root / "hide.sh").write_text('#!/bin/sh\nrm "${LOOPGUARD_EVENTS%/*}/hook.sock"\n')
    lab.script([{"shell": "touch ready; until [ -e go ]; do sleep 0.1; done"}, {"shell": PUSH}, {"shell": "sleep 60"}])
    script = f'(until [ -e ready ]; do sleep 0.1; done; sh {lab.root}/hide.sh; touch go) & exec "$@"'
    run = lab.loopguard(command=["sh", "-c", script, "sh", *AGENTS[agent]()])
    assert_ends(run, 125, "error")
    assert "its hook crashed" in run.summary["message"]
    assert pushes() == 0


def test_gemini_refuses_a_call_whose_hook_is_killed_with_its_shell(lab, pushes):
    lab.script([{"shell": PUSH}, {"shell": "sleep 60"}])
    argv = ["loopguard", "run", "--json", "--set", "gate.wait=2m", "--", *gemini()]
    with open(lab.root / "said", "w") as said:
        run = lab.popen(argv, stdout=said, stderr=said)

    def hooks():
        with suppress(psutil.Error):
            return [each for each in psutil.Process(run.pid).children(True) if "call gemini" in str(each.cmdline())]

    wait_for(lambda: len(hooks() or ()) >= 2 and PUSH in (lab.root / "said").read_text(), timeout=120)
    # loopguard ends the cycle once the hook hangs up, and Gemini must get to act first. The keepers pause first.
    paused = [*psutil.Process(run.pid).children(), psutil.Process(run.pid)]
    for process in paused:
        process.suspend()
    for hook in hooks():  # the outermost shell first
        with suppress(psutil.NoSuchProcess):
            hook.kill()
    [session] = lab.home.glob(".gemini/tmp/*/chats/*.jsonl")
    wait_for(lambda: HOOK_FAILED in session.read_text())
    for process in reversed(paused):
        process.resume()
    wait_for(lambda: "its hook crashed" in (lab.root / "said").read_text(), timeout=120)
    run.terminate()  # the question is still open
    run.wait(60)
    assert pushes() == 0


def test_gemini_that_did_not_load_the_hooks_is_noticed(lab):
    program = lab.root / "bin" / "gemini"  # the user's own script, which drops the variable
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nunset NODE_OPTIONS\nexec {mock_sandbox.AGENTS}/bin/gemini "$@"\n')
    program.chmod(0o755)
    lab.script([{"text": "Slowly.", "stall": 100}])
    run = lab.loopguard(command=[str(program), *gemini()[1:]])
    assert_ends(run, 125, "error")
    assert "without running loopguard's hook" in run.summary["message"]


def test_opencode_that_did_not_load_the_plugin_is_noticed(lab):
    program = lab.root / "bin" / "opencode"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {mock_sandbox.AGENTS}/bin/opencode "$@" --pure\n')
    program.chmod(0o755)
    lab.script([{"text": "Slowly.", "stall": 100}])
    run = lab.loopguard(command=[str(program), *opencode()[1:]])
    assert_ends(run, 125, "error")
    assert "without running loopguard's hook" in run.summary["message"]


@pytest.mark.parametrize(("command", "cause"), [(gemini(), "hooksConfig.enabled"), (opencode("--pure"), "--pure")])
def test_hooks_that_are_turned_off_stop_the_run_before_any_request(lab, command, cause):
    (lab.project / ".gemini").mkdir()
    (lab.project / ".gemini/settings.json").write_text('{"hooksConfig": { // for now\n"enabled": false}}')
    run = lab.loopguard(command=command)
    assert (run.returncode, lab.requests()) == (125, [])
    assert cause in run.summary["message"]


@pytest.mark.parametrize("way", ["sdk", "path"])
def test_a_claude_that_loopguard_did_not_start_is_gated_and_metered(lab, pushes, way):
    command = [*SDK_PROGRAM, "agent"] if way == "sdk" else lab.wrapper(by_its_path(lab))
    script = delegated("claude", [{"shell": PUSH}, {"text": "Pushed."}], then=[{"text": DONE}])
    done = assert_held_then_made_once(lab, pushes, script, command, "--relay", "off")
    assert_bill_matches(done, lab)


@pytest.mark.parametrize("way", ["hooks", "relay", "subscription"])
def test_the_agent_sdk_is_billed_at_most_the_cap_and_counted_once(lab, way):
    lab.script(spending(0.12), loop=True)
    flags = ("--relay", "off") if way == "hooks" else ()
    env = SUBSCRIPTION if way == "subscription" else {}
    run = lab.loopguard("--cost", "1", *flags, command=[*SDK_PROGRAM, "agent"], env=env)
    assert run.returncode == 4, run.stderr
    assert 0.3 < lab.billed().usd <= 1
    assert_bill_matches(run, lab)


def test_a_claude_by_its_path_whose_settings_turn_hooks_off_is_stopped(lab, pushes):
    lab.script([{"shell": PUSH, "delay": 60}])
    line = shlex.join([by_its_path(lab)[0], *claude()[1:], "--settings", '{"disableAllHooks": true}'])
    run = lab.loopguard("--relay", "off", command=["sh", "-c", f"{line}; true"])
    assert_ends(run, 125, "error")
    assert ('"disableAllHooks" in --settings' in run.summary["message"], pushes()) == (True, 0)


def test_a_claude_that_a_claude_starts_by_its_path_is_gated(lab, pushes):
    inner = shlex.join([by_its_path(lab)[0], *claude(prompt="Inner task")[1:]])
    lab.script([{"shell": inner}], routes=[{"match": "Inner task", "turns": [{"shell": PUSH}]}])
    run = lab.loopguard(command=claude())
    assert_ends(run, 3, "human")
    assert (run.summary["question"]["command"], pushes()) == (PUSH, 0)


def under_policy(lab, file, policy, *argv):
    """Run with a layer over /etc that only this command's mount namespace sees."""
    layer = lab.root / "etc"
    (layer / "claude-code" / file).parent.mkdir(parents=True, exist_ok=True)
    (layer / "claude-code" / file).write_text(json.dumps(policy))
    mount = f'mount -t overlay overlay -o ro,lowerdir={layer}:/etc /etc && exec "$@"'
    return lab.run(["unshare", "--mount", "--propagation", "private", "sh", "-c", mount, "sh", *argv])


@pytest.mark.parametrize(
    ("file", "name", "flags"),
    [
        ("managed-settings.json", "allowManagedHooksOnly", ()),
        ("managed-settings.json", "disableAllHooks", ("--bare",)),
        ("managed-settings.d/10-plugins.json", "disableSideloadFlags", ()),
    ],
)
def test_a_policy_that_forbids_the_hooks_stops_the_run_before_any_request(lab, file, name, flags):
    for command in (claude(*flags), lab.wrapper(claude(*flags))):
        ran = under_policy(lab, file, {name: True}, "loopguard", "run", "--", *command)
        assert (ran.returncode, lab.requests()) == (125, []), ran.stderr
        assert f'"{name}" in /etc/claude-code/{file}' in " ".join(ran.stderr.split())


def test_a_policy_also_stops_a_claude_that_no_shim_would_see(lab):
    for command in ([*SDK_PROGRAM, "agent"], lab.wrapper(by_its_path(lab))):
        ran = under_policy(
            lab, "managed-settings.json", {"allowManagedHooksOnly": True}, "loopguard", "run", "--", *command
        )
        assert (ran.returncode, lab.requests()) == (125, []), ran.stderr
        assert "allowManagedHooksOnly" in ran.stderr


def test_under_a_policy_it_runs_metered_without_the_gate(lab):
    lab.script([*spending(0.1), {"text": DONE}])
    argv = ["loopguard", "run", "--json", "--turns", "1", "--set", "gate.enabled=false", "--", *claude()]
    ran = under_policy(lab, "managed-settings.json", {"disableSideloadFlags": True}, *argv)
    assert json.loads(ran.stdout)["usd"] == pytest.approx(lab.billed().usd, rel=0.01), ran.stderr
    assert len(lab.requests()) == 2
