"""Run git contained and with a time limit, and without the caller's repository, hooks or prompts leaking in."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from loopguard.core.programs import RunProgram
from loopguard.paths import upward

TIME_LIMIT = 120.0
_KEPT_VARIABLES = ("GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_CEILING_DIRECTORIES", "GIT_DISCOVERY_ACROSS_FILESYSTEM")
_OPTIONS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")


class GitError(Exception):
    """Git failed, hung or could not start. The message is fit for a warning."""


class Git:
    """Git in one folder, with some variables of our own."""

    def __init__(self, run_program: RunProgram, folder: str | Path, variables: Mapping[str, str] | None = None) -> None:
        self._run_program = run_program
        self._folder = str(folder)
        self._variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
        }
        self._variables.update(LC_ALL="C", GIT_TERMINAL_PROMPT="0", GIT_OPTIONAL_LOCKS="0", GIT_FLUSH="0")
        self._variables.update(variables or {})

    def data(self, *words: str, stdin: bytes = b"", fine: tuple[int, ...] = (0,)) -> bytes:
        """A command's output. An exit code outside `fine` raises `GitError`."""
        argv = ["git", *_OPTIONS, *words]
        done = self._run_program(argv, env=self._variables, cwd=self._folder, stdin=stdin, timeout=TIME_LIMIT)
        if done.fault:
            raise GitError(f"git {words[0]} {done.fault}")
        if done.code not in fine:
            raise GitError(f"git {words[0]} failed: {_cause(done.stderr) or f'exit {done.code}'}")
        return done.stdout

    def text(self, *words: str, stdin: str = "", fine: tuple[int, ...] = (0,)) -> str:
        """The same as text, without its last line end."""
        return os.fsdecode(self.data(*words, stdin=os.fsencode(stdin), fine=fine)).removesuffix("\n")

    def fields(self, *words: str, paths: Iterable[str] = (), fine: tuple[int, ...] = (0,)) -> list[str]:
        """The same for a command given `-z`: paths go in, and fields come out, each ended by a NUL."""
        return self.text(*words, stdin="\0".join([*paths, ""]), fine=fine).split("\0")[:-1]


def under_dot_git(folder: str | Path) -> bool:
    """Whether the folder or one above it has a `.git`: the test that spares a process outside repositories."""
    return any(map(os.path.lexists, upward(Path(os.path.realpath(folder)), ".git")))


def _cause(complaint: bytes) -> str:
    lines = complaint.decode(errors="replace").strip().splitlines()
    errors = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
    return (errors or lines or [""])[0][:300]
