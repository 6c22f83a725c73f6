"""Combining two sets of changes to one file, line by line.

Unlike in git, changes to neighbouring lines do not conflict: in a plan, each line is an item of its own.
"""

import stat
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from loopguard.workspace.objects import Entry
from loopguard.workspace.store import Store

Lines = list[bytes]
Resolve = Callable[[Lines, Lines, Lines], Lines]  # what stands for a conflict, given the ancestor's, ours and theirs

_LARGEST = 2 << 20  # difflib is slow beyond this


class CannotCombine(Exception):
    """Both sides changed something that is no text, or one deleted what the other changed."""


class _Edit(NamedTuple):
    start: int  # in the ancestor's lines
    end: int
    lines: Lines
    is_ours: bool


def combine_entries(
    store: Store, ancestor: Entry | None, ours: Entry | None, theirs: Entry | None, resolve: Resolve
) -> Entry | None:
    """The entry with both sides' changes. New content is added to the store."""
    if ours in (ancestor, theirs):
        return theirs
    if theirs == ancestor:
        return ours
    entries = list(filter(None, (ancestor, ours, theirs)))
    if ours is None or theirs is None or not all(stat.S_ISREG(entry.mode) for entry in entries):
        raise CannotCombine
    contents = store.read(entry.id for entry in entries)
    if any(entry.id not in contents for entry in entries):
        raise CannotCombine
    combined = combine(contents[ancestor.id] if ancestor else b"", contents[ours.id], contents[theirs.id], resolve)
    mode = theirs.mode if ancestor and ancestor.mode == ours.mode else ours.mode
    return Entry(mode, store.add("blob", combined))


def combine(ancestor: bytes, ours: bytes, theirs: bytes, resolve: Resolve) -> bytes:
    if ours in (ancestor, theirs):
        return theirs
    if theirs == ancestor:
        return ours
    if any(b"\0" in text or len(text) > _LARGEST for text in (ancestor, ours, theirs)):
        raise CannotCombine
    base = _lines(ancestor)
    edits = sorted([*_edits(base, _lines(ours), is_ours=True), *_edits(base, _lines(theirs), is_ours=False)])
    result: Lines = []
    done = 0
    for group in _overlapping(edits):
        start, end = group[0].start, max(edit.end for edit in group)
        old = base[start:end]
        mine = _applied(base, start, end, [edit for edit in group if edit.is_ours])
        other = _applied(base, start, end, [edit for edit in group if not edit.is_ours])
        result += base[done:start]
        if mine in (old, other):
            result += other
        else:
            result += mine if other == old else resolve(old, mine, other)
        done = end
    return b"".join(result + base[done:])


def with_one_edit(text: bytes, other: bytes) -> Iterator[bytes]:
    """The text with each one of the edits that lead to the other."""
    base = _lines(text)
    for edit in _edits(base, _lines(other), is_ours=True):
        yield b"".join(_applied(base, 0, len(base), [edit]))


def _lines(text: bytes) -> Lines:
    """The last line gets an end too, since others may come to follow it."""
    return (text if text.endswith(b"\n") or not text else text + b"\n").splitlines(keepends=True)


def _edits(base: Lines, new: Lines, *, is_ours: bool) -> Iterator[_Edit]:
    for kind, start, end, new_start, new_end in SequenceMatcher(None, base, new).get_opcodes():
        lines = new[new_start:new_end]
        if kind == "replace" and len(lines) == end - start:  # as when several items were ticked
            yield from (_Edit(at, at + 1, [line], is_ours) for at, line in enumerate(lines, start))
        elif kind != "equal":
            yield _Edit(start, end, lines, is_ours)


def _overlapping(edits: list[_Edit]) -> list[list[_Edit]]:
    """Edits belong together if they share a line, or insert at the same place."""
    groups: list[list[_Edit]] = []
    for edit in edits:
        last = groups[-1] if groups else []
        if any(edit.start < other.end or edit.start == edit.end == other.start for other in last):
            last.append(edit)
        else:
            groups.append([edit])
    return groups


def _applied(base: Lines, start: int, end: int, edits: list[_Edit]) -> Lines:
    lines: Lines = []
    for edit in edits:
        lines += base[start : edit.start] + edit.lines
        start = edit.end
    return lines + base[start:end]
