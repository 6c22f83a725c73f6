"""One `loopguard run`, from the job's lock to the exit code: which run it starts or resumes, and how that ends."""

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from loopguard.core import events, stops
from loopguard.core.events import RunEnded, stop
from loopguard.core.judge import inheritance, judge_new_start
from loopguard.core.progress.evidence import Evidence
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.project.git import Git
from loopguard.settings import Loaded
from loopguard.settings.environment import secrets_around
from loopguard.store.latest import has_cycles, latest_run
from loopguard.store.places import JobFolder, RunFolder, state_root, working_folder
from loopguard.supervisor import choices, crash, pruning, unconfirmed_caps
from loopguard.supervisor.checking import check
from loopguard.supervisor.commands import CommandRunner, HelperPrograms
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.ending import Ending
from loopguard.supervisor.person.notify import Notifier
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.start import start
from loopguard.supervisor.task import Detachment, Invocation, Task
from loopguard.supervisor.wakeups import Wakeups
from loopguard.terminal.console import Console
from loopguard.views.narration import note
from loopguard.views.text import for_job
from loopguard.workspace.sharing import Occupant, occupying
from loopguard.workspace.worktree import Worktree

_BUSY = stop("busy", "this job is running already", "See `loopguard status`, or give this one a --name of its own")
_PROMPT_UNSEEN = (
    "the check passes already, so no agent has been given {prompt}. For new work, use --until both. "
    "If the job is only to mend the check when it breaks, say so with --until check"
)
_NOTHING_TO_RESUME = (
    "the task is finished, so there is nothing to resume. To have more done, `loopguard tell` the agent what, and then "
    "resume. To build it anew, use `loopguard run --task`"
)
_STAYS = "`stay_stopped` is set, so no agent is called until the check passes, or you run it with --fresh."


def run_job(invocation: Invocation, load: Callable[[Path], Loaded], detachment: Detachment | None) -> int:
    """Supervise the command, say why that ended, and return the exit code. `load` reads the settings of a folder."""
    gc.freeze()  # what has been loaded is no garbage, and a long run must collect its own often
    gc.set_threshold(20_000)
    wakeups = Wakeups()
    console = Console(wakeups, as_json=invocation.start.as_json, quiet=invocation.start.quiet)
    ending = Ending(console, wakeups)
    with ExitStack() as stack:
        ended = ending.of(lambda: Job(invocation, load, detachment, ending, stack).run())
    return ending.show(ended)


