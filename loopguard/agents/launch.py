"""One start of an agent's program, and its options, given as `--name value` or `--name=value`."""

import os
from collections.abc import Mapping
from pathlib import Path

from loopguard.core.events import Json
from loopguard.metering.fields import parse, table


class AgentLaunch:
    """One start of an agent's program. `AgentSession.prepare` changes `args` and `env` in place."""

    def __init__(self, key: str, args: list[str], env: dict[str, str], cwd: str, pid: int | None) -> None:
        self.key = key  # unique in the run; its hooks carry it
        self.args = args  # without the program
        self.env = env
        self.cwd = cwd
        self.pid = pid
        self.is_nested = False  # started by another agent of this cycle, so its result is not the cycle's
        self.is_relayed = False  # the relay meters and gates it, and its session does neither
        self.output_filter: list[str] = []  # a command that starts it, given its path and its words
        self._exited = False

    @property
    def is_alive(self) -> bool:
        """Whether its process is still there, as far as is known."""
        if self.pid and not self._exited:
            try:
                os.kill(self.pid, 0)
            except OSError as error:
                self._exited = isinstance(error, ProcessLookupError)
        return not self._exited

    def pid_behind_filter(self) -> int | None:
        """The agent's own process, if `pid` is its output filter's. The filter prints the result once that has gone."""
        import psutil

        try:
            children = psutil.Process(self.pid).children() if self.pid and self.output_filter else []
        except psutil.Error:
            return None
        return children[0].pid if children else None


def ancestors(pid: int | None) -> list[int]:
    """The ids of the processes above one, the nearest first."""
    import psutil

    try:
        return [parent.pid for parent in psutil.Process(pid).parents()] if pid else []
    except psutil.Error:
        return []


def users_home(env: Mapping[str, str]) -> Path:
    """The home folder of a program that has this environment."""
    return Path(env.get("HOME") or os.path.expanduser("~"))


def read_settings(path: Path) -> Json:
    """An agent's settings file, or nothing if it cannot be read as JSON."""
    try:
        return table(parse(path.read_text("utf-8-sig"))) if path.is_file() else {}  # a pipe is the agent's to read
    except (OSError, ValueError):
        return {}


def has_flag(args: list[str], *flags: str) -> bool:
    """Whether one of `flags` is given."""
    return any(word.partition("=")[0] in flags for word in _options(args))


def value_of(args: list[str], *flags: str) -> str | None:
    """The last value given to one of `flags`."""
    options, value = _options(args), None
    for word, following in zip(options, [*options[1:], None], strict=False):
        name, equals, attached = word.partition("=")
        if name in flags:
            value = attached if equals else following
    return value


def add_last(args: list[str], *words: str) -> None:
    """Put options after all others, so that they win."""
    end = len(_options(args))
    args[end:end] = words


def _options(args: list[str]) -> list[str]:
    return args[: args.index("--")] if "--" in args else args
