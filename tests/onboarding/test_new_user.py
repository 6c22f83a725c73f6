"""The first minute: install, `init`, the command that it prints, `report`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
PYTHON_PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return a * 3\n",
    "tests/test_calc.py": "from calc import *\n\n\ndef test_add():\n    assert add(1, 2) == 3\n\n\n"
    "def test_double():\n    assert double(2) == 4\n",
}
NODE_PROJECT = {
    "package.json": json.dumps({"name": "calc", "scripts": {"test": "node --test"}}),
    "calc.js": "exports.add = (a, b) => a - b;\nexports.double = (a) => a * 3;\n",
    "test/calc.test.js": 'const { test } = require("node:test"), { equal } = require("node:assert");\n'
    'const calc = require("../calc");\n'
    'test("add", () => equal(calc.add(1, 2), 3));\ntest("double", () => equal(calc.double(2), 4));\n',
}
FIXES = ["sed -i 's/a - b/a + b/' calc.*", "sed -i 's/a \\* 3/a * 2/' calc.*"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def must(*argv, **options):
    ran = subprocess.run(argv, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.tools
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_a_loop(job, source):
    programs = job.root / "venv/bin"
    requirement = f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        must(sys.executable, "-m", "build", "--wheel", "--outdir", job.root / "dist", REPOSITORY)
        [requirement] = (job.root / "dist").iterdir()
    must(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    must(sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-compile", requirement)
    write(job.folder, PYTHON_PROJECT)
    job.write("agent.sh", f"#!/bin/sh\nif [ $LOOPGUARD_CYCLE = 1 ]; then {FIXES[0]}; else {FIXES[1]}; fi\n")
    job.git_init()
    # Only pytest comes from outside the new environment.
    job.write("../bin/pytest", f'#!/bin/sh\nexec {sys.executable} -B -m pytest "$@"\n')

    def loopguard(*args):
        ran = job.popen([programs / "loopguard", *args], env={"PATH": f"{job.root}/bin:/usr/bin:/bin"}).finish()
        assert ran.code == 0, ran.stdout + ran.stderr
        return ran

    assert re.fullmatch(r"loopguard \d+\.\d+\.\d+\n", loopguard("--version").stdout)
    assert "pytest" in loopguard("init").stdout
    assert "Ready to run" in loopguard("doctor").stdout
    summary = loopguard("run", "--json", "--", "./agent.sh").summary
    assert (summary["cycles"], summary["best"]) == (2, 2)
    assert "done" in loopguard("report").stdout
    loopguard("report", "--html", "report.html")
    assert "<html" in job.read("report.html")


@pytest.mark.agents
@pytest.mark.parametrize(
    ("files", "agent"),
    [(PYTHON_PROJECT, "claude"), (NODE_PROJECT, "codex"), (NODE_PROJECT, "gemini"), (NODE_PROJECT, "opencode")],
)
def test_the_printed_command_takes_a_project_from_red_to_green(lab, files, agent):
    write(lab.project, files)
    lab.script([turn for fix in FIXES for turn in ({"shell": fix}, {"text": "One is mended."})])
    said = lab.run(["loopguard", "init"]).stdout
    if other := re.search(rf'To use {agent}, set (command = ".*")', said):
        caps = lab.project / "tetos.toml"
        caps.write_text(re.sub(r'(?m)^command = ".*"', other[1], caps.read_text()))
    ran = lab.run(["loopguard", "run"], env={"IS_SANDBOX": None})
    assert "Make this check pass" in json.dumps(lab.requests()[0]["body"])
    assert ran.returncode == 0, ran.stderr
    assert "0 → 1 → 2" in ran.stderr
    assert "warning" not in re.sub("(?m)^(?!loopguard).*", "", ran.stderr)
    report = lab.run(["loopguard", "report"])
    assert "done" in report.stdout, report.stderr
    assert "calc." in report.stdout
