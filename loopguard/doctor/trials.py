"""Trials of the folder, the machine and the settings. The project is left as it is, and its commands are not run."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from loopguard.checks.definition import define
from loopguard.checks.tools import CHECKING_PROGRAMS
from loopguard.contain import Helpers, Keeper, Launch, Limits, probe
from loopguard.contain.keeper_process import ways_to_start
from loopguard.core.words import plural, size
from loopguard.errors import UsageError
from loopguard.settings import Loaded, Settings
from loopguard.settings.topic import VARIABLE, Topic
from loopguard.store.places import JobFolder, state_root, unwritable
from loopguard.supervisor.person.notify import Notifier
from loopguard.views.notifications import Notification
from loopguard.workspace.history import why_no_checkpoints

_LITTLE_SPACE = 200 << 20
_PROGRAM = (
    rf"(?:^|[;&|(])\s*(?:\w+=\S*\s+)*((?:[\w./-]*/)?{CHECKING_PROGRAMS})(?![\w./-])(?: +-m +({CHECKING_PROGRAMS})\b)?"
)
_FINDS_MODULE = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"
_SETS_ITS_OWN_PATH = r"(?<!\w)(?:cd|source|activate|PATH=)|^\. "
_INSTALL_IT = "Install it, or give the program's full path: under cron, PATH is short"
_BACKENDS = ("systemd", "watchdog", "rlimit")  # in the order that `auto` prefers
_TRIAL_CAP = 64 << 20
_HOG_TIMEOUT = 30.0  # seconds
_HOG = f"import time; held = b'x' * {2 * _TRIAL_CAP}; time.sleep({2 * _HOG_TIMEOUT})"
_TRIAL_MESSAGE = "This is a trial from `loopguard doctor`. Questions will arrive here, with buttons."


class Finding(NamedTuple):
    """A `gap` is something that runs do without; a `fault` stops them. The text of either ends with the cure."""

    topic: str
    level: Literal["ok", "gap", "fault"]
    text: str


def caps_file(loaded: Loaded) -> Iterator[Finding]:
    if loaded.file:
        yield Finding("caps file", "ok", f"{loaded.file.name}, with {plural(len(loaded.sources), 'setting')}")
    else:
        yield Finding("caps file", "gap", "none here, so the defaults hold. `loopguard init` writes one")
    for warning in filter(None, [*loaded.warnings, Notifier(loaded.settings.notify, Path()).doubt()]):
        yield Finding("caps file", "gap", warning)


def prompt(where: Path, settings: Settings) -> Iterator[Finding]:
    """A prompt file that is set and cannot be read."""
    if settings.prompt and settings.prompt != "-" and not os.access(where / settings.prompt, os.R_OK):
        yield Finding("prompt", "fault", f"{settings.prompt} cannot be read. Write it, or correct `prompt`")


def state() -> Finding:
    """Make in the state folder what a run makes there: a lock, a file and a pipe."""
    try:
        root = state_root()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="doctor-", dir=root) as scratch:
            job = JobFolder.of(Path(), "doctor", Path(scratch))
            job.create()
            run = job.new_run(once=False)
            run.journal.write_text("\n")
            os.mkfifo(run.control)
            if lock := job.try_lock():
                lock.close()
        free = shutil.disk_usage(root).free
    except UsageError as error:
        return Finding("state", "fault", str(error))
    except OSError as error:
        return Finding("state", "fault", str(unwritable(error)))
    if free < _LITTLE_SPACE:
        return Finding("state", "gap", f"{root} has only {size(free)} free. Free some space, or set XDG_STATE_HOME")
    return Finding("state", "ok", f"{root} is writable, with {size(free)} free")


def git(where: Path, settings: Settings) -> Finding:
    """Whether checkpoints can be kept here."""
    if not settings.checkpoint:
        return Finding("git", "ok", "not needed, since `checkpoint` is off")
    if obstacle := why_no_checkpoints(os.path.realpath(where)):
        return Finding("git", "gap", obstacle)
    return Finding("git", "ok", "installed, so each cycle gets a checkpoint")


def check_programs(where: Path, settings: Settings) -> Iterator[Finding]:
    """A finding for each check that names a known program. The commands themselves are not run."""
    for key, command in (("progress", settings.progress), ("done", settings.done)):
        if command is None or re.search(_SETS_ITS_OWN_PATH, define(command, where).text):
            continue
        needed = re.findall(_PROGRAM, command)
        if missing := next(
            filter(None, (_what_is_missing(where, program, module) for program, module in needed)), None
        ):
            yield Finding(key, "fault", f"{missing}. {_INSTALL_IT}")
        elif needed:
            yield Finding(key, "ok", f"found {', '.join(module or program for program, module in needed)}")


def _what_is_missing(where: Path, program: str, module: str) -> str | None:
    path = shutil.which(os.path.join(where, program) if "/" in program else program)
    if path is None:
        return f"{program} is not found"
    if not module or "python" not in program:
        return None
    with Helpers() as helpers:
        finished = helpers.run([path, "-c", _FINDS_MODULE, module], cwd=str(where), timeout=30)
    return f"{path}: No module named {module}" if finished.code == 1 else None


def backends(settings: Settings) -> Iterator[Finding]:
    """Have each memory backend stop a small hog. Only the one that a run would use can be a fault."""
    try:
        chosen: str = probe(Limits(memory=_TRIAL_CAP, backend=settings.memory_backend)).backend
    except UsageError:
        chosen = _BACKENDS[-1] if settings.memory_backend == "auto" else settings.memory_backend
    for backend in _BACKENDS:
        if trouble := _stop_a_hog(backend):
            instead = "" if backend == chosen else f". Runs use the {chosen} backend instead"
            yield Finding(backend, "gap" if instead else "fault", trouble + instead)
        else:
            use = "; runs use this backend" if backend == chosen else ""
            yield Finding(backend, "ok", f"stopped a process at a {size(_TRIAL_CAP)} memory cap{use}")


def bubblewrap(settings: Settings) -> Finding:
    """Whether bubblewrap can make a read-only root here."""
    try:
        probe(Limits(read_only=True))
    except UsageError as error:
        return Finding("bubblewrap", "fault" if settings.read_only or settings.tmpfs else "gap", str(error))
    return Finding("bubblewrap", "ok", "made a read-only root, so `read_only` and `tmpfs` can be used")


def isolation(settings: Settings) -> Iterator[Finding]:
    """Try the isolation that the settings ask for, if any."""
    asked = {name: getattr(settings, name) for name in ("cpus", "pids", "read_only", "tmpfs", "writable")}
    if any(asked.values()):
        try:
            notes = probe(Limits(memory=settings.memory, backend=settings.memory_backend, **asked)).notes
        except UsageError as error:
            yield Finding("isolation", "fault", str(error))
        else:
            yield Finding("isolation", "ok", "; ".join(notes) or "enforced by the kernel")


def _stop_a_hog(backend: str) -> str | None:
    """Start a small hog under the backend. Returns what went wrong, or None if the cap stopped it."""
    ways, obstacle = ways_to_start(backend)
    if not ways:
        return obstacle
    try:
        with (
            Keeper(Limits(memory=_TRIAL_CAP, backend=backend), "doctor", None, []) as keeper,
            open(os.devnull, "r+") as null,
        ):
            keeper.launch(
                Launch([sys.executable, "-I", "-S", "-c", _HOG], {}, "/", _HOG_TIMEOUT, 0), *[null.fileno()] * 3
            )
            ended = keeper.collect()
    except UsageError as error:
        return str(error)
    if ended.cause == "memory":
        return None
    how = ended.detail or ended.cause or f"exit {ended.code}"
    return f"it did not stop a process at its memory cap ({how}). Choose another with `memory_backend`"


def ask_via(settings: Settings, *, sends: bool) -> Iterator[Finding]:
    """Send a notification, read it back, and say who else can read it. It rings a phone, so only if `sends`."""
    if settings.ask_via is None:
        if sends:
            yield Finding("ask_via", "fault", f"it is not set, so no trial was sent. Put a topic's URL in {VARIABLE}")
        return
    if not sends:
        yield Finding("ask_via", "ok", "set, and not tried. `loopguard doctor --send` sends a trial to it")
        return

    from loopguard.supervisor.person.ntfy import NtfyClient, NtfyError  # loads httpx

    topic = Topic.of(settings.ask_via)
    client = NtfyClient(topic)
    try:
        client.publish(Notification("loopguard: a trial", _TRIAL_MESSAGE))
        is_stored, is_public = any(row.get("message") == _TRIAL_MESSAGE for row in client.stored()), client.is_public()
    except NtfyError as error:
        yield Finding("ask_via", "fault", str(error))
        return
    yield Finding("ask_via", "ok", "a trial was sent. It shows on each phone that has subscribed to the topic")
    if not is_stored:
        yield Finding("ask_via", "gap", "the server did not store it, so a reply is lost while loopguard is offline")
    if is_public:
        text = "the topic is public: whoever knows its name can read the questions and reply. Keep the name secret"
        if topic.credentials:
            text += ". The buttons do not carry the access token there, so they work only if anybody may publish"
        yield Finding("ask_via", "gap", text)
