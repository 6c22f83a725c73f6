"""Where a cycle's output goes: through to the user, into the log, and its end into memory."""

from collections import deque

from loopguard.core.events import Notice
from loopguard.store.logs import Log
from loopguard.supervisor.recorder import Recorder
from loopguard.terminal.console import Console

_RESULT_WINDOW = (1 << 20) + (1 << 16)  # the largest result, and the words around it
_ERROR_WINDOW = 1000


class _Tail:
    """The last bytes of a stream."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._pieces: deque[bytes] = deque()
        self._held = 0

    def add(self, data: bytes) -> None:
        self._pieces.append(data)
        self._held += len(data)
        while self._held - len(self._pieces[0]) >= self._size:
            self._held -= len(self._pieces.popleft())

    def text(self) -> str:
        return b"".join(self._pieces)[-self._size :].decode(errors="replace")


class Output:
    """One cycle's stdout and stderr."""

    def __init__(self, recorder: Recorder, console: Console, log: Log) -> None:
        self.is_empty = True
        self._recorder = recorder
        self._console = console
        self._log: Log | None = log
        self._tails = {1: _Tail(_RESULT_WINDOW), 2: _Tail(_ERROR_WINDOW)}
        log.begin(recorder.state.cycles)

    def accepts(self, stream: int) -> bool:
        """Whether the reader has room for more."""
        return self._console.accepts(stream)

    def reader_left(self, stream: int) -> bool:
        """`--once -- yes | head` ends as it does under `timeout`. A loop works on, and has its log."""
        return not self._recorder.is_durable and self._console.reader_left(stream)

    def take(self, stream: int, data: bytes) -> None:
        """Receive a piece."""
        self.is_empty = False
        self._console.pass_through(stream, data)
        self._tails[stream].add(data)
        try:
            if self._log:
                self._log.write(data)
        except OSError as error:
            self._log = None
            self._recorder.record(Notice(f"warning: the log is incomplete: {error.strerror}"))

    def stdout(self) -> str:
        """The end of stdout, where a result may be."""
        return self._tails[1].text()

    def error(self) -> str:
        """The last words of a command that failed."""
        from loopguard.core.text.words import without_escape_codes

        return without_escape_codes(self._tails[2].text().strip() or self.stdout()[-_ERROR_WINDOW:]).strip()