class Job:
    """Serves one invocation. What it opens, such as the lock and the journals, is closed by `stack`."""

    def __init__(
        self,
        invocation: Invocation,
        load: Callable[[Path], Loaded],
        detachment: Detachment | None,
        ending: Ending,
        stack: ExitStack,
    ) -> None:
        self._invocation = invocation
        self._load = load
        self._detachment = detachment
        self._ending = ending
        self._wakeups = ending.wakeups
        self._console = ending.console
        self._stack = stack
        self._checkout = working_folder()
        self._root = stack.enter_context(_any_state_root()) if invocation.once else state_root()
        self._job = JobFolder.of(self._checkout, invocation.name, self._root)
        self._programs = HelperPrograms(self._wakeups, None if invocation.once else self._job.trace)
        self._git = Git(self._programs.run)

    def run(self) -> RunEnded:
        with self._programs:  # their keepers go before the lock does
            return self._run_once() if self._invocation.once else self._run_loop()

    def _run_once(self) -> RunEnded:
        task = self._task()
        if refusal := self._enter_folder(task):
            return refusal
        self._job.create()
        if task.worktree:  # it shares that with the job's loop, and commits whatever lies there
            if not self._lock():
                return _BUSY
            self._console.say(map(note, crash.end_leftovers(self._job)))
            crash.settle_files(self._job, self._checkout, self._previous(), self._git, self._warn)
        return self._supervise(task, self._open(self._job.new_run(once=True)), None)

    def _run_loop(self) -> RunEnded:
        self._job.create()
        if not self._lock():
            return _BUSY
        leftovers = crash.end_leftovers(self._job)
        self._programs.get_ready()
        previous = self._previous()
        was_cut_off = previous is not None and crash.was_cut_off(previous)
        asked = crash.settle_files(self._job, self._checkout, previous, self._git, self._warn)
        if asked and self._invocation.fresh:
            self._warn(f"{asked.text}. --fresh takes the files as they are")
        task = self._task()
        if previous and was_cut_off:
            crash.end_cycle(previous, task.settings.prices, leftovers)
        else:
            self._console.say(map(note, leftovers))
            if previous:
                crash.count_in_flight(previous)
        return self._enter_folder(task) or self._choose_run(previous, task)

    def _task(self) -> Task:
        invocation, job = self._invocation, self._job
        loaded, held_down = unconfirmed_caps.applied(job, self._load(self._checkout))
        if held_down:
            warning = for_job(held_down, invocation.name)
            self._ending.warnings.append(warning)
            self._warn(warning)
        if invocation.start.task:
            loaded = choices.for_new_work(loaded, invocation.command(loaded.settings), self._checkout, self._git)
        if invocation.once:
            loaded = choices.for_one_cycle(loaded)
        loaded = choices.for_the_checkout(loaded, self._checkout, invocation.start.subfolder)
        self._console.say(note(f"warning: {warning}") for warning in loaded.warnings)
        worktree = None
        if loaded.settings.worktree:
            secrets = partial(secrets_around, self._checkout)
            worktree = Worktree(self._git, self._checkout, invocation.name, job.worktree, job.path, secrets)
            # Some agents take their folder from this.
            os.environ["PWD"] = str(worktree.folder / invocation.start.subfolder)
        self._ending.task = Task(invocation, loaded, self._root, self._checkout, worktree, self._detachment)
        return self._ending.task

    def _warn(self, text: str) -> None:
        self._console.say([note(f"warning: {text}")], urgent=True)

    def _lock(self) -> bool:
        if lock := self._job.try_lock():
            self._stack.enter_context(lock)
        return lock is not None

    def _enter_folder(self, task: Task) -> RunEnded | None:
        """Refuse to share a folder with a live job if either may put files back. Return that end."""
        if task.caps.once and "LOOPGUARD_CYCLE" in os.environ:  # it is part of a cycle or a check
            return None
        occupant = Occupant(os.path.realpath(task.folder), task.name, task.puts_files_back)
        rival = self._stack.enter_context(occupying(task.root, occupant))
        if rival is None:
            return None
        who = "it" if rival.puts_back else "this job"
        message = (
            f"the job {rival.name} is working in {rival.folder}, and {who} may put files back over the other's work"
        )
        return stop("busy", message, "Wait for it to end, or give each job a checkout of its own with --worktree")

    def _choose_run(self, previous: Recorder | None, task: Task) -> RunEnded:
        """Resume the previous run, repeat its stop, or start a new one."""
        if previous is None:
            return self._supervise(task, self._open(self._job.new_run(once=False)), None)
        before = previous.state
        if self._invocation.is_resumed and _is_a_finished_task(before, task):
            raise UsageError(_NOTHING_TO_RESUME)
        has_same_files = _has_same_files(before, task)
        is_fresh = self._invocation.fresh or not has_same_files
        stays, waits = task.settings.stay_stopped, task.waits_without_terminal
        choice = judge_new_start(before, task.command, task.caps, time.time(), stay_stopped=stays, waits=waits)
        choice = "new" if is_fresh else choice
        if choice == "resume":
            return self._supervise(task, previous, before.ended)
        if choice == "ask_again" and before.questions.open:
            self._ending.state = before
            return stops.for_a_question(before)
        if choice == "stay_stopped" and before.ended and not self._check_passes_now(task, previous):
            self._ending.state = before
            return before.ended._replace(advice=f"{before.ended.advice} {_STAYS}")
        if choice == "expired":
            previous.record(stop("expired", "it had passed its age limit when it was to go on"))
            self._console.say([note(f"run {previous.run.id} was unfinished, but has expired: a new run starts")])
        recorder = self._open(self._job.new_run(once=False))
        for event in _carried_over(before, is_fresh=self._invocation.fresh, has_same_files=has_same_files):
            recorder.record(event)
        previous.close()
        ended = self._supervise(task, recorder, None if is_fresh else before.ended)
        if before.cycle is None and recorder.state.started:
            # Runs with no cycle are not kept: under cron they would push a finished job's real runs out of its history.
            pruning.remove_run(previous.run, task.checkout, self._git)
        return ended

    def _supervise(self, task: Task, recorder: Recorder, last_end: RunEnded | None) -> RunEnded:
        """Carry a new or a resumed run to its next end, and record that."""
        state = recorder.state
        started_before, cycles_before = state.started, state.cycles
        recorder.mask_secrets_from(task.secrets)
        with self._context(task, recorder) as context:
            self._ending.context = context
            ended = self._ending.of(partial(start, context))
        was_refused = state.started is None or (ended.reason == "error" and not (state.cycle or state.usd.total))
        if task.worktree and was_refused:
            task.worktree.discard_if_unused()
        if state.started is started_before:  # it was refused before it began, and the job is as it was
            if started_before is None:
                recorder.run.remove()
            return ended
        self._ending.state = state
        self._console.resume()
        if self._passes_over_the_prompt(task, ended):
            self._warn(_PROMPT_UNSEEN.format(prompt=task.settings.prompt))
        recorder.record(ended)
        is_repeated = last_end and last_end.reason == ended.reason and state.cycles == cycles_before
        if not is_repeated or (ended.reason in ("human", "error") and ended != last_end):
            self._ending.announce(context, ended)
        pruning.remove_old_runs(self._job, task.checkout, self._git, once=recorder.run.once)
        return ended

    def _passes_over_the_prompt(self, task: Task, ended: RunEnded) -> bool:
        """Whether the job is done though no agent has ever had its prompt, which may ask for new work."""
        is_unsaid = task.settings.prompt is not None and task.settings.plan is None and not task.loaded.is_set("until")
        return is_unsaid and ended.reason == "done" and not any(map(has_cycles, reversed(self._job.runs())))

    def _check_passes_now(self, task: Task, previous: Recorder) -> bool:
        """Whether the check of a job that stopped badly has come to pass. Nothing is recorded."""
        if not task.caps.has_check or task.caps.plan or previous.state.evidence.checks_pass:
            return False
        trial = Evidence()
        trial.start(task.caps, was_stopped=True)
        with self._context(task, previous) as context, closing(Sources(context)) as sources:
            if any(sources.may_spend(line) for line in (task.caps.done, task.caps.progress) if line):
                return False  # no cap would count what it spends
            return trial.passes(check(context, None, trial, events.Checked(), cycle=0))

    @contextmanager
    def _context(self, task: Task, recorder: Recorder) -> Iterator[RunContext]:
        notifier = Notifier(task.settings.notify, task.checkout, task.topic)
        with closing(CommandRunner(task, recorder.run, self._programs, self._wakeups)) as commands:
            yield RunContext(task, recorder, commands, self._git, notifier, self._wakeups, self._console)

    def _previous(self) -> Recorder | None:
        try:
            latest = latest_run(self._job, loops_only=True)
        except UsageError:
            if self._invocation.fresh:  # the way past a journal that cannot be read
                return None
            raise
        return self._open(latest) if latest else None

    def _open(self, run: RunFolder) -> Recorder:
        return self._stack.enter_context(closing(Recorder(run, self._root, self._console)))


