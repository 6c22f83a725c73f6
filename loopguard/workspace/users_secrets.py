"""Whether a new file holds a secret of the user's own. Its name cannot tell: a test's key is part of the work."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from loopguard.core.secrets import is_secret_file, shaped_secrets
from loopguard.project.files import read_start
from loopguard.project.git import Git
from loopguard.workspace import checkouts
from loopguard.workspace.files import home

_UNMISTAKABLE = 12  # characters. A shorter secret may be an ordinary word, so it counts only in a file for secrets


class UsersSecrets:
    """Those that are `known`, and those in the files for secrets of the user's checkout and home folder."""

    def __init__(self, git: Git, checkout: Path, known: Callable[[], Iterable[str]]) -> None:
        self._git = git.at(checkout)
        self._checkout = checkout
        self._known = known

    def are_in(self, path: Path) -> bool:
        """One that the user's own commit holds is no secret."""
        text, is_for_secrets = "" if path.is_symlink() else read_start(path).strip(), is_secret_file(path.name)
        if is_for_secrets and text and text in self._files:
            return True
        found = (value for value in self._values if value in text and (is_for_secrets or len(value) >= _UNMISTAKABLE))
        return any(not self._git.text("grep", "-lF", "-f-", "HEAD", stdin=value, fine=(0, 1)) for value in found)

    @cached_property
    def _files(self) -> set[str]:
        listing = checkouts.status(self._git, "all", "--ignored=matching")
        paths = [self._checkout / name for name, status in listing.items() if status in ("??", "!!")]
        paths += [*Path(home()).glob(".*"), *Path(home()).glob(".ssh/*"), *Path(home()).glob(".aws/*")]
        return {read_start(path).strip() for path in paths if is_secret_file(path.name)}

    @cached_property
    def _values(self) -> set[str]:
        shaped = (text[start:end] for text in self._files for start, end in shaped_secrets(text))
        # A key has many lines, and `git grep` takes each for a pattern of its own.
        return {max(value.splitlines(), key=len) for value in (*self._known(), *shaped) if value}
