"""Holds the protected paths and the caps file to their baseline, and turns a change into a question."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from loopguard.core.changes import first_few
from loopguard.core.events import Asked, Notice, Replied
from loopguard.core.programs import RunProgram
from loopguard.errors import UsageError
from loopguard.store.places import RunFolder
from loopguard.supervisor import unconfirmed_caps
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.task import Task

if TYPE_CHECKING:
    from loopguard.workspace.protection.check_writes import NewLines
    from loopguard.workspace.protection.guard import Protection, Tampering

_STORE = "protected"
_OF_A_CHECK = "check-"  # starts the name of a folder with the versions that were written while a check ran


class ProtectedPaths:
    """The protected paths while the run has the folder. `branch` tells what is checked out there."""

    def __init__(
        self, task: Task, recorder: Recorder, run_program: RunProgram, branch: Callable[[], str | None]
    ) -> None:
        self._task = task
        self._recorder = recorder
        self._state = recorder.state
        self._run_program = run_program
        self._branch = branch
        self._protection: Protection | None = None
        self._held_back: Tampering | None = None  # until the check shows whether it makes these changes itself
        self.first_check = (0.0, 0.0)  # from and to, in the time of files
        self.branch_before: str | None = None  # at the start of the cycle

    @property
    def has_baseline(self) -> bool:
        """Whether the paths are being held to one."""
        return self._protection is not None

    def take_baseline(self, own_files: Sequence[Path], *, must_match: bool = True) -> None:
        """Record the paths as the user has them now. `--once` with no caps file and no `protect` has none."""
        task, run, patterns = self._task, self._recorder.run, self._task.settings.protect
        if run.once and task.loaded.file is None and not patterns:
            return
        from loopguard.workspace.protection.guard import Protection

        # /dev/null and a shell's <(...) are no files that an agent could change.
        pinned = [path for path in task.loaded.candidates if path.is_file() or not path.exists()]
        if task.worktree:  # nothing is put back in the user's checkout
            pinned = list(map(task.worktree.counterpart, pinned))
        store, first_check = run.path / _STORE, self.first_check
        self._protection = Protection.record(
            task.folder, patterns, pinned, store, self._run_program, own_files, first_check, must_match=must_match
        )

    def drop_baseline(self) -> None:
        """What changes from now on joins the next baseline."""
        self._protection = None

    def after_cycle(self, *, check_follows: bool) -> None:
        """Undo any tampering, and ask about it."""
        protection = self._protection
        if protection is None or protection.is_intact() or self._asks_about_other_branch(protection):
            return
        tampering = protection.restore(self._recorder.run.kept / f"cycle-{self._state.cycles}")
        if tampering and tampering.may_be_checks and check_follows:
            self._held_back = tampering
        elif tampering:
            self._ask_about(tampering, f"during cycle {self._state.cycles}")

    def after_check(self, new_lines: "NewLines") -> str | None:
        """Accept what a check may write, and undo the rest. Return why the check is void, if it is."""
        protection, cycle = self._protection, self._state.cycle
        held_back, self._held_back = self._held_back, None
        if protection is None or (held_back is None and protection.is_intact()):
            return None
        if self._asks_about_other_branch(protection):
            return "the branch changed while it ran"
        if written := protection.adopt_checks_work(new_lines):
            self._recorder.record(Notice(f"the check itself {first_few(written)}, which is no tampering"))
        tampering = protection.restore(self._recorder.run.kept / f"{_OF_A_CHECK}{self._state.cycles}")
        explained = {*written, *(tampering.changes if tampering else ())}
        if held_back and not explained.issuperset(held_back.changes):
            self._ask_about(held_back, f"during cycle {self._state.cycles}")
        if tampering is None:
            return None
        # A resumed run checks again. To ask then would be to ask after each `deny`, before the agent can mend its code.
        if cycle and cycle.checked is None:
            self._ask_about(tampering, f"while the check ran after cycle {cycle.number}")
        return f"something that it runs has {first_few(tampering.changes)}, which is protected"

    def _asks_about_other_branch(self, protection: "Protection") -> bool:
        before = self.branch_before
        if before is None or (now := self._branch()) in (before, None):
            return False
        circumstance = f"cycle {self._state.cycles} began on {before} and ended on {now}"
        if asked := _about_doubt(protection, self._recorder.run, circumstance):
            self._recorder.record(asked)
        return asked is not None

    def _ask_about(self, tampering: "Tampering", when: str) -> None:
        text = (
            f"protected paths changed {when}, which is void: {first_few(tampering.changes)}. "
            "Your versions are back in place, and the changed ones are kept"
        )
        self._recorder.record(Asked("decision", text, "tampering", kept=str(tampering.kept)))


def _stored_baseline(run: RunFolder) -> "Protection | None":
    from loopguard.workspace.protection.guard import Protection

    return Protection.load(run.path / _STORE)


def _about_doubt(protection: "Protection", run: RunFolder, circumstance: str) -> Asked | None:
    """The question where protected paths differ and the user may have changed them. Nothing is touched."""
    changes = protection.changes()
    if not changes:
        return None
    if (earlier := protection.pinned_before()) is not None:
        unconfirmed_caps.remember(run.job, earlier)
    text = (
        f"{circumstance}, and protected paths are not as they were before it: {first_few(changes)}. "
        "loopguard cannot tell whose doing that is, so it has touched nothing"
    )
    return Asked("decision", text, "unclear_change")


def after_crash(run: RunFolder, cycle: int) -> Asked | None:
    """The question for a cycle that loopguard did not see to its end."""
    protection = _stored_baseline(run)
    return _about_doubt(protection, run, f"loopguard died during cycle {cycle}") if protection else None


def obey(run: RunFolder, cycle: int, asked: Asked, replied: Replied, run_program: RunProgram) -> None:
    """Do to the files what a person's reply says."""
    protection = _stored_baseline(run) if asked.kept or asked.cause == "unclear_change" else None
    if protection is None:
        return
    if asked.kept and replied.reply == "approve":
        kept = Path(asked.kept)
        protection.accept(kept, run_program, by_check=kept.name.startswith(_OF_A_CHECK))
    elif asked.cause == "unclear_change":
        if replied.reply == "answer":
            raise UsageError("this question is about files, and needs `loopguard approve` or `loopguard deny [TEXT]`")
        if replied.reply == "deny":
            protection.restore(run.kept / f"cycle-{cycle}")
        else:
            protection.take_as_they_are(run_program)
        unconfirmed_caps.forget(run.job)
