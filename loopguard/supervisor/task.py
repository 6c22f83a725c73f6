"""What the user asked for, and what follows from it for the core, the keeper and the gate."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from loopguard.contain import Limits
from loopguard.contain.disks import Disks
from loopguard.core.caps import Caps
from loopguard.core.secrets import named_arguments, secrets_in
from loopguard.core.words import number
from loopguard.gate import Gate
from loopguard.settings import Loaded, Settings
from loopguard.settings.environment import dotenv_secrets
from loopguard.settings.topic import Topic
from loopguard.store.latest import Start
from loopguard.supervisor.choices import reviewers_subfolder
from loopguard.terminal.question import has_terminal
from loopguard.workspace import imports
from loopguard.workspace.worktree import Worktree

_SPARE_LIFE = 1800.0  # of a keeper's scope, beyond its longest command
_TIME_FOR_QUESTIONS = 86400.0  # in one cycle. After that the cycle is ended, and the run waits on


class Invocation(NamedTuple):
    """The command line of `run`: its start, and what `resume` does not repeat. `ask_via` is that variable's value."""

    start: Start
    name: str
    ask_via: str
    fresh: bool = False
    once: bool = False
    is_resumed: bool = False  # by `loopguard resume`

    def command(self, settings: Settings) -> list[str]:
        return self.start.command or shlex.split(settings.command or "")


class Detachment(NamedTuple):
    """`release` lets the process that ran `--detach` exit with 0. `danger` says what may end the run at a logout."""

    release: Callable[[], None]
    danger: str | None


@dataclass(frozen=True)
class Task:
    """A command, the folder that it works in, and its settings."""

    invocation: Invocation
    loaded: Loaded
    root: Path  # the state folder
    checkout: Path  # the job's folder, in the user's own checkout
    worktree: Worktree | None  # it is made only once the run starts
    detachment: Detachment | None
    fresh_copy: Path | None = None  # the top of a checkout that stands in for the worktree during one check

    @property
    def name(self) -> str:
        return self.invocation.name

    @property
    def command(self) -> list[str]:
        return self.invocation.command(self.settings)

    @property
    def default_prompt(self) -> str:
        """For the caps file's `command`, which serves every kind of work and so names none."""
        settings = self.settings
        if self.invocation.start.command or self.caps.once:
            return ""
        if settings.plan:
            return "Work on the plan."
        if settings.target is not None:
            return f"Bring the measure of `{settings.progress or settings.done}` to {number(settings.target)}."
        return f"Make this check pass, without weakening it: {settings.done}" if settings.done else ""

    @property
    def folder(self) -> Path:
        """Where the checks run, and what the settings' paths start from."""
        if self.worktree is None:
            return self.checkout
        return (self.fresh_copy or self.worktree.path) / self.worktree.folder.relative_to(self.worktree.path)

    @property
    def command_folder(self) -> Path:
        """Where the command runs: where it was typed, or the same place in the worktree."""
        return self.folder / self.invocation.start.subfolder

    @property
    def review_folder(self) -> Path:
        return self.folder / reviewers_subfolder(self.loaded, self.invocation.start.subfolder)

    def with_own_imports(self, env: dict[str, str]) -> dict[str, str]:
        """A command's variables, with those that keep it from importing the user's checkout in a worktree."""
        if self.worktree is None:
            return env
        python_path = env.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
        return env | imports.redirecting(self.worktree.user_top, self.fresh_copy or self.worktree.path, python_path)

    @property
    def settings(self) -> Settings:
        return self.loaded.settings

    @property
    def is_detached(self) -> bool:
        return self.detachment is not None

    @cached_property
    def caps(self) -> Caps:
        return caps_of(self.loaded, once=self.invocation.once)

    @property
    def commands(self) -> list[list[str]]:
        return [self.command, *map(shlex.split, self.settings.fallback)]

    @property
    def topic(self) -> Topic | None:
        """Where questions are sent."""
        return Topic.of(self.settings.ask_via) if self.settings.ask_via else None

    @property
    def waits_without_terminal(self) -> bool:
        """Whether the user has shown that a reply may come though nobody is here. Plain cron use exits 3 at once."""
        return self.is_detached or self.settings.ask_via is not None or self.loaded.is_set("gate.wait")

    @property
    def time_for_questions(self) -> float:
        """The seconds for which the calls of one cycle can be held."""
        return _TIME_FOR_QUESTIONS if self.waits_without_terminal or has_terminal() else 0.0

    @property
    def failures_file(self) -> Path | None:
        """Where bad stops are recorded. A run with a worktree writes nothing in the user's checkout."""
        name = self.settings.failures_file
        return None if name is None else self.folder / os.path.expanduser(name)

    @property
    def own_files(self) -> list[Path]:
        """What loopguard itself writes, which is nobody's work and no tampering."""
        return [path for path in (self.root, self.failures_file) if path]

    def disks(self) -> Disks:
        """The disks that `min_free` guards, as they stand now."""
        temp = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
        project = next(folder for folder in (self.folder, *self.folder.parents) if folder.exists())
        folders = {"the project": str(project), "the temp folder": temp, "loopguard's state": str(self.root)}
        return Disks(folders, self.settings.min_free, is_default=not self.loaded.is_set("min_free"))

    def secrets(self) -> dict[str, str]:
        """The secrets in the environment, the command, the settings, and the `.env` files as they are now."""
        found: dict[str, str] = {}
        for folder in {self.checkout, self.folder}:
            found |= dotenv_secrets(folder)
        return found | self._fixed_secrets

    @cached_property
    def _fixed_secrets(self) -> dict[str, str]:
        arguments = [pair for command in self.commands for pair in named_arguments(command)]
        found = secrets_in([*os.environ.items(), *arguments])
        if self.topic:
            found |= self.topic.secrets()
        if re.match(r"[\w+.-]+://", self.settings.notify or ""):
            found[str(self.settings.notify)] = "notify"
        return found

    @property
    def puts_files_back(self) -> bool:
        """Whether it may undo changes to the project, and so cannot share its folder with another job."""
        return bool(self.settings.protect or self.settings.keep_passing) or self.settings.on_regress == "revert"

    def limits(self) -> Limits:
        """The caps that the keeper holds."""
        settings = self.settings
        return Limits(
            memory=settings.memory,
            backend=settings.memory_backend,
            cpus=settings.cpus,
            pids=settings.pids,
            read_only=settings.read_only,
            tmpfs=settings.tmpfs,
            writable=(*settings.writable, *self._repository_if_read_only()),
            lifetime=_keeper_life(settings, self.time_for_questions),
            hidden=(str(self.root),),
            memory_is_default=not self.loaded.is_set("memory"),
        )

    def _repository_if_read_only(self) -> list[str]:
        """An agent that commits in a worktree writes to the repository that it shares."""
        return [self.worktree.users.git_folder] if self.worktree and self.settings.read_only else []


