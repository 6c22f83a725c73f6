"""With `--worktree`, brings what the user has edited in the checkout's plan into the worktree's.

Only edits made while the user had the folder count. Any other may be the agent's, made by the checkout's full path.
"""

from contextlib import suppress
from pathlib import Path

from loopguard.checks.plans import PlanError, read_plan
from loopguard.core.events import Notice
from loopguard.errors import UsageError
from loopguard.supervisor.context import RunContext
from loopguard.workspace.combining import CannotCombine, Lines, combine
from loopguard.workspace.files import write_whole


class CheckoutPlan:
    """The job keeps the checkout's version as it last saw it, and takes what differs from that."""

    def __init__(self, context: RunContext) -> None:
        name = context.settings.plan or ""
        self._context = context
        self._users = (context.task.checkout / name).resolve()
        self._ours = (context.task.folder / name).resolve()
        self._seen = context.run.job.path / f"checkout-{self._users.name}"
        self._taken = self._seen.with_name(f"taken-{self._users.name}")  # the last version whose edits were taken
        self._is_watching = False

    def has_taken(self, path: Path, content: bytes) -> bool:
        """Whether this is the worktree's plan, and it holds the edits of this version of the user's."""
        return path.resolve() == self._ours and content == _content(self._taken)

    def take_over(self) -> bool:
        """Return whether the worktree's plan has changed. Raises `UsageError` if the edits cannot be taken."""
        if self._users == self._ours or (users := _content(self._users)) is None:
            return False
        ours, seen = _content(self._ours), _content(self._seen)
        if seen is not None and ours is not None and users not in (seen, ours):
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
            combined = combine(seen, ours, users, _as_the_user_has_it)
            self._ours.write_bytes(combined)
            read_plan(self._ours)
        except (CannotCombine, PlanError):
            self._ours.write_bytes(ours)
            write_whole(self._seen, [users])
            raise UsageError(
                f"your edits to {self._users} do not fit the worktree's plan. Make them in {self._ours}, and run again"
            ) from None
        write_whole(self._taken, [users])
        if worktree := self._context.task.worktree:
            worktree.origins.note_edits_taken(self._users)
        if combined != ours:
            self._context.record(Notice(f"your edits to {self._users} are now in the worktree's plan"))


def _as_the_user_has_it(ancestor: Lines, ours: Lines, users: Lines) -> Lines:
    """Where both only added lines, both stay."""
    return users if ancestor else [*ours, *users]


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None
