"""`loopguard merge`: merges in a fresh copy, checks there, and only then moves the user's branch to the result."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from loopguard.core.events import BranchLeft, RunEnded
from loopguard.core.words import first_few, plural
from loopguard.errors import UsageError
from loopguard.project.git import GitError
from loopguard.settings import Loaded
from loopguard.store.latest import latest_run
from loopguard.supervisor import crash
from loopguard.supervisor.checking import failure_in
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.ending import Ending
from loopguard.supervisor.job import Job
from loopguard.supervisor.task import Invocation
from loopguard.supervisor.wakeups import Wakeups
from loopguard.supervisor.workspace import Workspace
from loopguard.terminal.console import Console
from loopguard.views.branch import later_message, squash_message
from loopguard.views.narration import note
from loopguard.views.text import for_job, printable_lines
from loopguard.workspace.checkouts import BranchStanding, Checkout
from loopguard.workspace.kept import Kept
from loopguard.workspace.repository import OWN_BRANCHES
from loopguard.workspace.worktree import Worktree

_CAP_IS_SPENT = "Raise that cap, or merge with git, which runs no check"


def merge_job(invocation: Invocation, load: Callable[[Path], Loaded], *, squash: bool) -> int:
    """Return 0 if the work is merged. Otherwise nothing of the user's has changed."""
    wakeups = Wakeups()
    ending = Ending(Console(wakeups, as_json=False, quiet=False), wakeups)
    with ExitStack() as stack:
        ended = ending.of(lambda: _MergingJob(invocation, load, None, ending, stack).merge(squash=squash))
    is_merged = ended.reason == "done"
    cure = f". {_CAP_IS_SPENT}" if ended.reason in ("cost", "daily_cost") else ""
    text = for_job(ending.state.mask.text(ended.message + cure), invocation.name)
    first, *rest = printable_lines(text if is_merged else f"not merged: {text}")
    ending.console.say([note(first), *rest], urgent=True)
    ending.console.deliver(60)
    return 0 if is_merged else 1


class _MergingJob(Job):
    """A job that runs no agent. It has the lock, the settings and the caps of one that does."""

    def merge(self, *, squash: bool) -> RunEnded:
        run = latest_run(self._job)
        assert run is not None
        if not self._lock():
            raise UsageError("the job is running. Let it end, or `loopguard stop` it")
        with self._programs:
            crash.end_leftovers(self._job)
            previous = self._previous()
            if crash.settle_files(self._job, self._checkout, previous, self._git, self._warn):
                raise UsageError("the job crashed, and has a question about its files. `loopguard resume` asks it")
            task, recorder = self._task(), previous or self._open(run)
            assert task.worktree is not None
            self._ending.state = recorder.state
            recorder.state.mask.learn(task.secrets())
            with self._context(task, recorder) as context:
                try:
                    message = _merge(context, task.worktree, squash=squash)
                except GitError as error:
                    self._wakeups.raise_if_interrupted()
                    raise UsageError(f"{error}. Put that right, and merge again") from None
            recorder.record(BranchLeft(is_ahead=False))  # so that `status` offers no merge
            return RunEnded("done", 0, message)


def _merge(context: RunContext, worktree: Worktree, *, squash: bool) -> str:
    worktree.refuse_another_jobs_branch()
    worktree.refuse_an_unfinished_merge()
    if worktree.exists and not worktree.staging.commit_leftovers():
        raise UsageError(f"git is in the middle of something in {worktree.path}. Finish it, and merge again")
    if worktree.exists and context.state.parking.to_take_out:  # an item was skipped since the run ended
        with closing(Workspace(context)) as workspace:
            workspace.take_out_parked_work()
        worktree.staging.commit_work(lambda files: later_message(context.state, files))
    standing = worktree.standing()
    if standing is None:
        raise UsageError(f"there is no branch {worktree.branch}. It was merged or discarded")
    if standing.into == "HEAD":
        raise UsageError("you are on no branch. Switch to the one that is to get the work")
    if standing.is_merged:
        return f"{standing.into} has all the work of {worktree.branch}. {_clear_up(context, worktree)}"
    if start := worktree.start_that_head_lacks(standing):
        raise UsageError(_about_other_start(worktree, standing, start))
    if names := sorted(set(worktree.users.in_the_way_of(standing)) - worktree.origins.superseded()):
        raise UsageError(f"it would write over your uncommitted {first_few(names)}. Commit, stash or move that first")
    needs_a_commit = squash or standing.moved_on
    with worktree.fresh_copy(standing.head if needs_a_commit else standing.tip) as copy:
        result = _merged_commit(context, worktree, standing, copy, squash=squash) if needs_a_commit else standing.tip
        if context.task.caps.has_check:
            context.console.say([note(f"checking {standing.into} with {worktree.branch} merged in, in a fresh copy")])
            worktree.add_users_files(copy)
            worktree.own.copy_files(worktree.origins.named_files[0], copy.top)
            with closing(Sources(replace(context, task=replace(context.task, fresh_copy=copy.top)))) as sources:
                failure = failure_in(copy.top, context, sources)
            if failure:
                raise UsageError(f"the check fails on the merged result. {_how_to_mend(worktree, standing)}\n{failure}")
    replaced = _advance(context, worktree, standing, result)
    how = "as one commit" if squash else f"with {plural(standing.ahead, 'commit')}"
    checked = "the check passes on it" if context.task.caps.has_check else "the job has no check"
    cleared = _clear_up(context, worktree)
    return f"{worktree.branch} is merged into {standing.into} {how}, and {checked}. {replaced}{cleared}"


