"""Lock files in the user's repository. One that a killed git leaves makes every later commit fail."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from loopguard.core.events import CycleEnded
from loopguard.paths import nearest_git

_WITH_LOCKS = ("refs", "logs", "modules", "reftable")  # the folders of a git directory that are searched
# These stay open in pagers and editors. One that refreshes the index holds the lock open while it does.
_ONLY_READ = {"log", "show", "diff", "grep", "shortlog", "blame", "cat-file", "check-ignore", "fsmonitor--daemon"}
_START_TIME_ERROR = 2.0  # seconds; a process's start is known only from the time of the boot


class Locks(NamedTuple):
    """The locks that were found, by their paths from the job's folder."""

    removed: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()


def settle(ended: CycleEnded, folder: str, span: tuple[float, float]) -> CycleEnded:
    """Clear the locks of a cycle that ran in this span of wall time, and add what was found to its end."""
    was_killed = ended.cut or ended.exit_code is None or ended.debris  # the last are leftovers that were ended
    removed, kept = clear(folder, span if was_killed else None)
    words = [f"removed {lock}, which a killed git had left" for lock in removed]
    words += [f"{lock} is still there, so git may be unable to commit" for lock in kept]
    return ended._replace(debris=(*ended.debris, *words), locks=kept)


def clear(folder: str, killed_between: tuple[float, float] | None) -> Locks:
    """Remove each lock that no live process can own, and that was made in a cycle in which loopguard killed something.

    `killed_between` is that cycle's span in wall time, or None after a cycle that ended by itself.
    """
    removed: list[str] = []
    kept: list[str] = []
    directories = _git_directories(folder)
    for lock in dict.fromkeys(path for each in directories for path in _locks_in(each, deep=bool(killed_between))):
        shown = lock.removeprefix(f"{os.path.realpath(folder)}/")
        try:
            status = os.lstat(lock)
            is_ours = killed_between is not None and killed_between[0] <= status.st_mtime <= killed_between[1]
            # The second look at the file is for an owner that finished meanwhile, and another that took the lock.
            if is_ours and not _may_be_owned(lock, status, directories) and os.lstat(lock) == status:
                os.unlink(lock)
                removed.append(shown)
            else:
                kept.append(shown)
        except FileNotFoundError:
            continue
        except OSError:
            kept.append(shown)
    return Locks(tuple(removed), tuple(kept))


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


def _locks_in(directory: str, deep: bool) -> Iterator[str]:
    for parent, folders, files in os.walk(directory):
        yield from (os.path.join(parent, name) for name in sorted(files) if name.endswith(".lock"))
        if not deep:
            return
        if parent == directory or "objects" in folders:  # the latter is a submodule's git directory
            folders[:] = [name for name in folders if name in _WITH_LOCKS]


def _may_be_owned(lock: str, status: os.stat_result, directories: list[str]) -> bool:
    """Git closes its lock while an editor or a hook runs, so any git that was at work in the repository counts."""
    import psutil

    places = _checkouts(directories)
    for process in psutil.process_iter():
        could_have_made_it = False
        try:
            if process.status() == psutil.STATUS_ZOMBIE or process.create_time() > status.st_mtime + _START_TIME_ERROR:
                continue
            is_git = process.name() == "git" or process.name().startswith("git-")
            could_have_made_it = is_git and process.uids().effective == status.st_uid
            if is_git and _subcommand(process.cmdline()) not in _ONLY_READ:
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


def _subcommand(argv: list[str]) -> str:
    """`log` in `git -C app -c color.ui=never log`."""
    words = (word for before, word in pairwise(argv) if before not in ("-C", "-c") and not word.startswith("-"))
    return next(words, "")


def _checkouts(directories: list[str]) -> list[str]:
    """The git directories, and every checkout that uses them."""
    common = Path(directories[-1])
    # A submodule's checkout lies in that of the repository whose `.git` holds its directory.
    places = [*directories, f"{common}/".partition("/.git/")[0].rstrip("/")]
    with suppress(OSError):
        links = (_named_in(worktree / "gitdir") for worktree in (common / "worktrees").iterdir())
        places += [os.path.realpath(link.parent) for link in links if link]
    return places