def _carried_over(before: RunState, *, is_fresh: bool, has_same_files: bool = True) -> Iterator[events.Event]:
    """What a new run takes from the last one, with its parked items and what a person has said."""
    goes_on, questions = has_same_files and not is_fresh, before.questions
    is_on_its_branch = has_same_files and bool(before.started and before.started.worktree)
    if inherited := inheritance(before, fresh=not goes_on, is_on_its_branch=is_on_its_branch):
        yield inherited
    said: list[events.Event] = [each for each in questions.decisions if each.reply == "tell" or not is_fresh]
    for asked_and_replied in questions.undelivered if goes_on else []:
        said += asked_and_replied
    said += [*before.parking.for_next_run(with_questions=goes_on), *questions.unread]
    if said and before.mask.fingerprints:
        yield events.SecretsKnown(tuple(map(list, before.mask.fingerprints)))
    yield from said


def _is_a_finished_task(before: RunState, task: Task) -> bool:
    """Whether it ended as done, and nobody has said anything since, or changed its branch."""
    if not (before.task and before.ended and before.ended.reason == "done") or before.questions.unread:
        return False
    standing = task.worktree.standing() if task.worktree else None
    if not (task.worktree and standing and before.branch) or standing.is_merged:
        return True
    return standing.tip == before.branch.tip and not task.worktree.staging.is_merging


def _has_same_files(before: RunState, task: Task) -> bool:
    """Whether the previous run worked where this one would. A branch that was discarded takes its run with it."""
    had_worktree = before.started is not None and before.started.worktree is not None
    if task.worktree is None:
        return not had_worktree
    return had_worktree and task.worktree.has_branch()


@contextmanager
def _any_state_root() -> Iterator[Path]:
    """The state folder or, where that cannot be written, a temporary one: `--once` has nothing to resume."""
    if root := _writable_root():
        yield root
        return
    with TemporaryDirectory(prefix="loopguard-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _writable_root() -> Path | None:
    with suppress(OSError, UsageError):
        root = state_root()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(root, os.W_OK):
            return root
    return None
