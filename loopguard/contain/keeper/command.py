"""The life of one command: start it, watch it, end it, and leave nothing of it.

Whatever the reason to end, the path is the same: TERM to all, a grace, then KILL until the tree is empty.
An agent runs a call whose hook has died. So a hook is never asked to end, and is killed only after its agent.
"""

from __future__ import annotations

import errno
import os
import resource
import sys
import time

from .enforcer import Enforcer
from .spawn import NOT_EXECUTABLE, CannotRun, enter, explain, find_program, first_line, spawn
from .system import KILLED, MACOS, TYPE_CHECKING, send_signal, signal
from .tree import Tree, describe, thaw
from .wire import Inbox

if TYPE_CHECKING:
    from typing import Any

    from loopguard.contain.messages import Launch

NEVER = float("inf")
SHORT_GRACE = 1.0  # for leftovers, a single process, and a command whose supervisor is gone
SETTLE = 0.05  # a child that is about to finish, such as the tee of `> >(tee log)`, is no leftover
RECHECK = 0.02
LOOK_AT_SUPERVISOR = 0.5
KILL_TIMEOUT = 10.0
SMALLEST_PEAK = 1 << 20  # a smaller peak is not reported: it omits the program's own file, and would mislead
MAXRSS_UNIT = 1 if MACOS else 1024
HOOK_CLIENT = "hook_client.py"
HOOK_VARIABLE = "$LOOPGUARD_HOOK"  # how the shell's command names the client
SCRIPT_HOST = "codex-code-mode-host"  # its death ends a held call, and Codex answers that with a paid request


