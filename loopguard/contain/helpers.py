"""Run loopguard's own helper programs, such as git or a notifier, so that none outlives loopguard.

Each runs under a keeper that has no caps. A keeper is used again, so only the first program waits for one to start.
"""

import os
import select
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from loopguard.contain.keeper.spawn import NOT_EXECUTABLE
from loopguard.contain.keeper.system import LINUX
from loopguard.contain.keeper_client import Keeper, Pump, Receiver
from loopguard.contain.messages import Enforcement, Exit, Launch, Limits
from loopguard.core.calls import Finished
from loopguard.core.words import duration
from loopguard.errors import UsageError

GRACE = 1.0  # for git to take its lock files away
CUT_SHORT = 124
_STDERR_KEPT = 1 << 16
_NO_CAPS = Limits(backend="watchdog" if LINUX else "auto")


class Program(Receiver):
    """A helper program that has been started, and the output that it has given."""

    def __init__(self, keeper: Keeper, launch: Launch, stdin: bytes, *, merges_streams: bool) -> None:
        self.merges_streams = merges_streams
        self._keeper = keeper
        self._timeout = launch.timeout
        self._why_ended: str | None = None
        self._stdout, self._stderr = bytearray(), bytearray()
        with open(_pipe_holding(stdin), "rb", buffering=0) as pipe:
            self.pump = Pump(keeper, launch, pipe.fileno(), self)

    def take(self, stream: int, data: bytes) -> None:
        if stream == 1 and not self.merges_streams:
            self._stdout += data
        else:
            self._stderr += data
            del self._stderr[:-_STDERR_KEPT]

    def end(self, why: str) -> None:
        """Begin to end it. `why` goes into its fault."""
        if self._why_ended is None:
            self._why_ended = why
            self._keeper.end(GRACE)

    def finished(self) -> Finished:
        outcome = self.pump.outcome
        assert outcome is not None
        fault = self._fault(outcome)
        code = CUT_SHORT if fault and outcome.cause != "cannot_run" else outcome.code
        return Finished(code, bytes(self._stdout), bytes(self._stderr), fault)

    def _fault(self, outcome: Exit) -> str | None:
        match outcome.cause:
            case None:
                return None
            case "timeout":
                return f"took more than {duration(self._timeout or 0)}, and was ended"
            case "cannot_run":
                return f"could not start: {outcome.detail}"
            case "requested":
                return f"was ended, since {self._why_ended}"
        return f"was ended: {outcome.detail or 'its keeper was told to end'}"


def _wait_undisturbed(program: Program) -> None:
    while program.pump.outcome is None:
        program.pump.carry(select.select(program.pump.readers(), [], [])[0])


class Helpers:
    """Runs helper programs, from any thread. Its `run` is a `RunProgram`.

    `trace` is as for `Keeper`: with it, the programs count as inside the job, and a later run sweeps up after them.
    `wait` works a program's pump until it has an outcome, and may end the program early.
    """

    def __init__(self, trace: Path | None = None, wait: Callable[[Program], None] = _wait_undisturbed) -> None:
        self._trace = trace
        self._wait = wait
        self._idle: list[Keeper] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
    ) -> Finished:
        """Run a program to its end.

        One that `is_users` may print without end, and may leave its work to the background. So its stdout goes with its
        stderr, and what it leaves running has until `timeout` to finish.
        """
        launch = Launch(
            list(argv),
            dict(os.environ if env is None else env),
            cwd,
            timeout,
            GRACE,
            env_is_whole=True,
            waits_for_leftovers=is_users,
            spares_daemons=spares_daemons,
        )
        with ExitStack() as stack:
            try:
                program = Program(stack.enter_context(self._borrowed_keeper()), launch, stdin, merges_streams=is_users)
            except (OSError, UsageError) as error:
                return Finished(NOT_EXECUTABLE, b"", b"", f"could not start: {error}")
            stack.callback(program.pump.close)
            self._wait(program)
            return program.finished()

    def get_ready(self) -> None:
        """Start a keeper in the background, so that the first program need not wait for one."""

        def start() -> None:
            with self._lock, suppress(OSError, UsageError):  # the first program meets the same fault, and reports it
                if not self._idle:
                    self._idle.append(Keeper(_NO_CAPS, "helper", self._trace))

        threading.Thread(target=start, daemon=True).start()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    @contextmanager
    def _borrowed_keeper(self) -> Iterator[Keeper]:
        keeper = self._idle_keeper() or Keeper(_NO_CAPS, "helper", self._trace)
        try:
            yield keeper
        finally:
            if keeper.is_idle():
                self._idle.append(keeper)
            else:
                keeper.close()

    def _idle_keeper(self) -> Keeper | None:
        with self._lock:
            while self._idle:
                keeper = self._idle.pop()
                if keeper.is_idle():  # a service manager's SIGTERM reaches the keepers too
                    return keeper
                keeper.close()
        return None


def probe(limits: Limits) -> Enforcement:
    """Try `limits` on this machine, running no command. Raise `UsageError`, with the cure, if one cannot hold."""
    with Helpers() as helpers, Keeper(limits, "probe", run_program=helpers.run) as keeper:
        return keeper.enforcement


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
