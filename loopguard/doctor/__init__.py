"""What `loopguard doctor` tries: this machine, this folder and the installed agents."""

from collections.abc import Callable, Iterator
from pathlib import Path

from loopguard.doctor import agents, trials
from loopguard.doctor.trials import Finding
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
        yield from trials.caps_file(loaded)
        yield from trials.prompt(where, loaded.settings)
        yield from trials.check_programs(where, loaded.settings)
    yield trials.state()
    yield trials.git(where, loaded.settings)
    yield from trials.backends(loaded.settings)
    yield trials.bubblewrap(loaded.settings)
    yield from trials.isolation(loaded.settings)
    yield from trials.ask_via(loaded.settings, sends=sends)
    yield from agents.installed(where, loaded.settings)
