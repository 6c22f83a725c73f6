"""Start one keeper process, by one of the ways this machine offers, and close it."""

import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from loopguard.contain import scope
from loopguard.contain.keeper.system import LINUX, send_signal
from loopguard.contain.keeper.tree import MARK_VARIABLE
from loopguard.contain.keeper.wire import Channel, Setup
from loopguard.contain.messages import Limits
from loopguard.contain.recovery import Trace, sweep
from loopguard.suspension import starting_a_process

Way = Literal["pystemd", "systemd-run", "watchdog", "rlimit"]

ENTRY_POINT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "keeper", "__main__.py")
SCOPE_TIMEOUT = 20.0
START_TIMEOUT = 120.0
CLOSE_TIMEOUT = 120.0

_ready_keepers: set[int] = set()  # this process's keepers that may have a command


class StartError(Exception):
    """The keeper did not come up. No command has run, so another way may be tried."""


class KeeperProcess:
    """A keeper in a session of its own, out of reach of the terminal and of signals to the supervisor's group.

    It is built once the keeper has proved its limits, or raises `StartError`.
    """

    def __init__(
        self,
        way: Way,
        limits: Limits,
        token: str,
        folder: Path | None,
        container: dict[str, Any] | None,
        private_tmpfs: list[str],
    ) -> None:
        self.way = way
        self.is_open = True
        self._lifetime = limits.lifetime
        self._unit = f"loopguard-{os.urandom(6).hex()}.scope" if way in ("pystemd", "systemd-run") else None
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        self._errors, errors = os.pipe()
        try:
            self._child = self._spawn(token, theirs.fileno(), errors)
        except OSError as error:
            ours.close()
            os.close(self._errors)
            raise StartError(f"{error.filename or way} cannot be run ({error.strerror})") from error
        finally:
            theirs.close()
            os.close(errors)
        self.pid = self._child.pid
        self.trace = Trace(token, self.pid, container)
        saved = self.trace.save(folder) if folder else None
        self._path = saved.name if saved else None
        setup = Setup(
            memory=limits.memory,
            cpus=limits.cpus,
            pids=limits.pids,
            token=token,
            way=way,
            unit=self._unit,
            import_path=[os.path.abspath(entry) for entry in sys.path if entry],
            private_tmpfs=private_tmpfs,
            trace=self._path,
        )
        self.channel.send(("setup", vars(setup)), (saved.fileno(),) if saved else ())
        if saved:
            saved.close()
        self.controllers, self.cgroup_fault = self._wait_until_ready()

    def has_message(self) -> bool:
        """Tell whether a message waits, or the keeper has hung up."""
        return _is_readable(self.channel.socket.fileno(), 0)

    def last_error(self) -> str:
        text = os.read(self._errors, 1 << 16).decode(errors="replace") if _is_readable(self._errors, 0) else ""
        return text.strip().rpartition("\n")[2][:200]

    def close(self, busy: bool) -> tuple[str, ...]:
        """Hang up and wait. If the keeper was `busy` and died without its sweep, do that and return what was ended."""
        self.is_open = False
        _ready_keepers.discard(self.pid)
        with suppress(OSError):
            self.channel.socket.shutdown(socket.SHUT_WR)
        send_signal(self.pid, signal.SIGCONT)
        while _is_readable(self.channel.socket.fileno(), CLOSE_TIMEOUT):
            if self.channel.receive()[0] is None:
                break
        else:
            send_signal(self.pid, signal.SIGKILL)
        swept = self._child.wait() == 0
        ended = sweep(self.trace, has_just_died=True) if busy and not swept else ()
        if self._path and not swept:
            with suppress(OSError):
                os.unlink(self._path)
        self.channel.socket.close()
        os.close(self._errors)
        return ended

    def _spawn(self, token: str, channel: int, errors: int) -> subprocess.Popen[bytes]:
        # The same UTF-8 mode, so that both ends turn names into the same bytes.
        argv = [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", ENTRY_POINT, token]
        env = dict(os.environ)
        if self.way == "systemd-run" and self._unit:
            argv = scope.systemd_run(self._unit, scope.keeper_properties(self._lifetime)) + argv
            if folder := scope.runtime_folder():
                env["XDG_RUNTIME_DIR"] = folder
        with starting_a_process():
            # Not `posix_spawn`: many builds of Python lack its `setsid`. Inherited descriptors go on to the command.
            return subprocess.Popen(
                argv, env=env, stdin=channel, stdout=errors, stderr=errors, close_fds=False, start_new_session=True
            )

    def _wait_until_ready(self) -> tuple[list[str], str | None]:
        """Return the controllers of its cgroup that hold a cap, and why it has no cgroup."""
        if self.way == "pystemd" and self._unit and not scope.move_over_dbus(self._unit, self._lifetime, self.pid):
            fault = "pystemd cannot reach systemd"
        elif not _is_readable(self.channel.socket.fileno(), SCOPE_TIMEOUT if self._unit else START_TIMEOUT):
            fault = f"{self.way} did not answer"
        elif message := self.channel.receive()[0]:
            _ready_keepers.add(self.pid)
            return message[0], message[1]
        else:
            fault = f"{self.way} failed ({self.last_error() or 'no message'})"
        send_signal(-self.pid, signal.SIGKILL)
        self.close(busy=False)
        raise StartError(fault)


@contextmanager
def all_suspended() -> Iterator[None]:
    """Have every keeper stop its command and that command's clock. It uses signals, so a signal handler may call it."""
    keepers = list(_ready_keepers)
    for pid in keepers:
        send_signal(pid, signal.SIGTSTP)
    try:
        yield
    finally:
        for pid in keepers:
            send_signal(pid, signal.SIGCONT)


def ways_to_start(backend: str) -> tuple[list[Way], str | None]:
    """Return the ways to try for a backend, best first, and why systemd is not among them."""
    if backend == "rlimit" or (backend == "auto" and not LINUX):
        return ["rlimit"], None
    if not LINUX:
        return [], "it needs Linux"
    if backend == "watchdog":
        return ["watchdog"], None
    fallback: list[Way] = ["watchdog"] if backend == "auto" else []
    if fallback and os.environ.get(MARK_VARIABLE):
        return fallback, "a scope would leave the caps of the loopguard run around this one"
    if obstacle := scope.obstacle():
        return fallback, obstacle
    scopes: list[Way] = ["pystemd", "systemd-run"] if find_spec("pystemd") else ["systemd-run"]
    return scopes + fallback, None


def _is_readable(descriptor: int, seconds: float) -> bool:
    return bool(select.select([descriptor], [], [], seconds)[0])  # some builds for macOS have no `poll`