class RunningCommand:
    def __init__(self, order: Launch, enforcer: Enforcer, inbox: Inbox) -> None:
        self._order = order
        self.container = None
        if order.container:
            from .container import Container

            self.container = Container(**order.container)
            self.container.expect(order.env)
        self._enforcer = enforcer
        self._inbox = inbox
        self._tree = enforcer.tree
        # A container gets the caps as flags. On its client they would end the client and leave the container.
        self._cgroup = None if order.container else enforcer.cgroup
        self._watchdog = None if order.container else enforcer.new_watchdog()
        self._pid = 0
        self._sandbox_status: int | None = None
        self._started = time.monotonic()  # later by the time for which its clock was held
        self._held_since: float | None = None
        self._person_is_asked = False
        self._suspended: list[int] | None = None  # the processes, while they are held still
        self._has_paused_container = False
        self._supervisor_is_stopped = False
        self._supervisor_due = self._started + LOOK_AT_SUPERVISOR
        self._kill_at = NEVER
        self._kill_process_at: dict[int, float] = {}  # for each process that was sent TERM on its own
        self._code: int | None = None
        self._cause: str | None = None
        self._detail: str | None = None
        self._peak = 0
        self._leftovers: tuple[str, ...] = ()

    def run(self, streams: list[int]) -> dict[str, Any]:
        """Run the command to its end, and return the fields of its `Exit`."""
        try:
            self._start(streams)
            try:
                self._watch()
            finally:
                self._kill_all()
            self._read_measurements()
        except CannotRun as error:
            self._cause = "cannot_run"
            self._code, self._detail = error.args
        return {
            "code": KILLED if self._code is None else self._code,
            "cause": self._cause,
            "seconds": (self._held_since or time.monotonic()) - self._started,
            "peak_memory": self._peak if self._peak >= SMALLEST_PEAK else None,
            "leftovers": self._leftovers,
            "detail": self._detail,
        }

    def _start(self, streams: list[int]) -> None:
        order = self._order
        try:
            self._enforcer.claim_descendants(not order.spares_daemons)
            enter(order.cwd)
            argv = order.argv
            program = self._program = find_program(argv[0], order.env)
            if order.sandbox:
                self._sandbox_status, writer = os.pipe()
                streams.append(writer)
                program, argv = order.sandbox[0], [*order.sandbox, "--json-status-fd", "3", "--", *argv]
            self._pid = spawn(program, argv, order.env, streams, [] if order.container else self._enforcer.steps)
        finally:
            for stream in streams:
                os.close(stream)

    def _watch(self) -> None:
        """Return when the tree is empty, or its grace is over."""
        settled_at = NEVER
        while self._reap():
            now = time.monotonic()
            if self._inbox.closing:
                self._end("keeper_died", min(self._order.grace, SHORT_GRACE))
            self._follow_supervisor(now)
            if self._kill_at < NEVER:
                if now >= self._kill_at or self._only_hooks_remain():
                    return
                wake = min(self._kill_at, now + RECHECK)
            elif self._code is not None and not self._order.waits_for_leftovers:
                wake = settled_at = min(settled_at, now + SETTLE)
                if now >= settled_at:
                    self._end(None, SHORT_GRACE)
            else:
                timeout = self._order.timeout
                wake = NEVER if timeout is None or self._held_since else self._started + timeout
                if now >= wake:
                    self._end("timeout", self._order.grace)
            if self._watchdog:
                if now >= self._watchdog.due and (passed := self._watchdog.sample()):
                    self._end(passed, 0)
                    return
                wake = min(wake, self._watchdog.due)
            if not self._enforcer.adopts_orphans and self._suspended is None:
                self._tree.notice_new()
                wake = min(wake, now + RECHECK)
            wake = min(wake, self._supervisor_due, self._kill_overdue_processes(now))
            message, _ = self._inbox.wait(wake - time.monotonic())
            if message:
                self._obey(*message)

    def _follow_supervisor(self, now: float) -> None:
        """Stop the command while the supervisor is stopped, since nobody watches it then.

        The supervisor passes Ctrl-Z on, and then the command's clock stops too. It cannot pass on SIGSTOP, so the
        keeper looks for that, and the clock runs on.
        """
        if now >= self._supervisor_due:
            self._supervisor_due = now + LOOK_AT_SUPERVISOR
            self._supervisor_is_stopped = not self._inbox.suspended and self._tree.is_stopped(os.getppid())
        must_stand_still = self._kill_at == NEVER and (self._inbox.suspended or self._supervisor_is_stopped)
        if must_stand_still and self._suspended is None:
            self._suspended = self._tree.hold_still()
            self._has_paused_container = self.container is not None and self.container.pause()
        elif not must_stand_still and self._suspended is not None:
            if self.container and self._has_paused_container:
                self.container.ask("unpause")
            thaw(self._suspended)
            self._suspended = None
        if self._inbox.suspended or self._person_is_asked:
            self._held_since = self._held_since or now
        elif self._held_since is not None:
            self._started += now - self._held_since
            self._held_since = None

    def _obey(self, verb: str, argument: Any = None) -> None:
        now = time.monotonic()
        if verb == "end":
            self._reap()  # a command that has exited already was not ended by this
            self._end("requested", argument)
        elif verb in ("hold", "release"):
            self._person_is_asked = verb == "hold"
        elif verb == "end_process" and argument in self._tree.pids():
            send_signal(argument, signal.SIGTERM)
            send_signal(argument, signal.SIGCONT)
            self._kill_process_at.setdefault(argument, now + SHORT_GRACE)

    def _kill_overdue_processes(self, now: float) -> float:
        """Kill those whose time is up, and return when the next one's is."""
        for pid, due in list(self._kill_process_at.items()):
            if now >= due:
                del self._kill_process_at[pid]
                if pid in self._tree.pids():
                    send_signal(pid, signal.SIGKILL)
        return min(self._kill_process_at.values(), default=NEVER)

    def _end(self, cause: str | None, grace: float) -> None:
        """Begin to end the tree, or shorten its grace. The first cause stands."""
        if self._kill_at == NEVER:
            if self._code is None:
                self._cause = (self._cgroup and self._cgroup.verdict()[0]) or cause
            else:
                self._leftovers = describe(self._command_lines())
                grace = min(grace, self._order.grace, SHORT_GRACE)
            if grace > 0:
                # bubblewrap would die at once, and take the command's exit code with it.
                terminate(self._tree, spared=self._pid if self._order.sandbox else None)
        self._kill_at = min(self._kill_at, time.monotonic() + min(grace, sys.maxsize))

    def _only_hooks_remain(self) -> bool:
        if self._code is None:
            return False
        commands = self._command_lines()
        return bool(commands) and all(map(_is_hook, commands))

    def _reap(self) -> bool:
        """Collect the children that have exited. Tell whether any of the tree remains."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return not self._enforcer.adopts_orphans and bool(self._tree.pids())
            if pid == 0:
                return True
            if pid == self._pid and self._code is None:
                code = os.waitstatus_to_exitcode(status)
                self._code = code if code >= 0 else 128 - code  # as a shell gives it
            # This catches a peak between two samples. A child inherits the keeper's peak, so only a larger one counts.
            if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss and not self._order.container:
                self._peak = max(self._peak, usage.ru_maxrss * MAXRSS_UNIT)

    def _kill_all(self) -> None:
        give_up = time.monotonic() + KILL_TIMEOUT
        while self._reap():
            pids = self._tree.pids()
            foreign = [pid for pid in pids if not send_signal(pid, signal.SIGKILL)]  # parents first
            if self._code is None:  # until the leader is reaped, no other group can have its number
                send_signal(-self._pid, signal.SIGKILL)
            if self._cgroup:
                self._cgroup.kill()
            elif foreign and foreign == pids:
                give_up = 0
            if time.monotonic() >= give_up:
                names = ", ".join(describe(self._command_lines()))
                self._detail = f"could not end what belongs to another user or is stuck in the kernel: {names}"
                return
            self._inbox.wait(RECHECK / 4)

    def _command_lines(self) -> list[list[str]]:
        return [argv for argv in map(self._tree.argv, self._tree.pids()) if argv]

    def _read_measurements(self) -> None:
        if self._watchdog:
            self._peak = max(self._peak, self._watchdog.peak)
            if self._cause == "memory" and (mebibytes := self._watchdog.in_files >> 20):
                self._detail = self._detail or f"{mebibytes}M of its memory was files in a memory-backed temp folder"
        if self._cgroup:
            cause, detail = self._cgroup.verdict()
            self._cause, self._detail = self._cause or cause, self._detail or detail
            self._peak = self._cgroup.peak() or self._peak
        if self._sandbox_status is not None:
            self._check_sandbox(self._sandbox_status)

    def _check_sandbox(self, status: int) -> None:
        """bubblewrap exits 1 for its own faults, but reports an exit code only for a command that started."""
        os.set_blocking(status, False)
        with open(status, "rb", buffering=0) as file:
            started = b"exit-code" in (file.read(4096) or b"")
        if self._code != 1 or self._cause or started:
            return
        first = first_line(self._program)
        interpreter = first[2:].rstrip(b"\n").lstrip(b" ").split(b" ")[0]
        if first.startswith(b"#!") and not os.path.exists(interpreter):
            raise explain(self._program, errno.ENOENT)
        detail = f"bubblewrap could not start {self._program} (see its output). Check that no tmpfs covers it"
        raise CannotRun(NOT_EXECUTABLE, detail)


def terminate(tree: Tree, spared: int | None) -> None:
    """Ask every process to end at the same instant, the stopped ones too."""
    pids = tree.freeze()
    hooks: set[int] = set()
    for pid in pids:
        argv, parent = tree.argv(pid), tree.parent(pid)
        if parent in hooks or _is_hook(argv) or _may_become_a_hook(tree, argv, parent):
            hooks.add(pid)
        elif pid != spared and not (argv and argv[0].endswith(SCRIPT_HOST)):
            send_signal(pid, signal.SIGTERM)
    thaw(pids)


def _is_hook(argv: list[str]) -> bool:
    """Tell the gate's hook, and the shell that runs it, from an agent that only names it in its settings."""
    if len(argv) >= 3 and argv[-2] in ("-c", "-lc") and argv[0].endswith("sh"):
        return HOOK_CLIENT in argv[-1] or HOOK_VARIABLE in argv[-1]
    return any(os.path.basename(word) == HOOK_CLIENT for word in argv)


def _may_become_a_hook(tree: Tree, argv: list[str], parent: int) -> bool:
    """Tell whether an agent has just forked this process, which may be about to run the hook.

    Until its exec is over, a fork shows its parent's command line or none. The parent is taken for an agent if it
    knows of the hook and has threads: the shells below an agent inherit the variable too, but have one thread.
    """
    parents_argv = tree.argv(parent)
    if (argv and argv != parents_argv) or tree.usage(parent).threads < 2:
        return False
    return any(HOOK_VARIABLE in word for word in parents_argv) or tree.has_variable(parent, HOOK_VARIABLE[1:])
