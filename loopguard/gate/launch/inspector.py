"""What a launcher needs from the inspection that it serves."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from loopguard.gate.places import Disk
from loopguard.shell.model import Command, Scope


class Inspector(Protocol):
    """Judges what a launcher finds."""

    disk: Disk

    def execute(self, command: Command) -> str:
        """Judge a command, and say what it would print."""

    def script(self, text: str, scope: Scope, stdin: str | None = None) -> str:
        """Judge shell text, and say what it would print."""

    def is_exempt(self, command: Command) -> bool:
        """Whether the user allows the command. Raises `Held` if the user asks to see it."""

    def step(self, characters: int = 0) -> None:
        """Count work against the call's limit."""

    def is_open(self, name: str) -> bool:
        """Whether this file or task is being judged already."""

    def inside(self, name: str) -> AbstractContextManager[None]:
        """Around the judging of a file."""


# Gives what the launched commands would print, or None if the command must be judged as a program in its own right.
Launcher = Callable[[Command, Inspector], str | None]
