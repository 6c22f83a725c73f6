"""What was asked for, and the parts that one process shares while it carries a run."""

from pathlib import Path
from typing import NamedTuple

from loopguard.core.caps import Caps
from loopguard.core.state import RunState
from loopguard.settings import Loaded, Settings
from loopguard.supervisor.console import Console
from loopguard.supervisor.notify import Notifier
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.runner import Runner
from loopguard.supervisor.wakeups import Wakeups
from loopguard.views.text import Screen


class Session(NamedTuple):
    """One process's part of a run."""

    folder: Path
    out_of_bounds: list[Path]  # loopguard's state and the caps file
    settings: Settings
    wakeups: Wakeups
    console: Console
    recorder: Recorder
    runner: Runner
    notifier: Notifier

    @property
    def state(self) -> RunState:
        """The run so far."""
        return self.recorder.state

    def do_chores(self) -> float:
        """Keep the journal and the live view up to date. Return the seconds until that is due again."""
        return min(self.recorder.keep_up(), self.console.draw_view(self._live_view))

    def _live_view(self, screen: Screen) -> list[str]:
        from loopguard.views.gauges import Now
        from loopguard.views.live import live_view

        clock = self.recorder.clock
        return live_view(self.state, Now(clock.at(), clock.worked(), self.runner.keeper.memory()), screen)


def caps_of(loaded: Loaded, *, once: bool) -> Caps:
    """The settings that verdicts depend on."""
    settings = loaded.settings
    caps = Caps(
        **{name: getattr(settings, name) for name in Caps._fields if name in Settings._fields and name != "gate"},
        cost_is_default=not loaded.is_set("cost"),
        repeat_limit=settings.repeat.limit,
        repeat_window=settings.repeat.window,
        repeat_compare=settings.repeat.compare,
        breaker_failures=settings.breaker.failures,
        breaker_cooldown=settings.breaker.cooldown,
        context_window=settings.context.window,
        gate=settings.gate.enabled,
        gate_is_default=not (settings.gate.ask or loaded.is_set("gate.enabled")),
    )
    if not once:
        return caps
    # In the place of `timeout`, a long --timeout must not be undercut by a default for loops.
    total_time = caps.total_time if loaded.is_set("total_time") else None
    expires = caps.expires if loaded.is_set("expires") else None
    caps = caps._replace(total_time=total_time, expires=expires)
    return caps._replace(once=True, turns=1, stagnation=None, progress=None, done=None, target=None)
