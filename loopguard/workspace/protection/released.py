"""Reads the copies that earlier releases kept of protected files and of the user's tests, and saves them as snapshots.

A copy was recorded as `[mode, size, digest or link's target, file of copies, offset]`. At first the last two were
absent, and each copy was a file of its own, named by its digest.
"""

import os
import stat
from pathlib import Path
from typing import Any

from loopguard.workspace.files import load_json, remove
from loopguard.workspace.objects import Entry
from loopguard.workspace.protection.selection import FileScope, Selection
from loopguard.workspace.protection.trial import FolderTrial
from loopguard.workspace.protection.users_files import CheckWrites, UsersFiles, as_left
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.store import Store


def migrate_protected(run: Path, store: Store, writes: CheckWrites) -> None:
    old = run / "protected"
    if (saved := load_json(old / "baseline.json")) is None:
        return
    folder, patterns, pinned, excluded, _first_check, *outputs = saved["scope"]
    shared = {path: copy for path, (_, copy) in saved["shared"].items()}
    selection = Selection(
        files=list(saved["files"]),
        shared=list(shared),
        reserved=saved["absent"],
        folders=list(saved["folders"]),
        **{name: saved[name] for name in ("roots", "watched", "passed_over", "suffixes")},
    )
    scope = FileScope("protect", folder, patterns, pinned, excluded)
    UsersFiles(run, scope, selection, _snapshot(old, saved["files"] | shared, store), writes).save()
    writes.remember(outputs[0] if outputs else (), is_allowed=True)
    remove(old)


def migrate_users_tests(job: Path, store: Store, writes: CheckWrites) -> None:
    old = job / "users-tests"
    if (saved := load_json(old / "versions.json")) is None:
        return
    folder, *patterns = saved["asked_for"]
    versions = _snapshot(old, {path: copy for path, (_, copy) in saved["users"].items()}, store)
    whole = [path for path, (part, copy) in saved["users"].items() if part == copy[2]]
    UsersFiles(job, FileScope("keep_passing", folder, patterns, [], []), Selection(whole), versions, writes).save()
    if saved["left"] is not None:
        left = _snapshot(old, {path: copy for path, (_, copy) in saved["left"].items()}, store)
        left.save(job, as_left("keep_passing"))
    if agents := saved["agents"]:  # the release died while the user's versions stood in their place
        FolderTrial(job, versions, _snapshot(old, agents, store), None, folder, list(agents), [], []).save()
    writes.remember(saved["outputs"], is_allowed=True)
    remove(old)


def _snapshot(old: Path, copies: dict[str, Any], store: Store) -> Snapshot:
    entries = {path: _entry(old / "copies", store, *copy) for path, copy in copies.items() if copy}
    return Snapshot.empty(store, "/").with_changes(entries)


def _entry(copies: Path, store: Store, mode: int, size: int, content: str, name: str = "", offset: int = 0) -> Entry:
    if stat.S_ISLNK(mode):
        return Entry(stat.S_IFLNK, store.add("blob", os.fsencode(content)))
    with open(copies / (name or content), "rb") as file:
        file.seek(offset)
        return Entry(mode, store.add("blob", file.read(size)))
