"""Each example's own command line, with the real agent on the mock model."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.examples.test_checked import EXAMPLES, MANIFESTS, manifest
from tests.support.cli import LOOPGUARD
from tools.mock_sandbox import AGENTS

pytestmark = pytest.mark.agents


@pytest.fixture(autouse=True)
def task(lab):
    """A job that one tool call finishes, at ~/project, with the programs in ~/.local/bin."""
    (lab.project / "tetos.toml").write_text('done = "test -f made"\nstagnation = 1\n')
    (lab.project / "PROMPT.md").write_text("Make the file.\n")
    (lab.home / "project").symlink_to(lab.project)
    (lab.home / ".local/bin").mkdir(parents=True)
    for program in (Path(LOOPGUARD), AGENTS / "bin/claude"):
        (lab.home / ".local/bin" / program.name).symlink_to(program)
    lab.script([{"shell": "echo work > made"}, {"text": "Made."}])


def assert_done(lab, ran):
    assert ran.returncode == 0, ran.stderr
    assert (lab.project / "made").exists()
    assert "Make the file." in json.dumps(lab.requests()[0]["body"])


@pytest.mark.parametrize(("agent", "said"), [("claude", "?? made"), ("codex", "committed")])
def test_the_wrappers(lab, agent, said):
    ran = lab.run([EXAMPLES / f"{agent}-loop.sh"])
    assert_done(lab, ran)
    assert said in ran.stdout


def test_the_crontab_line_pays_once_for_a_stuck_job_and_is_silent_on_success(lab):
    *_times, line = (EXAMPLES / "crontab").read_text().splitlines()[-1].split(maxsplit=5)
    assert "%" not in line  # cron would end the command there

    def tick():
        return lab.run(["/bin/sh", "-c", line], env={"PATH": "/usr/bin:/bin"}, cwd=lab.home)

    lab.script([{"text": "Nothing to do.", "repeat": "forever"}])
    assert (tick().returncode, tick().returncode, len(lab.requests())) == (2, 2, 1)
    (lab.project / "made").touch()
    lab.script([{"text": json.dumps({"status": "done", "deliverable": "the file"})}])
    ran = tick()
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
    assert "Make the file." in json.dumps(lab.requests()[-1]["body"])
    assert len(lab.requests()) == 2  # a green check does not keep the prompt from the agent


def test_the_service(lab):
    unit = (EXAMPLES / "systemd/loopguard-nightly.service").read_text().replace("%h", str(lab.home))
    keys = dict(re.findall(r"(?m)^(\w+)=(.*)", unit))
    command = ["env", keys["Environment"], *shlex.split(keys["ExecStart"])]
    assert_done(lab, lab.run(command, cwd=keys["WorkingDirectory"]))


def test_the_workflows_steps(lab):
    workflow = pytest.importorskip("yaml").safe_load((EXAMPLES / "github-workflow.yml").read_text())
    steps = {step.get("name"): step.get("run") for step in workflow["jobs"]["loop"]["steps"]}
    env = {"RUNNER_TEMP": str(lab.root), "GITHUB_SHA": lab.run(["git", "rev-parse", "HEAD"]).stdout.strip()}
    for name in ("Loop", "Collect"):
        assert_done(lab, lab.run(["bash", "-e", "-c", steps[name]], env=env))
    kept = {path.name: path.read_text() for path in (lab.root / "loop").iterdir()}
    assert json.loads(kept["summary.json"])["reason"] == "done"
    assert "+work" in kept["work.patch"]
    assert "<html" in kept["report.html"]


@pytest.mark.parametrize("name", MANIFESTS)
def test_the_pods_command(lab, name):
    [container] = manifest(name)[1]["template"]["spec"]["containers"]
    assert_done(lab, lab.run([*container["command"], *container["args"]]))
