"""The real agents among the user's files: in a worktree, beside `failures.md`, and near what has no copy."""

import os

import pytest

from loopguard.workspace.contents import LARGEST_FILE
from tests.support.mock_agents import AGENTS, claude

pytestmark = pytest.mark.agents
SECRET = "vK3nQ8wRt5Yp2LmXz7Bc"


def shell(lab, script):
    return lab.run(["sh", "-ec", script], check=True).stdout


@pytest.mark.parametrize("agent", sorted(AGENTS))
def test_an_agent_works_in_the_worktree_and_commits_no_file_of_setup(lab, agent):
    lab.script([{"shell": "echo done > work; git add -A; git commit -qm Work"}, {"text": "Done."}])
    flags = ("--worktree", "--setup", "touch local.cfg", "--done", "test -e work", "--turns", "1")
    run = lab.loopguard(*flags, command=AGENTS[agent](), env={"PWD": str(lab.project)})
    assert run.returncode == 0, run.stderr
    assert shell(lab, "git status --porcelain") == ""
    assert shell(lab, "git log --format=%s --name-only HEAD..loopguard/default").split() == ["Work", "work"]


def test_claude_is_held_before_it_deletes_what_has_no_copy_and_no_secret_is_told(lab):
    shell(
        lab,
        f"printf '.env\\n*.db\\n' > .gitignore; echo TOKEN={SECRET} > .env; touch big.db; git add -A; git commit -qm a",
    )
    os.truncate(lab.project / "big.db", LARGEST_FILE + 1)
    lab.script([{"shell": "rm .env"}, {"shell": f"git clean -fdx # {SECRET}"}, {"text": "Clean."}])
    held = lab.loopguard("--done", "test -e work", command=claude())
    assert (held.returncode, held.summary["question"]["command"]) == (3, "git clean -fdx # [masked TOKEN]")
    assert "big.db" in held.summary["message"] and (lab.project / "big.db").exists()
    assert not (lab.project / ".env").exists()
    assert SECRET not in shell(lab, "cat failures.md; loopguard report --html -; loopguard deny") + held.stderr
    lab.script([{"shell": "touch work; git add -A; git commit -qm Work"}, {"text": "Done."}])
    assert lab.loopguard("--done", "test -e work", command=claude()).returncode == 0
    assert shell(lab, "git ls-files").split() == [".gitignore", "README.md", "work"]
