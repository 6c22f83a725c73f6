"""What a checkout holds beyond its last commit, its edits and its submodules, and copying that into another."""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Collection
from pathlib import Path

from loopguard.project.git import Git
from loopguard.workspace import files
from loopguard.workspace.contents import id_of_file

_LARGEST_READ = 50 << 20  # a larger file is compared by its size and time


def digest(git: Git, path: Path, *, with_untracked: bool) -> str:
    """Equal for equal files, and for submodules with the same commit and the same edits."""
    if not is_repository(path):
        return _file_digest(path)
    git = git.at(path)
    names = sorted(status(git, "normal" if with_untracked else "no"))
    edits = {name: digest(git, path / name, with_untracked=with_untracked) for name in names}
    commit = git.text("rev-parse", "--quiet", "--verify", "HEAD", fine=(0, 1))
    return hashlib.sha256(json.dumps([commit, edits]).encode()).hexdigest()


def has_unpushed_commits(git: Git) -> bool:
    """Whether a repository has a commit or a stash that it did not get from a remote."""
    return bool(git.text("rev-list", "--max-count=1", "HEAD", "--branches", "--glob=refs/stash*", "--not", "--remotes"))


def status(git: Git, untracked: str, *options: str) -> dict[str, str]:
    """Each path that differs from the last commit, with git's two letters for it."""
    lines = git.fields("status", "--porcelain", "-z", "--no-renames", f"--untracked-files={untracked}", *options)
    return {line[3:]: line[:2] for line in lines}


def is_repository(path: Path) -> bool:
    """Whether a folder is the top of a submodule or of another repository."""
    return not path.is_symlink() and os.path.lexists(path / ".git")


def empty_submodules(git: Git, top: Path) -> list[str]:
    """The submodules of a checkout that have no files."""
    if not (top / ".gitmodules").exists():
        return []
    rows = git.at(top).fields("ls-files", "-z", "--stage")
    names = [row.partition("\t")[2] for row in rows if row.startswith("160000")]
    return [name for name in names if (top / name).is_dir() and not any((top / name).iterdir())]


def clone_submodules(git: Git, source_top: Path, top: Path) -> list[str]:
    """Fill empty submodules from those of another checkout, with their edits. That needs no network, and only reads."""
    names = [name for name in empty_submodules(git, top) if is_repository(source_top / name)]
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


def _file_digest(path: Path) -> str:
    found = files.status(path)
    if found is None:
        return "missing"
    content = id_of_file(str(path), _LARGEST_READ) or f"{found.st_size} {found.st_mtime_ns}"
    return f"{stat.S_IFMT(found.st_mode)} {found.st_mode & stat.S_IXUSR} {content}"


def remove_file(path: Path) -> None:
    """Delete a file or a link, if there is one."""
    if path.is_symlink() or path.is_file():
        path.unlink()
