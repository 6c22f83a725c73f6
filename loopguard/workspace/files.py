"""File operations that a kill at any moment leaves either done or not done."""

import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def status(path: str | Path) -> os.stat_result | None:
    """The path's own status, not its target's; None if it is not there or out of reach."""
    try:
        return os.lstat(path)
    except OSError:
        return None


def is_folder(path: str | Path) -> bool:
    """Whether the path is a real folder and no link to one."""
    found = status(path)
    return found is not None and stat.S_ISDIR(found.st_mode)


def is_within(path: str, folder: str) -> bool:
    """Whether an absolute path is the folder or lies in it."""
    return path == folder or path.startswith(f"{folder.rstrip('/')}/")


def home() -> str:
    """The user's home folder, with no link in its path."""
    return os.path.realpath(os.path.expanduser("~"))


def is_home(folder: str) -> bool:
    """Whether a folder is the user's home or holds it, and so is no project. In CI, a checkout may hold a home."""
    return folder == home() or (is_within(home(), folder) and not os.path.lexists(os.path.join(folder, ".git")))


def remove(path: str | Path) -> None:
    """Remove whatever is at the path, following no link."""
    if is_folder(path):
        import shutil  # which a start that removes nothing need not wait for

        shutil.rmtree(path)
    elif status(path):
        os.unlink(path)


@contextmanager
def replacing(path: str | Path) -> Iterator[str]:
    """Yield a name to create; it then takes the place of whatever is at `path`."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, ".loopguard-draft")  # one name, so a repeat clears what a kill left
    remove(draft)
    try:
        yield draft
        if is_folder(path) or is_folder(draft):
            remove(path)
        os.replace(draft, path)
    finally:
        remove(draft)


def write_new(path: str, blocks: Iterable[bytes], mode: int) -> None:
    """Create a file that nobody else can read until it has its mode."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.writelines(blocks)
        os.fchmod(file.fileno(), stat.S_IMODE(mode))


def copy(source: str | Path, target: str | Path) -> None:
    """Copy a file, a link or a folder over `target`. Pipes, sockets and devices hold nothing, and are passed over."""
    import shutil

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


def save_json(path: Path, value: object) -> None:
    """Replace a JSON file in one step."""
    with replacing(path) as draft:
        Path(draft).write_text(json.dumps(value), encoding="ascii")


def load_json(path: Path) -> Any:
    """What `save_json` wrote; None if the file is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
