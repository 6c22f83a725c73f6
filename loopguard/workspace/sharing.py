"""Which live jobs work in which folder. One that may put files back would undo another's work, so it works alone."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from loopguard.paths import is_within
from loopguard.workspace.files import is_home


class Occupant(NamedTuple):
    """A live job, or a restore."""

    folder: str
    name: str
    puts_back: bool

    def collides_with(self, other: "Occupant") -> bool:
        """Whether either could undo the other's work. A job in a home folder is not taken to work in every project."""
        outer, inner = sorted((self.folder, other.folder), key=len)
        overlap = outer == inner or (is_within(inner, outer) and not is_home(outer))
        return overlap and (self.puts_back or other.puts_back)


@contextmanager
def occupying(root: Path, occupant: Occupant) -> Iterator[Occupant | None]:
    """Enter a folder for as long as the context lasts, or yield the occupant that is in the way.

    Each occupant is a file that its process holds locked, so none outlives a crash.
    """
    register = root / "occupants"
    register.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = register / f"{os.urandom(8).hex()}.json"
    with open(register / "lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        rival = next((other for other in _live(register) if occupant.collides_with(other)), None)
        own = None if rival else path.open("w", encoding="ascii")
        if own:
            fcntl.flock(own, fcntl.LOCK_EX)
            json.dump(occupant._asdict(), own)
            own.flush()
    try:
        yield rival
    finally:
        if own:
            with suppress(OSError), own:
                path.unlink()


def _live(register: Path) -> Iterator[Occupant]:
    for path in register.glob("*.json"):
        with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                row = json.load(file)
                yield Occupant(*(row[field] for field in Occupant._fields))
            else:
                path.unlink()
