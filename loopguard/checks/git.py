"""Run git with a time limit, and without the caller's repository, hooks or prompts leaking in."""

import os
import signal
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

TIME_LIMIT = 120.0
_KEPT_VARIABLES = ("GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_CEILING_DIRECTORIES", "GIT_DISCOVERY_ACROSS_FILESYSTEM")
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.ignoreStat=false",
    "core.trustCtime=true",
    "core.checkStat=default",
    "core.safecrlf=false",
    "core.logAllRefUpdates=false",
    "index.sparse=false",
    "index.skipHash=true",
)
_OPTIONS = [word for setting in _SETTINGS for word in ("-c", setting)]


class GitError(Exception):
    """Git failed, hung or could not start. The message is fit for a warning."""


class Git:
    """Git in one folder, with some variables of our own."""

    def __init__(self, folder: str | Path, variables: Mapping[str, str] | None = None) -> None:
        self._folder = folder
        self._variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
        }
        self._variables.update(variables or {}, LC_ALL="C", GIT_TERMINAL_PROMPT="0", GIT_OPTIONAL_LOCKS="0")

    def text(self, *words: str, stdin: str = "", fine: tuple[int, ...] = (0,)) -> str:
        """A command's output without its last line end. An exit code outside `fine` raises `GitError`."""
        try:
            process = subprocess.Popen(
                ["git", *_OPTIONS, *words],
                cwd=self._folder,
                env=self._variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # so that a hung filter can be ended with it
            )
        except OSError as error:
            raise GitError(f"git could not start: {error}") from error
        with process:
            try:
                output, complaint = process.communicate(os.fsencode(stdin), TIME_LIMIT)
            except subprocess.TimeoutExpired:
                raise GitError(f"git {words[0]} took more than {TIME_LIMIT:g} s") from None
            finally:
                if process.returncode is None:
                    with suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
        if process.returncode not in fine:
            raise GitError(f"git {words[0]} failed: {_cause(complaint) or f'exit {process.returncode}'}")
        return os.fsdecode(output).removesuffix("\n")

    def fields(self, *words: str, paths: Iterable[str] = (), fine: tuple[int, ...] = (0,)) -> list[str]:
        """The same for a command given `-z`: paths go in, and fields come out, each ended by a NUL."""
        return self.text(*words, stdin="".join(f"{path}\0" for path in paths), fine=fine).split("\0")[:-1]


def under_dot_git(folder: str | Path) -> bool:
    """Whether the folder or one above it has a `.git`: the test that spares a process outside repositories."""
    folder = os.path.realpath(folder)
    while not os.path.lexists(os.path.join(folder, ".git")):
        folder, name = os.path.split(folder)
        if not name:
            return False
    return True


def _cause(complaint: bytes) -> str:
    lines = complaint.decode(errors="replace").strip().splitlines()
    errors = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
    return (errors or lines or [""])[0][:300]
