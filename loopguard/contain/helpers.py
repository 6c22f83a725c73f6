"""Run loopguard's own helper programs, such as git or a notifier, so that none outlives loopguard.

Each runs under a keeper that has no caps. A keeper is used again, so only the first program waits for one to start.
"""

import os
import select
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from loopguard.contain.keeper.spawn import NOT_EXECUTABLE
from loopguard.contain.keeper.system import LINUX
from loopguard.contain.keeper_client import Keeper
from loopguard.contain.messages import Enforcement, Exit, Launch, Limits
from loopguard.core.programs import Finished
from loopguard.core.text.words import duration
from loopguard.errors import UsageError

GRACE = 1.0  # for git to take its lock files away
CUT_SHORT = 124
_CHUNK = 1 << 16
_STDERR_KEPT = 1 << 16
_LAST_READS = 32  # more than a pipe holds
_NO_CAPS = Limits(backend="watchdog" if LINUX else "auto")


class Program:
    """A helper program that has been started."""

    def __init__(self, keeper: Keeper, launch: Launch, stdin: bytes, *, merges_streams: bool) -> None:
        self.keeper = keeper
        self._timeout = launch.timeout
        self._why_ended: str | None = None
        self._stdout, self._stderr = bytearray(), bytearray()
        self._outputs: dict[int, bytearray] = {}
        given = [_pipe_holding(stdin)]
        try:
            for output in [self._stderr] if merges_streams else [self._stdout, self._stderr]:
                reader, writer = os.pipe()
                os.set_blocking(reader, False)
                self._outputs[reader] = output
                given.append(writer)
            keeper.launch(launch, given[0], given[1], given[-1])
        except BaseException:
            self.close_pipes()
            raise
        finally:
            for descriptor in given:
                os.close(descriptor)

    def end(self, why: str) -> None:
        """Begin to end it. `why` becomes its fault."""
        if self._why_ended is None:
            self._why_ended = why
            self.keeper.end(GRACE)

    def wait(self, sleep: "Sleep") -> Finished:
        """Gather its output until its whole tree is gone."""
        over = self.keeper.fileno()
        while over not in (ready := sleep(self, [over, *self._outputs])):
            for reader in self._outputs.keys() & ready:
                self._read(reader)
        outcome = self.keeper.collect()
        for reader in list(self._outputs):
            for _ in range(_LAST_READS):
                if not self._read(reader):
                    break
        self.close_pipes()
        fault = self._fault(outcome)
        code = CUT_SHORT if fault and outcome.cause != "cannot_run" else outcome.code
        return Finished(code, bytes(self._stdout), bytes(self._stderr), fault)

    def close_pipes(self) -> None:
        """Stop taking its output."""
        while self._outputs:
            os.close(self._outputs.popitem()[0])

    def _read(self, reader: int) -> bool:
        """Take one piece of output. Tell whether there was any."""
        try:
            data = os.read(reader, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            self._outputs[reader] += data
            del self._stderr[:-_STDERR_KEPT]
        else:
            del self._outputs[reader]
            os.close(reader)
        return bool(data)

    def _fault(self, outcome: Exit) -> str | None:
        match outcome.cause:
            case None:
                return None
            case "timeout":
                return f"took more than {duration(self._timeout or 0)}, and was ended"
            case "cannot_run":
                return f"could not start: {outcome.detail}"
            case "requested":
                return self._why_ended
        return f"was ended: {outcome.detail or 'its keeper was told to end'}"


# Waits until one of the descriptors is readable, or for less, and returns those that are. It may end the program.
Sleep = Callable[[Program, list[int]], list[int]]


def _sleep_until_readable(_program: Program, readers: list[int]) -> list[int]:
    return select.select(readers, [], [])[0]


class Helpers:
    """Runs helper programs, from any thread. Its `run` is a `RunProgram`.

    `trace` is as for `Keeper`: with it, the programs count as inside the job, and a later run sweeps up after them.
    """

    def __init__(self, trace: Path | None = None) -> None:
        self._trace = trace
        self._idle: list[Keeper] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def prepare(self) -> None:
        """Let a keeper start up in the background, so that the first program need not wait for it."""
        self._idle.append(self._take_keeper())

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = "/",
        stdin: bytes = b"",
        timeout: float | None = None,
        is_users: bool = False,
        spares_daemons: bool = False,
        sleep: Sleep = _sleep_until_readable,
    ) -> Finished:
        """Run a program to its end.

        One that `is_users` may print without end, and may leave its work to the background. So its stdout goes with its
        stderr, and what it leaves running has until `timeout` to finish.
        """
        variables = dict(os.environ if env is None else env)
        launch = Launch(list(argv), variables, cwd, timeout, GRACE, env_is_whole=True, waits_for_leftovers=is_users)
        launch = launch._replace(spares_daemons=spares_daemons)
        try:
            program = self._start(launch, stdin, merges_streams=is_users)
        except (OSError, UsageError) as error:
            return Finished(NOT_EXECUTABLE, b"", b"", f"could not start: {error}")
        try:
            return program.wait(sleep)
        finally:
            self._release(program)

    def close(self) -> None:
        """Let the idle keepers go."""
        while self._idle:
            self._idle.pop().close()

    def _start(self, launch: Launch, stdin: bytes, *, merges_streams: bool) -> Program:
        keeper = self._take_keeper()
        try:
            return Program(keeper, launch, stdin, merges_streams=merges_streams)
        except BaseException:
            keeper.close()
            raise

    def _take_keeper(self) -> Keeper:
        with self._lock:
            while self._idle:
                keeper = self._idle.pop()
                if keeper.is_idle():  # a service manager's SIGTERM reaches the keepers too
                    return keeper
                keeper.close()
        return Keeper(_NO_CAPS, "helper", self._trace, [])

    def _release(self, program: Program) -> None:
        program.close_pipes()
        if program.keeper.is_idle():
            self._idle.append(program.keeper)
        else:
            program.keeper.close()


def probe(limits: Limits) -> Enforcement:
    """Try `limits` on this machine, running no command. Raise `UsageError`, with the cure, if one cannot hold."""
    with Helpers() as helpers, Keeper(limits, "probe", None, []) as keeper:
        return keeper.ready(helpers.run)


def _pipe_holding(data: bytes) -> int:
    """Return a pipe that yields `data`, then ends. What does not fit at once is written by a thread."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    rest = memoryview(data)[os.write(writer, data) :]
    if rest:
        os.set_blocking(writer, True)
        threading.Thread(target=_write_and_close, args=(writer, rest), daemon=True).start()
    else:
        os.close(writer)
    return reader


def _write_and_close(writer: int, data: memoryview) -> None:
    with suppress(BrokenPipeError), open(writer, "wb") as pipe:
        pipe.write(data)
