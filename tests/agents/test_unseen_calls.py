"""The real agents make calls that no table knows: MCP tools, kills by name, other folders, and empty waits."""

import json
import sys
from pathlib import Path

import pytest

from tests.agents.claude_scenes import DONE, assert_ends, told
from tests.support.mock_agents import AGENTS, claude

pytestmark = pytest.mark.agents

END = {"text": DONE}


def tool(name, **arguments):
    return {"tool": {"name": name, "input": arguments}}


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_an_mcp_tool_that_acts_outside_waits_for_a_person(lab):
    calls = lab.root / "calls"
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_service.py")), str(calls)]}
    command = claude("--mcp-config", json.dumps({"mcpServers": {"acme": server}}))
    env = {"ENABLE_TOOL_SEARCH": "false", "MCP_CONNECTION_NONBLOCKING": "false"}
    reads = [tool("mcp__acme__get_pull_request", number=1), tool("mcp__acme__execute_sql", sql="select 1")]
    merge = tool("mcp__acme__merge_pull_request", number=1)
    lab.script([*reads, merge, END])
    held = lab.loopguard(command=command, env=env)
    assert_ends(held, 3, "human")
    assert held.summary["question"]["command"] == 'mcp__acme__merge_pull_request {"number": 1}'
    assert calls.read_text().splitlines() == ["get", "select 1"]

    lab.run(["loopguard", "approve"], check=True)
    lab.script([merge, tool("mcp__acme__execute_sql", sql="drop table users"), END])
    held = lab.loopguard(command=command, env=env)
    assert_ends(held, 3, "human")
    assert "drop table" in held.summary["question"]["text"]
    assert calls.read_text().splitlines() == ["get", "select 1", "merge"]


def test_claudes_powershell_tool_is_judged(lab):
    lab.script([tool("PowerShell", command="if ($true) { git push }"), END])
    held = lab.loopguard(command=claude(), env={"CLAUDE_CODE_USE_POWERSHELL_TOOL": "1"})
    assert_ends(held, 3, "human")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_kill_that_matches_the_prompt_is_refused_and_wakes_nobody(lab, agent):
    pkill, asked = lab.root / "bin" / "pkill", lab.root / "asked"
    program(pkill, f'echo "$*" >> {asked}')  # it signals nothing
    lab.script([{"shell": f"{pkill} -f devserver"}, {"shell": f"{pkill} -f watcher"}, END])
    assert_ends(lab.loopguard(command=AGENTS[agent](prompt="Restart the devserver.")), 0, "done")
    assert asked.read_text() == "-f watcher\n"
    assert "it would also signal the agent itself" in json.dumps(lab.requests()[-1]["body"])


@pytest.mark.parametrize(
    ("agent", "key", "flags"),
    [
        ("gemini", "dir_path", ()),
        ("opencode", "workdir", ()),
        ("codex", "workdir", ()),
        ("codex", "workdir", ("-m", "gpt-5.1")),  # a model that calls tools itself, and not from scripts
    ],
)
def test_a_call_is_judged_in_its_own_folder(lab, agent, key, flags):
    (lab.home / "other" / "data").mkdir(parents=True)
    turns = [{"shell": "rm -rf data"}, {"shell": "rm -rf data", "args": {key: str(lab.home / "other")}}, END]
    lab.script(turns)
    if agent == "gemini":
        flags = ("--include-directories", str(lab.home / "other"))
    summaries = [lab.loopguard(command=AGENTS[agent](*flags)).summary]
    assert (lab.home / "other" / "data").exists()
    if agent == "codex":
        lab.script(turns)
        lab.run(AGENTS[agent](*flags))
        rollout = max(lab.home.glob(".codex/sessions/*/*/*/*.jsonl"))
        summaries.append(json.loads(lab.run(["loopguard", "replay", "--json", rollout]).stdout))
    for summary in summaries:
        assert (summary["reason"], summary["question"]["command"]) == ("human", f"cd {lab.home}/other && rm -rf data")


def test_a_watch_is_a_wait_only_while_it_takes_time(lab):
    program(lab.project / "ci", 'sleep "$(cat delay)"; echo "error: no checks reported"; exit 1')
    (lab.project / "delay").write_text("2")
    watch = {"shell": "./ci checks --watch"}
    lab.script([watch | {"repeat": 3}, {"shell": "echo 0 > delay"}, watch | {"repeat": 30}, END])
    run = lab.loopguard("--turns", "1", "--set", "repeat.limit=3", command=claude())
    assert "the same call gave the same output 3 times" in run.stderr
    assert 7 <= len([request for request in lab.requests() if request["tools"]]) < 20


def test_the_same_error_for_other_arguments_is_warned_of_and_stopped(lab):
    lab.script([{"shell": "head -c {n} absent.txt", "repeat": 30}, END])
    run = lab.loopguard(command=claude())
    assert_ends(run, 2, "repeat")
    assert "8 calls in a row failed with the same error" in run.stderr
    assert "At 8 in a row you will be stopped" in told(lab.requests()[-1])


def test_fruitless_edits_are_told_to_the_agent_and_to_the_next_cycle(lab):
    attempt = [{"shell": "echo {n} > a.txt"}, {"shell": "echo 1 failed; exit 1"}]
    lab.script([*attempt * 10, {"shell": "ls"}, {"text": "No luck."}, END])
    assert_ends(lab.loopguard(command=claude()), 0, "done")
    *_, end_of_first, start_of_second = [request for request in lab.requests() if request["tools"]]
    assert "10 edits have each left this failure" in told(end_of_first)
    assert "left the same failure" in told(start_of_second)
