"""Run git contained and with a time limit, and without the caller's repository, hooks or prompts leaking in."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from loopguard.core.calls import Finished, RunProgram
from loopguard.paths import upward

TIME_LIMIT = 120.0
_KEPT_VARIABLES = ("GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_CEILING_DIRECTORIES", "GIT_DISCOVERY_ACROSS_FILESYSTEM")
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
_FIRST_WITH_CONFIGURED_HOOKS = (2, 54)
_FALSE = "LOOPGUARD_FALSE"

_versions: dict[str | None, tuple[int, ...]] = {}  # of git, by PATH


class GitError(Exception):
    """Git failed, hung or could not start. The message is fit for a warning."""


class Git:
    """Git in one folder. Build one with `Git(run_program)`, hand it on, and get others from it with `at`."""

    def __init__(
        self, run_program: RunProgram, folder: str | Path = "/", variables: Mapping[str, str] | None = None
    ) -> None:
        self.run_program = run_program
        self._folder = str(folder)
        self._variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
        }
        self._variables.update(LC_ALL="C", GIT_TERMINAL_PROMPT="0", GIT_OPTIONAL_LOCKS="0", GIT_FLUSH="0")
        self._variables[_FALSE] = "false"
        self._variables.update(variables or {})

    def at(self, folder: str | Path, variables: Mapping[str, str] | None = None) -> "Git":
        """Git in another folder, with these environment variables in place of those that this one was given."""
        return Git(self.run_program, folder, variables)

    def run(self, *words: str, stdin: bytes = b"", timeout: float = TIME_LIMIT) -> Finished:
        """Run a command with no hook and no fsmonitor. It never raises."""
        options = [word for setting in _SETTINGS for word in ("-c", setting)]
        if self._may_have_configured_hooks(timeout):
            # `core.hooksPath` does not reach these, and git has no switch for all of them, so each is turned off by
            # name. They are listed anew for each command, since an agent can add one at any time.
            listing = self._start(["config", "-z", "--name-only", "--get-regexp", r"^hook\..*\.command$"], timeout)
            if listing.fault:
                return listing
            for key in os.fsdecode(listing.stdout).split("\0")[:-1]:
                # Unlike `-c`, this allows `=` in a name.
                options.append(f"--config-env={key.removesuffix('.command')}.enabled={_FALSE}")
        return self._start([*options, *words], timeout, stdin)

    def data(self, *words: str, stdin: bytes = b"", fine: tuple[int, ...] = (0,)) -> bytes:
        """A command's output. An exit code outside `fine` raises `GitError`."""
        done = self.run(*words, stdin=stdin)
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

    def _may_have_configured_hooks(self, timeout: float) -> bool:
        path = self._variables.get("PATH")
        if path not in _versions:
            version = re.search(rb"(\d+)\.(\d+)", self._start(["version"], timeout).stdout)
            if not version:
                return True
            _versions[path] = (int(version[1]), int(version[2]))
        return _versions[path] >= _FIRST_WITH_CONFIGURED_HOOKS

    def _start(self, words: list[str], timeout: float, stdin: bytes = b"") -> Finished:
        return self.run_program(["git", *words], env=self._variables, cwd=self._folder, stdin=stdin, timeout=timeout)


def under_dot_git(folder: str | Path) -> bool:
    """Whether the folder or one above it has a `.git`: the test that spares a process outside repositories."""
    return any(map(os.path.lexists, upward(Path(os.path.realpath(folder)), ".git")))


def _cause(complaint: bytes) -> str:
    lines = complaint.decode(errors="replace").strip().splitlines()
    errors = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
    return (errors or lines or [""])[0][:300].removesuffix(".")
