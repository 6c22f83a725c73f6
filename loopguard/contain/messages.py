"""What the supervisor asks of a keeper, and what it hears back."""

from typing import Any, Literal, NamedTuple

Cause = Literal["timeout", "memory", "pids", "requested", "cannot_run", "keeper_died"]


class Limits(NamedTuple):
    """The caps on every command that one keeper starts."""

    memory: int | None = None
    backend: str = "auto"
    cpus: float | None = None
    pids: int | None = None
    read_only: bool = False
    tmpfs: tuple[str, ...] = ()  # as docker spells them: /tmp:rw,size=256m
    writable: tuple[str, ...] = ()
    lifetime: float | None = None  # seconds for which this keeper may be needed
    hidden: tuple[str, ...] = ()  # read-only under `read_only`, even inside a writable path
    memory_is_default: bool = False  # a default that a container engine cannot enforce is off, not an error


class Launch(NamedTuple):
    """One command to run: a cycle, a check or a helper program."""

    argv: list[str]
    env: dict[str, str]  # added to loopguard's own environment; an empty value removes the variable
    cwd: str
    timeout: float | None
    grace: float
    shared: tuple[str, ...] = ()  # more paths that stay visible and writable in the sandbox
    exchange: str | None = None  # the folder of the LOOPGUARD_* files, mounted into a container
    env_is_whole: bool = False  # `env` is all that it gets, empty values too
    waits_for_leftovers: bool = False  # what it leaves running has until `timeout` to finish
    spares_daemons: bool = False  # a container engine's daemons serve others too
    # `Keeper.launch` fills these in.
    sandbox: list[str] | None = None  # the bubblewrap command to put in front
    container: dict[str, Any] | None = None  # the fields of the `Container` that the command starts


class Exit(NamedTuple):
    """How a command ended. By now its whole tree is gone."""

    code: int  # 128+n after signal n
    cause: Cause | None = None  # the first reason to end it; None if it ended by itself
    seconds: float = 0.0
    peak_memory: int | None = None
    leftovers: tuple[str, ...] = ()  # what still ran after the command itself had exited
    detail: str | None = None


class Enforcement(NamedTuple):
    """What enforces the caps, with short phrases for a run's opening lines."""

    backend: str  # systemd, watchdog or rlimit; for a container, its engine's name
    notes: tuple[str, ...] = ()
    memory_off: bool = False  # the default memory cap cannot reach the container; a note says why
    why_this_backend: str = ""
