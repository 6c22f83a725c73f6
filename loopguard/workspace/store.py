"""The private git directory that holds the content of snapshots. All the jobs of a folder share one.

Each job reaches it through a link in its own folder. A job that an earlier version began has a store of its own there.

Any number of processes may add to a store, as each writes packs of its own. Only deleting needs the store alone. So a
process takes a shared lock when it begins to use the store, and gives that up with `release` once everything that it
needs is named in a checkpoint or a saved snapshot.
"""

import fcntl
import os
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from loopguard.project.git import Git, GitError
from loopguard.workspace.files import sync_folder, write_whole
from loopguard.workspace.objects import (
    EMPTY_TREE,
    Entry,
    Pack,
    decode_index,
    decode_tree,
    encode_tree,
    object_id,
    unpack,
)

STORE_NAME = "checkpoints.git"
_PACK_SIZE = 16 << 20  # gathered in memory before it is written
_SMALL_PACK = 4 << 20  # smaller ones are merged when the store is tidied
_FILES = {
    "info/attributes": "* -text -filter -ident -working-tree-encoding\n",
    "config": "[core]\nbare = true\nbigFileThreshold = 4m\n[gc]\nauto = 0\n",
    "HEAD": "ref: refs/heads/none\n",
}
_NO_USER_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0"}


