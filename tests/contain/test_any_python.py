"""Builds of Python differ in the calls that they have. `tools/test-installed` runs these tests on other builds."""

import shlex

import pytest

from loopguard.contain import Helpers, keeper_process
from tests.contain.programs import LIFE, escapers, hog, survivors
from tests.support.mock_agents import claude

BARE_BUILD = """
import resource, runpy, sys
sys.modules["_ctypes"] = None
vars(resource).pop("prlimit", None)
runpy.run_path({!r}, run_name="__main__")
"""


def test_a_python_without_ctypes_and_prlimit_leaves_nothing_either(job, monkeypatch):
    bare = job.write("../keeper/__main__.py", BARE_BUILD.format(keeper_process.ENTRY_POINT))
    monkeypatch.setattr(keeper_process, "ENTRY_POINT", str(bare))
    with Helpers() as helpers:
        finished = helpers.run(escapers("", keeps_environment=True), cwd=str(job.folder))
    assert (finished.code, finished.fault, survivors(job)) == (0, None, [])


@pytest.mark.agents
def test_the_real_claude_takes_a_suite_from_red_to_green(lab):
    (lab.project / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (lab.project / "test_calc.py").write_text("from calc import add\n\n\ndef test_add():\n    assert add(1, 2) == 3\n")
    lab.script([{"shell": "sed -i 's/a - b/b + a  # mended/' calc.py"}, {"text": "It is mended."}])
    run = lab.loopguard("--done", "pytest -q", command=claude())
    assert (run.returncode, run.summary["cycles"], run.summary["best"]) == (0, 1, 1)
    assert run.summary["usd"] == pytest.approx(lab.billed().usd)


@pytest.mark.agents
@pytest.mark.parametrize(
    ("cap", "command", "code"),
    [("--timeout=8s", ["sleep", str(LIFE)], 124), ("--memory=700M", hog(900), 137)],
    ids=["hang", "hog"],
)
def test_the_real_claude_is_stopped(lab, cap, command, code):
    lab.script([{"shell": shlex.join(command)}])
    assert lab.loopguard("--turns", "1", cap, command=claude()).returncode == code
    assert lab.requests()
