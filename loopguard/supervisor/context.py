"""What every part of a run needs, built once when the run is chosen."""

from dataclasses import dataclass

from loopguard.core import guards
from loopguard.core.events import Event, Notice
from loopguard.core.state import RunState
from loopguard.project.git import Git
from loopguard.settings import Settings
from loopguard.store.places import RunFolder
from loopguard.supervisor.commands import CommandRunner
from loopguard.supervisor.person.notify import Notifier
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Wakeups
from loopguard.terminal.console import Console
from loopguard.views.live import Now, live_view
from loopguard.views.text import Screen


@dataclass(frozen=True)
class RunContext:
    """The parts of the supervisor take this as their first argument. Lower layers get only the piece they need."""

    task: Task
    recorder: Recorder
    commands: CommandRunner
    git: Git
    notifier: Notifier
    wakeups: Wakeups
    console: Console

    @property
    def settings(self) -> Settings:
        return self.task.settings

    @property
    def state(self) -> RunState:
        return self.recorder.state

    @property
    def run(self) -> RunFolder:
        """The run's folder in loopguard's state. The project's folder is `task.folder`."""
        return self.recorder.run

    def record(self, event: Event) -> None:
        self.recorder.record(event)

    def warn(self, text: str, *, urgent: bool = False) -> None:
        """Record a warning. An urgent one is shown under `--quiet` too."""
        self.record(Notice(f"warning: {text}", urgent))

    def time_left(self) -> float:
        """The seconds until `total_time` or `expires` ends the run."""
        now = guards.Moment(self.recorder.clock.at(), self.recorder.clock.worked())
        return min((left for left, _ in guards.time_left(self.state, now)), default=float("inf"))

    def time_to_expiry(self) -> float:
        """The seconds until `expires` ends the run. Unlike `total_time`, these pass while it waits."""
        return self.state.first_at + (self.state.caps.expires or float("inf")) - self.recorder.clock.at()

    def upkeep(self) -> float:
        """Keep the journal and the live view up to date. Return the seconds until that is due again."""
        while self.wakeups.said:
            self.record(self.wakeups.said.pop(0))
        return min(self.recorder.upkeep(), self.console.draw_view(self._live_view))

    def _live_view(self, screen: Screen) -> list[str]:
        clock = self.recorder.clock
        return live_view(self.state, Now(clock.at(), clock.worked(), self.commands.memory()), screen)
