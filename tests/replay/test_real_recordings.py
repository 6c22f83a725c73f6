"""Replay what the real claude and codex leave behind when nobody guards them."""

import json

import pytest

from tests.support.mock_agents import AGENTS, delegated

pytestmark = pytest.mark.agents

STREAM = {"claude": ("--output-format", "stream-json", "--verbose"), "codex": ("--json",)}
TRANSCRIPTS = {"claude": ".claude/projects/*/*.jsonl", "codex": ".codex/sessions/*/*/*/*.jsonl"}
TRANSCRIPTS["gemini"] = ".gemini/tmp/*/chats/*.jsonl"


def replayed(lab, agent, script):
    """The verdicts on a run's stdout and on its transcript."""
    lab.script(script)
    (lab.root / "stdout").write_text(lab.run(AGENTS[agent](*STREAM[agent])).stdout)
    ran = lab.run(["loopguard", "replay", "--json", lab.root / "stdout", min(lab.home.glob(TRANSCRIPTS[agent]))])
    assert ran.returncode == 0, ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()]


@pytest.mark.parametrize("agent", STREAM)
def test_a_loop_is_found_in_the_output_and_the_transcript(lab, agent):
    verdicts = replayed(lab, agent, [{"text": "Try {n}.", "shell": "cat gone", "repeat": 7}, {"text": "No luck."}])
    assert [(each["format"], each["reason"], each["step"], each["steps"]) for each in verdicts] == [
        (agent, "repeat", 5, 7)
    ] * 2


@pytest.mark.parametrize("agent", STREAM)
def test_a_subagents_calls_and_spending_belong_to_the_transcript(lab, agent):
    push = {"shell": "git push"}  # the project has no remote
    _, verdict = replayed(lab, agent, delegated(agent, [push, {"text": "Failed."}]))
    assert (verdict["reason"], verdict["question"]["command"]) == ("human", "git push")
    assert (verdict["usd"], verdict["tokens"]) == pytest.approx(lab.billed(), rel=0.01)


@pytest.mark.parametrize("agent", TRANSCRIPTS)
def test_a_transcript_that_was_copied_without_its_subagents_is_a_lower_bound(lab, agent):
    lab.script(delegated(agent, [{"shell": "ls"}, {"text": "Looked."}]))
    lab.run(AGENTS[agent]())
    transcript, copy = min(lab.home.glob(TRANSCRIPTS[agent])), lab.root / "copy.jsonl"
    copy.write_bytes(transcript.read_bytes())
    assert lab.run(["loopguard", "replay", transcript]).stderr == ""
    assert "lacks the usage of 1 of its 1 subagent" in lab.run(["loopguard", "replay", copy]).stderr


@pytest.mark.parametrize(("agent", "is_whole"), [("claude", True), ("codex", False), ("opencode", False)])
def test_output_that_leaves_subagents_out_is_a_lower_bound(lab, agent, is_whole):
    lab.script(delegated(agent, [{"shell": "ls"}, {"text": "Looked."}]))
    printed = lab.run(AGENTS[agent](*STREAM.get(agent, ("--format", "json")))).stdout
    assert ("lower bounds" not in lab.run(["loopguard", "replay", "-"], input=printed).stderr) == is_whole
