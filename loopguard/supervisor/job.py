"""One `loopguard run`, from the job's lock to the exit code: which run it starts or resumes, and how that ends."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from loopguard.core import events, guards, rerun, stops
from loopguard.core.events import RunEnded
from loopguard.core.progress.evidence import Evidence
from loopguard.core.reasons import stop
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.project.git import Git
from loopguard.settings import Loaded
from loopguard.store.latest import Start, latest_run, save_start
from loopguard.store.places import JobFolder, RunFolder, state_root, unwritable, working_folder
from loopguard.supervisor import crash, ending, old_runs, unconfirmed_caps
from loopguard.supervisor.checking import Checker
from loopguard.supervisor.commands import CommandRunner, HelperPrograms
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.person.detaching import Detachment, go_to_background
from loopguard.supervisor.person.notify import Notifier
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.start import start
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Interrupted, Wakeups
from loopguard.terminal.console import Console
from loopguard.views.narration import note
from loopguard.views.text import for_job
from loopguard.workspace.sharing import Occupant, occupying

_BUSY = stop("busy", "this job is running already", "See `loopguard status`, or give this one a --name of its own")
_STAYS = "`stay_stopped` is set, so no agent is called until the check passes, or you run it with --fresh."


class Invocation(NamedTuple):
    """The command line of `run`: its start, and what `resume` does not repeat. `ask_via` is that variable's value."""

    start: Start
    name: str
    ask_via: str
    fresh: bool = False
    once: bool = False


