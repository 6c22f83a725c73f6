"""The user's files that a run deleted, and that their own repository cannot give back."""

from collections import defaultdict
from contextlib import suppress

from loopguard.core.events import FilesLost
from loopguard.workspace.files import is_missing
from loopguard.workspace.git import GitError
from loopguard.workspace.repository import Repository
from loopguard.workspace.timeline import Checkpoint, Timeline

_NAMED = 50


def lost_event(timeline: Timeline) -> FilesLost:
    """What the journal keeps of `lost_files`."""
    lost = lost_files(timeline)
    unsaved = lost.pop(None, [])
    saved = sorted(path for paths in lost.values() for path in paths)
    checkpoint = next(iter(lost)) if len(lost) == 1 else None
    return FilesLost(tuple(saved[:_NAMED]), len(saved), checkpoint, tuple(unsaved[:_NAMED]), len(unsaved))


def lost_files(timeline: Timeline) -> dict[str | None, list[str]]:
    """Those that are still missing, by the checkpoint that has the user's last version; under None if none has it."""
    whole = timeline.whole
    if not whole:
        return {}
    users: dict[str, Checkpoint | None] = {}  # where the user's version of a changed path is; None if the run made it
    deleted: dict[str, bool] = {}  # with whether there is a copy
    for start, end in timeline.spans(whole[0]):
        for change in timeline.store.compare(start.tree, end.tree):
            if change.letter is None:
                continue
            if end.by == "user":
                users[change.path] = end
                deleted.pop(change.path, None)
                continue
            users.setdefault(change.path, None if change.letter == "A" else whole[0])
            if change.letter == "D" and change.old:
                deleted[change.path] = not change.old.is_left_out
    missing: dict[str, list[str]] = defaultdict(list)
    for path in deleted:
        if (checkpoint := users[path]) and is_missing(f"{checkpoint.folder}/{path}"):
            missing[checkpoint.name].append(path)
    lost: dict[str | None, list[str]] = defaultdict(list)
    for name, paths in missing.items():
        for path in sorted(set(paths) - _committed(timeline, timeline.checkpoints[name], paths)):
            lost[name if deleted[path] else None].append(path)
    return lost


def _committed(timeline: Timeline, checkpoint: Checkpoint, paths: list[str]) -> set[str]:
    repository = Repository.around(checkpoint.folder, timeline.store.run_program)
    if repository and checkpoint.head:
        with suppress(GitError):
            return repository.in_commit(checkpoint.head, paths)
    return set()
