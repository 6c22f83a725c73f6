"""The user's work that a run has deleted or discarded, and that their own repository cannot give back."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from loopguard.core.events import FilesLost
from loopguard.project.git import GitError
from loopguard.workspace.contents import id_of_file
from loopguard.workspace.files import is_missing
from loopguard.workspace.objects import Entry, object_id
from loopguard.workspace.repository import Repository
from loopguard.workspace.timeline import Checkpoint, Timeline

_NAMED = 50


class Lost(NamedTuple):
    """An untracked file that is gone, or the uncommitted edits to a tracked one."""

    path: str
    checkpoint: Checkpoint  # in which the user last had it
    entry: Entry
    is_tracked: bool


def lost_event(timeline: Timeline) -> FilesLost:
    """What the journal keeps of `lost_files`."""
    lost = lost_files(timeline)
    unsaved = [each.path for each in lost if each.entry.is_left_out]
    copies = [each for each in lost if not each.entry.is_left_out]
    saved = [each.path for each in copies if not each.is_tracked]
    edits = [each.path for each in copies if each.is_tracked]
    names = {each.checkpoint.name for each in copies}
    return FilesLost(
        saved=tuple(saved[:_NAMED]),
        saved_count=len(saved),
        checkpoint=names.pop() if len(names) == 1 else None,
        unsaved=tuple(unsaved[:_NAMED]),
        unsaved_count=len(unsaved),
        edits=tuple(edits[:_NAMED]),
        edits_count=len(edits),
    )


def lost_files(timeline: Timeline) -> list[Lost]:
    """What has not come back since, by path."""
    lost: list[Lost] = []
    for name, files in _users_versions(timeline).items():
        lost += _lost_of(timeline, timeline.checkpoints[name], files)
    return sorted(lost, key=lambda each: each.path)


def _users_versions(timeline: Timeline) -> dict[str, dict[str, Entry]]:
    """The user's last version of each file that the run then changed or deleted, by the checkpoint that has it."""
    if not timeline.whole:
        return {}
    baseline = timeline.whole[0]
    last_edited_in: dict[str, str] = {}
    replaced: dict[str, Entry | None] = {}
    for start, end in timeline.spans(baseline):
        for path, old, _ in timeline.store.compare(start.tree, end.tree):
            if end.by == "user":
                last_edited_in[path] = end.name
                replaced.pop(path, None)
            else:
                replaced.setdefault(path, old)
    versions: dict[str, dict[str, Entry]] = defaultdict(dict)
    for path, entry in replaced.items():
        if entry and not entry.is_folder:
            versions[last_edited_in.get(path, baseline.name)][path] = entry
    return versions


def _lost_of(timeline: Timeline, checkpoint: Checkpoint, files: dict[str, Entry]) -> Iterator[Lost]:
    committed = _committed(timeline, checkpoint, files)
    left = timeline.store.look_up(timeline.whole[-1].tree, files)
    for path, entry in files.items():
        on_disk, in_git = f"{checkpoint.folder}/{path}", committed.get(path)
        is_deleted = left[path] is None and is_missing(on_disk)
        if path not in committed:
            if is_deleted:
                yield Lost(path, checkpoint, entry, is_tracked=False)
        elif in_git not in (None, entry.id) and not entry.is_left_out:
            is_reverted = (last := left[path]) is not None and last.id == in_git == id_of_file(on_disk)
            if (is_deleted or is_reverted) and _id_without_crlf(timeline, entry) != in_git:
                yield Lost(path, checkpoint, entry, is_tracked=True)


def _committed(timeline: Timeline, checkpoint: Checkpoint, files: dict[str, Entry]) -> dict[str, str | None]:
    """As `Repository.in_commit`, over the job's repository and those inside its folder."""
    committed: dict[str, str | None] = {}
    for prefix, commit in [("", checkpoint.head), *((f"{path}/", head) for path, head in checkpoint.inner_heads)]:
        inside = {path.removeprefix(prefix) for path in files if path.startswith(prefix)}
        folder = os.path.normpath(f"{checkpoint.folder}/{prefix}")
        if commit and inside and (repository := Repository.around(folder, timeline.store.run_program)):
            with suppress(GitError):
                committed |= {prefix + path: blob for path, blob in repository.in_commit(commit, inside).items()}
    return committed


def _id_without_crlf(timeline: Timeline, entry: Entry) -> str:
    """Git may have checked a file out with other line ends than it stores."""
    return object_id("blob", timeline.store.read([entry.id]).get(entry.id, b"").replace(b"\r\n", b"\n"))
