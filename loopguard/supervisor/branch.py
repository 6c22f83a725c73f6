"""A run with `--worktree`: prepares the worktree, and commits each cycle's work to its branch."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loopguard.core.events import Asked, BranchLeft, Checked, Notice
from loopguard.core.progress.evidence import BRANCH_FAILS, UNCOMMITTED
from loopguard.core.secrets import is_secret_file
from loopguard.core.words import first_few
from loopguard.errors import CannotStart, UsageError
from loopguard.project.files import covered_by
from loopguard.project.git import GitError
from loopguard.project.packages import setup_command
from loopguard.supervisor import unconfirmed_caps
from loopguard.supervisor.checking import failure_in
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.sources import Sources
from loopguard.views import branch as branch_view
from loopguard.workspace.repository import OWN_COMMIT
from loopguard.workspace.worktree import WatchedCheckout, Worktree

_COPY_IN_SETUP = "have `setup` make it or copy it from $LOOPGUARD_CHECKOUT"


class BranchWork:
    """Keeps the branch up to date. A commit that fails is a warning, but done stands only once one has succeeded."""

    def __init__(self, context: RunContext, worktree: Worktree) -> None:
        self._context = context
        self._task = context.task
        self._worktree = worktree
        self._is_staged = False
        self._fault: str | None = None  # why the latest work is not on the branch
        self._confirmed_after: int | None = None  # the cycle after which the branch stood as done
        self._to_reword: tuple[str, list[str]] | None = None  # the latest cycle's commit and its files, under a review
        cycle = context.state.cycle
        self._committed = cycle if cycle and cycle.checked else None  # the latest cycle whose work has its commit

    def prepare(self, set_up: Callable[[str], None]) -> Iterator[str]:
        """Make the worktree ready, or raise `UsageError`. Yield what the user should know, as it happens."""
        worktree, origins, settings = self._worktree, self._worktree.origins, self._task.settings
        checkout, own = self._task.checkout, self._task.failures_file
        try:
            self._refuse_a_check_of_the_checkout()
            if self._context.state.started is None:  # its markers would pass for the user's own versions
                worktree.refuse_an_unfinished_merge()
            has_earlier_work = worktree.open()
            if own and own.is_relative_to(worktree.path):
                origins.pass_over([str(own.relative_to(worktree.path))])
            if has_earlier_work and self._context.state.started is None:
                yield f"{worktree.branch} holds work that you have not merged, so this run goes on from it"
            origins.copy_in(self._named_files())  # first, since `setup` may be one of them
            if settings.setup and settings.setup != origins.notes.setup:
                yield f"setting up {worktree.path}"
                self._context.commands.ready()
                with origins.setting_up(settings.setup):
                    set_up(settings.setup)
            untracked, entries = origins.missing_files(), (*settings.protect, *settings.keep_passing)
            protected = [path for entry in entries for path in covered_by(entry, checkout, untracked)]
            secret = origins.copy_in([*self._named_files(), *protected])  # such as a new, failing test
            empty = list(worktree.own.empty_submodules())
        except (GitError, OSError) as error:
            self._context.wakeups.raise_if_interrupted()
            raise UsageError(f"cannot prepare the worktree {worktree.path}: {error}. Put that right") from None
        untracked = [path for path in untracked if path.is_relative_to(checkout)]
        places = {path: worktree.counterpart(path) for path in (*secret, *untracked) if path != self._task.loaded.file}
        paths = [path for path, place in places.items() if place != own and not os.path.lexists(place)]
        if lacking := [os.path.relpath(path, checkout) for path in paths]:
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
        checkout = WatchedCheckout(worktree.users, context.run.job.path)
        before_crash = branch_view.in_checkout(*checkout.finish())
        checkout.begin(context.run.path)
        with unconfirmed_caps.watching(context.run.job, self._task.loaded.candidates):
            try:
                yield
            except CannotStart as error:
                raise UsageError(f"{error.cause}. {self._how_to_set_up()}") from None
            finally:
                if worktree.path.is_dir() and self._confirmed_after != context.state.cycles:
                    self._commit()
                with suppress(GitError, OSError):
                    self._record_how_it_is_left((*before_crash, *branch_view.in_checkout(*checkout.finish())))

    def before_check(self) -> None:
        """Set the agent's work apart from what the check will write."""
        with self._warning_on_failure():
            self._worktree.staging.stage()
            self._is_staged = True

    def with_work_elsewhere(self, checked: Checked) -> Checked:
        """Snapshots cover the job's folder, and the branch also takes what the cycle has changed around that."""
        worktree = self._worktree
        if self._is_staged and worktree.folder != worktree.path:
            with suppress(GitError):
                paths = [worktree.path / name for name in worktree.staging.staged()]
                if count := sum(not path.is_relative_to(worktree.folder) for path in paths):
                    return checked._replace(changed=(checked.changed or 0) + count, worked=True, lacks_a_change=False)
        return checked

    def after_check(self) -> None:
        """Commit that work, with its evidence."""
        if self._is_staged:
            self._commit(with_rewritten=self._context.state.cycle is not None)  # all that the first writes is output

    def refuse_a_lacking_worktree(self, sources: Sources) -> None:
        """The first check has failed. If that is only for lack of files of the user's, no cycle could mend it."""
        worktree, settings, caps_file = self._worktree, self._task.settings, self._task.loaded.file
        if any(sources.may_spend(line) for line in (settings.setup, settings.done, settings.progress) if line):
            return
        with suppress(GitError, OSError):  # the run does not depend on this
            standing = worktree.standing()
            if standing is None or standing.ahead:
                return
            lacking = [name for name in worktree.origins.lacking_inputs() if worktree.user_top / name != caps_file]
            secret = [name for name in lacking if is_secret_file(name)]  # these are copied nowhere, so cannot be tried
            names = [name for name in lacking if name not in secret]
            if names and (failure := self._failure_for_lack_of(names, standing.tip, sources)):
                names.sort(key=lambda name: os.path.basename(name) not in failure)
                raise UsageError(
                    f"the check fails in the worktree, and passes once it has these files of yours: "
                    f"{first_few(names)}. Commit what it needs, or {_COPY_IN_SETUP}"
                )
            if secret:
                self._context.warn(
                    f"the check fails in a worktree without {first_few(secret)}. If it needs that, {_COPY_IN_SETUP}"
                )

    def _failure_for_lack_of(self, names: list[str], commit: str, sources: Sources) -> str | None:
        """It is tried with the files first, since a check may fail only the first time."""

        def failure_with(added: list[str]) -> str | None:
            with self._worktree.fresh_copy(commit) as copy:
                self._worktree.add_users_files(copy)
                self._worktree.users.copy_files([*self._worktree.origins.notes.users_edits, *added], copy.top)
                return failure_in(copy.top, self._context, sources)

        return None if failure_with(names) else failure_with([])

    def after_review(self) -> None:
        """Add the verdict to the commit of the cycle that was judged."""
        verdict, worktree = self._context.state.reviews.latest, self._worktree
        if self._to_reword and verdict and verdict.cycle == self._context.state.cycles:
            commit, files = self._to_reword
            message = branch_view.cycle_message(self._context.state, files)
            with suppress(GitError):
                self._to_reword = (worktree.staging.reword(commit, self._with_trailers(message)), files)

    def confirm(self, sources: Sources) -> None:
        """The run looks done. Ask a person if the branch lacks the work, or something that the check needs."""
        context, branch = self._context, self._worktree.branch
        self._commit()
        replies = context.state.questions.undelivered
        approved = {asked.cause for asked, replied in replies if replied.reply == "approve"}
        if self._fault and UNCOMMITTED not in approved:
            context.record(Asked("decision", self._fault, UNCOMMITTED))
            return
        is_approved = bool(self._fault) or BRANCH_FAILS in approved
        try:
            failure = self._failure_on_its_own(sources, is_approved=is_approved)
        except (GitError, OSError) as error:
            context.wakeups.raise_if_interrupted()
            raise UsageError(f"cannot check {branch} in a fresh copy: {error}. Put that right") from None
        if failure:
            context.record(self._question(failure))
        else:
            self._confirmed_after = context.state.cycles

    def _failure_on_its_own(self, sources: Sources, *, is_approved: bool) -> str | None:
        """Check the branch in a fresh copy, unless that commit has passed this check, or a person has taken it."""
        context, worktree, settings = self._context, self._worktree, self._task.settings
        standing = worktree.standing()
        if not (standing and self._task.caps.has_check and (standing.ahead or context.state.cycle)):
            return None
        what = [standing.tip, settings.setup, settings.done, settings.progress, settings.target]
        if not is_approved and what != worktree.origins.notes.accepted:
            context.record(Notice(f"checking {worktree.branch} on its own, in a fresh copy"))
            with worktree.fresh_copy(standing.tip) as copy:
                worktree.add_users_files(copy)
                if failure := failure_in(copy.top, context, sources):
                    return failure
        worktree.origins.notes.accepted = what
        worktree.origins.save()
        return None

    def _question(self, failure: str) -> Asked:
        text = f"the check passes in the worktree, but not in a fresh copy of {self._worktree.branch}"
        if names := self._worktree.origins.uncommitted_inputs:
            text += f", which lacks these files or edits: {first_few(names)}"
        else:
            text += ". It may need a file that git ignores, or a package that `setup` does not install"
        return Asked("decision", f"{text}:\n{failure}", BRANCH_FAILS)

    def _commit(self, *, with_rewritten: bool = False) -> None:
        """Commit a check's work, or what no check has followed, such as a revert or a cycle that a signal ended."""
        state, staging = self._context.state, self._worktree.staging
        was_staged, self._is_staged = self._is_staged, False
        with self._warning_on_failure():
            if was_staged:
                files = staging.commit_checked(self._message, with_rewritten=with_rewritten)
            else:
                files = staging.commit_work(self._message)
            if self._has_cycles_work:
                is_judged = files and state.reviews.is_on
                self._to_reword = (self._worktree.own.commit_of("HEAD"), files) if is_judged else None
            self._committed = state.cycle

    @property
    def _has_cycles_work(self) -> bool:
        """Whether the next commit is the latest cycle's own."""
        state = self._context.state
        return state.cycle is not self._committed and not state.parking.taken_out

    def _message(self, files: list[str]) -> str:
        words = branch_view.cycle_message if self._has_cycles_work else branch_view.later_message
        return self._with_trailers(words(self._context.state, files))

    def _with_trailers(self, message: str) -> str:
        return f"{message}\n\n{OWN_COMMIT}{self._context.run.id}\nLoopguard-Cycle: {self._context.state.cycles}\n"

    def _record_how_it_is_left(self, in_checkout: tuple[str, ...]) -> None:
        """A run that ends with no card says it in warnings."""
        context, worktree, earlier = self._context, self._worktree, self._context.state.branch
        origins, staging = worktree.origins, worktree.staging
        not_merged = branch_view.not_merged(
            origins.left_out, list(origins.ignored_code()), sorted(staging.taken_back), origins.edited_by_both
        )
        for text in (*not_merged, *in_checkout) if context.run.once or context.console.quiet else ():
            self._warn(text)
        standing, before = worktree.standing(), earlier.in_checkout if earlier else ()
        is_ahead, moved_on = False, ""
        if standing and standing.ahead:
            is_ahead, moved_on = True, branch_view.moved_on(standing.into, standing.moved_on)
        context.record(
            BranchLeft(is_ahead, not_merged, (*before, *in_checkout), moved_on, standing.tip if standing else "")
        )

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

    def _named_files(self) -> list[Path]:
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
        folders = {self._task.checkout, self._task.checkout / self._task.invocation.start.subfolder}
        return [Path(os.path.normpath(folder / word)) for folder in folders for word in words if 0 < len(word) < 256]

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        worktree, self._fault = self._worktree, None
        try:
            yield
        except (GitError, OSError) as error:
            self._fault = f"the latest work is in {worktree.path}, and not yet on {worktree.branch}: {error}"
            self._warn(self._fault)

    def _warn(self, text: str) -> None:
        self._context.warn(text, urgent=True)
