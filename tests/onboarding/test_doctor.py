import json
import re
import sys

import pytest

from loopguard.doctor import trials
from loopguard.settings.model import DEFAULTS
from tests.support.cli import PROGRAMS
from tools.mock_sandbox import AGENTS

ONLY_LOOPGUARD = {"PATH": str(PROGRAMS)}


def findings(output):
    """The worst level of each topic, with its text."""
    rows = re.findall(r"(?m)^(ok|gap|fault) +(caps file|\w+) +(.*)", output)
    rows.sort(key=lambda row: ["ok", "gap", "fault"].index(row[0]))
    return {topic: f"{level}: {text}" for level, topic, text in rows}


def test_a_bare_machine_has_gaps_with_cures_and_no_fault(job):
    ran = job.cli("doctor", env=ONLY_LOOPGUARD)
    found = findings(ran.stdout)
    assert (ran.code, ran.stderr) == (0, "")
    cures = {"caps file": "loopguard init", "git": "Install git", "claude": "npm install", "codex": "npm install"}
    for topic, cure in cures.items():
        assert re.match(f"gap: .*{cure}", found[topic])
    assert found["bubblewrap"].startswith("gap")
    assert found["rlimit"].startswith("ok: stopped a process")
    assert ran.stdout.count("runs use this backend") == 1
    assert not [*job.folder.iterdir(), *job.state.iterdir()]


def test_what_the_settings_need_is_a_fault(job):
    job.write("other.toml", 'read_only = true\nprompt = "gone.md"')
    ran = job.cli("doctor", "--config", "other.toml", env=ONLY_LOOPGUARD)
    faults = {topic for topic, said in findings(ran.stdout).items() if said.startswith("fault")}
    assert (ran.code, faults) == (125, {"prompt", "bubblewrap", "isolation"})


def test_every_fault_is_told_in_one_go_and_no_key_reaches_an_agent(job):
    job.write("tetos.toml", "turnz = 3")
    job.write("../bin/codex", f"#!/bin/sh\nexport >> {job.root}/seen\nprintf '\\033[2Jbroken install\\n' >&2\nexit 1\n")
    env = {"PATH": f"{job.root}/bin", "XDG_STATE_HOME": str(job.write("file", "")), "OPENAI_API_KEY": "secret"}
    ran = job.cli("doctor", env=env)
    found = findings(ran.stdout)
    assert ran.code == 125
    assert re.match("fault: .*turns", found["caps file"])
    assert re.match("fault: .*set XDG_STATE_HOME", found["state"])
    assert re.match("fault: .*broken install", found["codex"])
    assert "\033" not in ran.stdout
    assert "STUB_KEY" in job.read("../seen")
    assert "secret" not in job.read("../seen")


def test_git(job, monkeypatch):
    assert trials.git(job.folder, DEFAULTS).level == "ok"
    monkeypatch.setenv("PATH", "")
    assert "Install git" in trials.git(job.folder, DEFAULTS).text
    monkeypatch.setenv("HOME", str(job.folder))
    assert "home folder" in trials.git(job.folder, DEFAULTS).text


def test_a_backend_that_stops_nothing_is_a_fault(monkeypatch):
    monkeypatch.setattr(trials, "_HOG", "pass")
    found = {finding.topic: finding for finding in trials.backends(DEFAULTS._replace(memory_backend="rlimit"))}
    assert (found["rlimit"].level, found["watchdog"].level) == ("fault", "gap")
    assert "did not stop" in found["rlimit"].text


@pytest.mark.tools
def test_bubblewrap_and_the_isolation_that_is_set(job):
    job.write("tetos.toml", "read_only = true\npids = 50")
    found = findings(job.cli("doctor", env={"PATH": f"{PROGRAMS}:/usr/bin"}).stdout)
    assert found["bubblewrap"].startswith("ok")
    assert re.match("ok: .*read-only root", found["isolation"])


@pytest.mark.agents
def test_the_real_agents_are_tried_without_their_provider(lab):
    ran = lab.run(["loopguard", "doctor"])
    assert ran.returncode == 0, ran.stdout
    for agent in ("claude", "codex"):
        assert re.match(r"ok: [\d.]+: its tokens were counted, and its hook held", findings(ran.stdout)[agent])
    assert lab.requests() == []
    assert not list(lab.home.glob(".c*/**/*.jsonl"))


@pytest.mark.agents
def test_an_agent_that_drops_the_hooks_and_settings_that_turn_them_off(lab):
    (lab.root / "bin").mkdir()
    (lab.root / "bin/claude").write_text(
        f"#!{sys.executable}\nimport os, sys\n"
        f"os.execv('{AGENTS}/bin/claude', [word for word in sys.argv if not word.startswith('--plugin-dir=')])"
    )
    (lab.root / "bin/claude").chmod(0o755)
    (lab.project / ".claude").mkdir()
    (lab.project / ".claude/settings.json").write_text(json.dumps({"disableAllHooks": True, "hooks": {"Stop": []}}))
    ran = lab.run(["loopguard", "doctor"], env={"PATH": f"{lab.root}/bin:{PROGRAMS}:/usr/bin"})
    trial, settings = re.findall("(?m)^fault claude.*", ran.stdout)
    assert ran.returncode == 125
    assert "hooks" in trial.partition("Check that")[0]
    assert "disableAllHooks" in settings
