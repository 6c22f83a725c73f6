"""A run with `--worktree`: prepares the worktree, and commits each cycle's work to its branch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from loopguard.core.changes import first_few
from loopguard.core.text.words import duration, number, shorten, without_escape_codes
from loopguard.errors import UsageError
from loopguard.project.git import GitError
from loopguard.supervisor import unconfirmed_caps
from loopguard.supervisor.commands import Watcher, keeper_fault
from loopguard.supervisor.context import RunContext
from loopguard.workspace.repository import OWN_COMMIT
from loopguard.workspace.worktree import Worktree

_SETUP_TAIL = 1500  # bytes of a failed setup's output that are shown


class _Tail(Watcher):
    def __init__(self) -> None:
        self.data = b""

    def take(self, stream: int, data: bytes) -> None:
        self.data = (self.data + data)[-_SETUP_TAIL:]


class BranchWork:
    """Keeps the branch up to date. A commit that fails is a warning, and the next one makes up for it."""

    def __init__(self, context: RunContext, worktree: Worktree) -> None:
        self._context = context
        self._task = context.task
        self._worktree = worktree
        self._is_staged = False

    def prepare(self) -> Iterator[str]:
        """Make the worktree ready, or raise `UsageError`. Yield what the user should know, as it happens."""
        worktree, settings = self._worktree, self._task.settings
        try:
            if worktree.open() and self._context.state.started is None:
                yield f"{worktree.branch} holds work that you have not merged, so this run goes on from it"
            worktree.copy_in(self._named_files())  # first, since `setup` may be one of them
            if settings.setup and worktree.needs_setup(settings.setup):
                yield f"setting up {worktree.path}"
                self._context.commands.ready()
                with worktree.setting_up(settings.setup):
                    self._set_up(settings.setup)
            patterns = [*settings.protect, *settings.keep_passing]
            protected = worktree.missing_files(patterns) if patterns else []  # such as a new, failing test
            secret = worktree.copy_in([*self._named_files(), *protected])
            empty = worktree.empty_submodules()
            ours = (self._task.loaded.file, self._task.failures_file)
            untracked = [name for name in worktree.missing_files(["."]) if self._task.checkout / name not in ours]
        except (GitError, OSError) as error:
            self._context.wakeups.raise_if_interrupted()
            raise UsageError(f"cannot prepare the worktree {worktree.path}: {error}. Put that right") from None
        if lacking := list(dict.fromkeys([*secret, *untracked])):
            cure = "If the job needs one, `git add` it, or copy it from $LOOPGUARD_CHECKOUT in `setup`"
            yield f"warning: the worktree lacks your untracked files: {first_few(lacking)}. {cure}"
        if empty:
            yield f"warning: submodules are empty: {first_few(empty)}. Fill them first: git submodule update --init"
        if any(re.search(rf"{re.escape(str(self._task.checkout))}(?![\w.-])", text) for text in self._commands()):
            yield f"warning: a command names {self._task.checkout}, which is your checkout and not the worktree"

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around the loop. At its end, commit the work that no check has followed."""
        candidates = self._task.loaded.candidates
        with unconfirmed_caps.watching(self._context.run.job, candidates):
            try:
                yield
            finally:
                if self._worktree.path.is_dir():
                    if not self._is_staged:
                        self.before_check()
                    self._commit("The files as loopguard's run left them")
                    self._tell_of_users_edits()

    def before_check(self) -> None:
        """Set the agent's work apart from what the check will write."""
        with self._warning_on_failure():
            self._worktree.stage()
            self._is_staged = True
            if left_out := self._worktree.left_out:
                why = "a secret, too large, unreadable, a repository or in the place of an ignored file of yours"
                self._warn(f"not committed: {first_few(left_out)}. It is {why}, and stays in the worktree")
            if taken_back := self._worktree.taken_back:
                self._warn(
                    f"the agent's own commits took in files of yours: {first_few(taken_back)}. The next commit takes "
                    f"them out. To keep them out of your history too, use: git merge --squash {self._worktree.branch}"
                )

    def after_check(self) -> None:
        """Commit that work, with its measure."""
        self._commit(self._subject())

    def _commit(self, subject: str) -> None:
        if self._is_staged:
            self._is_staged = False
            with self._warning_on_failure():
                self._worktree.commit(f"{subject}\n\n{OWN_COMMIT}{self._context.run.id}\n")
                self._worktree.mark_as_no_work()

    def _tell_of_users_edits(self) -> None:
        with self._warning_on_failure():
            if names := self._worktree.edited_by_both:
                self._warn(
                    f"the agent changed files in which you had uncommitted edits: {first_few(names)}. The branch has "
                    "those edits too, and git merges it only once you have committed or stashed yours"
                )

    def _subject(self) -> str:
        cycle = self._context.state.cycle
        subject = f"Cycle {cycle.number} of loopguard" if cycle else "Before the first cycle of loopguard"
        if cycle and cycle.measure is not None:
            subject += f": measure {number(cycle.measure)}"
        elif cycle and cycle.checked and cycle.checked.done is not None:
            subject += ": the check passes" if cycle.checked.done else ": the check fails"
        return subject

    def _set_up(self, command: str) -> None:
        settings, output = self._task.settings, _Tail()
        outcome = self._context.commands.run_shell(command, {"LOOPGUARD_CHECKOUT": str(self._task.checkout)}, output)
        self._context.wakeups.raise_if_interrupted()
        if outcome.cause == "keeper_died":
            raise keeper_fault(outcome)
        if outcome.cause == "timeout":
            raise UsageError(f"setup took more than {duration(settings.check_timeout or 0)}. Raise check_timeout")
        if outcome.code or outcome.cause:
            how = f"was ended for {outcome.cause}" if outcome.cause else f"exited with {outcome.code}"
            said = without_escape_codes(output.data.decode(errors="replace")).strip()
            raise UsageError(f"setup (`{shorten(command, 200)}`) {how}. Correct it, and run again\n{said}".strip())

    def _commands(self) -> list[str]:
        settings = self._task.settings
        return [*self._task.command, *filter(None, (settings.progress, settings.done))]

    def _named_files(self) -> list[str]:
        """Each word that may be a file's name. Few are, so a shell's quoting need not be read exactly."""
        settings = self._task.settings
        named = (settings.prompt, settings.plan, settings.setup, settings.context.summarize)
        texts = [*self._commands(), *filter(None, named)]
        words = [*texts, *(word.rstrip(".") for text in texts for word in re.findall(r"[\w./+-]+", text))]
        return [word for word in words if 0 < len(word) < 256]

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (GitError, OSError) as error:
            worktree = self._worktree
            self._warn(f"the latest work is in {worktree.path}, and not yet on {worktree.branch}: {error}")

    def _warn(self, text: str) -> None:
        self._context.warn(text, urgent=True)
