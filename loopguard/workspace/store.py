"""The private git directory that holds a job's checkpoints. Whoever writes to it holds the job's lock."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from loopguard.core.programs import RunProgram
from loopguard.project.git import Git, GitError
from loopguard.workspace.objects import Change, Entry, Pack, decode_tree, encode_tree, ids_in_index, object_id

_PACK_SIZE = 16 << 20  # gathered in memory before it is written
_TREES_REMEMBERED = 2000
_FILES = {
    "info/attributes": "* -text -filter -ident -working-tree-encoding\n",
    "config": "[core]\nbare = true\nquotePath = false\nbigFileThreshold = 4m\n[gc]\nauto = 0\n",
    "HEAD": "ref: refs/heads/none\n",
}
_NO_USER_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0"}


class Store:
    """Objects by id, and the refs that name checkpoints for git. Without `saves`, only ids are worked out."""

    def __init__(self, path: Path, run_program: RunProgram, *, saves: bool = True) -> None:
        self.path = path
        self.run_program = run_program
        self.saves = saves
        self._packs = path / "objects" / "pack"
        self._pack = Pack()
        self._unsynced: list[str] = []
        self._trees: dict[str, dict[str, Entry]] = {}

    def create(self) -> None:
        """Make the directory, unless it is there."""
        if not (self.path / "HEAD").exists():
            self.path.mkdir(mode=0o700, exist_ok=True)
            for folder in ("objects/pack", "objects/info", "refs", "info"):
                (self.path / folder).mkdir(parents=True, exist_ok=True)
            for name, text in _FILES.items():
                _write_whole(self.path / name, [text.encode()])

    def git(self, folder: str | Path | None = None, **variables: str) -> Git:
        """Git on this directory, with none of the user's settings, and so with none of their filters."""
        variables = {"GIT_DIR": str(self.path), **_NO_USER_SETTINGS, **variables}
        return Git(self.run_program, folder or self.path, variables)

    def borrow_from(self, objects: str) -> None:
        """Let git find objects in the user's repository too. That is only ever read."""
        listing = self.path / "objects/info/alternates"
        line = os.fsencode(objects)
        lines = listing.read_bytes().splitlines() if listing.exists() else []
        if line not in lines:
            _write_whole(listing, [known + b"\n" for known in (*filter(os.path.isdir, lines), line)])

    # Writing

    @cached_property
    def ids(self) -> set[str]:
        """The objects that it holds itself."""
        indexes = filter(_has_whole_pack, self._packs.glob("pack-*.idx"))
        return {id_ for index in indexes for id_ in ids_in_index(index.read_bytes())}

    @cached_property
    def size(self) -> int:
        """The bytes of its packs."""
        return sum(path.stat().st_size for path in self._packs.glob("pack-*"))

    @cached_property
    def pack_count(self) -> int:
        """How many packs it has. Git opens each of them."""
        return len(list(self._packs.glob("pack-*.idx")))

    def add(self, kind: str, data: bytes) -> str:
        """Add an object, which is on disk after the next `flush`. Return its id."""
        id_ = object_id(kind, data)
        if self.saves and id_ not in self.ids:
            self.ids.add(id_)
            self._pack.add(id_, kind, data)
            if self._pack.size > _PACK_SIZE:
                self.flush()
        return id_

    def add_tree(self, files: Mapping[str, Entry]) -> str:
        """Add the trees that hold these entries at these paths. Return the id of the top one."""
        entries: dict[str, Entry] = {}
        below: dict[str, dict[str, Entry]] = defaultdict(dict)
        for path, entry in files.items():
            name, _, rest = path.partition("/")
            if rest:
                below[name][rest] = entry
            else:
                entries[name] = entry
        for name in {*below, *(name for name, entry in entries.items() if entry.is_folder)}:
            mode = entries[name].mode if name in entries else 0o40755
            entries[name] = Entry(mode, self.add_tree(below[name]))
        return self.add("tree", encode_tree(entries))

    def flush(self) -> None:
        """Write what was added."""
        pack, self._pack = self._pack, Pack()
        if not pack.records:
            return
        name, pieces, index = pack.encode()
        size, count = self.size, self.pack_count
        try:
            _write_whole(self._packs / f"pack-{name}.pack", pieces)
            _write_whole(self._packs / f"pack-{name}.idx", [index])
        except OSError:
            self._look_again()
            raise
        self.size, self.pack_count = size + pack.size + len(index), count + 1
        self._unsynced.append(f"pack-{name}")

    def add_pack(self, pack: bytes) -> None:
        """Add a pack that git has made."""
        self.git().data("index-pack", "--stdin", stdin=pack)
        self._look_again()

    def sync(self) -> None:
        """Make what was written safe from a power cut."""
        while self._unsynced:
            name = self._unsynced.pop()
            for suffix in (".pack", ".idx"):
                with suppress(FileNotFoundError), open(self._packs / f"{name}{suffix}", "rb") as file:
                    os.fsync(file.fileno())

    def set_ref(self, ref: str, commit: str) -> None:
        """Name a commit for git."""
        path = f"{self.path}/{ref}"
        if not os.path.isdir(folder := os.path.dirname(path)):
            os.makedirs(folder)
        with open(path, "wb", buffering=0) as file:
            file.write(f"{commit}\n".encode())

    def keep_only(self, roots: Iterable[str]) -> None:
        """Write one new pack with what these commits and trees lead to, and delete the other packs."""
        self.flush()
        old, git = set(self._packs.iterdir()), self.git()
        self._look_again()
        listing = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing", "--stdin")
        reached = git.text(*listing, stdin="".join(f"{root}\n" for root in set(roots))).split()
        wanted = "".join(f"{id_}\n" for id_ in reached if id_ in self.ids)
        try:
            packing = ("pack-objects", "--quiet", "--window=0", "--compression=0", str(self._packs / "pack"))
            new = tuple(f"pack-{name}." for name in git.text(*packing, stdin=wanted).split())
            for path in sorted(old):  # an index before its pack
                if not path.name.startswith(new):
                    path.unlink()
        finally:
            self._look_again()

    def _look_again(self) -> None:
        for name in ("ids", "size", "pack_count"):
            vars(self).pop(name, None)

    # Reading

    def read(self, ids: Iterable[str]) -> dict[str, bytes]:
        """The content of those objects that can be found."""
        asked = "".join(f"{id_}\n" for id_ in set(ids)).encode()
        output = self.git().data("cat-file", "--batch", "--buffer", stdin=asked) if asked else b""
        found, position = {}, 0
        while position < len(output):
            end = output.index(b"\n", position)
            id_, *details = output[position:end].split()
            position = end + 1
            if details != [b"missing"]:
                found[id_.decode()] = output[position : position + int(details[1])]
                position += int(details[1]) + 1
        return found

    def missing(self, ids: Iterable[str]) -> set[str]:
        """Those objects that cannot be found."""
        asked = "".join(f"{id_}\n" for id_ in set(ids))
        rows = self.git().text("cat-file", "--batch-check=%(objectname)", "--buffer", stdin=asked) if asked else ""
        return {row.split()[0] for row in rows.splitlines() if row.endswith("missing")}

    def compare(self, old_tree: str, new_tree: str) -> list[Change]:
        """The files and folders that differ, by path. What lies in a folder that one side left out is not listed."""
        changes = []
        level: list[tuple[str, str | None, str | None]] = [("", old_tree, new_tree)]
        while level := [pair for pair in level if pair[1] != pair[2]]:
            self._read_trees(id_ for _, *ids in level for id_ in ids if id_)
            deeper = []
            for prefix, *ids in level:
                before, after = (self._trees[id_] if id_ else {} for id_ in ids)
                for name in before.keys() | after.keys():
                    old, new = before.get(name), after.get(name)
                    if old == new:
                        continue
                    if not (old and new and old.is_folder and old.mode == new.mode):
                        changes.append(Change(prefix + name, old, new))
                    if not (old and old.is_left_out):
                        deeper.append((f"{prefix}{name}/", _tree_id(old), _tree_id(new)))
            level = deeper
        return sorted(changes, key=lambda change: change.path)

    def look_up(self, tree: str, paths: Iterable[str]) -> dict[str, Entry | None]:
        """What a tree has at each path. A path inside a folder that was left out is left out too."""
        found: dict[str, Entry | None] = {}
        level = [(path, path, tree) for path in paths]
        while level:
            self._read_trees(id_ for *_, id_ in level)
            deeper = []
            for path, rest, id_ in level:
                name, _, rest = rest.partition("/")
                entry = self._trees[id_].get(name)
                if rest and entry and entry.is_folder:
                    deeper.append((path, rest, entry.id))
                else:
                    found[path] = entry if not rest or (entry and entry.is_left_out) else None
            level = deeper
        return found

    def _read_trees(self, ids: Iterable[str]) -> None:
        if len(self._trees) > _TREES_REMEMBERED:
            self._trees = {}
        wanted = set(ids) - self._trees.keys()
        self._trees.update((id_, decode_tree(data)) for id_, data in self.read(wanted).items())
        if not wanted <= self._trees.keys():
            raise GitError(f"a checkpoint in {self.path} is damaged")


def _tree_id(entry: Entry | None) -> str | None:
    return entry.id if entry and entry.is_folder else None


def _has_whole_pack(index: Path) -> bool:
    """A power cut may leave a pack short. A whole one ends with the digest that its index gives for it."""
    try:
        with open(index.with_suffix(".pack"), "rb") as pack, open(index, "rb") as listing:
            pack.seek(-20, os.SEEK_END)
            listing.seek(-40, os.SEEK_END)
            return pack.read() == listing.read(20)
    except OSError:
        return False


def _write_whole(path: Path, pieces: list[bytes]) -> None:
    draft = path.with_name("tmp_draft")
    try:
        with open(draft, "wb", buffering=1 << 18) as file:
            file.writelines(pieces)
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
