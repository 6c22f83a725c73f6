"""The supervisor's handle on a keeper."""

import os
import time
from pathlib import Path
from typing import Self

from loopguard.contain.keeper import marks
from loopguard.contain.keeper.system import LINUX
from loopguard.contain.keeper.tree import Tree
from loopguard.contain.keeper.wire import Order
from loopguard.contain.keeper_process import Greeting, KeeperProcess, StartError, ways_to_start
from loopguard.contain.messages import Backend, Enforcement, Exit, Launch, Limits
from loopguard.errors import UsageError

__all__ = ["Enforcement", "Exit", "Keeper", "Launch", "Limits"]

KILLED = 137
MOST_LEFTOVERS = 10


class Keeper:
    """Starts commands one at a time under `limits`, in a process that ends them even if this one dies.

    `trace` is a folder private to the job, for `recover` and `is_inside`. `command` is the user's own.
    """

    def __init__(self, limits: Limits, run_id: str, trace: Path | None, command: list[str]) -> None:
        self._limits = limits
        self._trace = trace
        self._token = "-".join([*run_id.split(), os.urandom(marks.RANDOM_DIGITS // 2).hex()])
        self._ways, self._why_not_systemd = ways_to_start(limits.backend)
        self._enforcement: Enforcement | None = None
        self._launched_at: float | None = None
        self._process: KeeperProcess | None = None
        self._start_next()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        """The keeper's process id."""
        return self._running.pid

    def ready(self) -> Enforcement:
        """Wait until the limits are proved, falling back under `auto`. Raise `UsageError` if one cannot be enforced."""
        if self._enforcement is None:
            try:
                self._enforcement = self._describe(self._first_greeting())
            except UsageError:
                self.close()
                raise
        return self._enforcement

    def launch(self, launch: Launch, stdin: int, stdout: int, stderr: int) -> None:
        """Start a command on copies of these descriptors. Its `Exit` must be collected before the next launch."""
        self.ready()
        if self._launched_at is not None:
            raise RuntimeError("the last command has not been collected")
        env = {**os.environ, **launch.env}
        for name in launch.env:
            if not env[name]:
                del env[name]
        order = Order(
            argv=list(launch.argv),
            env=env,
            cwd=os.path.abspath(launch.cwd),
            timeout=launch.timeout,
            grace=launch.grace,
            sandbox=None,
            container=None,
        )
        env[marks.VARIABLE] = f"{os.environ.get(marks.VARIABLE, '')} {self._token}".lstrip()
        self._launched_at = time.monotonic()
        self._running.channel.send(("launch", vars(order)), (stdin, stdout, stderr))

    def fileno(self) -> int:
        """Return a descriptor that is readable once `collect` has its answer."""
        return self._running.channel.socket.fileno()

    def collect(self) -> Exit:
        """Wait until the command and all its tree are gone. After `keeper_died`, make a new `Keeper`."""
        if self._launched_at is None:
            raise RuntimeError("no command was launched")
        process = self._running
        if message := process.channel.receive()[0]:
            outcome = Exit(**message[0])
        else:
            detail = ": ".join(filter(None, ["loopguard's keeper process died", process.last_words()]))
            self._process = None
            ended = tuple(process.close(busy=True)[:MOST_LEFTOVERS])
            outcome = Exit(KILLED, "keeper_died", time.monotonic() - self._launched_at, None, ended, detail)
        self._launched_at = None
        return outcome

    def end(self, grace: float) -> None:
        """Begin to end the command: TERM now, KILL after `grace`. A later call can only shorten that."""
        self._tell("end", grace)

    def hold_clock(self) -> None:
        """Stop the command's timeout from running, while a person is asked."""
        self._tell("hold")

    def release_clock(self) -> None:
        """Let the timeout run on from where it stood."""
        self._tell("release")

    def end_process(self, pid: int) -> None:
        """Send one process of the tree TERM, and KILL a second later. Any other pid is ignored."""
        self._tell("end_process", pid)

    def processes(self) -> list[tuple[int, list[str]]]:
        """List the tree's living processes with their command lines, parents first."""
        if self._process is None:
            return []
        if LINUX:
            tree = Tree(self.pid)
        else:
            from loopguard.contain.keeper.portable_tree import PortableTree

            tree = PortableTree(self.pid)
        return [(pid, argv) for pid in tree.pids() if (argv := tree.argv(pid))]

    def close(self) -> None:
        """End any running command within a second, and wait for the keeper to go. Harmless if repeated."""
        process, self._process = self._process, None
        if process:
            process.close(busy=self._launched_at is not None)

    @property
    def _running(self) -> KeeperProcess:
        if self._process is None:
            raise RuntimeError("this keeper is closed")
        return self._process

    def _tell(self, *message: object) -> None:
        if self._process and self._launched_at is not None:
            self._process.channel.send(message)

    def _start_next(self) -> None:
        self._process = None
        while self._ways and self._process is None:
            try:
                self._process = KeeperProcess(self._ways.pop(0), self._limits, self._token, self._trace, None)
            except StartError as error:
                self._why_not_systemd = str(error)

    def _first_greeting(self) -> Greeting:
        while self._process:
            try:
                greeting = self._process.greeting()
            except StartError as error:
                self._why_not_systemd = str(error)
                self._start_next()
                continue
            self._why_not_systemd = greeting.cgroup_fault or self._why_not_systemd
            if greeting.controllers or self._limits.backend != "systemd":
                return greeting
            break
        if self._limits.backend == "systemd" or (not LINUX and self._limits.backend == "watchdog"):
            raise UsageError(
                f'memory_backend = "{self._limits.backend}" cannot be used: {self._why_not_systemd}. '
                "Put that right, or use --memory-backend auto"
            )
        raise UsageError(f"loopguard's keeper did not start: {self._why_not_systemd}. Run `loopguard doctor`")

    def _describe(self, greeting: Greeting) -> Enforcement:
        way = self._running.way
        backend: Backend = "systemd" if greeting.controllers else "rlimit" if way == "rlimit" else "watchdog"
        notes = []
        if backend == "watchdog" and self._why_not_systemd:
            notes.append(f"not systemd: {self._why_not_systemd}")
        return Enforcement(backend, tuple(notes))
