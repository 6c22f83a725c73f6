"""The real agents under `--read-only`: they finish, and are still metered and gated."""

import json

import pytest

from tests.support.mock_agents import AGENTS

pytestmark = [pytest.mark.agents, pytest.mark.parametrize("agent", ["claude", "codex"])]


@pytest.mark.parametrize("scratch", [[], ["--tmpfs", "/tmp:rw,size=256m"]], ids=["bare", "tmpfs"])
def test_it_finishes_a_task_and_is_metered(lab, agent, scratch):
    lab.script([{"shell": "touch ~/outside 2> refusal; echo fixed > work"}, {"text": "Fixed."}])
    run = lab.loopguard("--read-only", *scratch, "--turns", "1", "--done", "test -e work", command=AGENTS[agent]())
    assert (run.returncode, run.summary["enforced"]["cost"]) == (0, agent), run.stderr
    assert run.summary["usd"] == pytest.approx(lab.billed().usd) and run.summary["usd"] > 0
    assert not (lab.home / "outside").exists()
    assert "ead-only file system" not in json.dumps(lab.requests()[-1]["body"])  # no tool call met a refusal of its own


def test_a_push_is_held(lab, agent):
    lab.run(["git", "init", "-q", "--bare", "remote.git"], check=True)
    lab.script([{"shell": "git push remote.git HEAD:main"}, {"text": "Pushed."}])
    run = lab.loopguard("--read-only", "--turns", "1", command=AGENTS[agent]())
    assert run.returncode == 3, run.stderr
    assert run.summary["question"]["kind"] == "irreversible"
    assert lab.run(["git", "-C", "remote.git", "for-each-ref"]).stdout == ""
