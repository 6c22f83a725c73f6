"""What the user asked for, and what follows from it for the core, the keeper and the gate."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from loopguard.contain import Limits
from loopguard.contain.disks import Disks
from loopguard.core.caps import Caps
from loopguard.core.text.secrets import named_arguments, secrets_in
from loopguard.project.git import Git
from loopguard.settings import Loaded, Settings
from loopguard.settings.environment import dotenv_secrets
from loopguard.settings.topic import Topic
from loopguard.store.places import JobFolder
from loopguard.terminal.question import has_terminal

if TYPE_CHECKING:
    from loopguard.gate import Gate
    from loopguard.workspace.worktree import Worktree

_SPARE_LIFE = 1800.0  # of a keeper's scope, beyond its longest command
_TIME_FOR_QUESTIONS = 86400.0  # in one cycle. After that the cycle is ended, and the run waits on


class Task(NamedTuple):
    """A command, the folder that it works in, and its settings.

    `root` is the state folder. `checkout` is where the user started the job: `folder`, unless it has a worktree.
    """

    folder: Path
    root: Path
    name: str
    command: list[str]
    loaded: Loaded
    caps: Caps
    checkout: Path
    worktree: "Worktree | None" = None
    is_detached: bool = False

    @classmethod
    def of(cls, folder: Path, root: Path, name: str, command: list[str], loaded: Loaded, *, once: bool) -> "Task":
        """The task of a loop or, with `once`, of a single cycle."""
        if once:
            loaded = loaded._replace(settings=_for_one_cycle(loaded))
        return cls(folder, root, name, command, loaded, caps_of(loaded)._replace(once=once), folder)

    def in_worktree(self, job: JobFolder, git: Git) -> "Task":
        """The same task, working in the job's worktree. That is made only once the run starts."""
        from loopguard.workspace.worktree import Worktree

        worktree = Worktree(git, self.checkout, self.name, job.worktree, job.path)
        task = self._replace(folder=worktree.folder, worktree=worktree)
        if self.settings.plan and (in_checkout := Path(self.settings.plan)).is_relative_to(self.checkout):
            plan = str(in_checkout.relative_to(self.checkout))  # a full path would lead past the worktree's copy
            loaded = self.loaded._replace(settings=self.settings._replace(plan=plan))
            task = task._replace(loaded=loaded, caps=self.caps._replace(plan=plan))
        return task

    @property
    def settings(self) -> Settings:
        """The effective settings."""
        return self.loaded.settings

    @property
    def commands(self) -> list[list[str]]:
        """The command, and then each fallback."""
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

    def secret_finder(self) -> Callable[[], dict[str, str]]:
        """A function that gives the secrets in the environment, the command, the settings and the `.env` files."""
        arguments = [pair for command in self.commands for pair in named_arguments(command)]
        fixed = secrets_in([*os.environ.items(), *arguments])
        if self.topic:
            fixed |= self.topic.secrets()
        if re.match(r"[\w+.-]+://", self.settings.notify or ""):
            fixed[str(self.settings.notify)] = "notify"
        folders = {self.checkout, self.folder}
        return lambda: {key: name for folder in folders for key, name in dotenv_secrets(folder).items()} | fixed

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
        return [self.worktree.git_folder()] if self.worktree and self.settings.read_only else []


def caps_of(loaded: Loaded) -> Caps:
    """The settings that verdicts depend on."""
    settings = loaded.settings
    return Caps(
        **{name: getattr(settings, name) for name in Caps._fields if name in Settings._fields and name != "gate"},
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


def gate_of(loaded: Loaded, project: Path | None, root: Path) -> "Gate":
    """The gate of a live or a replayed run. The agent may touch neither the state folder nor the caps file."""
    from loopguard.gate import Gate

    rules = loaded.settings.gate
    protected = [path for path in (root, loaded.file) if path and not path.is_char_device()]
    ask_via = loaded.settings.ask_via  # a command that reads the topic could answer its own question
    on_the_topic = [f"*{Topic.of(ask_via).address}*"] if ask_via else []
    return Gate(project, ask=(*rules.ask, *on_the_topic), allow=rules.allow, protected=protected)


def _for_one_cycle(loaded: Loaded) -> Settings:
    """`--once` stands in for `timeout`: it has no check, and keeps nothing in the project."""
    settings = loaded.settings
    return settings._replace(
        turns=1,
        stagnation=None,
        progress=None,
        done=None,
        target=None,
        plan=None,
        keep_passing=(),
        checkpoint=False,
        fallback=(),
        failures_file=None,
        # A default that is meant for loops must not undercut a long --timeout.
        total_time=settings.total_time if loaded.is_set("total_time") else None,
        expires=settings.expires if loaded.is_set("expires") else None,
    )


def _keeper_life(settings: Settings, time_for_questions: float) -> float | None:
    if settings.timeout is None or settings.check_timeout is None:
        return None
    return max(settings.timeout, settings.check_timeout) + _SPARE_LIFE + time_for_questions
