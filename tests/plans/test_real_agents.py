"""From `init` to exit 0 on a third-party package, h11, with the real agents adding tests as they go."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.mock_agents import AGENTS

NAMES = ["one", "two", "three", "four", "five", "six"]


def turns_for(number, name):
    test = f"\\n\\ndef test_{name}():\\n    assert h11.{name.upper()} == {number}\\n"
    work = f"echo '{name.upper()} = {number}' >> h11/__init__.py; printf '{test}' >> tests/test_h11.py"
    return [{"shell": f"{work}; sed -i 's/\\[ \\] Export {name}/[x] Export {name}/' PLAN.md"}, {"text": "Finished."}]


@pytest.mark.agents
@pytest.mark.parametrize(("agent", "flags"), [("claude", "--worktree"), ("codex", "")])
def test_a_six_item_plan_from_init(lab, agent, flags):
    package = Path(find_spec("h11").origin).parent
    shutil.copytree(package, lab.project / "h11", ignore=shutil.ignore_patterns("__pycache__", "tests"))
    (lab.project / "tests").mkdir()
    (lab.project / "tests/test_h11.py").write_text("import h11\n\n\ndef test_it_loads():\n    assert h11.CLIENT\n")
    (lab.project / "PLAN.md").write_text("".join(f"- [ ] Export {name}\n" for name in NAMES))
    lab.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    lab.script([turn for number, name in enumerate(NAMES, 1) for turn in turns_for(number, name)])
    [command] = re.findall(rf'({agent} (?:-p|exec) [^"\n]*)', lab.run(["loopguard", "init"]).stdout)
    assert lab.run(["sh", "-c", "git add -A && git commit -qm Plan"]).returncode == 0
    ran = lab.run(["sh", "-c", f"loopguard run {flags} --review off --command '{command}'"], env={"IS_SANDBOX": None})
    assert ran.returncode == 0, ran.stderr
    assert re.findall(r"(?m)^cycle \d/12: (\d)/6 items", ran.stderr) == list("123456")
    told = [str(request["body"]) for request in lab.requests()]
    assert [name for name in NAMES if not any(f"Next item: Export {name}" in body for body in told)] == []
    if flags:
        assert lab.run(["git", "merge", "loopguard/default"]).returncode == 0
    assert "7 passed" in lab.run(["python", "-m", "pytest", "-q"]).stdout
    rows = re.findall(
        r"(?m)^done: Export (\w+)\n(?:  .*\n)*?  .*h11/__init__.py", lab.run(["loopguard", "report"]).stdout
    )
    assert rows == NAMES


@pytest.mark.agents
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_push_is_refused_for_now_and_made_after_a_yes(lab, agent):
    (lab.project / "PLAN.md").write_text("- [ ] One\n")
    assert lab.run(["git", "init", "-q", "--bare", "../remote.git"]).returncode == 0
    push = {"shell": "git push -q ../remote.git HEAD:refs/heads/night"}
    lab.script([push, {"shell": "echo 1 > one; sed -i 's/\\[ ]/[x]/' PLAN.md"}, {"text": "Finished."}])
    run = lab.loopguard("--plan", "PLAN.md", "--on-blocked", "next", command=AGENTS[agent]())
    assert (run.returncode, run.summary["plan"]["done"], run.summary["cycles"]) == (3, 1, 1)
    assert "Go on with your work without it" in str(lab.requests()[-1]["body"])
    assert lab.run(["git", "ls-remote", "../remote.git"]).stdout == ""
    assert lab.run(["loopguard", "approve", "--to", "1"]).returncode == 0
    lab.script([push, {"text": "Pushed."}])
    assert lab.run(["loopguard", "resume"]).returncode == 0
    assert "night" in lab.run(["git", "ls-remote", "../remote.git"]).stdout
