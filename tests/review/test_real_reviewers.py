"""The real agents as reviewers, on the mock. It scripts the verdicts, so no model's judgement is tested."""

import json
import shlex

import pytest

from tests.support.mock_agents import AGENTS, PROMPT, claude, codex, costing

pytestmark = pytest.mark.agents
BRIEF = "Another agent has worked in this folder"


def says(status, **more):
    return {"text": json.dumps({"status": status, "deliverable": "my own account", **more})}


def script(lab, builder, reviewer):
    lab.script({"turns": builder, "routes": [{"match": BRIEF, "turns": reviewer}]})


def bodies(lab, *, of_reviewer):
    told = [json.dumps(request["body"]) for request in lab.requests() if request["tools"]]
    return [body for body in told if (BRIEF in body) == of_reviewer]


def test_claude_builds_a_stub_and_codex_sends_it_back_and_then_accepts(lab):
    stub, work = "echo 'def export(): pass  # TODO' > app.py", "echo 'export = print' > app.py"
    builder = [{"shell": stub}, says("done"), {"shell": work}, says("done")]
    script(lab, builder, [{"shell": "cat app.py"}, says("continue", notes=["export is a stub"]), says("done")])
    run = lab.loopguard("--done", "test -s app.py", "--review", shlex.join(codex(prompt=None)), command=claude())
    assert (run.returncode, run.summary["cycles"], run.summary["review"]["sent_back"]) == (0, 2, 1), run.stderr
    assert (run.summary["usd"], run.summary["tokens"]) == (pytest.approx(lab.billed().usd), lab.billed().tokens)
    assert 0 < run.summary["review"]["usd"] < run.summary["usd"]
    first, *_, last = bodies(lab, of_reviewer=True)
    assert PROMPT in first and "+def export(): pass" in first and "my own account" not in first
    assert "export is a stub" in last and "export is a stub" in bodies(lab, of_reviewer=False)[-1]


@pytest.mark.parametrize("agent", AGENTS)
def test_auto_starts_the_same_agent_afresh_and_read_only(lab, agent):
    write = {"claude": "Write", "gemini": "write_file", "opencode": "write"}.get(agent)
    arguments = {"filePath" if agent == "opencode" else "file_path": f"{lab.project}/spoilt", "content": "x"}
    attempt = {"tool": {"name": write, "input": arguments}} if write else {"shell": "echo x > spoilt"}
    script(lab, [{"shell": "echo '@README.md work' > app.py"}, says("done")], [attempt, says("done")])
    run = lab.loopguard("--review", "auto", command=AGENTS[agent]())
    assert (run.returncode, run.summary["done_by"]) == (0, "review"), run.stderr
    assert run.summary["usd"] == pytest.approx(lab.billed().usd, rel=0.01)
    assert not (lab.project / "spoilt").exists() and "is put back" not in run.stderr
    assert "can change no file" not in run.stderr
    first = bodies(lab, of_reviewer=True)[0]
    assert "@README.md work" in first and "A project." not in first and "my own account" not in first


def test_a_reviewer_is_under_the_cost_cap_and_the_gate(lab):
    costly = {"shell": "echo {n}", "usage": costing(0.3, "codex"), "repeat": "forever"}
    script(lab, [{"shell": "echo work > app.py"}, says("done")], [{"shell": "git push"}, costly])
    flags = ("--cost", "1", "--review", shlex.join(codex(prompt=None)))
    held = lab.loopguard(*flags, command=claude())
    assert (held.returncode, held.summary["question"]["command"]) == (3, "git push"), held.stderr
    lab.run(["loopguard", "deny"], check=True)
    run = lab.loopguard(*flags, command=claude())
    assert (run.returncode, run.summary["cycles"], run.summary["review"]["verdict"]) == (4, 1, None), run.stderr
    assert 0.6 < lab.billed().usd <= 1