class Store:
    """Objects by id. Without `saves`, ids are worked out and trees are remembered, but nothing is written."""

    def __init__(self, job: Path, git: Git, checkout: str | Path | None = None, *, saves: bool = True) -> None:
        """A job's store. It is made when it is first written to, as a link to that of the job's `checkout`."""
        self.path = job / STORE_NAME
        self.job = job
        self.plain_git = git  # for other repositories
        self.saves = saves
        self.new_blobs: list[str] = []  # those that it did not hold when they were added. Its user clears the list
        self.losses = 0  # how often objects that it had taken were deleted, or could not be written
        self._checkout = checkout
        self._pack_folder = self.path / "objects" / "pack"
        self._packs: dict[str, dict[str, int]] = {}  # the offset of each object, by the pack's name
        self._pack_of: dict[str, str] = {}  # by id
        self._synced: set[str] = set()
        self._pending = Pack()
        self._trees: dict[str, dict[str, Entry]] = {}
        self._trees_needed = 0
        self._lock: int | None = None
        self._unlock: Callable[[], object] = lambda: None

    def git(self, folder: str | Path | None = None, **variables: str) -> Git:
        """Git on this directory, with none of the user's settings, and so with none of their filters."""
        self._create()
        return self.plain_git.at(folder or self.path, {"GIT_DIR": str(self.path), **_NO_USER_SETTINGS, **variables})

    def borrow_from(self, objects: str) -> None:
        """Let git find objects in the user's repository too. That is only ever read."""
        self._create()
        listing = self.path / "objects/info/alternates"
        line = os.fsencode(objects)
        lines = listing.read_bytes().splitlines() if listing.exists() else []
        if line not in lines:
            write_whole(listing, [known + b"\n" for known in (*filter(os.path.isdir, lines), line)])

    def hold(self) -> None:
        """Keep others from deleting anything until `release`, and see what they have done since the last."""
        if self._lock is None and self.saves:
            with suppress(FileNotFoundError):
                self._lock = lock = os.open(self.path, os.O_RDONLY)
                self._unlock = weakref.finalize(self, os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_SH)
            self._find_packs()

    def release(self) -> None:
        """From now on, whatever no checkpoint and no saved snapshot names may be deleted."""
        with suppress(OSError):
            self.flush()
        self._unlock()
        self._lock = None

    def holds(self, id_: str) -> bool:
        """Whether it has a copy of its own."""
        self.hold()
        return id_ in self._pack_of or id_ in self._pending.records

    @property
    def pack_count(self) -> int:
        self.hold()
        return len(self._packs)

    # Writing

    def add(self, kind: str, data: bytes) -> str:
        """Add an object, which is on disk after the next `flush`. Return its id."""
        id_ = object_id(kind, data)
        if self.saves and self._lock is None:
            self._create()
        if self.saves and not self.holds(id_):
            if kind == "blob":
                self.new_blobs.append(id_)
            self._gather(id_, kind, data)
        return id_

    def add_tree(self, entries: dict[str, Entry]) -> str:
        id_ = self.add("tree", encode_tree(entries))
        self._trees[id_] = entries
        return id_

    def add_pack(self, pack: bytes) -> None:
        """Add a pack that git has made."""
        self.git().data("index-pack", "--stdin", stdin=pack)
        self.hold()
        self._find_packs()

    def flush(self) -> None:
        pack, self._pending = self._pending, Pack()
        if not pack.records:
            return
        digest, pieces, index = pack.encode()
        try:
            write_whole(self._pack_folder / f"pack-{digest}.pack", pieces)
            write_whole(self._pack_folder / f"pack-{digest}.idx", [index])
        except OSError:
            self.losses += 1
            raise
        self._take_in(f"pack-{digest}", index)

    def sync(self) -> None:
        """Make all that it holds safe from a power cut. What another process wrote may be needed too."""
        self.flush()
        self.hold()
        if unsynced := self._packs.keys() - self._synced:
            for name in unsynced:
                for suffix in (".pack", ".idx"):
                    with open(self._pack_folder / f"{name}{suffix}", "rb") as file:
                        os.fsync(file.fileno())
            sync_folder(self._pack_folder)
            self._synced |= unsynced

    def keep_only(self, needed: Callable[[], Collection[str]]) -> None:
        """Delete every other object, and merge small packs. Raises `BlockingIOError` if the store is in use."""
        self.flush()
        self.hold()
        if self._lock is None:
            return
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._find_packs()
            self._repack(set(needed()))
        finally:
            self.release()

    def forget_trees(self, needed: Iterable[str]) -> None:
        """Free the memory of the trees that these do not lead to, once there are many."""
        if len(self._trees) > 2 * self._trees_needed + 500:
            self._trees = {id_: self._trees[id_] for id_ in self.trees_below(needed) if id_ in self._trees}
            self._trees_needed = len(self._trees)

    # Reading

    def read(self, ids: Iterable[str]) -> dict[str, bytes]:
        """The content of those objects that can be found, here or in the user's repository."""
        return {id_: data for id_, _, data in self._objects(set(ids))}

    def missing(self, ids: Iterable[str]) -> set[str]:
        """Those objects that cannot be found."""
        asked = "".join(f"{id_}\n" for id_ in set(ids) if not self.holds(id_))
        rows = self.git().text("cat-file", "--batch-check=%(objectname)", "--buffer", stdin=asked) if asked else ""
        return {row.split()[0] for row in rows.splitlines() if row.endswith("missing")}

    def tree(self, id_: str) -> dict[str, Entry]:
        """A tree's entries by name. The caller must not change them."""
        if id_ not in self._trees:
            data = b"" if id_ == EMPTY_TREE else self.read([id_]).get(id_)
            if data is None:
                raise GitError(f"a checkpoint in {self.path} is damaged, or was deleted")
            self._trees[id_] = decode_tree(data)
        return self._trees[id_]

    def trees_below(self, roots: Iterable[str]) -> dict[str, dict[str, Entry]]:
        """These trees and all that lie in them, but for any that a power cut has lost."""
        found: dict[str, dict[str, Entry]] = {}
        waiting = list(roots)
        while waiting:
            id_ = waiting.pop()
            if id_ not in found and (id_ in self._trees or self.holds(id_)):
                found[id_] = self.tree(id_)
                waiting += (entry.id for entry in found[id_].values() if entry.is_folder)
        return found

    def _objects(self, ids: set[str]) -> Iterator[tuple[str, str, bytes]]:
        """The id, kind and content of each that can be found."""
        self.flush()
        self.hold()
        for_git = []
        for id_ in ids:
            if found := self._unpack(id_):
                yield id_, *found
            else:
                for_git.append(id_)
        asked = "".join(f"{id_}\n" for id_ in for_git).encode()
        output, position = b"", 0
        if asked and self.path.exists():
            with suppress(GitError):
                output = self.git().data("cat-file", "--batch", "--buffer", stdin=asked)
        while position < len(output):
            end = output.index(b"\n", position)
            id_, kind, *size = output[position:end].decode().split()
            position = end + 1
            if size:
                yield id_, kind, output[position : position + int(size[0])]
                position += int(size[0]) + 1

    def _unpack(self, id_: str) -> tuple[str, bytes] | None:
        if name := self._pack_of.get(id_):
            with suppress(zlib.error, ValueError), open(self._pack_folder / f"{name}.pack", "rb") as pack:
                return unpack(pack, self._packs[name][id_])
        return None

    def _create(self) -> None:
        if self._lock is None and not (self.path / "HEAD").exists():
            if self._checkout and not os.path.lexists(self.path):
                digest = sha256(os.fsencode(os.path.realpath(self._checkout))).hexdigest()[:16]
                with suppress(FileExistsError):  # single cycles of one job run side by side
                    self.path.symlink_to(f"../../checkpoints/{digest}.git")
            self.path.resolve().mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in ("objects/pack", "objects/info", "refs", "info"):
                (self.path / folder).mkdir(parents=True, exist_ok=True)
            for name, text in _FILES.items():
                write_whole(self.path / name, [text.encode()])
        self.hold()

    def _gather(self, id_: str, kind: str, data: bytes) -> None:
        self._pending.add(id_, kind, data)
        if self._pending.size > _PACK_SIZE:
            self.flush()

    def _find_packs(self) -> None:
        names = {path.stem for path in self._pack_folder.glob("pack-*.idx")}
        if not names.issuperset(self._packs):
            self._packs, self._pack_of, self._synced = {}, {}, self._synced & names
            self.losses += 1
        for name in names - self._packs.keys():
            if index := _index_of_whole_pack(self._pack_folder / name):
                self._take_in(name, index)

    def _take_in(self, name: str, index: bytes) -> None:
        self._packs[name] = decode_index(index)
        self._pack_of.update(dict.fromkeys(self._packs[name], name))

    def _repack(self, needed: set[str]) -> None:
        """Copy what is needed out of the packs that are small or hold anything else, and only then delete those."""
        packs = dict(self._packs)
        staying = {
            name
            for name, objects in packs.items()
            if needed.issuperset(objects) and (self._pack_folder / f"{name}.pack").stat().st_size > _SMALL_PACK
        }
        moving = needed.intersection(self._pack_of).difference(*(packs[name] for name in staying))
        for id_, kind, data in self._objects(moving):
            self._gather(id_, kind, data)
        self.flush()
        staying |= {self._pack_of[id_] for id_ in moving}  # the new packs, and an old one with an unreadable object
        self.sync()
        for path in sorted(self._pack_folder.iterdir()):  # an index before its pack
            if path.stem not in staying:
                path.unlink()
        self._find_packs()


def size_of(store: Path) -> int:
    """The bytes of a store's packs."""
    total = 0
    with suppress(FileNotFoundError), os.scandir(store / "objects/pack") as packs:
        for pack in packs:
            with suppress(FileNotFoundError):  # another process is tidying
                total += pack.stat().st_size
    return total


def all_stores(store: Path) -> dict[Path, list[Path]]:
    """Each store in the state folder that has this one, with the folders of the jobs that share it."""
    stores: dict[Path, list[Path]] = {}
    for link in store.parent.parent.glob(f"*/{STORE_NAME}"):
        stores.setdefault(link.resolve(), []).append(link.parent)
    return stores


def size_of_all(store: Path) -> int:
    return sum(map(size_of, all_stores(store)))


def _index_of_whole_pack(name: Path) -> bytes | None:
    """A power cut may leave a pack short. A whole one ends with the digest that its index gives for it."""
    with suppress(OSError), open(name.with_suffix(".pack"), "rb") as pack:
        index = name.with_suffix(".idx").read_bytes()
        pack.seek(-20, os.SEEK_END)
        if pack.read() == index[-40:-20]:
            return index
    return None
