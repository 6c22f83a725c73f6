"""What `loopguard doctor` tries: this machine, this folder and the installed agents."""

from collections.abc import Callable, Iterator
from pathlib import Path

from loopguard.doctor import agents, check, folder, machine, ntfy
from loopguard.doctor.finding import Finding
from loopguard.errors import UsageError
from loopguard.settings import Loaded
from loopguard.settings.model import DEFAULTS

__all__ = ["Finding", "examine"]


def examine(where: Path, load: Callable[[Path], Loaded], *, sends: bool = False) -> Iterator[Finding]:
    """Try everything that a run in `where` would need, one thing at a time."""
    try:
        loaded = load(where)
    except UsageError as error:
        loaded = Loaded(DEFAULTS, {}, None, (), ())
        yield Finding("caps file", "fault", str(error))
    else:
        yield from folder.caps_file(loaded)
        yield from folder.prompt(where, loaded.settings)
        yield from check.programs(where, loaded.settings)
    yield folder.state()
    yield folder.git(where, loaded.settings)
    yield from machine.backends(loaded.settings)
    yield machine.bubblewrap(loaded.settings)
    yield from machine.isolation(loaded.settings)
    yield from ntfy.trial(loaded.settings, sends=sends)
    yield from agents.installed(where, loaded.settings)
