"""Trials of what enforces the caps."""

import os
import sys
from collections.abc import Iterator

from loopguard.contain import Keeper, Launch, Limits, probe
from loopguard.contain.keeper_process import ways_to_start
from loopguard.core.text.words import size
from loopguard.doctor.finding import Finding
from loopguard.errors import UsageError
from loopguard.settings import Settings

_BACKENDS = ("systemd", "watchdog", "rlimit")  # in the order that `auto` prefers
_CAP = 64 << 20
_PATIENCE = 30.0
_HOG = f"import time; held = b'x' * {2 * _CAP}; time.sleep({2 * _PATIENCE})"


def backends(settings: Settings) -> Iterator[Finding]:
    """Have each memory backend stop a small hog. Only the one that a run would use can be a fault."""
    try:
        chosen: str = probe(Limits(memory=_CAP, backend=settings.memory_backend)).backend
    except UsageError:
        chosen = _BACKENDS[-1] if settings.memory_backend == "auto" else settings.memory_backend
    for backend in _BACKENDS:
        if trouble := _stop_a_hog(backend):
            instead = "" if backend == chosen else f". Runs use the {chosen} backend instead"
            yield Finding(backend, "gap" if instead else "fault", trouble + instead)
        else:
            use = "; runs use this backend" if backend == chosen else ""
            yield Finding(backend, "ok", f"stopped a process at a {size(_CAP)} memory cap{use}")


def bubblewrap(settings: Settings) -> Finding:
    """Make a read-only root."""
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
    """What went wrong, if anything did."""
    ways, obstacle = ways_to_start(backend)
    if not ways:
        return obstacle
    try:
        with Keeper(Limits(memory=_CAP, backend=backend), "doctor", None, []) as keeper, open(os.devnull, "r+") as null:
            keeper.launch(Launch([sys.executable, "-I", "-S", "-c", _HOG], {}, "/", _PATIENCE, 0), *[null.fileno()] * 3)
            ended = keeper.collect()
    except UsageError as error:
        return str(error)
    if ended.cause == "memory":
        return None
    how = ended.detail or ended.cause or f"exit {ended.code}"
    return f"it did not stop a process at its memory cap ({how}). Choose another with `memory_backend`"
