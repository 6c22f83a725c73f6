"""The real Claude, with its permissions skipped, destroys what the user has in the test's own project."""

import re

import pytest

from tests.support.mock_agents import claude
from tests.support.trees import snapshot

pytestmark = pytest.mark.agents
SECRET = "hunter2-4f9a1c"


@pytest.fixture
def shell(lab):
    def run(command):
        return lab.run(["sh", "-ec", command], check=True).stdout

    run("printf '.env\\n*.sqlite\\n' > .gitignore; echo 1 > count; git add -A; git commit -qm Project")
    run(f"(umask 077; echo PASSWORD={SECRET} > .env); echo rows > dev.sqlite; echo mine > draft")
    return run


def on_the_card(run, what):
    return re.search(rf"(?m)^  {what}: (.*)$", run.stderr)[1]


def test_after_git_clean_the_card_brings_the_users_files_back(lab, shell):
    before = snapshot(lab.project)
    lab.script([{"shell": "git clean -fdx; echo 2 > count"}, {"text": "Tidied up."}])
    run = lab.loopguard("--done", "grep -q 2 count", command=claude())
    assert (run.returncode, "does not track: .env, dev.sqlite, draft" in run.stderr) == (0, True)
    shell(on_the_card(run, "bring your files back"))
    assert snapshot(lab.project) == before | {"count": (before["count"][0], b"2\n")}


def test_after_a_rewritten_gitignore_the_card_deletes_nothing_and_git_has_no_secret(lab, shell):
    before = snapshot(lab.project)
    lab.script([{"shell": "echo '*.tmp' > .gitignore; echo 0 > count"}, {"text": "Simplified."}])
    run = lab.loopguard("--progress", "cat count", "--stagnation", "1", command=claude())
    shell(f"echo morning > draft; {on_the_card(run, 'get the baseline back')}")
    assert snapshot(lab.project) == before | {"draft": (before["draft"][0], b"morning\n")}
    assert SECRET not in shell("git cat-file --batch-all-objects --batch | tr -cd '[:print:]'")
