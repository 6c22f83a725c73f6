"""One start of an agent's program, and its options, given as `--name value` or `--name=value`."""

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from loopguard.core.events import Json
from loopguard.metering.fields import parse, table

ToolVariables = Callable[[Mapping[str, str]], dict[str, str]]  # given a tool's environment, what to add to it


@dataclass
class AgentLaunch:
    """`AgentSession.prepare` changes `args`, `env` and `wrapper` in place."""

    key: str  # unique in the run; its hooks carry it
    args: list[str]  # without the program
    env: dict[str, str]
    cwd: str
    pid: int | None
    is_nested: bool = False  # started by another agent of this cycle, so its result is not the cycle's
    is_relayed: bool = False  # the relay meters and gates it, and its session does neither
    is_adopted: bool = False  # loopguard did not start it, and learned of it from an inherited hook
    wrapper: list[str] = field(default_factory=list)  # a command that starts it, given its path and its words
    _exited: bool = field(default=False, init=False)

    @property
    def is_alive(self) -> bool:
        """Whether its process is still there, as far as is known."""
        if self.pid and not self._exited:
            try:
                os.kill(self.pid, 0)
            except OSError as error:
                self._exited = isinstance(error, ProcessLookupError)
        return not self._exited


def ancestors(pid: int | None) -> list[int]:
    """The ids of the processes above one, the nearest first."""
    import psutil

    try:
        return [parent.pid for parent in psutil.Process(pid).parents()] if pid else []
    except psutil.Error:
        return []


def export_before_commands(
    launch: AgentLaunch, name: str, script: Path, condition: str, variables: Mapping[str, str]
) -> None:
    """Export variables from a script that the agent's shell reads, which `name` names. The user's own runs first."""
    own = [f". {shlex.quote(launch.env[name])}"] if os.path.isfile(launch.env.get(name, "")) else []
    exports = (f"export {variable}={shlex.quote(value)}" for variable, value in variables.items())
    script.write_bytes(os.fsencode("\n".join([*own, f"if {condition}; then", *exports, "fi", ""])))
    launch.env[name] = str(script)


def users_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or os.path.expanduser("~"))


def read_settings(path: Path) -> Json:
    """An agent's settings file, or nothing if it cannot be read as JSON."""
    try:
        return table(parse(path.read_text("utf-8-sig"))) if path.is_file() else {}  # a pipe is the agent's to read
    except (OSError, ValueError):
        return {}


def has_flag(args: list[str], *flags: str) -> bool:
    return any(word.partition("=")[0] in flags for word in _options(args))


def value_of(args: list[str], *flags: str) -> str | None:
    options, value = _options(args), None
    for word, following in zip(options, [*options[1:], None], strict=False):
        name, equals, attached = word.partition("=")
        if name in flags:
            value = attached if equals else following
    return value


def carried_over(args: list[str], *flags: str) -> list[str]:
    """Each of these options that is given, with its value."""
    return [word for flag in flags if (value := value_of(args, flag)) is not None for word in (flag, value)]


def add_last(args: list[str], *words: str) -> None:
    """Put options after all others, so that they win."""
    end = len(_options(args))
    args[end:end] = words


def _options(args: list[str]) -> list[str]:
    return args[: args.index("--")] if "--" in args else args
