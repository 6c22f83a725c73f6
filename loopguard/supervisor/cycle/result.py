"""Finds a cycle's final result: in the result file, in its agents' last messages, or at the end of its stdout."""

import os
from collections.abc import Sequence
from contextlib import suppress

from loopguard.agents.watch import Agents
from loopguard.core.events import Json
from loopguard.core.result import LARGEST_RESULT, Found, find_question, find_result, read_result


class ResultFinder:
    """`prompt` is all that the cycle was told, whose echo is no result."""

    def __init__(self, path: str, agents: Agents, prompt: str, done_markers: Sequence[str]) -> None:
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
        """The result in one message."""
        return find_result(text, self._prompt, self._done_markers)

    def _in_file(self) -> Found:
        return read_result(self._file())

    def _file(self) -> bytes:
        if os.path.isfile(self._path):
            with suppress(OSError), open(self._path, "rb") as file:
                return file.read(LARGEST_RESULT + 1)
        return b""
