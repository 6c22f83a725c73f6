"""A run with `--worktree`: prepares the worktree, and commits each cycle's work to its branch."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loopguard.core.events import Asked, BranchLeft, Notice
from loopguard.core.progress.evidence import BRANCH_FAILS
from loopguard.core.words import first_few
from loopguard.errors import CannotStart, UsageError
from loopguard.project.git import GitError
from loopguard.project.packages import setup_command
from loopguard.supervisor import unconfirmed_caps
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.fresh_copy import failure_in, set_up
from loopguard.views import branch as branch_view
from loopguard.workspace.repository import OWN_COMMIT
from loopguard.workspace.watched_checkout import WatchedCheckout
from loopguard.workspace.worktree import Worktree


class BranchWork:
    """Keeps the branch up to date. A commit that fails is a warning, and the next one makes up for it."""

    def __init__(self, context: RunContext, worktree: Worktree) -> None:
        self._context = context
        self._task = context.task
        self._worktree = worktree
        self._is_staged = False
        self._taken_back: set[str] = set()
        self._ignored_at_start: set[str] = set()
        cycle = context.state.cycle
        self._committed = cycle if cycle and cycle.checked else None  # the latest cycle whose work has its commit

    def prepare(self) -> Iterator[str]:
        """Make the worktree ready, or raise `UsageError`. Yield what the user should know, as it happens."""
        worktree, settings = self._worktree, self._task.settings
        try:
            self._refuse_a_check_of_the_checkout()
            has_earlier_work = worktree.open()
            if (own := self._task.failures_file) and own.is_relative_to(worktree.path):
                worktree.origins.pass_over([str(own.relative_to(worktree.path))])
            if has_earlier_work and self._context.state.started is None:
                yield f"{worktree.branch} holds work that you have not merged, so this run goes on from it"
            worktree.origins.copy_in(self._named_files())  # first, since `setup` may be one of them
            if settings.setup and worktree.origins.needs_setup(settings.setup):
                yield f"setting up {worktree.path}"
                self._context.commands.ready()
                with worktree.origins.setting_up(settings.setup):
                    set_up(self._context, settings.setup)
            patterns = [*settings.protect, *settings.keep_passing]
            protected = worktree.origins.missing_files(patterns) if patterns else []  # such as a new, failing test
            secret = worktree.origins.copy_in([*self._named_files(), *protected])
            empty = worktree.empty_submodules()
            ours = (self._task.loaded.file, self._task.failures_file)
            untracked = [
                name for name in worktree.origins.missing_files(["."]) if self._task.checkout / name not in ours
            ]
        except (GitError, OSError) as error:
            self._context.wakeups.raise_if_interrupted()
            raise UsageError(f"cannot prepare the worktree {worktree.path}: {error}. Put that right") from None
        if lacking := list(dict.fromkeys([*secret, *untracked])):
            cure = "If the job needs one, `git add` it, or copy it from $LOOPGUARD_CHECKOUT in `setup`"
            yield f"warning: the worktree lacks your untracked files: {first_few(lacking)}. {cure}"
        if empty:
            yield f"warning: submodules are empty: {first_few(empty)}. Fill them first: git submodule update --init"
        if self._paths_in_checkout(" ".join(self._task.command)):
            yield f"warning: the command names {self._task.checkout}, which is your checkout and not the worktree"

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around the loop. At its end, commit the work that no check has followed."""
        context, worktree = self._context, self._worktree
        checkout = WatchedCheckout(context.git, worktree.user_top, context.run.job.path)
        before_crash = branch_view.in_checkout(*checkout.finish())
        checkout.begin(context.run.path)
        with unconfirmed_caps.watching(context.run.job, self._task.loaded.candidates):
            try:
                yield
            except CannotStart as error:
                raise UsageError(f"{error.cause}. {self._how_to_set_up()}") from None
            finally:
                if worktree.path.is_dir():
                    self._commit_the_rest()
                with suppress(GitError, OSError):
                    self._record_how_it_is_left((*before_crash, *branch_view.in_checkout(*checkout.finish())))

    def before_check(self) -> None:
        """Set the agent's work apart from what the check will write."""
        with self._warning_on_failure():
            self._worktree.staging.stage()
            self._is_staged = True
            self._taken_back.update(self._worktree.staging.taken_back)
            if self._context.state.cycle is None:
                self._ignored_at_start = self._worktree.origins.ignored()

    def after_check(self) -> None:
        """Commit that work, with its evidence."""
        with self._warning_on_failure():
            if self._is_staged and self._context.state.cycle:
                self._worktree.staging.stage_regenerated()
            elif self._is_staged:  # what the first check writes is its output
                self._worktree.origins.pass_over(self._worktree.origins.ignored() - self._ignored_at_start)
        self._commit()

    def confirm(self, sources: Sources) -> None:
        """The run looks done. Ask a person if the check passes only with something that the branch lacks."""
        context, worktree, settings = self._context, self._worktree, self._task.settings
        self._commit_the_rest()
        try:
            standing = worktree.standing()
            if not (standing and self._task.caps.has_check and (standing.ahead or context.state.cycle)):
                return
            what = (standing.tip, settings.setup, settings.done, settings.progress)
            replies = context.state.questions.undelivered
            is_approved = any(asked.cause == BRANCH_FAILS and replied.reply == "approve" for asked, replied in replies)
            if not (is_approved or worktree.is_accepted(*what)):
                context.record(Notice(f"checking {worktree.branch} on its own, in a fresh copy"))
                with worktree.fresh_copy(standing.tip) as top:
                    worktree.add_users_files(top)
                    failure = failure_in(top, context, sources)
                if failure:
                    context.record(self._question(failure))
                    return
            worktree.accept(*what)
        except (GitError, OSError) as error:
            context.wakeups.raise_if_interrupted()
            raise UsageError(f"cannot check {worktree.branch} in a fresh copy: {error}. Put that right") from None

    def _question(self, failure: str) -> Asked:
        text = f"the check passes in the worktree, but not in a fresh copy of {self._worktree.branch}"
        if names := self._worktree.origins.uncommitted_inputs:
            text += f", which lacks these files or edits: {first_few(names)}"
        else:
            text += ". It may need a file that git ignores, or a package that `setup` does not install"
        return Asked("decision", f"{text}:\n{failure}", BRANCH_FAILS)

    def _commit_the_rest(self) -> None:
        """Commit what no check has followed, such as a revert or a cycle that a signal ended."""
        if not self._is_staged:
            self.before_check()
        self._commit()

    def _commit(self) -> None:
        if not self._is_staged:
            return
        self._is_staged, state = False, self._context.state
        with self._warning_on_failure():
            if files := self._worktree.staging.staged():
                trailers = f"{OWN_COMMIT}{self._context.run.id}\nLoopguard-Cycle: {state.cycles}\n"
                is_cycles = state.cycle is not self._committed and not state.parking.taken_out
                message = (branch_view.cycle_message if is_cycles else branch_view.later_message)(state, files)
                self._worktree.staging.commit(f"{message}\n\n{trailers}")
            self._committed = state.cycle
            self._worktree.origins.mark_as_no_work()

    def _record_how_it_is_left(self, in_checkout: tuple[str, ...]) -> None:
        """A run that ends with no card says it in warnings."""
        context, worktree, earlier = self._context, self._worktree, self._context.state.branch
        not_merged = branch_view.not_merged(
            worktree.origins.left_out, sorted(self._taken_back), worktree.origins.edited_by_both
        )
        for text in (*not_merged, *in_checkout) if context.run.once or context.console.quiet else ():
            self._warn(text)
        standing, before = worktree.standing(), earlier.in_checkout if earlier else ()
        context.record(BranchLeft(bool(standing and standing.ahead), not_merged, (*before, *in_checkout)))

    def _refuse_a_check_of_the_checkout(self) -> None:
        """What git does not track, such as a virtual environment, is not the agent's to change, and may be named."""
        settings = self._task.settings
        for path in self._paths_in_checkout(f"{settings.progress} {settings.done}"):
            if self._context.git.at(self._worktree.user_top).text("ls-files", "--", path, fine=(0, 128)):
                raise UsageError(
                    f"the check names {path}, so it would test your checkout and not the agent's work. "
                    "Give that path from the job's folder"
                )

    def _paths_in_checkout(self, command: str) -> list[str]:
        return re.findall(rf"{re.escape(str(self._worktree.user_top))}(?![\w.-])[\w./+*-]*", command)

    def _how_to_set_up(self) -> str:
        cure = "A worktree has only what git tracks, so `setup` must install the rest"
        example = None if self._task.settings.setup else setup_command(self._task.checkout)
        return f"{cure}, as in: --setup {shlex.quote(example)}" if example else cure

    def _named_files(self) -> list[str]:
        """Each word that may be a file's name. Few are, so a shell's quoting need not be read exactly."""
        settings = self._task.settings
        named = (
            settings.progress,
            settings.done,
            settings.prompt,
            settings.plan,
            settings.setup,
            settings.context.summarize,
        )
        texts = [*self._task.command, *filter(None, named)]
        words = [*texts, *(word.rstrip(".") for text in texts for word in re.findall(r"[\w./+-]+", text))]
        folders = dict.fromkeys(["", self._task.invocation.start.subfolder])
        return [os.path.join(folder, word) for folder in folders for word in words if 0 < len(word) < 256]

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (GitError, OSError) as error:
            worktree = self._worktree
            self._warn(f"the latest work is in {worktree.path}, and not yet on {worktree.branch}: {error}")

    def _warn(self, text: str) -> None:
        self._context.warn(text, urgent=True)
