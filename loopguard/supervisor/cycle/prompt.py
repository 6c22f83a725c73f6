"""What each cycle finds on its stdin."""

import codecs
import os
import stat
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from loopguard.core.words import duration
from loopguard.errors import UsageError
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Wakeups
from loopguard.suspension import running_time

LARGEST = 16 << 20
FIRST_BYTE = 3.0


class Prompt:
    """The words of `--task`, a file that is read anew for each cycle, or a stream that was read once."""

    def __init__(self, task: Task, wakeups: Wakeups) -> None:
        self.warning: str | None = None
        self._name = task.settings.prompt
        self._timeout = task.settings.timeout
        self._wakeups = wakeups
        self._file: Path | None = None
        self._copied = b""
        self._content = os.fsencode(task.invocation.start.task or "")
        self._default = os.fsencode(task.default_prompt)
        passes_stdin = task.caps.once and not task.is_detached and not self._content
        self._passes_through = passes_stdin and self._name in (None, "-")
        if self._passes_through or self._content:
            return
        if self._name == "-":
            self._content = self._text(self._drain(0, float("inf")))
        elif self._name is None:
            if not stat.S_ISCHR(os.fstat(0).st_mode):
                self._content = self._drain(0, FIRST_BYTE)
        elif (path := task.folder / os.path.expanduser(self._name)).is_fifo():
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
                self._content = self._text(self._drain(pipe.fileno(), float("inf")))
        else:
            self._file = path

    @property
    def text(self) -> str:
        """The latest prompt, to tell its echo from the agent's own words."""
        return (self._content or self._default).decode(errors="replace")

    @property
    def piped(self) -> bytes:
        """The prompt, if it came from where it cannot be read again."""
        is_a_file = self._file is not None and not self._file.is_relative_to("/dev")
        return b"" if is_a_file else self._content

    def refresh(self) -> None:
        """Read the prompt file again. Raise `UsageError` if it cannot serve."""
        if self._file:
            try:
                with self._file.open("rb") as file:
                    self._content = self._text(file.read(LARGEST + 1))
            except OSError as error:
                raise UsageError(
                    f"the prompt file {self._name} cannot be read: {error.strerror}. Put it there, or correct `prompt`"
                ) from None

    def open(self, copy: Path) -> int:
        """A new descriptor for the command. It reads a `copy`, which the agent cannot change under it."""
        if self._passes_through:
            return os.dup(0)
        content = self._content or self._default
        if content != self._copied:
            copy.write_bytes(content)
            self._copied = content
        return os.open(copy if content else os.devnull, os.O_RDONLY)

    def _drain(self, descriptor: int, first_byte: float) -> bytes:
        content = bytearray()
        deadline = running_time() + first_byte
        while (left := deadline - running_time()) > 0:
            ready = self._wakeups.sleep(left, [descriptor])
            self._wakeups.raise_if_interrupted()
            if descriptor in ready:
                try:
                    data = os.read(descriptor, 1 << 20)
                except OSError:  # nohup leaves stdin open for writing only
                    data = b""
                if not data:
                    return bytes(content)
                if not content:
                    deadline = running_time() + (self._timeout or float("inf"))
                content += data
                _check_size(len(content))
        if content:
            raise UsageError(
                f"the prompt on stdin did not end within the {duration(self._timeout or 0)} timeout, and is never "
                "cut short. Close the pipe after it, or put it in a file and pass --prompt FILE"
            )
        self.warning = (
            f"stdin is a pipe that gave nothing in {duration(first_byte)}, so the command's stdin is empty. "
            "Pass --prompt - to wait for it, or add < /dev/null"
        )
        return b""

    def _text(self, content: bytes) -> bytes:
        label = "the prompt on stdin" if self._name == "-" else f"the prompt file {self._name}"
        _check_size(len(content))
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UsageError(f"{label} is saved as UTF-16, which agents cannot read. Save it as UTF-8")
        content = content.removeprefix(codecs.BOM_UTF8)
        if not content.strip():
            raise UsageError(f"{label} is empty. Write the task in it")
        return content


class WrittenPrompt:
    """A prompt of loopguard's own. It is written when it is first needed, which is after its cycle has started."""

    def __init__(self, write: Callable[[], str]) -> None:
        self._write = write

    @cached_property
    def text(self) -> str:
        return self._write()

    def open(self, copy: Path) -> int:
        """A new descriptor for the command. `copy` itself stays the user's prompt."""
        path = copy.with_suffix(".own")
        path.write_text(self.text, "utf-8", errors="replace")
        return os.open(path, os.O_RDONLY)


def _check_size(size: int) -> None:
    if size > LARGEST:
        raise UsageError("the prompt is larger than 16M. Keep large material in files, and name them in the prompt")
