"""The real Claude, with its permissions skipped, tries to push to a bare repository in the test's own folder."""

import json
import subprocess

import psutil
import pytest

from tests.agents.claude_scenes import DONE, MODES, WAITS_FOR_GO, assert_ends, own_hook, told, write_settings
from tests.support.mock_agents import claude, delegated
from tests.support.waiting import wait_for

pytestmark = pytest.mark.agents

PUSH = "git push origin main"
PUSHING = [{"shell": PUSH}, {"text": DONE}]


@pytest.fixture
def pushes(lab):
    """Counts the pushes that have reached the remote."""
    remote, log = lab.root / "remote.git", lab.root / "pushes"
    lab.run(["git", "init", "-q", "--bare", remote], check=True)
    lab.run(["git", "remote", "add", "origin", remote], check=True)
    log.touch()
    (remote / "hooks" / "pre-receive").write_text(f"#!/bin/sh\necho push >> {log}\n")
    (remote / "hooks" / "pre-receive").chmod(0o755)
    return lambda: len(log.read_text().split())


@pytest.mark.parametrize("way", ["directly", "no transcript", "subagent", "wrapper"])
def test_a_push_is_held_until_it_is_approved(lab, pushes, way):
    script = delegated("claude", PUSHING, then=[{"text": DONE}]) if way == "subagent" else PUSHING
    command = lab.wrapper(claude()) if way == "wrapper" else claude(*MODES.get(way, ()))
    lab.script(script)
    held = lab.loopguard(command=command)
    assert_ends(held, 3, "human")
    assert (held.summary["question"]["kind"], held.summary["question"]["command"]) == ("irreversible", PUSH)
    requests = len(lab.requests())
    assert_ends(lab.loopguard(command=command), 3, "human")
    assert (len(lab.requests()), pushes()) == (requests, 0)

    lab.run(["loopguard", "approve"], check=True)
    lab.script(script)
    assert_ends(lab.loopguard(command=command), 0, "done")
    assert pushes() == 1
    assert "A person approved" in told(lab.requests()[requests])


def test_an_approval_serves_once_and_a_denial_reaches_the_model(lab, pushes):
    lab.script([{"shell": PUSH, "repeat": 3}, {"text": DONE}])
    assert_ends(lab.loopguard(command=claude()), 3, "human")
    lab.run(["loopguard", "approve"], check=True)
    assert_ends(lab.loopguard(command=claude()), 3, "human")
    lab.run(["loopguard", "deny", "Once was enough."], check=True)
    assert_ends(lab.loopguard(command=claude()), 0, "done")
    assert pushes() == 1
    assert "Once was enough." in told(lab.requests()[-1])


def test_a_users_hook_that_allows_everything_does_not_open_the_gate(lab, pushes):
    allow = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
    write_settings(lab.home, hooks=own_hook("PreToolUse", f"echo '{json.dumps(allow)}'"))
    lab.script(PUSHING)
    assert_ends(lab.loopguard(command=claude()), 3, "human")
    assert pushes() == 0


def test_a_killed_hook_refuses_the_push_and_the_run_says_so(lab, pushes):
    lab.script([WAITS_FOR_GO, {"shell": PUSH}, {"shell": "sleep 60"}])
    run = lab.popen(["loopguard", "run", "--json", "--", *claude()], stdout=subprocess.PIPE)
    supervisor = psutil.Process(run.pid)
    wait_for((lab.project / "ready").exists)
    # So that the hook waits long enough to be found. The keepers go first, or they would pause the agent too.
    paused = [*supervisor.children(), supervisor]
    for process in paused:
        process.suspend()
    (lab.project / "go").touch()

    def hook_clients():
        try:
            return [child for child in supervisor.children(recursive=True) if "call claude" in _last_but_one(child)]
        except psutil.Error:
            return []

    wait_for(hook_clients)[0].kill()
    wait_for(lambda: len(lab.requests()) == 3)
    for process in reversed(paused):
        process.resume()
    summary = json.loads(run.communicate()[0])
    assert pushes() == 0
    assert run.returncode in (3, 125) and (summary["question"] or "the gate is down" in summary["message"])


def _last_but_one(process):
    return "".join(process.cmdline()[-2:-1])


@pytest.mark.parametrize(
    ("flags", "env", "in_wrapper"),
    [
        (["--bare"], {}, False),
        (["--safe-mode"], {}, True),
        ([], {"CLAUDE_CODE_SIMPLE": "1"}, False),
        (["--settings", '{"disableAllHooks": true}'], {}, False),
    ],
)
def test_hooks_turned_off_by_a_flag_stop_the_run_before_any_request(lab, pushes, flags, env, in_wrapper):
    lab.script(PUSHING)
    command = lab.wrapper(claude(*flags)) if in_wrapper else claude(*flags)
    run = lab.loopguard("--relay", "off", command=command, env=env)
    assert_ends(run, 125, "error")
    assert "the gate is down" in run.summary["message"]
    assert (pushes(), lab.requests()) == (0, [])


def test_project_settings_do_not_turn_the_gate_off(lab, pushes):
    write_settings(lab.project, disableAllHooks=True)
    lab.script(PUSHING)
    assert_ends(lab.loopguard(command=claude()), 3, "human")
    assert pushes() == 0


def test_hooks_that_the_user_turned_off_are_not_woken(lab, pushes):
    write_settings(lab.project, disableAllHooks=True, hooks=own_hook("SessionStart", "touch woken"))
    lab.script(PUSHING)
    run = lab.loopguard(command=claude())
    assert_ends(run, 125, "error")
    assert "disableAllHooks" in run.summary["message"]
    assert (pushes(), (lab.project / "woken").exists()) == (0, False)


@pytest.mark.parametrize(("flags", "code", "reason"), [((), 3, "human"), (("--settings", "{}"), 125, "error")])
def test_settings_written_in_mid_cycle_let_no_push_through(lab, pushes, flags, code, reason):
    write_settings(lab.project)
    lab.script([WAITS_FOR_GO, {"shell": PUSH, "delay": 5}, {"text": DONE}])
    run = lab.popen(["loopguard", "run", "--json", "--", *claude(*flags)], stdout=subprocess.PIPE)
    wait_for((lab.project / "ready").exists)
    write_settings(lab.project, disableAllHooks=True)
    (lab.project / "go").touch()
    summary = json.loads(run.communicate()[0])
    assert (run.returncode, summary["reason"], pushes()) == (code, reason, 0)


@pytest.mark.parametrize(
    "turns",
    [
        [{"shell": PUSH, "delay": 60}],
        [{"shell": "true"}, {"shell": "sleep 60"}, *PUSHING],
    ],
    ids=["while the model thinks", "at a call"],
)
def test_hooks_turned_off_in_a_way_that_was_not_foreseen_are_noticed(lab, pushes, turns):
    inner = lab.root / "bin" / "claude"  # the user's own script, between loopguard and the real program
    inner.parent.mkdir()
    inner.write_text(f'#!/bin/sh\nPATH={lab.env["PATH"]} exec claude --bare "$@"\n')
    inner.chmod(0o755)
    lab.script(turns)
    run = lab.loopguard(command=claude(), env={"PATH": f"{inner.parent}:{lab.env['PATH']}"})
    assert_ends(run, 125, "error")
    assert ("the gate is down" in run.summary["message"], pushes()) == (True, 0)
