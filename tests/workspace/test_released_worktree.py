"""A worktree that commit dbb74d9 made, in a run that was killed in its second cycle.

The user had edited `notes`, deleted `old`, made `tool` executable, repointed `link` and written the prompt `TASK.md`.
`setup` made `local.cfg` and `local.db`, and the check wrote `report.xml`. Cycle 1 set `count` to 1, and cycle 2 had set
it to 2 and added `late`. Never change the files in `released-worktree/`.
"""

import shutil
from pathlib import Path

import pytest

from loopguard.store.places import JobFolder

SAMPLE = Path(__file__).parent / "released-worktree"
FLAGS = ("--worktree", "--prompt", "TASK.md", "--progress", "cat count", "--done", "echo checked > report.xml")
SETUP = ("--setup", "touch local.cfg; echo rows > local.db")
STEP = "echo $(($(cat count) + 1)) > count"


@pytest.fixture
def worktree(job, shell):
    folder = JobFolder.of(job.folder, "default", job.state)
    folder.create()
    shutil.copy(SAMPLE / "worktree.json", folder.path)
    shell(f"git init -qb main; git fast-import --quiet < '{SAMPLE}/repository.fast-export'; git reset -q --hard")
    shell(f"git apply '{SAMPLE}/checkout.patch'; git worktree add -q '{folder.worktree}' loopguard/default")
    shell(f"git -C '{folder.worktree}' apply '{SAMPLE}/worktree.patch'")
    return folder.worktree


def test_it_goes_on_with_the_agents_work_and_nothing_else_and_starts_anew_after_a_merge(job, worktree):
    run = job.run(*FLAGS, *SETUP, "--target", "3", command=STEP)
    assert (run.verdict, run.summary["cycles"]) == ((0, "done"), 1)
    assert "goes on from it" in run.stderr and "setting up" not in run.stderr and "warning" not in run.stderr
    assert job.git("diff", "--name-only", "HEAD...loopguard/default").split() == ["count", "late"]
    job.git("merge", "loopguard/default")
    assert [job.read(name) for name in ("count", "late", "notes")] == ["3\n", "unfinished\n", "edited\n"]
    job.write("TASK.md", "Count on\n")
    assert job.run(*FLAGS, *SETUP, "--target", "4", command=STEP).verdict == (0, "done")
    assert job.git("diff", "--name-only", "HEAD...loopguard/default").split() == ["count"]
    assert (worktree / "TASK.md").read_text() == "Count on\n"


def test_a_file_of_the_users_is_committed_and_named_once_the_agent_changes_it(job, worktree):
    run = job.run(*FLAGS, *SETUP, "--target", "3", command=f"{STEP}; echo more >> notes")
    assert "you had uncommitted edits: notes." in run.stderr
    assert job.git("diff", "--name-only", "HEAD...loopguard/default").split() == ["count", "late", "notes"]