def caps_of(loaded: Loaded, *, once: bool = False) -> Caps:
    """The settings that verdicts depend on."""
    settings = loaded.settings
    return Caps(
        **{name: getattr(settings, name) for name in Caps._fields if name in Settings._fields and name != "gate"},
        once=once,
        cost_is_default=not loaded.is_set("cost"),
        daily_cost_is_default=not loaded.is_set("daily_cost"),
        repeat_limit=settings.repeat.limit,
        repeat_window=settings.repeat.window,
        repeat_compare=settings.repeat.compare,
        breaker_failures=settings.breaker.failures,
        breaker_cooldown=settings.breaker.cooldown,
        fallbacks=len(settings.fallback),
        context_window=settings.context.window,
        gate=settings.gate.enabled,
        gate_is_default=not (settings.gate.ask or loaded.is_set("gate.enabled")),
    )


def gate_of(
    loaded: Loaded, project: Path | None, root: Path, checkout: Path | None = None, cwd: str | None = None
) -> Gate:
    """The gate of a live or a replayed run. The agent may touch neither the state folder nor the caps file."""
    rules = loaded.settings.gate
    protected = [path for path in (root, loaded.file) if path and not path.is_char_device()]
    ask_via = loaded.settings.ask_via  # a command that reads the topic could answer its own question
    on_the_topic = [f"*{Topic.of(ask_via).address}*"] if ask_via else []
    return Gate(project, (*rules.ask, *on_the_topic), rules.allow, protected, checkout=checkout, cwd=cwd)


def _keeper_life(settings: Settings, time_for_questions: float) -> float | None:
    if settings.timeout is None or settings.check_timeout is None:
        return None
    return max(settings.timeout, settings.check_timeout) + _SPARE_LIFE + time_for_questions
