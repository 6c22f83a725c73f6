"""What a checkout holds beyond its last commit, its edits and its submodules, and copying that into another."""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable
from pathlib import Path

from loopguard.project.git import Git
from loopguard.workspace import files
from loopguard.workspace.objects import LEFT_OUT, Entry
from loopguard.workspace.scanner import NamedFiles

# Part of a snapshot, by path from a checkout's top. None: the path is deleted, which to git is an edit like any other.
Entries = dict[str, Entry | None]
_MODE_IN_GIT = 0o170000 | stat.S_IXUSR


def entries(git: Git, named: NamedFiles, top: Path, names: Iterable[str], untracked: str = "all") -> Entries:
    """These paths as they are now. A submodule stands as its commit, followed by what is uncommitted in it."""
    paths = {name: f"{os.path.realpath(top)}/{name}" for name in names}
    snapshot, found = named.take(paths.values()), Entries()
    for name, path in paths.items():
        entry = snapshot.get(path)
        if entry and entry.is_folder and is_repository(Path(path)):
            inner = git.at(path)
            found[name] = Entry(LEFT_OUT, inner.text("rev-parse", "--quiet", "--verify", "HEAD", fine=(0, 1)))
            below = entries(git, named, Path(path), status(inner, untracked), untracked)
            found |= {f"{name}/{each}": entry for each, entry in below.items()}
        else:
            found[name] = Entry(entry.mode & _MODE_IN_GIT, entry.id) if entry and not entry.is_folder else None
    return found


def commit_of(git: Git, revision: str) -> str:
    """Empty if there is none."""
    return git.text("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}", fine=(0, 1))


def has_unpushed_commits(git: Git) -> bool:
    """Whether a repository has a commit or a stash that it did not get from a remote."""
    return bool(git.text("rev-list", "--max-count=1", "HEAD", "--branches", "--glob=refs/stash*", "--not", "--remotes"))


def status(git: Git, untracked: str, *options: str) -> dict[str, str]:
    """Each path that differs from the last commit, with git's two letters for it."""
    lines = git.fields("status", "--porcelain", "-z", "--no-renames", f"--untracked-files={untracked}", *options)
    return {line[3:].rstrip("/"): line[:2] for line in lines}


def is_repository(path: Path) -> bool:
    """Whether a folder is the top of a submodule or of another repository."""
    return not path.is_symlink() and os.path.lexists(path / ".git")


def submodules(git: Git, top: Path) -> dict[str, bool]:
    """The submodules of a checkout, each with whether it has files."""
    if not (top / ".gitmodules").exists():
        return {}
    rows = git.at(top).fields("ls-files", "-z", "--stage")
    names = [row.partition("\t")[2] for row in rows if row.startswith("160000")]
    return {name: any((top / name).iterdir()) for name in names if (top / name).is_dir()}


def clone_submodules(git: Git, source_top: Path, top: Path) -> list[str]:
    """Fill empty submodules from those of another checkout, with their edits. That needs no network, and only reads."""
    names = [
        name for name, is_filled in submodules(git, top).items() if not is_filled and is_repository(source_top / name)
    ]
    for name in names:
        source, target = source_top / name, top / name
        source_git, git = git.at(source), git.at(target)
        commit = source_git.text("rev-parse", "HEAD")
        git.text("clone", "--quiet", "--shared", "--no-checkout", "--origin=origin", str(source), ".")
        git.text("update-ref", "refs/remotes/checkout/HEAD", commit)
        git.text("checkout", "--quiet", "--detach", "--no-recurse-submodules", commit)
        if url := source_git.text("config", "remote.origin.url", fine=(0, 1)):
            git.text("config", "remote.origin.url", url)
        copy_edits(list(status(source_git, "no")), source, target)
        clone_submodules(git, source, target)
    return names


def copy_edits(names: Collection[str], source_top: Path, top: Path) -> None:
    """Make these files as they are in another checkout, or delete those that are not there."""
    for name in names:
        remove_file(top / name)
    for name in names:
        source = source_top / name
        if source.is_symlink() or source.is_file():
            with files.replacing(top / name) as draft:
                shutil.copy2(source, draft, follow_symlinks=False)


def commit(git: Git, top: Path, message: str) -> None:
    """Commit what is staged. No hook runs, and nothing asks for a passphrase."""
    committing(git, top, "commit", "--quiet", "--no-verify", "--no-gpg-sign", "--file=-", stdin=message)


def committing(git: Git, top: Path, *words: str, stdin: str = "") -> None:
    """Run a command that needs an author: the user if git knows them, and else loopguard."""
    identity = {name: value for name, value in os.environ.items() if re.match("GIT_(AUTHOR|COMMITTER)_", name)}
    git = git.at(top, identity)
    settings = ["-c", "gc.auto=0", "-c", "maintenance.auto=false"]
    if not git.text("var", "GIT_COMMITTER_IDENT", fine=(0, 128)):
        settings += ["-c", "user.name=loopguard", "-c", "user.email=loopguard@localhost"]
    git.text(*settings, *words, stdin=stdin)


def beside(worktree: Path) -> Path:
    """Where a job's fresh copy is made."""
    return worktree.with_name(f"{worktree.name}.fresh")


def remove_worktree(git: Git, path: Path) -> None:
    """Delete a worktree with all that it holds, and have git forget it."""
    files.remove(path)  # git would stop at a read-only folder
    git.text("worktree", "remove", "--force", "--force", str(path), fine=(0, 128))


def remove_file(path: Path) -> None:
    """Delete a file or a link, if there is one."""
    if path.is_symlink() or path.is_file():
        path.unlink()
