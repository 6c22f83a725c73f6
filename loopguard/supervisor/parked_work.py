"""Takes a parked item's unfinished work out of the folder, and puts it back when the item returns.

That work is all that the run has changed since it last finished an item. So the job keeps a snapshot from then, and
brings the user's later edits into it. Parked work is saved in the job's folder, where nothing prunes it.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from loopguard.core.events import CHANGES_SHOWN, WorkPutBack, WorkTakenOut
from loopguard.core.plan.tracked import ParkedItem
from loopguard.core.words import first_few, shorten, with_reasons
from loopguard.project.git import GitError
from loopguard.supervisor import plan_file
from loopguard.supervisor.context import RunContext
from loopguard.workspace.combining import CannotCombine, Lines, combine_entries
from loopguard.workspace.files import remove
from loopguard.workspace.objects import Entry
from loopguard.workspace.put import put
from loopguard.workspace.snapshot import SUFFIX, Snapshot
from loopguard.workspace.store import Store

_CLEAN = "before-item-"  # followed by a digest of the finished items
_AS_LEFT = "left-to-user"


class ParkedWork:
    """`files_now` gives the whole folder with its content, if it can be saved."""

    def __init__(self, context: RunContext, store: Store, files_now: Callable[[], Snapshot | None]) -> None:
        self._context = context
        self._state = context.state
        self._job = context.run.job.path
        self._store = store
        self._files_now = files_now
        self._has_folder = False
        self._plan_edits_at_start = self._state.plan.users_edits if self._state.plan else 0

    @property
    def _is_followed(self) -> bool:
        settings = self._context.settings
        return self._state.plan is not None and (settings.checkpoint or settings.on_blocked == "next")

    def take_over(self) -> None:
        """What the user has changed is no item's work. After a crash, that is known only of the plan."""
        if not self._is_followed:
            return
        with suppress(GitError, OSError):
            for name in self._clean_names():
                clean, now = self._load(name), self._files_now()
                if clean and now and (edits := self._users_edits(clean, self._load(_AS_LEFT), now)):
                    clean.with_changes(edits).save(self._job, name)
            Snapshot.forget(self._job, _AS_LEFT)
            self._has_folder = True
        if not self._has_folder:  # the user's edits must not be taken for an item's
            self._forget_clean()

    def hand_back(self) -> None:
        had_folder, self._has_folder = self._has_folder, False
        with suppress(GitError, OSError):
            if had_folder and self._clean_name() in self._clean_names() and (now := self._files_now()):
                now.save(self._job, _AS_LEFT)
                return
        if had_folder:
            self._forget_clean()

    def before_cycle(self) -> bool:
        """Note the folder if an item has been finished. Give a returning item its work, and say if there was one."""
        plan = self._state.plan
        with suppress(GitError, OSError):
            if self._has_folder and self._clean_name() not in self._clean_names() and (now := self._files_now()):
                self._forget_clean()
                now.save(self._job, self._clean_name())
        if plan is None or plan.next is None or plan.next.parked is None or self._state.needs_review:
            return False
        self._put_back(plan.next.parked)
        return True

    def take_out(self, item: ParkedItem) -> WorkTakenOut:
        """Save the item's work, and then clear the folder of it. After a crash this can be done again."""
        try:
            return self._take_out(item)
        except (GitError, OSError) as error:
            self._warn(item, f"its work stays in the folder: {error}")
            return WorkTakenOut(item.id)

    def _take_out(self, item: ParkedItem) -> WorkTakenOut:
        if not (item.parked.has_work and self._state.plan):
            return WorkTakenOut(item.id)
        now = self._files_now()
        if now and self._load(_name(item)) is None and (clean := self._load(self._clean_name())):
            self._save_work(item, clean, now)
        before, work = self._load(f"{_name(item)}-before"), self._load(_name(item))
        if not (now and before and work):
            if self._state.plan.has_unfinished_work:
                self._warn(item, "its work stays in the folder, since there is no copy of the folder from before it")
            return WorkTakenOut(item.id)
        changes = before.diff(work)
        files = [change.path for change in changes if change.letter]
        kept = self._context.run.job.parked / item.id
        versions = work.files()
        put(Snapshot(self._store, str(kept), work.tree, work.tree), versions)
        new_folders = [change.path for change in changes if change.old is None and not change.letter]
        as_saved = [path for path in files if _file(now, path) == _file(work, path)]
        if skipped := put(before, [*as_saved, *new_folders]).skipped:
            self._warn(item, f"these files stay in the folder: {with_reasons(skipped)}")
        files = [path for path in files if path != self._plan_path(now)]
        where = str(kept) if versions else None
        return WorkTakenOut(item.id, tuple(files[:CHANGES_SHOWN]), len(files), where, is_clean=True)

    def _save_work(self, item: ParkedItem, clean: Snapshot, now: Snapshot) -> None:
        """What git ignores stays, as in a revert. So do the logs beside the plan, from which later items learn."""
        _, _, *logs = (os.path.relpath(path, now.top) for path in plan_file.files(*self._plan))
        paths = [change.path for change in clean.diff(now) if change.letter and change.path not in logs]
        paths = [path for path in paths if not (clean.is_ignored(path) or now.is_ignored(path))]
        entries = [{path: entry for path in paths if (entry := _file(each, path))} for each in (clean, now)]
        ids = {entry.id for each in entries for entry in each.values()}
        contents = self._store.read(ids)
        for content in contents.values():  # a snapshot may only borrow it from the user's repository
            self._store.add("blob", content)
        lacking = {path for each in entries for path, entry in each.items() if entry.id not in contents}
        if lacking:
            self._warn(item, f"these files stay in the folder, as they have no copy: {first_few(sorted(lacking))}")
        for name, each in zip((f"{_name(item)}-before", _name(item)), entries, strict=True):
            saved = {path: entry for path, entry in each.items() if path not in lacking}
            Snapshot.empty(self._store, now.top).with_changes(saved).save(self._job, name)

    def _put_back(self, item: ParkedItem) -> None:
        before, work, now = self._load(f"{_name(item)}-before"), self._load(_name(item)), self._files_now()
        conflicts: list[str] = []
        left_out = list(item.work.files) if item.work else []
        with suppress(GitError, OSError):
            if before and work and now:
                conflicts, left_out = self._combine(before, work, now)
        self._context.record(WorkPutBack(item.id, tuple(conflicts[:CHANGES_SHOWN]), tuple(left_out[:CHANGES_SHOWN])))
        self._context.recorder.sync()
        kept = self._context.run.job.parked / item.id
        if left_out:
            self._warn(item, f"its changes to {first_few(left_out)} do not fit the files now, and stay in {kept}")
        elif not (conflicts or self._context.recorder.fault):
            Snapshot.forget(self._job, _name(item))
            Snapshot.forget(self._job, f"{_name(item)}-before")
            remove(kept)

    def _combine(self, before: Snapshot, work: Snapshot, now: Snapshot) -> tuple[list[str], list[str]]:
        """Write the work over the folder. Return the files that got conflict markers, and those left as they are."""
        combined: dict[str, Entry | None] = {}
        conflicts, left_out = [], []
        for path in (change.path for change in before.diff(work) if change.letter):
            if path == self._plan_path(now):  # the item must be ticked anew
                continue

            def mark(_: Lines, ours: Lines, theirs: Lines, path: str = path) -> Lines:
                conflicts.append(path)
                return [b"<<<<<<< later work\n", *ours, b"=======\n", *theirs, b">>>>>>> work set aside\n"]

            try:
                combined[path] = combine_entries(
                    self._store, _file(before, path), _file(now, path), _file(work, path), mark
                )
            except CannotCombine:
                left_out.append(path)
        skipped = put(Snapshot.empty(self._store, now.top).with_changes(combined), combined).skipped
        return sorted(set(conflicts)), [*left_out, *skipped]

    def _users_edits(self, clean: Snapshot, left: Snapshot | None, now: Snapshot) -> dict[str, Entry | None]:
        """The entries that `clean` must take. Where the user's edit builds on the run's, their version holds whole."""
        if left is None or left.top != now.top:
            plan, path = self._state.plan, self._plan_path(now)
            was_edited = plan and plan.users_edits > self._plan_edits_at_start and now.get(path)
            return {path: now.get(path)} if was_edited else {}
        edits: dict[str, Entry | None] = {}
        for path in (change.path for change in left.diff(now) if change.letter):
            edits[path] = _file(now, path)
            with suppress(CannotCombine):
                edits[path] = combine_entries(self._store, _file(left, path), _file(clean, path), edits[path], _refuse)
        return edits

    @property
    def _plan(self) -> tuple[Path, str | None]:
        return self._context.task.folder, self._context.settings.plan

    def _plan_path(self, now: Snapshot) -> str:
        return os.path.relpath(plan_file.files(*self._plan)[0], now.top)

    def _clean_name(self) -> str:
        """A tick with no work behind it counts as finished here: it must not be taken out with a later item."""
        entries = self._state.plan.entries if self._state.plan else []
        titles = sorted(
            each.item.title for each in entries if each.is_finished or (each.is_progress and not each.has_work)
        )
        return _CLEAN + sha256(repr((str(self._context.task.folder), titles)).encode()).hexdigest()[:16]

    def _clean_names(self) -> list[str]:
        return [path.stem for path in self._job.glob(f"{_CLEAN}*{SUFFIX}")]

    def _forget_clean(self) -> None:
        for name in self._clean_names():
            Snapshot.forget(self._job, name)

    def _load(self, name: str) -> Snapshot | None:
        return Snapshot.load(self._store, self._job, name)

    def _warn(self, item: ParkedItem, text: str) -> None:
        self._context.warn(f'"{shorten(item.item.title, 80)}": {text}', urgent=True)


def _name(item: ParkedItem) -> str:
    return f"parked-{item.id}"


def _file(snapshot: Snapshot, path: str) -> Entry | None:
    entry = snapshot.get(path)
    return None if entry and entry.is_folder else entry


def _refuse(*_: Lines) -> Lines:
    raise CannotCombine
