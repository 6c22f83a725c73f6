"""Runs the user's commands under their caps, and helper programs such as git, while signals are heard."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from loopguard.contain import Enforcement, Exit, Keeper, Launch
from loopguard.contain.helpers import Helpers, Program
from loopguard.contain.keeper_client import Pump, Receiver
from loopguard.core.stops import out_of_disk
from loopguard.errors import UsageError
from loopguard.store.places import RunFolder
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Interrupted, Wakeups
from loopguard.suspension import running_time

# A run that must end still puts protected files back and saves its last checkpoint, if that is quick.
_WIND_UP = 3.0  # seconds, for all programs together
_LEAST_WIND_UP = 1.0  # for each, so that a slow one does not make the next fail


class Watcher(Receiver):
    """Takes a running command's output, and acts while it runs. These defaults do nothing."""

    def readers(self) -> list[int]:
        """More descriptors that call for a `poll`."""
        return []

    def poll(self) -> float:
        """Act on what has happened. Return the seconds until the next poll is due."""
        return float("inf")

    def disk_is_short(self, words: str) -> None:
        """The command must end, and the run with it."""
        raise Interrupted(out_of_disk(words))


class HelperPrograms(Helpers):
    """Helper programs on the main thread. They keep to the run's deadline, and signals are heard meanwhile."""

    def __init__(self, wakeups: Wakeups, trace: Path | None) -> None:
        super().__init__(trace, self._wait_for)
        self._wakeups = wakeups
        self._wind_up_left = _WIND_UP

    def _wait_for(self, program: Program) -> None:
        """End the program once the run's end has waited long enough for it, or is asked for again."""
        wakeups, interruptions = self._wakeups, self._wakeups.interruptions
        tolerated = max(len(interruptions), 1)
        winding_up_since = None
        while program.pump.outcome is None:
            seconds = wakeups.time_left()
            if interruptions or seconds <= 0:
                winding_up_since = winding_up_since or running_time()
                seconds = winding_up_since + max(self._wind_up_left, _LEAST_WIND_UP) - running_time()
            if seconds <= 0 or len(interruptions) > tolerated:
                program.end(interruptions[0].message if interruptions else "the run's time was up")
                seconds = float("inf")
            program.pump.carry(wakeups.wait(seconds, program.pump.readers()))
        if winding_up_since is not None:
            self._wind_up_left -= running_time() - winding_up_since


class CommandRunner:
    """Runs the user's commands, one at a time. It replaces the keeper before the life of its scope runs out."""

    def __init__(self, task: Task, run: RunFolder, programs: HelperPrograms, wakeups: Wakeups) -> None:
        self.disks = task.disks()
        self._task = task
        self._limits = task.limits()
        self._time_for_questions = task.time_for_questions
        self._run = run
        self._programs = programs
        self._wakeups = wakeups
        self._command = task.command
        self._keeper: Keeper | None = None
        self._keeper_started = 0.0
        self._timeout = 0.0  # of the latest launch
        self._shortage: str | None = None
        self._beside_next: list[Callable[[], None]] = []

    @property
    def keeper(self) -> Keeper:
        """The keeper of the running command."""
        assert self._keeper is not None
        return self._keeper

    @property
    def is_interrupted(self) -> bool:
        """Whether a signal or `stop --now` is ending the command."""
        return self._wakeups.is_interrupted

    @property
    def spare_life(self) -> float:
        """The seconds that the command can still spend waiting for a person before systemd ends the keeper's scope."""
        if self._limits.lifetime is None:
            return float("inf")
        return self._limits.lifetime - (time.monotonic() - self._keeper_started) - self._timeout

    def memory(self) -> int:
        return self._keeper.memory() if self._keeper else 0

    def use(self, command: list[str]) -> None:
        """Switch to another command of the user's. It needs a keeper of its own, since it may start a container."""
        self.close()
        self._command = command

    @contextmanager
    def working_for(self, task: Task) -> Iterator[None]:
        """Meanwhile, run commands in another task's folder, under the same caps."""
        usual, self._task = self._task, task
        try:
            yield
        finally:
            self._task = usual

    def another(self) -> "CommandRunner":
        """A runner with a keeper of its own, for a command beside the one that is running."""
        return CommandRunner(self._task, self._run, self._programs, self._wakeups)

    def beside_next_command(self, work: Callable[[], None]) -> None:
        """Have a thread do some work once a command runs. Any sooner, it would compete with this thread."""
        self._beside_next.append(work)

    def ready(self) -> Enforcement:
        """Start a keeper if there is none, which proves the limits."""
        if self._keeper is None:
            self._keeper_started = time.monotonic()
            trial = partial(self._programs.run, spares_daemons=True)
            try:
                self._keeper = Keeper(self._limits, self._run.id, self._run.trace, self._command, trial)
            except UsageError:
                self._wakeups.raise_if_interrupted()  # then the signal failed the trial, and the machine may be fine
                raise
        return self._keeper.enforcement

    def shortage(self) -> str | None:
        """Which disk the run is using up, in words. It is remembered, since a command may clean up as it is ended."""
        self._shortage = self._shortage or self.disks.shortage()
        return self._shortage

    def run(self, launch: Launch, stdin: int, watcher: Watcher) -> Exit:
        """Run a command until its whole tree is gone. A signal or `stop --now` ends it."""
        self._wakeups.raise_if_interrupted()
        launch = launch._replace(env=self._task.with_own_imports(launch.env))
        self._timeout = launch.timeout or 0
        if self.spare_life < self._time_for_questions:
            self.close()
        self.ready()
        if self._shortage:  # only the run's last check follows a shortage, and it needs some room
            self.disks.allow_half()
        with closing(Pump(self.keeper, launch, stdin, watcher)) as pump:
            while self._beside_next:
                threading.Thread(target=self._beside_next.pop(), daemon=True).start()
            return self._watch(pump, watcher, launch.grace)

    def run_shell(self, script: str, env: dict[str, str], watcher: Watcher, stdin: str | Path = os.devnull) -> Exit:
        """Run a shell command from the settings, such as a check, under `check_timeout`."""
        settings, folder = self._task.settings, str(self._task.folder)
        shared = (str(self._run.results),) if "LOOPGUARD_JUNIT" in env else ()
        launch = Launch(["/bin/sh", "-c", script], env, folder, settings.check_timeout, settings.grace, shared)
        with open(stdin, "rb", buffering=0) as file:
            return self.run(launch, file.fileno(), watcher)

    def close(self) -> None:
        """End the keeper, and with it anything that still runs."""
        if self._keeper:
            self._keeper.close()
            self._keeper = None

    def _watch(self, pump: Pump, watcher: Watcher, grace: float) -> Exit:
        wakeups, obeyed = self._wakeups, 0
        disks_due = time.monotonic() + self.disks.next_look
        while pump.outcome is None:
            if time.monotonic() >= disks_due:
                if words := self.disks.shortage():
                    self._shortage = self._shortage or words
                    watcher.disk_is_short(self._shortage)
                disks_due = time.monotonic() + self.disks.next_look
            if len(wakeups.interruptions) > obeyed:
                obeyed = len(wakeups.interruptions)
                self.keeper.end(grace if obeyed == 1 else 0)
            seconds = min(watcher.poll(), disks_due - time.monotonic())
            pump.carry(wakeups.wait(seconds, [*pump.readers(), *watcher.readers()]))
        return pump.outcome


def keeper_fault(outcome: Exit) -> UsageError:
    return UsageError(f"{outcome.detail}, and all that it ran was ended. Find what killed it")