class Supervisor:
    """Serves one invocation. `load` reads the settings of a folder."""

    def __init__(self, request: Invocation, load: Callable[[Path], Loaded], detachment: Detachment | None) -> None:
        self._request = request
        self._load = load
        self._detachment = detachment
        self._wakeups = Wakeups()
        self._console = Console(self._wakeups, as_json=request.start.as_json, quiet=request.start.quiet)
        self._stack = ExitStack()  # the lock and the journal
        self._programs = HelperPrograms(self._wakeups, None)
        self._state = RunState()  # of the run to tell of
        self._recorder: Recorder | None = None  # of the run that this process supervises
        self._notifier: Notifier | None = None
        self._warnings: list[str] = []
        self._find_secrets: Callable[[], dict[str, str]] = dict

    def run(self) -> int:
        """Supervise the command, say why that ended, and return the exit code. It never raises."""
        with self._stack:
            ended = self._errors_as_ends(self._work)
            self._programs.close()
        self._warnings += self._notifier.finish(self._wakeups) if self._notifier else []
        self._state.mask.learn(self._find_secrets())  # also for an end that no journal holds
        return ending.show(self._console, ended, self._state, self._warnings)

    def _errors_as_ends(self, work: Callable[[], RunEnded]) -> RunEnded:
        """Whatever happens becomes an end with a reason."""
        try:
            return work()
        except Interrupted as interruption:
            return interruption.ended
        except UsageError as error:
            return stop("error", str(error))
        except OSError as error:
            if _is_about_the_state(error):
                return stop("error", str(unwritable(error)))
            return stop("error", ending.own_fault(error, self._recorder))
        except Exception as error:
            return stop("error", ending.own_fault(error, self._recorder))

    def _work(self) -> RunEnded:
        request, folder = self._request, working_folder()
        if request.once:
            root = self._stack.enter_context(_any_state_root())
            job = JobFolder.of(folder, request.name, root)
            task = self._task(job, folder, root)
            if refusal := self._enter_folder(task):
                return refusal
            job.create()
            if task.worktree and not self._lock(job):
                return _BUSY
            return self._start_or_resume(task, job, self._open(job.new_run(once=True), root), None)
        root = state_root()
        job = JobFolder.of(folder, request.name, root)
        job.create()
        if not self._lock(job):
            return _BUSY
        leftovers = crash.end_leftovers(job)
        self._programs = HelperPrograms(self._wakeups, job.trace)
        previous = self._previous(job, root)
        was_cut_off = previous is not None and crash.was_cut_off(previous)
        if previous and (asked := crash.settle_files(previous, self._programs.run)) and request.fresh:
            self._console.say([note(f"warning: {asked.text}. --fresh takes the files as they are")], urgent=True)
        task = self._task(job, folder, root)
        if previous and was_cut_off:
            crash.end_cycle(previous, task.settings.prices, leftovers)
        else:
            self._console.say(map(note, leftovers))
        return self._enter_folder(task) or self._choose_run(previous, task, job)

    def _lock(self, job: JobFolder) -> bool:
        if lock := job.try_lock():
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

    def _choose_run(self, previous: Recorder | None, task: Task, job: JobFolder) -> RunEnded:
        """Resume the previous run, repeat its stop, or start a new one."""
        if previous is None:
            return self._start_or_resume(task, job, self._open(job.new_run(once=False), task.root), None)
        before = previous.state
        is_fresh = self._request.fresh or not _has_same_files(before, task)
        stays, waits = task.settings.stay_stopped, task.waits_without_terminal
        plan = rerun.plan(before, task.command, task.caps, time.time(), stay_stopped=stays, waits=waits)
        plan = "new" if is_fresh else plan
        if plan == "resume":
            return self._start_or_resume(task, job, previous, before.ended)
        if plan == "ask_again" and before.questions.current:
            self._state = before
            return stops.for_person(before.questions.current, once=False)
        if plan == "stay_stopped" and before.ended and not self._check_passes_now(task, job, previous):
            self._state = before
            return before.ended._replace(advice=f"{before.ended.advice} {_STAYS}")
        if plan == "expired":
            previous.record(stop("expired", "it had passed its age limit when it was to go on"))
            self._console.say([note(f"run {previous.run.id} was unfinished, but has expired: a new run starts")])
        recorder = self._open(job.new_run(once=False), task.root)
        if inherited := rerun.inheritance(before, fresh=is_fresh):
            recorder.record(inherited)
        undelivered = [] if is_fresh else before.questions.undelivered
        if (undelivered or before.questions.unread) and before.mask.fingerprints:
            recorder.record(events.SecretsKnown(tuple(map(list, before.mask.fingerprints))))
        for asked, replied in undelivered:
            recorder.record(asked)
            recorder.record(replied)
        for told in before.questions.unread:
            recorder.record(told)
        previous.close()
        ended = self._start_or_resume(task, job, recorder, None if is_fresh else before.ended)
        if before.cycle is None and recorder.state.started:
            # A job that cron finds done each minute must not lose its history.
            old_runs.remove(previous.run, task.checkout, self._programs.run)
        return ended

    def _start_or_resume(self, task: Task, job: JobFolder, recorder: Recorder, last_end: RunEnded | None) -> RunEnded:
        self._recorder, folder, state = recorder, recorder.run, recorder.state
        self._notifier = notifier = Notifier(task.settings.notify, task.checkout, task.topic)
        recorder.find_secrets = self._find_secrets
        started_before, cycles_before = state.started, state.cycles
        with closing(CommandRunner(task, folder.id, folder.trace, self._programs, self._wakeups)) as commands:
            context = RunContext(
                task,
                recorder,
                commands,
                self._programs,
                Git(self._programs.run),
                notifier,
                self._wakeups,
                self._console,
            )
            begun = partial(self._note_begun, task, job, recorder)
            ended = self._errors_as_ends(partial(start, context, begun))
        if state.started is started_before:  # it was refused before it began, and the job is as it was
            if started_before is None:
                folder.remove()
            return ended
        self._state = state
        self._console.resume()
        recorder.record(ended)
        is_repeated = last_end and last_end.reason == ended.reason and state.cycles == cycles_before
        if not is_repeated or (ended.reason in ("human", "error") and ended != last_end):
            self._warnings += ending.notify_stop(state, task.failures_file, notifier)
        old_runs.prune(job, task.checkout, self._programs.run, once=folder.once)
        return ended

    def _note_begun(self, task: Task, job: JobFolder, recorder: Recorder, piped_prompt: bytes) -> None:
        """Keep the start for `resume`, and let a detached run go."""
        start, detachment = self._request.start, self._detachment
        if piped_prompt and task.settings.prompt:
            sets = [text for text in start.sets if text.partition("=")[0].strip() != "prompt"]
            start = start._replace(flags=start.flags | {"prompt": "-"}, sets=sets)
        if not task.caps.once:
            save_start(job, start._replace(piped_prompt=os.fsdecode(piped_prompt)))
        if detachment and not guards.unenforceable(recorder.state):  # that is a refusal, which the user must see
            go_to_background(detachment, recorder, self._console)

    def _check_passes_now(self, task: Task, job: JobFolder, previous: Recorder) -> bool:
        """Whether the check of a job that stopped badly has come to pass. Nothing is recorded."""
        before = previous.state
        if not task.caps.has_check or task.caps.plan or before.evidence.checks_pass:
            return False
        trial = Evidence()
        trial.start(task.caps, was_stopped=True)
        with closing(CommandRunner(task, previous.run.id, job.trace, self._programs, self._wakeups)) as commands:
            checked = Checker(task, commands, Git(self._programs.run), self._wakeups).check(trial, events.Checked(), 0)
        return trial.passes(checked)

    def _previous(self, job: JobFolder, root: Path) -> Recorder | None:
        try:
            latest = latest_run(job, loops_only=True)
        except UsageError:
            if self._request.fresh:  # the way past a journal that cannot be read
                return None
            raise
        return self._open(latest, root) if latest else None

    def _open(self, folder: RunFolder, root: Path) -> Recorder:
        return self._stack.enter_context(closing(Recorder(folder, root, self._console)))

    def _task(self, job: JobFolder, folder: Path, root: Path) -> Task:
        request = self._request
        loaded, held_down = unconfirmed_caps.applied(job, self._load(folder))
        if held_down:
            self._warnings.append(for_job(held_down, request.name))
            self._console.say([note(f"warning: {self._warnings[-1]}")], urgent=True)
        self._console.say(note(f"warning: {warning}") for warning in loaded.warnings)
        task = Task.of(folder, root, request.name, request.start.command, loaded, once=request.once)
        task = task._replace(is_detached=self._detachment is not None)
        if task.settings.worktree:
            task = task.in_worktree(job, Git(self._programs.run))
            os.environ["PWD"] = str(task.folder)  # some agents take their folder from it
        self._find_secrets = task.secret_finder()
        return task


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


def _is_about_the_state(error: OSError) -> bool:
    """Whether an error means that the state cannot be written."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
    path, root = Path(os.fsdecode(error.filename or "")), _root_or_none()
    return is_full or (
        root is not None and path.is_absolute() and (root in (path, *path.parents) or path in root.parents)
    )


def _writable_root() -> Path | None:
    with suppress(OSError, UsageError):
        root = state_root()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(root, os.W_OK):
            return root
    return None


def _root_or_none() -> Path | None:
    with suppress(UsageError):
        return state_root()
    return None
