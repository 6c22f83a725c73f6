"""Lock files in the user's repository. One that a killed git leaves makes every later commit fail.

A lock is removed only if no live process can own it.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from loopguard.core.events import CycleEnded
from loopguard.paths import nearest_git
from loopguard.shell.model import git_options
from loopguard.workspace.files import load_json, save_json

_BEFORE_CYCLE = "git-locks.json"  # in the run's folder, so that the next run can settle a cycle that a crash cut off
_WITH_LOCKS = ("refs", "logs", "modules", "reftable")  # the folders of a git directory that are searched
# These stay open in pagers and editors. One that refreshes the index holds the lock open while it does.
_ONLY_READ = {"log", "show", "diff", "grep", "shortlog", "blame", "cat-file", "check-ignore", "fsmonitor--daemon"}


def note_before_cycle(folder: str, run_folder: Path) -> None:
    """Note the locks that are there already. They are not the cycle's, so they stay."""
    if locks := _find(folder, deep=True):
        save_json(run_folder / _BEFORE_CYCLE, locks)
    else:
        (run_folder / _BEFORE_CYCLE).unlink(missing_ok=True)


def settle(ended: CycleEnded, folder: str, run_folder: Path) -> CycleEnded:
    """Clear the locks of a cycle in which loopguard killed something, and add what was found to the cycle's end."""
    if ended.cut or ended.exit_code is None or ended.debris:  # debris: processes that it left, and that were ended
        removed, kept = clear(folder, but_for=load_json(run_folder / _BEFORE_CYCLE) or ())
    else:
        removed, kept = (), _shown(_find(folder, deep=False), folder)
    words = [f"removed {lock}, which a killed git had left" for lock in removed]
    words += [f"{lock} is still there, so git may be unable to commit" for lock in kept]
    return ended._replace(debris=(*ended.debris, *words), locks=kept)


def clear(folder: str, but_for: Collection[str] = ()) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Remove the locks of the folder's repository that no live process can own. Return those, and the others."""
    found, places = _find(folder, deep=True), _places(folder)
    removed = [lock for lock in found if lock not in but_for and remove_if_abandoned(lock, places)]
    return _shown(removed, folder), _shown(filter(os.path.lexists, found), folder)


def remove_if_abandoned(lock: str, places: list[str]) -> bool:
    """Say whether it was removed. `places` are the checkouts and git directories from which it may have been taken."""
    with suppress(OSError):
        status = os.lstat(lock)
        # The second look at the file is for an owner that finished meanwhile, and another that took the lock.
        if not _may_be_owned(lock, status.st_uid, places) and os.lstat(lock) == status:
            os.unlink(lock)
            return True
    return False


def _shown(locks: Iterable[str], folder: str) -> tuple[str, ...]:
    return tuple(lock.removeprefix(f"{os.path.realpath(folder)}/") for lock in locks)


def _find(folder: str, *, deep: bool) -> list[str]:
    locks: list[str] = []
    for directory in _git_directories(folder):
        for parent, folders, files in os.walk(directory):
            locks += (os.path.join(parent, name) for name in sorted(files) if name.endswith(".lock"))
            if parent == directory or "objects" in folders:  # the latter is a submodule's git directory
                folders[:] = [name for name in folders if deep and name in _WITH_LOCKS]
    return locks


def _git_directories(folder: str) -> list[str]:
    """The checkout's git directory and, for a worktree, the one that it shares."""
    dot_git = nearest_git(Path(os.path.realpath(folder)))
    if dot_git is None:
        return []
    own = _named_in(dot_git) or dot_git
    return [os.path.realpath(each) for each in (own, _named_in(own / "commondir")) if each]


def _named_in(file: Path) -> Path | None:
    try:
        return file.parent / os.fsdecode(file.read_bytes()).removeprefix("gitdir:").strip()
    except OSError:
        return None


def _may_be_owned(lock: str, owner: int, places: list[str]) -> bool:
    """Git closes its lock while an editor or a hook runs, so any git that is at work in one of the places counts."""
    import psutil

    for process in psutil.process_iter():
        could_have_made_it = False
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            is_git = process.name() == "git" or process.name().startswith("git-")
            could_have_made_it = is_git and process.uids().effective == owner
            if is_git and _ONLY_READ.isdisjoint(git_options(process.cmdline()[1:]).operands[:1]):
                named = [process.cwd(), *process.cmdline(), process.environ().get("GIT_DIR", "")]
                if any(f"{place}/" in f"{text}/" for place in places for text in named):
                    return True
            if any(file.path == lock for file in process.open_files()):  # an editor's own git library
                return True
        except psutil.AccessDenied:
            if could_have_made_it:
                return True
        except psutil.Error:
            continue
    return False


def _places(folder: str) -> list[str]:
    """The git directories, and every checkout that uses them."""
    if not (directories := _git_directories(folder)):
        return []
    # A submodule's checkout lies in that of the repository whose `.git` holds its directory.
    main = f"{directories[-1]}/".partition("/.git/")[0].rstrip("/")
    return [*directories, main, *worktrees_of(directories[-1])]


def worktrees_of(repository: str) -> dict[str, Path]:
    """The tops of a repository's linked worktrees, each with its own git directory."""
    pointers = Path(repository).glob("worktrees/*/gitdir")
    return {os.path.realpath(link.parent): pointer.parent for pointer in pointers if (link := _named_in(pointer))}
