"""What a cycle gives back: its output, on the way to the user and the log, and its final result."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from loopguard.agents.source import AgentSource
from loopguard.core.events import Json, Notice
from loopguard.core.result import LARGEST_RESULT, Found, find_question, find_result, read_result
from loopguard.core.words import without_escape_codes
from loopguard.store.logs import Log
from loopguard.supervisor.context import RunContext

_RESULT_WINDOW = (1 << 20) + (1 << 16)  # the largest result, and the words around it
_ERROR_WINDOW = 1000


class _Tail:
    """The end of a stream. It keeps the pieces as they come, since copying them slows a flood by a third."""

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
    def __init__(self, context: RunContext, log: Log) -> None:
        self.is_empty = True
        self._recorder = context.recorder
        self._console = context.console
        self._log: Log | None = log
        self._tails = {1: _Tail(_RESULT_WINDOW), 2: _Tail(_ERROR_WINDOW)}
        log.begin(context.state.cycles)

    def accepts(self, stream: int) -> bool:
        return self._console.accepts(stream)

    def reader_left(self, stream: int) -> bool:
        """`--once -- yes | head` ends as it does under `timeout`. A loop works on, and has its log."""
        return not self._recorder.is_durable and self._console.reader_left(stream)

    def take(self, stream: int, data: bytes) -> None:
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
        return self._tails[1].text()

    def error(self) -> str:
        """The last words of a command that failed."""
        return without_escape_codes(self._tails[2].text().strip() or self.stdout()[-_ERROR_WINDOW:]).strip()


class ResultFinder:
    """Looks in the result file, in the agents' last messages, and at the end of stdout.

    `prompt` is all that the cycle was told, whose echo is no result.
    """

    def __init__(self, path: str, agents: AgentSource, prompt: str, done_markers: Sequence[str]) -> None:
        self._path = path
        self._agents = agents
        self._prompt = prompt
        self._done_markers = done_markers
        self._question: Json | None = None
        self._file_seen: tuple[int, int] | None = None  # its time and size

    def watch_file(self) -> None:
        """Keep a question that is in the file now, since a wrapper's later round may write over it."""
        try:
            status = os.stat(self._path)
        except OSError:
            return
        if (seen := (status.st_mtime_ns, status.st_size)) != self._file_seen:
            self._file_seen = seen
            self.question()

    def question(self, stdout: str = "") -> Json | None:
        """A `need_input` result from any round of a wrapper so far. No later round takes it back."""
        if self._question is None:
            results = [self._in_file().result, *(self.in_text(said).result for said in self._agents.final_messages)]
            self._question = next((result for result in results if result and result["status"] == "need_input"), None)
        if self._question is None:
            self._question = find_question(self._file().decode(errors="replace")) or find_question(stdout, self._prompt)
        return self._question

    def final(self, stdout: str) -> Found:
        """The result of a cycle that has ended."""
        if question := self.question(stdout):
            return Found(question, None)
        found = self._in_file()
        if found.result or found.fault:
            return found
        return self.in_text(self._agents.final_message or stdout)

    def in_text(self, text: str) -> Found:
        return find_result(text, self._prompt, self._done_markers)

    def _in_file(self) -> Found:
        return read_result(self._file())

    def _file(self) -> bytes:
        if os.path.isfile(self._path):
            with suppress(OSError), open(self._path, "rb") as file:
                return file.read(LARGEST_RESULT + 1)
        return b""
