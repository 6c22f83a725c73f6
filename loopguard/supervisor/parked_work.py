"""Takes a parked item's unfinished work out of the folder, and puts it back when the item returns.

That work is all that the run has changed since it last finished an item. So the job keeps a snapshot from then, and
brings the user's later edits into it. Parked work is saved in the job's folder, where nothing prunes it.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loopguard.core.events import CHANGES_SHOWN, WorkPutBack, WorkTakenOut
from loopguard.core.plan.items import Item
from loopguard.core.plan.tracked import ParkedItem
from loopguard.core.words import first_few, shorten, with_reasons
from loopguard.project.git import GitError
from loopguard.supervisor import plan_file
from loopguard.supervisor.checkpointing import Checkpointer
from loopguard.supervisor.context import RunContext
from loopguard.workspace.combining import CannotCombine, Lines, combine_entries
from loopguard.workspace.files import remove
from loopguard.workspace.history import History
from loopguard.workspace.objects import Entry
from loopguard.workspace.put import put
from loopguard.workspace.snapshot import SavedRecord, Snapshot

_CONFLICT = b"<<<<<<< later work"


class ParkedWork:
    def __init__(self, context: RunContext, checkpointer: Checkpointer) -> None:
        self._context = context
        self._state = context.state
        self._store = checkpointer.store
        self._history = checkpointer.history
        self._files_now = checkpointer.files_now
        self._before_item = SavedRecord(self._store, self._store.job, "before-item")
        self._left_ticked: set[Item] = set()
        self._plan_edits_at_start = self._state.plan.users_edits if self._state.plan else 0

    @property
    def _is_followed(self) -> bool:
        settings = self._context.settings
        return self._state.plan is not None and (settings.checkpoint or settings.on_blocked == "next")

    @property
    def has_earlier_folder(self) -> bool:
        return bool(self._before_item.load())

    def take_over(self, as_left: Snapshot | None) -> None:
        """What the user has changed is no item's work. After a crash, that is known only of the plan."""
        with suppress(GitError, OSError):
            clean = self._before_item.load().get("folder")
            if self._is_followed and clean and (now := self._files_now()):
                if edits := self._users_edits(clean, as_left, now):
                    self._before_item.update(folder=clean.with_changes(edits))
                return
        self.forget()

    def forget(self) -> None:
        """Take nothing that is in the folder for an item's work. What was set aside stays."""
        self._before_item.forget()

    def before_cycle(self) -> bool:
        """Note the folder if an item has been finished. Give a returning item its work, and say if there was one."""
        plan = self._state.plan
        with suppress(GitError, OSError):
            if self._is_followed and self._clean() is None and (now := self._files_now()):
                self._before_item.save(folder=now, finished=self._finished_items())
        if plan is None or plan.next is None or plan.next.parked is None or self._state.needs_review:
            return False
        self._put_back(plan.next.parked)
        return True

    def unresolved(self) -> str | None:
        """An objection to the check, if work that came back still has its conflict markers. No test need read them."""
        paths = {name: self._context.task.folder / name for name in self._state.parking.conflicts}
        with suppress(OSError):
            if names := [name for name, path in paths.items() if path.is_file() and _CONFLICT in path.read_bytes()]:
                return f"there are conflict markers in {first_few(names)}"
        return None

    def take_out(self, item: ParkedItem) -> WorkTakenOut:
        """Save the item's work, and then clear the folder of it. After a crash this can be done again."""
        try:
            return self._take_out(item)
        except (GitError, OSError) as error:
            self._warn(item, f"its work stays in the folder: {error}")
            return WorkTakenOut(item.id)

    def take_back_ticks(self) -> bool:
        """Nothing judges the tick of an item that is set aside, so it must not stay. Say whether there was one."""
        entries = self._state.plan.set_aside_items if self._state.plan else []
        ticked = {entry.present for entry in entries if entry.present and entry.present.is_ticked} - self._left_ticked
        if not ticked:
            return False
        plan, clean = plan_file.files(*self._plan)[0], self._clean()
        for item in ticked:
            if not plan_file.untick(plan, item, self._earlier_plans()):
                self._left_ticked.add(item)
                self._context.warn(f"{item.quoted(80)} is set aside, but stays ticked. Untick it in {plan}")
        plan_file.refresh(self._context.recorder, self._context.task.folder, user_had_it=False)
        if clean:
            self._before_item.update(finished=self._finished_items())
        return True

    def _earlier_plans(self) -> Iterator[bytes]:
        """Each version in the job's checkpoints, the latest first."""
        histories = (History(run.path, self._store) for run in reversed(self._context.run.job.runs()))
        folders = (history.snapshot(each) for history in histories for each in reversed(history.whole))
        ids = dict.fromkeys(entry.id for folder in folders if (entry := folder.file(self._plan_path(folder))))
        yield from filter(None, map(self._store.read(ids).get, ids))

    def _take_out(self, item: ParkedItem) -> WorkTakenOut:
        if not (item.parked.has_work and self._state.plan):
            return WorkTakenOut(item.id)
        now, record = self._files_now(), self._record_of(item)
        if now and not record.load() and (clean := self._clean()):
            self._save_work(item, clean, now)
        if not (now and (saved := record.load())):
            if self._state.plan.has_unfinished_work:
                self._warn(item, "its work stays in the folder, since there is no copy of the folder from before it")
            return WorkTakenOut(item.id)
        before, work = saved["before"], saved["work"]
        changes = before.diff(work)
        files = [change.path for change in changes if change.letter]
        kept = self._context.run.job.parked / item.id
        versions = work.files()
        put(Snapshot.of(self._store, versions, str(kept)), versions)
        new_folders = [change.path for change in changes if change.old is None and not change.letter]
        as_saved = [path for path in files if now.file(path) == work.file(path)]
        if skipped := put(before, [*as_saved, *new_folders]).skipped:
            self._warn(item, f"these files stay in the folder: {with_reasons(skipped)}")
        files = [path for path in files if path != self._plan_path(now)]
        where = str(kept) if versions else None
        around_crashes = {path for each in self._history.whole for path in each.changed_after_crash}
        unclear = () if self._context.task.worktree else tuple(sorted(around_crashes & {*files} & {*versions}))
        return WorkTakenOut(item.id, tuple(files[:CHANGES_SHOWN]), len(files), where, True, unclear[:CHANGES_SHOWN])

    def _save_work(self, item: ParkedItem, clean: Snapshot, now: Snapshot) -> None:
        """What git ignores stays, as in a revert. So do the logs beside the plan, from which later items learn."""
        _, _, *logs = (os.path.relpath(path, now.top) for path in plan_file.files(*self._plan))
        changes = [change for change in clean.visible_changes(now) if change.path not in logs]
        ids = {path: {entry.id for entry in (clean.file(path), now.file(path)) if entry} for path, *_ in changes}
        contents = self._store.read(set().union(*ids.values()))
        for content in contents.values():  # a snapshot may only borrow it from the user's repository
            self._store.add("blob", content)
        if lacking := [path for path in ids if not ids[path] <= contents.keys()]:
            self._warn(item, f"these files stay in the folder, as they have no copy: {first_few(lacking)}")

        def part_of(folder: Snapshot) -> Snapshot:
            files = {path: entry for path in ids.keys() - lacking if (entry := folder.file(path))}
            return Snapshot.of(self._store, files, now.top)

        self._record_of(item).save(before=part_of(clean), work=part_of(now))

    def _put_back(self, item: ParkedItem) -> None:
        saved, now = self._record_of(item).load(), self._files_now()
        conflicts: list[str] = []
        left_out = list(item.work.files) if item.work else []
        with suppress(GitError, OSError):
            if saved and now:
                conflicts, left_out = self._combine(saved["before"], saved["work"], now)
        self._context.record(WorkPutBack(item.id, tuple(conflicts[:CHANGES_SHOWN]), tuple(left_out[:CHANGES_SHOWN])))
        self._context.recorder.sync()
        kept = self._context.run.job.parked / item.id
        if left_out:
            self._warn(item, f"its changes to {first_few(left_out)} do not fit the files now, and stay in {kept}")
        elif not (conflicts or self._context.recorder.fault):
            self._record_of(item).forget()
            remove(kept)

    def _combine(self, before: Snapshot, work: Snapshot, now: Snapshot) -> tuple[list[str], list[str]]:
        """Write the work over the folder. Return the files that got conflict markers, and those left as they are."""
        combined: dict[str, Entry | None] = {}
        conflicts, left_out = [], []
        for path in (change.path for change in before.changed_files(work)):
            if path == self._plan_path(now):  # the item must be ticked anew
                continue

            def mark(_: Lines, ours: Lines, theirs: Lines, path: str = path) -> Lines:
                conflicts.append(path)
                return [_CONFLICT + b"\n", *ours, b"=======\n", *theirs, b">>>>>>> work set aside\n"]

            try:
                combined[path] = combine_entries(self._store, before.file(path), now.file(path), work.file(path), mark)
            except CannotCombine:
                left_out.append(path)
        skipped = put(Snapshot.of(self._store, combined, now.top), combined).skipped
        return sorted(set(conflicts)), [*left_out, *skipped]

    def _users_edits(self, clean: Snapshot, left: Snapshot | None, now: Snapshot) -> dict[str, Entry | None]:
        """The entries that `clean` must take. Where the user's edit builds on the run's, their version holds whole."""
        if left is None or left.top != now.top:
            plan, path = self._state.plan, self._plan_path(now)
            was_edited = plan and plan.users_edits > self._plan_edits_at_start and now.get(path)
            return {path: now.get(path)} if was_edited else {}
        edits: dict[str, Entry | None] = {}
        for path in (change.path for change in left.changed_files(now)):
            edits[path] = now.file(path)
            with suppress(CannotCombine):
                edits[path] = combine_entries(self._store, left.file(path), clean.file(path), edits[path], _refuse)
        return edits

    @property
    def _plan(self) -> tuple[Path, str | None]:
        return self._context.task.folder, self._context.settings.plan

    def _plan_path(self, now: Snapshot) -> str:
        return os.path.relpath(plan_file.files(*self._plan)[0], now.top)

    def _clean(self) -> Snapshot | None:
        """The folder from before the work on the present item."""
        saved = self._before_item.load()
        return saved["folder"] if saved.get("finished") == self._finished_items() else None

    def _finished_items(self) -> list[str]:
        """A tick with no work behind it counts as finished here: it must not be taken out with a later item."""
        entries = [each for each in self._state.plan.entries if not each.is_a_note] if self._state.plan else []
        finished = (each for each in entries if each.is_finished or (each.is_progress and not each.has_work))
        return [str(self._context.task.folder), *sorted(each.item.title for each in finished)]

    def _record_of(self, item: ParkedItem) -> SavedRecord:
        return SavedRecord(self._store, self._store.job, f"parked-{item.id}")

    def _warn(self, item: ParkedItem, text: str) -> None:
        self._context.warn(f'"{shorten(item.item.title, 80)}": {text}', urgent=True)


def _refuse(*_: Lines) -> Lines:
    raise CannotCombine
