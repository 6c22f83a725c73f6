"""How a job's branch stands against the user's own, and bringing it into that."""

from pathlib import Path
from typing import NamedTuple

from loopguard.project.git import Git


class BranchStanding(NamedTuple):
    """`git diff BASE TIP` is all that a merge would bring."""

    tip: str
    base: str
    head: str  # the user's commit
    into: str  # the user's branch; `HEAD` if they are on none
    ahead: int  # commits that only the job's branch has
    moved_on: int  # commits that only the user's has
    is_merged: bool  # the user's commit holds all of the work, perhaps by a squash or a rebase


def standing(git: Git, checkout: str | Path, branch: str) -> BranchStanding | None:
    """None if the branch is gone. Raises `GitError`."""
    git = git.at(checkout)
    tip = git.text("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}", fine=(0, 1))
    if not tip:
        return None
    head, tree, into = git.text("rev-parse", "HEAD", "HEAD^{tree}", "--abbrev-ref", "HEAD").split("\n")
    moved_on, ahead = map(int, git.text("rev-list", "--left-right", "--count", f"{head}...{tip}").split())
    base = git.text("merge-base", head, tip, fine=(0, 1)) or head
    is_merged = not ahead or tree == git.text(
        "merge-tree", "--write-tree", head, tip, fine=(0, 1, 128, 129)
    )  # git 2.38
    return BranchStanding(tip, base, head, into, ahead, moved_on, is_merged)
