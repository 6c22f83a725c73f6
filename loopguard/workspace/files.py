"""Looking at paths, and file operations that a kill at any moment leaves either done or not done."""

import json
import os
import shutil
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loopguard.paths import is_within, sync_to_disk
from loopguard.project.files import GENERATED_FOLDERS, is_marked


def status(path: str | Path) -> os.stat_result | None:
    """The path's own status, not its target's; None if it is not there or out of reach."""
    try:
        return os.lstat(path)
    except OSError:
        return None


def is_missing(path: str) -> bool:
    """Whether nothing is at the path. What lies in a folder that cannot be entered may well be there."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def is_folder(path: str | Path) -> bool:
    """Whether the path is a real folder and no link to one."""
    found = status(path)
    return found is not None and stat.S_ISDIR(found.st_mode)


def lineage(path: str) -> Iterator[str]:
    """A path, then each folder above it except the root: `a/b/c`, `a/b`, `a`."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def listing(folder: str) -> list[os.DirEntry[str]]:
    """A folder's entries; none if it is gone or closed."""
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def walk(root: str, passed_over: Container[str] = ()) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder from `root` down with its entries, keeping out of links, caches and repositories' own data."""
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        entries = [entry for entry in listing(folder) if entry.name != ".git"]
        if folder != root and is_marked({entry.name for entry in entries}.__contains__):
            continue
        yield folder, entries
        below = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
        waiting += (each.path for each in below if each.name not in GENERATED_FOLDERS and each.path not in passed_over)


def home() -> str:
    """The user's home folder, with no link in its path."""
    return os.path.realpath(os.path.expanduser("~"))


def is_home(folder: str) -> bool:
    """Whether a folder is the user's home or holds it, and so is no project. In CI, a checkout may hold a home."""
    return folder == home() or (is_within(home(), folder) and not os.path.lexists(os.path.join(folder, ".git")))


@contextmanager
def writing_in(folder: str) -> Iterator[None]:
    """Make a read-only folder writable meanwhile. Its files can be edited, so they must be replaceable too."""
    found = status(folder)
    if found is None or found.st_mode & stat.S_IWUSR:
        yield
        return
    os.chmod(folder, found.st_mode | stat.S_IWUSR)
    try:
        yield
    finally:
        os.chmod(folder, found.st_mode)


def make_folder(path: str, mode: int = 0o777) -> None:
    """Make a folder and those above it, unless they are there."""
    if not os.path.isdir(path):
        parent = os.path.dirname(os.path.abspath(path))
        make_folder(parent)
        with writing_in(parent):
            os.mkdir(path, mode)


def remove(path: str | Path) -> None:
    """Remove whatever is at the path, following no link."""
    found = status(path)
    if found is None:
        return
    with writing_in(os.path.dirname(path)):
        if stat.S_ISDIR(found.st_mode):
            os.chmod(path, stat.S_IRWXU)
            for name in os.listdir(path):
                remove(os.path.join(path, name))
            os.rmdir(path)
        else:
            os.unlink(path)


@contextmanager
def replacing(path: str | Path) -> Iterator[str]:
    """Yield a name to create; it then takes the place of whatever is at `path`."""
    folder = os.path.dirname(path)
    make_folder(folder)
    draft = os.path.join(folder, ".loopguard-draft")  # one name, so a repeat clears what a kill left
    with writing_in(folder):
        remove(draft)
        try:
            yield draft
            if is_folder(path) or is_folder(draft):
                remove(path)
            os.replace(draft, path)
        finally:
            remove(draft)


def copy(source: str | Path, target: str | Path) -> None:
    """Copy a file, a link or a folder over `target`. Pipes, sockets and devices hold nothing, and are passed over."""
    mode = os.lstat(source).st_mode
    if stat.S_ISLNK(mode):
        with replacing(target) as draft:
            os.symlink(os.readlink(source), draft)
    elif stat.S_ISREG(mode):
        if not mode & stat.S_IRUSR:
            os.chmod(source, mode | stat.S_IRUSR)
        with replacing(target) as draft:
            shutil.copy(source, draft)
    elif stat.S_ISDIR(mode):
        os.chmod(source, mode | stat.S_IRWXU)
        remove(target)
        os.makedirs(target)
        for name in os.listdir(source):
            copy(os.path.join(source, name), os.path.join(target, name))


def write_whole(path: Path, pieces: list[bytes], *, synced: bool = False) -> None:
    """Write a file so that no reader ever sees a part of it."""
    draft = path.with_name(f"tmp_{os.urandom(6).hex()}")
    try:
        with open(draft, "wb", buffering=1 << 18) as file:
            file.writelines(pieces)
            if synced:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if synced:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_to_disk(descriptor)
    finally:
        os.close(descriptor)


def save_json(path: Path, value: object, *, synced: bool = False) -> None:
    """Replace a JSON file in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, [json.dumps(value).encode()], synced=synced)


def load_json(path: Path) -> Any:
    """What `save_json` wrote; None if the file is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
