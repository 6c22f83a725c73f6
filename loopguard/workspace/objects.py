"""Git's formats for trees and packs.

They are handled here, and not by git, for three reasons. A tree can then hold a file's whole mode, which git reads as
644 or 755. No filter or attribute can alter a file's bytes. And a snapshot needs no process, nor git to be installed.
"""

import os
import re
import stat
import struct
import zlib
from binascii import unhexlify
from collections import Counter
from collections.abc import Mapping
from hashlib import sha1
from itertools import accumulate
from typing import BinaryIO, NamedTuple

LEFT_OUT = 0o160000  # git's mode for a submodule: an id of something that the repository does not hold
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_PACK_TYPES = {"commit": 1, "tree": 2, "blob": 3}
_PACKED_KINDS = {number: kind for kind, number in _PACK_TYPES.items()}
USUAL_FOLDER = stat.S_IFDIR | 0o755
_GITS_MODES = {USUAL_FOLDER: stat.S_IFDIR}  # git writes no permissions for a folder
_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_INDEX_IDS_AT = len(_INDEX_HEADER) + 256 * 4
_ID_SIZE = 20


class Entry(NamedTuple):
    """A file, a link or a folder in a tree."""

    mode: int
    id: str

    @property
    def is_folder(self) -> bool:
        """Whether `id` is that of a tree."""
        return stat.S_ISDIR(self.mode)

    @property
    def is_left_out(self) -> bool:
        """Whether something was at this path of which there is no copy."""
        return self.mode == LEFT_OUT

    @classmethod
    def left_out(cls, found: os.stat_result) -> "Entry":
        """The entry for something that is not copied. Its id changes when the thing does."""
        return cls(LEFT_OUT, object_id("blob", b"%d %d" % (found.st_size, found.st_mtime_ns)))


class Change(NamedTuple):
    """A path that differs between two trees. None is nothing there."""

    path: str
    old: Entry | None
    new: Entry | None

    @property
    def letter(self) -> str | None:
        """`A`, `D` or `M`, as in git; None where no file is concerned, only a folder."""
        was_file = self.old is not None and not self.old.is_folder
        is_file = self.new is not None and not self.new.is_folder
        return {(False, True): "A", (True, False): "D", (True, True): "M"}.get((was_file, is_file))


def object_id(kind: str, data: bytes) -> str:
    """The id that git gives an object."""
    digest = sha1(b"%b %d\0" % (kind.encode(), len(data)), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def encode_tree(entries: Mapping[str, Entry]) -> bytes:
    """A tree object, from its entries by name."""
    order = sorted([f"{name}/" if stat.S_ISDIR(mode) else name for name, (mode, _) in entries.items()])
    if not "".join(order).isascii():
        order.sort(key=os.fsencode)
    names = [name.removesuffix("/") for name in order]
    rows = zip(os.fsencode("/".join(names)).split(b"/"), map(entries.__getitem__, names), strict=False)
    return b"".join([b"%o %b\0%b" % (_GITS_MODES.get(mode, mode), name, unhexlify(id_)) for name, (mode, id_) in rows])


def decode_tree(data: bytes) -> dict[str, Entry]:
    """The reverse of `encode_tree`."""
    entries = {}
    for digits, name, id_ in re.findall(rb"(?s)(\d+) ([^\0]+)\0(.{20})", data):
        mode = int(digits, 8)
        entries[os.fsdecode(name)] = Entry(USUAL_FOLDER if mode == stat.S_IFDIR else mode, id_.hex())
    return entries


def encode_commit(tree: str) -> bytes:
    """A commit with no parent and no date, so that equal trees share one, and each can be dropped alone."""
    person = "loopguard <loopguard@localhost> 0 +0000"
    return f"tree {tree}\nauthor {person}\ncommitter {person}\n\nCheckpoint\n".encode()


class Pack:
    """Objects that are gathered to be written as one file. They are not compressed, which is several times faster."""

    def __init__(self) -> None:
        self.records: dict[str, bytes] = {}
        self.size = 0

    def add(self, id_: str, kind: str, data: bytes) -> None:
        header = bytearray([_PACK_TYPES[kind] << 4 | len(data) & 0x0F])
        rest = len(data) >> 4
        while rest:
            header[-1] |= 0x80
            header.append(rest & 0x7F)
            rest >>= 7
        stream = zlib.compressobj(level=0, wbits=9, memLevel=1)  # the smallest state, which is the quickest to set up
        self.records[id_] = record = b"".join([header, stream.compress(data), stream.flush()])
        self.size += len(record)

    def encode(self) -> tuple[str, list[bytes], bytes]:
        """The pack's name, the pieces of its file, and its index."""
        ids = sorted(self.records)
        records = [self.records[id_] for id_ in ids]
        header = b"PACK" + struct.pack(">II", 2, len(ids))
        digest = sha1(header, usedforsecurity=False)
        for record in records:
            digest.update(record)
        first_bytes = Counter(int(id_[:2], 16) for id_ in ids)
        offsets = accumulate(map(len, records[:-1]), initial=len(header))
        index = b"".join(
            [
                _INDEX_HEADER,
                struct.pack(">256I", *accumulate(first_bytes[byte] for byte in range(256))),
                bytes.fromhex("".join(ids)),
                struct.pack(f">{2 * len(ids)}I", *map(zlib.crc32, records), *offsets),
                digest.digest(),
            ]
        )
        index += sha1(index, usedforsecurity=False).digest()
        return digest.hexdigest(), [header, *records, digest.digest()], index


def decode_index(index: bytes) -> dict[str, int]:
    """The objects that a pack's index lists, each with its offset in the pack."""
    count = int.from_bytes(index[_INDEX_IDS_AT - 4 : _INDEX_IDS_AT])
    ids_end = _INDEX_IDS_AT + count * _ID_SIZE
    offsets = struct.unpack_from(f">{count}I", index, ids_end + 4 * count)  # they follow a checksum for each object
    return dict(zip(index[_INDEX_IDS_AT:ids_end].hex(" ", _ID_SIZE).split(), offsets, strict=True))


def unpack(pack: BinaryIO, offset: int) -> tuple[str, bytes] | None:
    """The kind and content of an object in a pack. None for one that git has stored as a difference from another."""
    pack.seek(offset)
    (byte,) = pack.read(1)
    kind = _PACKED_KINDS.get(byte >> 4 & 7)
    if kind is None:
        return None
    while byte & 0x80:  # more of the size follows
        (byte,) = pack.read(1)
    stream, pieces = zlib.decompressobj(), []
    while not stream.eof and (block := pack.read(1 << 14)):
        pieces.append(stream.decompress(block))
    return (kind, b"".join(pieces)) if stream.eof else None
