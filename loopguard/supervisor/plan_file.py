"""Reads the plan's file for the core, and says whose edits are in it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from loopguard.checks.plans import PlanError, archived, read_plan
from loopguard.core.events import Notice, PlanRead
from loopguard.core.plan.items import Item
from loopguard.errors import UsageError
from loopguard.project.git import GitError
from loopguard.project.tests import is_source_code
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.recorder import Recorder
from loopguard.workspace.combining import CannotCombine, Lines, combine, with_one_edit
from loopguard.workspace.files import write_whole

_LOGS = ("progress.txt", "claude-progress.txt")  # which loop tools have the agent write beside its plan
_RECORDS = r"(?i)(?:.*/)?(?:[^/]*\.log|(?:claude-)?progress\.txt)|(?:progress|activity)\.md|\.last-branch"
_LIKE_A_RECORD = r"(?:^|/)\.[^/]+/|\d.*\.md$"
_BACKUP = r"(?:~|-e|\.(?:bak|orig|tmp))$"  # `sed -i -e` makes the second on macOS


def files(folder: Path, name: str | None) -> list[Path]:
    """The plan and the logs beside it. They are the agent's to write, whatever `protect` covers."""
    if name is None:
        return []
    plan = Path(os.path.realpath(folder / name))
    return [plan, plan.parent / "completed" / plan.name, *(plan.parent / log for log in _LOGS)]


def accounts(paths: list[str], folder: Path, name: str | None) -> set[str]:
    """Those of these paths in the folder that are the plan, a backup of it, or a log that is kept beside it."""
    if name is None:
        return set()
    top, own = os.path.realpath(folder), files(folder, name)
    folders = []
    if not own[0].exists() and (moved := archived(own[0])) and moved not in own:  # its whole folder has moved
        folders = [f"{os.path.relpath(plan.parent, top)}/" for plan in (own[0], moved)]
    return {
        path
        for path in paths
        if path.startswith(tuple(folders))
        or re.fullmatch(_RECORDS, path)
        or Path(top, re.sub(_BACKUP, "", path)) in own
    }


def holds_work(context: RunContext, paths: list[str], start: str | None) -> bool:
    """Whether a cycle that changed these paths did more than keep records. `start` is the run's first commit.

    A loop tool keeps its state in a hidden folder, or writes a numbered note each round. Such a file is work only if
    the project had committed it, it is code, or the item names it. A wrong guess here costs a review or a question.
    """
    folder, plan = context.task.folder, context.state.plan
    assert plan is not None
    rest = sorted(set(paths) - accounts(paths, folder, plan.file))
    words = _words(
        " ".join([plan.next.item.title, plan.next.item.details, *plan.next.item.criteria]) if plan.next else ""
    )
    if any(is_source_code(path) or not re.search(_LIKE_A_RECORD, path) or _words(path) & words for path in rest):
        return True
    plans_folder = os.path.relpath(folder / plan.file, folder).partition("/")[0]
    rest = [path for path in rest if not (path.startswith(".") and path.startswith(f"{plans_folder}/"))]
    if not (rest and start):
        return False
    with suppress(GitError):
        return not set(context.git.at(folder).fields("ls-tree", "-r", "-z", "--name-only", start)).isdisjoint(rest)
    return False


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{2,}", text.casefold())) - {"md"}


def refresh(recorder: Recorder, folder: Path, *, user_had_it: bool) -> None:
    """Record the file as it stands, if the run has one. A fault that is not the agent's is a `UsageError`."""
    plan = recorder.state.plan
    if plan is None:
        return

    by_user = user_had_it and not plan.may_have_agents_edits  # after a crash, the last cycle's edits are still unread
    try:
        read = plan.splice_to(read_plan(folder / plan.file), by_user=by_user)
    except PlanError as error:
        if by_user and plan.fault is None:
            raise UsageError(f"the plan {plan.file} cannot be read: {error}") from None
        read = PlanRead(by_user, fault=str(error))
    if read.added or read.removed or read.fault != plan.fault or plan.may_have_agents_edits:
        recorder.record(read)


def untick(path: Path, item: Item, earlier: Iterable[bytes]) -> bool:
    """Open an item again, and say whether that worked. Formats differ, so its line is taken from an earlier version."""
    with suppress(PlanError, GitError, OSError), TemporaryDirectory() as folder:
        items, text, draft = read_plan(path), path.read_bytes(), Path(folder, path.name)
        for version in dict.fromkeys(each for old in earlier for each in with_one_edit(text, old)):
            draft.write_bytes(version)
            with suppress(PlanError, ValueError):  # ValueError: it has more items, or fewer
                pairs = zip(items, read_plan(draft), strict=True)
                if [old for old, new in pairs if old.is_ticked != new.is_ticked] == [item]:
                    path.write_bytes(version)
                    return True
    return False


class CheckoutPlan:
    """With `--worktree`, brings what the user has edited in the checkout's plan into the worktree's.

    Only edits made while the user had the folder count. Any other may be the agent's, made by the checkout's full path.
    """

    def __init__(self, context: RunContext) -> None:
        name = context.settings.plan or ""
        self._context = context
        self._users = (context.task.checkout / name).resolve()
        self._ours = (context.task.folder / name).resolve()
        self._seen = context.run.job.path / f"checkout-{self._users.name}"  # the user's version as it was last seen
        self._is_watching = False

    def take_over(self) -> bool:
        """Return whether the worktree's plan has changed. Raises `UsageError` if the edits cannot be taken."""
        if self._users == self._ours or (users := _content(self._users)) is None:
            return False
        ours, seen = _content(self._ours), _content(self._seen)
        if seen is not None and ours is not None and users != seen:
            self._take_edits(seen, ours, users)
        if users != seen:
            write_whole(self._seen, [users])
        self._is_watching = True
        return _content(self._ours) != ours

    def hand_back(self) -> None:
        users = _content(self._users) if self._is_watching else None
        self._is_watching = False
        if users is not None and users != _content(self._seen):
            write_whole(self._seen, [users])
            text = f"{self._users} changed while the run was at work, and that is not taken. If it was you, edit"
            self._context.warn(f"{text} {self._ours} likewise while the run is stopped", urgent=True)

    def _take_edits(self, seen: bytes, ours: bytes, users: bytes) -> None:
        try:
            read_plan(self._users)
        except PlanError as error:
            raise UsageError(f"the plan {self._users} cannot be read: {error}") from None
        try:
            combined = combine(_with_newlines(seen), _with_newlines(ours), _with_newlines(users), _as_the_user_has_it)
            combined = combined.replace(b"\n", b"\r\n") if b"\r\n" in users else combined
            self._ours.write_bytes(combined)
            read_plan(self._ours)
        except (CannotCombine, PlanError):
            self._ours.write_bytes(ours)
            write_whole(self._seen, [users])
            raise UsageError(
                f"your edits to {self._users} do not fit the worktree's plan. Make them in {self._ours}, and run again"
            ) from None
        if worktree := self._context.task.worktree:
            worktree.origins.note_edits_taken(self._users)
        if combined != ours:
            self._context.record(Notice(f"your edits to {self._users} are now in the worktree's plan"))


def _as_the_user_has_it(ancestor: Lines, ours: Lines, users: Lines) -> Lines:
    """Where both only added lines, both stay."""
    return users if ancestor else [*ours, *users]


def _with_newlines(text: bytes) -> bytes:
    """An editor or git may change the end of every line, and that is no edit of any item."""
    return text.replace(b"\r\n", b"\n")


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None
