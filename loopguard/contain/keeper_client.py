"""The supervisor's handle on a keeper."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Self

from loopguard.contain.container_line import parse_run_line
from loopguard.contain.keeper import marks
from loopguard.contain.keeper.enforcer import portable_tree
from loopguard.contain.keeper.system import KILLED, LINUX
from loopguard.contain.keeper.tree import Tree
from loopguard.contain.keeper.wire import MOST_LEFTOVERS, Order
from loopguard.contain.keeper_process import Capabilities, KeeperProcess, StartError, ways_to_start
from loopguard.contain.messages import Enforcement, Exit, Launch, Limits
from loopguard.contain.own_process import reap_unclaimed
from loopguard.core.programs import RunProgram
from loopguard.core.text.words import plural
from loopguard.errors import UsageError

if TYPE_CHECKING:
    from loopguard.contain.container_plan import ContainerPlan
    from loopguard.contain.sandbox import Sandbox


class Keeper:
    """Starts commands one at a time under `limits`, in a process that ends them even if this one dies.

    `trace` is a folder private to the job, for `recover` and `is_inside`. `command` is the user's own.
    """

    def __init__(self, limits: Limits, run_id: str, trace: Path | None, command: list[str]) -> None:
        self._limits = limits
        self._trace = trace
        self._environment = dict(os.environ)
        self._token = "-".join([*run_id.split(), os.urandom(marks.RANDOM_DIGITS // 2).hex()])
        self._ways, self._why_not_systemd = ways_to_start(limits.backend)
        self._enforcement: Enforcement | None = None
        self._launched_at: float | None = None
        self._process: KeeperProcess | None = None
        self._command_tree: Tree | None = None  # of the running command
        self._sandbox: Sandbox | None = None
        self._plan: ContainerPlan | None = None
        self._fault: UsageError | None = None
        try:
            self._plan_isolation(command)
            self._start_next()
        except UsageError as error:
            self._fault = error  # `ready` is the one place that refuses

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        """The keeper's process id."""
        return self._running.pid

    def ready(self, run_program: RunProgram | None = None) -> Enforcement:
        """Wait until the limits are proved, falling back under `auto`. Raise `UsageError` if one cannot be enforced.

        bubblewrap or a container engine is tried only with a `run_program`, which must spare the engine's daemons.
        """
        if self._fault:
            raise self._fault
        if self._enforcement is None:
            try:
                self._enforcement = self._describe(self._first_that_starts(), run_program)
            except UsageError as error:
                self._fault = error
                self.close()
                raise
        return self._enforcement

    def launch(self, launch: Launch, stdin: int, stdout: int, stderr: int) -> None:
        """Start a command on copies of these descriptors. Its `Exit` must be collected before the next launch."""
        self.ready()
        if self._launched_at is not None:
            raise RuntimeError("the last command has not been collected")
        env = self._environment_of(launch)
        order = Order(
            argv=list(launch.argv),
            env=env,
            cwd=os.path.abspath(launch.cwd),
            timeout=launch.timeout,
            grace=launch.grace,
            waits_for_leftovers=launch.waits_for_leftovers,
            spares_daemons=launch.spares_daemons,
            sandbox=None,
            container=None,
        )
        if self._plan and self._plan.starts_container(order.argv):
            order.argv, order.container = self._plan.command(launch), vars(self._plan.container)
            order.spares_daemons = True
        if not order.spares_daemons:
            env[marks.VARIABLE] = f"{os.environ.get(marks.VARIABLE, '')} {self._token}".lstrip()
        if self._sandbox:
            order.sandbox = self._sandbox.command(order.cwd, filter(None, [*launch.shared, launch.exchange]))
        self._launched_at, self._command_tree = time.monotonic(), None
        self._running.channel.send(("launch", vars(order)), (stdin, stdout, stderr))

    def is_idle(self) -> bool:
        """Tell whether the keeper lives, as far as is known, and has no command."""
        if self._process is None or self._launched_at is not None:
            return False
        return self._enforcement is None or not self._process.has_message()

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
            detail = ": ".join(filter(None, ["loopguard's keeper process died", process.last_error()]))
            self._process = None
            ended = tuple(process.close(busy=True)[:MOST_LEFTOVERS])
            outcome = Exit(KILLED, "keeper_died", time.monotonic() - self._launched_at, None, ended, detail)
        self._launched_at = None
        if os.getpid() == 1:
            reap_unclaimed()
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
        tree = self._tree()
        return [(pid, argv) for pid in tree.pids() if (argv := tree.argv(pid))] if tree else []

    def memory(self) -> int:
        """Estimate the tree's memory, for display. A page that is shared may count more than once."""
        tree = self._tree()
        return sum(tree.usage(pid).at_most for pid in tree.pids()) if tree else 0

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

    def _environment_of(self, launch: Launch) -> dict[str, str]:
        if launch.env_is_whole:
            return dict(launch.env)
        env = self._environment | launch.env
        for name in launch.env:
            if not env[name]:
                del env[name]
        return env

    def _tree(self) -> Tree | None:
        if self._process is None:
            return None
        if self._command_tree is None:
            self._command_tree = Tree(self.pid) if LINUX else portable_tree(self.pid, self._token)
        return self._command_tree

    def _tell(self, *message: object) -> None:
        if self._process and self._launched_at is not None:
            self._process.channel.send(message)

    def _plan_isolation(self, command: list[str]) -> None:
        if line := parse_run_line(command):
            from loopguard.contain.container_plan import ContainerPlan

            self._plan = ContainerPlan(line, self._limits, self._token)
        elif self._limits.read_only or self._limits.tmpfs:
            from loopguard.contain.sandbox import Sandbox

            self._sandbox = Sandbox(self._limits)

    def _start_next(self) -> None:
        self._process = None
        container = vars(self._plan.container) if self._plan else None
        tmpfs = self._sandbox.own_tmpfs if self._sandbox else []
        while self._ways and self._process is None:
            way = self._ways.pop(0)
            try:
                self._process = KeeperProcess(way, self._limits, self._token, self._trace, container, tmpfs)
            except StartError as error:
                self._why_not_systemd = str(error)

    def _first_that_starts(self) -> Capabilities:
        while self._process:
            try:
                capabilities = self._process.wait_until_ready()
            except StartError as error:
                self._why_not_systemd = str(error)
                self._start_next()
                continue
            self._why_not_systemd = capabilities.cgroup_fault or self._why_not_systemd
            if capabilities.controllers or self._limits.backend != "systemd":
                return capabilities
            break
        if self._limits.backend == "systemd" or (not LINUX and self._limits.backend == "watchdog"):
            raise UsageError(
                f'memory_backend = "{self._limits.backend}" cannot be used: {self._why_not_systemd}. '
                "Put that right, or use --memory-backend auto"
            )
        raise UsageError(f"loopguard's keeper did not start: {self._why_not_systemd}. Run `loopguard doctor`")

    def _describe(self, capabilities: Capabilities, run_program: RunProgram | None) -> Enforcement:
        if self._plan:
            return Enforcement(self._plan.engine_name, tuple(self._plan.prove(run_program)), self._plan.memory_off)
        way = self._running.way
        without_cgroup = "rlimit" if way == "rlimit" else "watchdog"
        backend = "systemd" if capabilities.controllers else without_cgroup
        notes = _notes_on_cpus_and_pids(self._limits, capabilities.controllers)
        if backend == "watchdog" and self._why_not_systemd:
            notes.insert(0, f"not systemd: {self._why_not_systemd}")
        if backend == "systemd" and way == "pystemd":
            notes.insert(0, "scope made through pystemd")
        if self._sandbox and run_program:
            notes += self._sandbox.prove(run_program)
        return Enforcement(backend, tuple(notes))


def _notes_on_cpus_and_pids(limits: Limits, controllers: list[str]) -> list[str]:
    """Return a note for each of the two that is set, given the controllers of the keeper's cgroup."""
    notes = []
    if limits.cpus:
        notes.append(f"cpus {limits.cpus:g} by {'the kernel' if 'cpu' in controllers else _affinity(limits.cpus)}")
    if limits.pids:
        means = "the kernel" if "pids" in controllers else "the watchdog, which ends a cycle that has more"
        notes.append(f"pids {limits.pids} by {means}")
    return notes


def _affinity(cpus: float) -> str:
    if not hasattr(os, "sched_setaffinity"):
        raise UsageError(
            "cpus needs Linux, and a Python built with CPU affinity. Use --cpus off, or run the agent in a container"
        )
    if cpus < 1:
        raise UsageError(
            f"cpus = {cpus:g} cannot be enforced: there is no cgroup with the cpu controller here, and CPU affinity "
            "gives whole cores. Use --cpus 1, or run where systemd 252 or later has a user manager"
        )
    cores = min(int(cpus), len(os.sched_getaffinity(0)))
    return f"CPU affinity to {plural(cores, 'core')}"
