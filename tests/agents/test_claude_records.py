"""A Claude with no transcript: its hooks and its telemetry come by separate ways, and so in any order."""

import json
import subprocess

import pytest

from loopguard.core.events import Undercounted
from tests.agents.claude_stand_in import TELLS_AND_WAITS, StandIn, hook_command, request_record
from tests.agents.machinery_driver import Driver

SUBAGENT = "agent:builtin:general-purpose"


class Scene:
    """Runs a waiting launch's hooks, and sends its records, when the test says."""

    def __init__(self, driver):
        self.driver = driver
        self._args, self._env = driver.launch()
        self.shells = []

    def hook(self, event, **payload):
        shell = self._start(event, payload)
        self.driver.until(lambda: shell.poll() is not None, answer=None)

    def call(self, tool="Bash", **payload):
        before = len(self.driver.calls)
        self._start("PreToolUse", {"tool_name": tool, "tool_use_id": f"t{before}", **payload})
        self.driver.until(lambda: len(self.driver.calls) > before, answer=None)
        return self.driver.calls[-1]

    def results(self, tool="Bash", **payload):
        """Let the latest call run, and report its result. The next request follows."""
        calls = self.driver.calls
        calls[-1].allow()
        self.hook("PostToolBatch", tool_calls=[{"tool_name": tool, "tool_use_id": f"t{len(calls) - 1}"}], **payload)

    def send(self, record):
        assert self.driver.export(self._env["OTEL_EXPORTER_OTLP_ENDPOINT"], record)

    def _start(self, event, payload):
        command = hook_command(self._args, event)
        shell = subprocess.Popen(command, shell=True, env=self._env, text=True, stdin=subprocess.PIPE)
        self.shells.append(shell)
        with shell.stdin:
            json.dump(payload, shell.stdin)
        return shell


@pytest.fixture
def scene(tmp_path, monkeypatch):
    StandIn(tmp_path, monkeypatch).does(TELLS_AND_WAITS)
    scene = Scene(Driver(tmp_path, ["claude", "-p", "hi", "--no-session-persistence"]))
    yield scene
    scene.driver.close()
    for shell in scene.shells:
        shell.wait()


def test_a_late_record_does_not_stand_for_the_next_request(scene):
    scene.call()
    first = request_record()
    scene.results()
    scene.send(first)
    call = scene.call()
    assert not call.is_counted
    scene.send(request_record())
    assert call.is_counted


def test_a_conversation_that_is_sent_on_after_its_end_waits_for_a_new_record(scene):
    scene.send(request_record())
    scene.hook("Stop")
    assert not scene.call().is_counted


def test_a_lost_record_holds_up_no_later_call(scene):
    scene.call()
    scene.results()
    scene.send(request_record())
    assert scene.call().is_counted


@pytest.mark.parametrize("own", [{"agent_id": "a"}, {}], ids=["named", "by a version that names none"])
def test_a_subagents_call_waits_for_its_own_record(scene, own):
    for subagent in "ab":
        scene.hook("SubagentStart", agent_id=subagent)
    call = scene.call(agent_id="a")
    scene.send(request_record())
    scene.send(request_record(SUBAGENT, agent_id="b"))
    scene.send(request_record("compact", agent_id="a"))
    assert not call.is_counted
    scene.send(request_record(SUBAGENT, **own))
    assert call.is_counted


def test_no_room_is_kept_for_a_conversation_that_waits_for_its_subagent(scene):
    scene.call("Agent").allow()
    scene.hook("SubagentStart", agent_id="a")
    assert scene.driver.agents.conversations(scene.driver.held).at_work == ("a",)
    scene.results("Agent")  # it went to the background
    assert scene.driver.agents.conversations(scene.driver.held).at_work == ("a", "")


@pytest.mark.parametrize("who", [{}, {"agent_id": "a"}], ids=["main", "subagent"])
@pytest.mark.parametrize("answered", [False, True])
def test_a_kill_makes_a_lower_bound_only_while_a_record_is_owed(scene, who, answered):
    source = SUBAGENT if who else "sdk"
    if who:
        scene.hook("SubagentStart", **who)
    scene.call(**who)
    first = request_record(source, **who)
    scene.results(**who)
    scene.send(first)
    if answered:
        scene.send(request_record(source, **who))
    scene.driver.end()
    assert bool(scene.driver.of(Undercounted)) != answered
