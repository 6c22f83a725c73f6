"""The supervisor's side of a keeper: start a command through it, and carry its output until its tree is gone."""

import fcntl
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from loopguard.contain.containers import ContainerPlan, parse_run_line
from loopguard.contain.keeper.system import KILLED, LINUX
from loopguard.contain.keeper.tree import MARK_DIGITS, MARK_VARIABLE, Tree
from loopguard.contain.keeper_process import KeeperProcess, StartError, ways_to_start
from loopguard.contain.messages import Enforcement, Exit, Launch, Limits
from loopguard.contain.recovery import reap_unclaimed
from loopguard.contain.sandbox import Sandbox
from loopguard.core.calls import RunProgram
from loopguard.core.words import plural
from loopguard.errors import UsageError

_CHUNK = 1 << 20
_PIPE_FULL = 1 << 16
_LAST_READS = 32  # more than a pipe holds, but a writer that has escaped the tree is not waited for


class Keeper:
    """Starts commands one at a time under `limits`, in a process that ends them even if this one dies.

    It is built with its limits proved, or raises `UsageError`. `trace` is a folder private to the job, for `recover`
    and `is_inside`. `command` is the user's own, which may start a container. `run_program` tries bubblewrap or the
    container engine where one is needed, and must spare the engine's daemons.
    """

    def __init__(
        self,
        limits: Limits,
        run_id: str,
        trace: Path | None = None,
        command: Sequence[str] = (),
        run_program: RunProgram | None = None,
    ) -> None:
        self._token = "-".join([*run_id.split(), os.urandom(MARK_DIGITS // 2).hex()])
        self._environment = dict(os.environ)
        self._launched_at: float | None = None
        self._command_tree: Tree | None = None  # of the running command
        self._plan: ContainerPlan | None = None
        self._sandbox: Sandbox | None = None
        if line := parse_run_line(list(command)):
            assert run_program is not None
            self._plan = ContainerPlan(line, limits, self._token, run_program)
        elif limits.read_only or limits.tmpfs:
            assert run_program is not None
            self._sandbox = Sandbox(limits, run_program)
        self._process, why_not_systemd = self._start(limits, trace)
        try:
            self.enforcement = self._describe(limits, why_not_systemd)
        except UsageError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def launch(self, launch: Launch, stdin: int, stdout: int, stderr: int) -> None:
        """Start a command on copies of these descriptors. Its `Exit` must be collected before the next launch."""
        assert self._launched_at is None
        argv, env, cwd = list(launch.argv), self._environment_of(launch), os.path.abspath(launch.cwd)
        container = None
        if self._plan and self._plan.starts_container(argv):
            argv, container = self._plan.command(launch), vars(self._plan.container)
        spares_daemons = launch.spares_daemons or container is not None
        if not spares_daemons:
            env[MARK_VARIABLE] = f"{os.environ.get(MARK_VARIABLE, '')} {self._token}".lstrip()
        shared = filter(None, [*launch.shared, launch.exchange])
        sandbox = self._sandbox.command(cwd, shared) if self._sandbox else None
        order = launch._replace(
            argv=argv, env=env, cwd=cwd, spares_daemons=spares_daemons, sandbox=sandbox, container=container
        )
        self._launched_at, self._command_tree = time.monotonic(), None
        self._process.channel.send(("launch", order._asdict()), (stdin, stdout, stderr))

    def is_idle(self) -> bool:
        """Tell whether the keeper lives, as far as is known, and has no command."""
        return self._process.is_open and self._launched_at is None and not self._process.has_message()

    def fileno(self) -> int:
        """Return a descriptor that is readable once `collect` has its answer."""
        return self._process.channel.socket.fileno()

    def collect(self) -> Exit:
        """Wait until the command and all its tree are gone. After `keeper_died`, make a new `Keeper`."""
        assert self._launched_at is not None
        process = self._process
        if message := process.channel.receive()[0]:
            outcome = Exit(**message[0])
        else:
            detail = ": ".join(filter(None, ["loopguard's keeper process died", process.last_error()]))
            ended = process.close(busy=True)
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
        if self._process.is_open:
            self._process.close(busy=self._launched_at is not None)

    def _environment_of(self, launch: Launch) -> dict[str, str]:
        if launch.env_is_whole:
            return dict(launch.env)
        removed = {name for name, value in launch.env.items() if not value}
        return {name: value for name, value in (self._environment | launch.env).items() if name not in removed}

    def _tree(self) -> Tree | None:
        if not self._process.is_open:
            return None
        self._command_tree = self._command_tree or self._process.trace.tree()
        return self._command_tree

    def _tell(self, *message: object) -> None:
        if self._process.is_open and self._launched_at is not None:
            self._process.channel.send(message)

    def _start(self, limits: Limits, trace: Path | None) -> tuple[KeeperProcess, str | None]:
        """Start the process in the best way that works. Return it, and why systemd does not hold its caps."""
        ways, fault = ways_to_start(limits.backend)
        container = vars(self._plan.container) if self._plan else None
        tmpfs = self._sandbox.own_tmpfs if self._sandbox else []
        for way in ways:
            try:
                process = KeeperProcess(way, limits, self._token, trace, container, tmpfs)
            except StartError as error:
                fault = str(error)
                continue
            fault = process.cgroup_fault or fault
            if process.controllers or limits.backend != "systemd":
                return process, fault
            process.close(busy=False)
            break
        if limits.backend == "systemd" or (not LINUX and limits.backend == "watchdog"):
            raise UsageError(
                f'memory_backend = "{limits.backend}" cannot be used: {fault}. '
                "Put that right, or use --memory-backend auto"
            )
        raise UsageError(f"loopguard's keeper did not start: {fault}. Run `loopguard doctor`")

    def _describe(self, limits: Limits, why_not_systemd: str | None) -> Enforcement:
        if self._plan:
            return self._plan.enforcement
        way, controllers = self._process.way, self._process.controllers
        without_cgroup = "rlimit" if way == "rlimit" else "watchdog"
        backend = "systemd" if controllers else without_cgroup
        notes = _notes_on_cpus_and_pids(limits, controllers)
        why = ""
        if backend == "watchdog" and why_not_systemd and not limits.memory_is_default:
            why = f"not systemd: {why_not_systemd}"
        if backend == "systemd" and way == "pystemd":
            why = "scope made through pystemd"
        if self._sandbox:
            notes += self._sandbox.notes
        return Enforcement(backend, tuple(notes), why_this_backend=why)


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


class Receiver:
    """Where a command's output goes. A stream is 1 for stdout and 2 for stderr. These defaults drop everything."""

    merges_streams = True  # then both come as stream 1, in the order of writing

    def take(self, stream: int, data: bytes) -> None:
        pass

    def accepts(self, stream: int) -> bool:
        return True

    def reader_left(self, stream: int) -> bool:
        """Whether the command should find this stream closed."""
        return False


class Pump:
    """One running command. Its owner waits on `readers` and calls `carry`, until there is an `outcome`."""

    def __init__(self, keeper: Keeper, launch: Launch, stdin: int, receiver: Receiver) -> None:
        self.outcome: Exit | None = None
        self._keeper = keeper
        self._receiver = receiver
        self._streams: dict[int, int] = {}  # by the descriptor of its pipe
        writers = []
        try:
            for stream in (1,) if receiver.merges_streams else (1, 2):
                reader, writer = os.pipe()
                os.set_blocking(reader, False)
                self._streams[reader] = stream
                writers.append(writer)
            keeper.launch(launch, stdin, writers[0], writers[-1])
        except BaseException:
            self.close()
            raise
        finally:
            for writer in writers:
                os.close(writer)

    def readers(self) -> list[int]:
        for reader, stream in list(self._streams.items()):
            if self._receiver.reader_left(stream):
                self._close(reader)
        wanted = [reader for reader, stream in self._streams.items() if self._receiver.accepts(stream)]
        return [self._keeper.fileno(), *wanted]

    def carry(self, ready: list[int]) -> None:
        """Hand over what the descriptors in `ready` hold. Once the tree is gone, hand over the rest."""
        if self._keeper.fileno() not in ready:
            for reader in [reader for reader in self._streams if reader in ready]:
                self._read(reader)
            return
        self.outcome = self._keeper.collect()
        for reader in list(self._streams):
            for _ in range(_LAST_READS):
                if not self._read(reader):
                    break

    def close(self) -> None:
        for reader in list(self._streams):
            self._close(reader)

    def _read(self, reader: int) -> bool:
        """Hand over one piece, and tell whether there was one."""
        try:
            data = os.read(reader, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._close(reader)
            return False
        if len(data) == _PIPE_FULL:
            with suppress(AttributeError, OSError):  # a flood goes faster through a larger pipe, where there is one
                fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _CHUNK)
        self._receiver.take(self._streams[reader], data)
        return True

    def _close(self, reader: int) -> None:
        del self._streams[reader]
        os.close(reader)
