"""How a job's branch stands against the user's own, and bringing it into that."""

import os
from pathlib import Path
from typing import NamedTuple

from loopguard.project.git import Git, GitError
from loopguard.workspace import checkouts
from loopguard.workspace.files import lineage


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


def in_the_way(git: Git, top: Path, branch: BranchStanding) -> list[str]:
    """The user's uncommitted, untracked or ignored files at paths that the branch changes."""
    git = git.at(top)
    changed = git.fields("diff", "--name-only", "--no-renames", "-z", branch.base, branch.tip, "--")
    users = checkouts.status(git, "all", "--ignored=matching")
    present = (name for name in changed if name in users or os.path.lexists(top / name))
    return [name for name in present if not users.keys().isdisjoint(lineage(name))]


def merge_uncommitted(git: Git, top: Path, commit: str, *, squash: bool) -> list[str]:
    """Merge a commit into the index of a checkout. Return the paths in conflict."""
    how = ("--squash", "--ff") if squash else ("--no-commit", "--no-ff")
    try:
        checkouts.committing(git, top, "merge", "--quiet", "--no-verify-signatures", *how, commit)
    except GitError:
        if conflicts := git.at(top).fields("diff", "--name-only", "--diff-filter=U", "-z"):
            return conflicts
        raise
    return []


def advance(git: Git, top: Path, before: BranchStanding, commit: str) -> None:
    """Move the user's branch on to a commit. git refuses, and changes nothing, if a file of theirs is in the way."""
    git = git.at(top)
    if git.text("rev-parse", "HEAD", "--abbrev-ref", "HEAD").split("\n") != [before.head, before.into]:
        raise GitError("your checkout moved to another commit during the check")
    careful = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash", "--no-verify-signatures")
    checkouts.committing(git, top, "merge", "--quiet", *careful, commit)
