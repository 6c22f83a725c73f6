"""The files that a call can see: those it writes itself, over those in the project."""

import posixpath

from loopguard.gate.places import Places
from loopguard.shell.model import UNKNOWN, Command, Scope

_MAX_REMEMBERED = 4_000_000


class Disk:
    """Reads files as they will be when the call gets to them. Nothing is ever written."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self._written: dict[str, str] = {}

    def text(self, word: str, scope: Scope) -> str | None:
        """The text of the file that the word names, or None if it cannot be known."""
        path = scope.path(word)
        if path == "/dev/null":
            return ""
        if path in self._written:
            return self._written[path]
        return None if scope.remote else self.places.text(path)

    def input(self, word: str, command: Command) -> str | None:
        """Like `text`, for an argument that may name the standard input."""
        return command.stdin if word in ("-", "/dev/stdin") else self.text(word, command.scope)

    def nearest(self, name: str, scope: Scope) -> tuple[str, str] | None:
        """The folder and the text of the first file of this name, from the working folder upwards."""
        folder = scope.cwd
        while (text := self.text(posixpath.join(folder, name), scope)) is None:
            if folder == "/" or not self.places.in_project(folder):
                return None
            folder = posixpath.dirname(folder)
        return folder, text

    def remember(self, word: str, scope: Scope, text: str, append: bool = False) -> None:
        """Note what the call puts in a file."""
        whole = (self.text(word, scope) or "") + text if append else text
        self._written[scope.path(word)] = whole if len(whole) <= _MAX_REMEMBERED else UNKNOWN