def _advance(context: RunContext, worktree: Worktree, standing: BranchStanding, result: str) -> str:
    """Move the user's branch. Return words on their uncommitted files that the work has built on."""
    names = sorted(worktree.origins.superseded().intersection(worktree.users.in_the_way_of(standing)))
    kept = Kept.new(context.run.kept / "before-merge", str(context.task.checkout))
    worktree.users.advance(standing, result, names, kept)
    return f"It builds on your uncommitted {first_few(names)}, of which {kept.path} has a copy. " if names else ""


def _merged_commit(
    context: RunContext, worktree: Worktree, standing: BranchStanding, copy: Checkout, *, squash: bool
) -> str:
    git = copy.git
    conflicts = set(copy.merge_into_index(standing.tip, squash=squash))
    # The user has committed edits that the worktree was given, and git cannot see that the branch builds on them.
    committed = worktree.origins.superseded().difference(worktree.users.in_the_way_of(standing))
    if settled := conflicts & committed:
        git.text("restore", f"--source={standing.tip}", "--staged", "--worktree", "--", *settled)
    if conflicts := conflicts - settled:
        raise UsageError(
            f"it conflicts with {standing.into} in {first_few(sorted(conflicts))}. "
            f"Run {_offer_an_update(worktree, standing)}, resolve that there, and commit. Then merge again"
        )
    if squash:
        subjects = git.text("log", "--reverse", "--no-merges", "--format=%s", f"HEAD..{standing.tip}").splitlines()
        copy.commit(squash_message(context.state, subjects, worktree.branch))
    else:
        copy.commit(f"Merge branch '{worktree.branch}'")
    return git.text("rev-parse", "HEAD")


def _about_other_start(worktree: Worktree, standing: BranchStanding, start: str) -> str:
    """The user is on another branch than the work started from, or has rewritten that one."""
    holders = worktree.users.git.text("for-each-ref", "--format=%(refname:lstrip=2)", "--contains", start, "refs/heads")
    branches = [name for name in holders.splitlines() if not name.startswith(OWN_BRANCHES)]
    switch = f"Switch to {first_few(branches)}, or take" if branches else "Take"
    rebase = shlex.join(["git", "-C", str(worktree.path), "rebase", "--autostash", "--onto", standing.into, start[:10]])
    return (
        f"the work started from commit {start[:10]}, which {standing.into} lacks, so a merge would bring more than "
        f"the work. {switch} the work alone with `{rebase}`. Then merge again"
    )


def _offer_an_update(worktree: Worktree, standing: BranchStanding) -> str:
    """Make the worktree ready for the user's commits, and return the command that brings them in."""
    worktree.make_room_for_users_commits(standing)
    return f"`git -C {shlex.quote(str(worktree.path))} merge {shlex.quote(standing.into)}`"


def _how_to_mend(worktree: Worktree, standing: BranchStanding) -> str:
    if standing.moved_on:
        update = _offer_an_update(worktree, standing)
        return f"Run {update}, and mend it there or have `loopguard resume` do that. Then merge again"
    if names := worktree.origins.uncommitted_inputs:
        return f"The branch lacks these files or edits: {first_few(names)}. Commit what it needs, and merge again"
    return f"Mend it in {worktree.path}, or `loopguard tell` the agent and `loopguard resume`. Then merge again"


def _clear_up(context: RunContext, worktree: Worktree) -> str:
    """The merge stands, whatever happens here."""
    try:
        changed, _ = worktree.origins.named_files
        worktree.own.copy_files(changed, worktree.user_top)
        copied = f"Your untracked {first_few(sorted(changed))} now has the agent's changes. " if changed else ""
        if names := worktree.uncommitted_work():
            cure = "Move or delete that, and `loopguard clean` removes the rest"
            return f"{copied}{worktree.path} stays, since only it has {first_few(names)}. {cure}"
        saved = worktree.save_only_copies(context.run.kept)
        worktree.discard()
    except (GitError, OSError) as error:
        return f"{worktree.path} could not be removed: {error}"
    return f"{copied}The worktree and the branch are removed{saved and '. '}{saved}"
