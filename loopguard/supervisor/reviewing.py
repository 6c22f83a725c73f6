"""Runs the reviewer: a cycle that is shown what changed, and whose own edits are put back."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import NamedTuple

from loopguard.agents.recognition import adapter_of, agent_at_work
from loopguard.agents.session import Briefing
from loopguard.contain import Exit
from loopguard.core import events, handover
from loopguard.core.calls import AGENTS
from loopguard.core.changes import FileChange
from loopguard.core.words import first_few, plural
from loopguard.errors import UsageError
from loopguard.project.git import GitError
from loopguard.supervisor import plan_file
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.prompt import WrittenPrompt
from loopguard.supervisor.cycle.runner import CycleRunner
from loopguard.supervisor.task import Task
from loopguard.supervisor.workspace import Workspace
from loopguard.workspace.diffs import between_commits, describe
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.worktree import Worktree

_LARGEST_DIFF, _MOST_LINES, _MOST_FILES = 100_000, 5000, 1000
_SHELL_SYNTAX = frozenset("$`|&;<>*?~()\n")


class _Branch(NamedTuple):
    base: str
    tip: str


def reviewer_commands(task: Task) -> list[list[str]]:
    """The reviewer's command or, under `auto`, one for each of the run's commands. Raises `UsageError`."""
    review = task.settings.review
    if review is None:
        return []
    if review != "auto":
        return [_command_of(review)]
    own, *fallbacks = map(_afresh, task.commands)
    if own is None and (agent := task.settings.agent) in AGENTS:
        own = [agent, *adapter_of(agent).launch().reviewing_args()]
    if own is None:  # a script stands in for the agent that the caps file names
        own = _afresh(shlex.split(task.settings.command)) if task.settings.command else None
    if own is None:
        raise UsageError(
            f'review = "auto" starts the run\'s own agent, and {task.command[0]} is none of {", ".join(AGENTS)}. '
            "Name the one that it runs with --agent, give --review a command, or pass --review off"
        )
    return [own, *(fallback or own for fallback in fallbacks)]


def _afresh(command: list[str]) -> list[str] | None:
    """The command's agent on the same model, with no task of its own and no leave to write."""
    found = agent_at_work(command)
    return found and [*command[: found.end], *adapter_of(found.agent).launch(command[found.end :]).reviewing_args()]


def _command_of(line: str) -> list[str]:
    """An agent is started with no shell where it needs none, since only so is it recognised by a full path."""
    try:
        words = shlex.split(line)
    except ValueError:
        words = []
    is_plain = words and "=" not in words[0] and _SHELL_SYNTAX.isdisjoint(line)
    return words if is_plain and agent_at_work(words) else ["/bin/sh", "-c", line]


class Reviewer:
    def __init__(self, context: RunContext, cycles: CycleRunner, workspace: Workspace) -> None:
        self._context = context
        self._state = context.state
        self._checkpointer = workspace.checkpointer
        self._earlier = workspace.for_reviews
        self._cycles = cycles
        self._workspace = workspace

    def note_start_of_work(self) -> None:
        """Before a cycle or a review: remember the files, if all the work in them has been accepted."""
        state = self._state
        if not state.reviews.is_on:
            return
        is_new_task = state.cycle is None and not state.evidence.goes_on
        wanted = {"before_task": is_new_task, "before_items": not state.reviews.has_unreviewed_work}
        earlier = self._earlier.load()
        names = [name for name, is_due in wanted.items() if is_due or name not in earlier]
        if names and (now := self._checkpointer.files_now()):
            self._earlier.update(**dict.fromkeys(names, now))

    def run(self) -> tuple[events.CycleEnded, Exit]:
        """Run the next review. Its end is left for the caller to record, as a cycle's is."""
        state = self._state
        number = state.review_fallback.choice(self._context.recorder.clock.at())
        started, briefing = events.ReviewStarted(state.cycles, number), Briefing(self._cycles.rules)
        command, branch = self._commands[number], self._branch_to_judge()
        with self._checkpointer.trial("the review", {}) as now, self._without_its_commits():
            prompt = WrittenPrompt(lambda: self._brief(command, now, branch))
            ended, outcome = self._cycles.run_command(command, started, lambda: briefing, prompt)
        if ended.result and ended.result["status"] == "continue":
            self._earlier.update(last_reviewed=now, last_reviewed_branch=branch)
        return ended, outcome

    def follow_verdict(self) -> None:
        """If it accepted that the user's tests changed, they count as the user's from now on."""
        if self._state.reviews.accepted_question:
            self._workspace.tests.accept()

    @contextmanager
    def _without_its_commits(self) -> Iterator[None]:
        """In the user's own checkout a new commit may be theirs, so there it is only named."""
        task, git = self._context.task, self._context.git.at(self._context.task.folder)

        def head() -> list[bytes]:
            return git.run("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").stdout.split()

        before = head()
        yield
        if (after := head()) == before:
            return
        is_on_its_branch = task.worktree is not None and after[1:] == before[1:]
        if not (is_on_its_branch and git.run("reset", "--quiet", before[0].decode()).code == 0):
            self._context.warn("git's HEAD moved during the review, and is left so. See `git reflog`", urgent=True)

    @cached_property
    def _commands(self) -> list[list[str]]:
        return reviewer_commands(self._context.task)

    def _brief(self, reviewer: list[str], now: Snapshot | None, branch: _Branch | None) -> str:
        state, reviews, worktree = self._state, self._state.reviews, self._context.task.worktree
        command = shlex.join(self._context.task.command)
        task = f"{self._cycles.prompt.text}\n\nThe agent's command line: {command}".strip()
        earlier = self._earlier.load()
        if branch and worktree:
            changes, changes_since = _on_branch(worktree, *branch) + _not_on_branch(worktree), ""
            base_then, tip_then = earlier.get("last_reviewed_branch") or ("", "")
            if reviews.is_later_round and base_then == branch.base:  # with another base it would show the user's work
                changes_since = _on_branch(worktree, tip_then, branch.tip)
        else:
            changes = self._in_folder(earlier.get("before_items" if reviews.items else "before_task"), now)
            changes_since = self._in_folder(earlier.get("last_reviewed"), now) if reviews.is_later_round else ""
        brief = state.mask.text(
            handover.review_brief(state, task, self._workspace.tests.compare(), changes, changes_since)
        )
        found = agent_at_work(reviewer)
        return adapter_of(found.agent).launch().escaped(brief) if found else brief

    def _branch_to_judge(self) -> _Branch | None:
        """A task in a worktree is judged by what a merge would bring, whichever run did it, and in whichever folder."""
        task = self._context.task
        if task.worktree and self._state.task and task.settings.plan is None:
            with suppress(GitError):
                if standing := task.worktree.standing():
                    return _Branch(task.worktree.start_that_head_lacks(standing) or standing.base, standing.tip)
        return None

    def _in_folder(self, before: Snapshot | None, now: Snapshot | None) -> str:
        """The plan and its logs are left out, since they are the agent's own account."""
        if before is None or now is None:
            return "It is not known, as this folder could not be saved. Read the files."
        task = self._context.task

        def compare(*, patch: bool) -> list[FileChange]:
            changes = before.changed_files(now)
            accounts = plan_file.accounts([change.path for change in changes], task.folder, task.settings.plan)
            return describe(before, now, [change for change in changes if change.path not in accounts], patch=patch)

        return _shown(compare)


def _on_branch(worktree: Worktree, old: str, new: str) -> str:
    changes = _shown(partial(between_commits, worktree.users.git, old, new))
    return f"From `git diff {old[:10]} {new[:10]}`, so paths start at the top of the repository.\n{changes}"


def _not_on_branch(worktree: Worktree) -> str:
    with suppress(GitError, OSError):
        if names := [*worktree.uncommitted_work(), *worktree.origins.only_copies()]:
            return f"\n\nNot committed, and so not in that diff: {first_few(names, most=_MOST_FILES)}"
    return ""


def _shown(compare: Callable[..., list[FileChange]]) -> str:
    """A patch or, if that is too large, a list of files."""
    try:
        files = compare(patch=False)
        if sum(file.added + file.removed for file in files) <= _MOST_LINES and len(files) <= _MOST_FILES:
            patch = "".join(file.patch or f"{_row(file)}\n" for file in compare(patch=True))
            if len(patch) <= _LARGEST_DIFF:
                return patch or "No file changed."
    except (GitError, OSError) as error:
        return f"It is not known: {error}. Read the files."
    rows = [*map(_row, files[:_MOST_FILES])]
    if len(files) > _MOST_FILES:
        rows.append(f"and {plural(len(files) - _MOST_FILES, 'more file')}")
    return "\n".join(["The diff is too large to give here. Read these files:", *rows])


def _row(file: FileChange) -> str:
    return f"{file.letter} {file.path} ({file.note or f'+{file.added} -{file.removed}'})"
