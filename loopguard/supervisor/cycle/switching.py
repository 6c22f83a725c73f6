"""Turns the keeper, the relay and the agents to the command that the core has chosen for a cycle."""

import os
import shutil

from loopguard.agents.watch import Agents
from loopguard.core import events
from loopguard.core.reasons import stop
from loopguard.relay.relay import Relay
from loopguard.supervisor import relaying
from loopguard.supervisor.commands import CommandRunner
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.task import Task


def missing_program(task: Task) -> events.RunEnded | None:
    """Refuse now a program whose absence would otherwise show only when nobody is there."""
    for number, (program, *_) in enumerate(task.commands):
        if shutil.which(task.folder / program if os.sep in program else program):
            continue
        if number:
            cure = "Correct `fallback`, which runs through no shell, or pass --fallback off"
            return stop("error", f"the fallback {program} is not found, or cannot be run", cure)
        if task.is_detached:
            code = 126 if os.sep in program and (task.folder / program).exists() else 127
            cure = "Check its name, its permissions and PATH"
            return events.RunEnded("cannot_run", code, f"the command {program} is not found, or cannot be run", cure)
    return None


class CommandSwitch:
    """All the parts start out turned to the run's own command, which is number 0."""

    def __init__(self, task: Task, recorder: Recorder, commands: CommandRunner, agents: Agents, relay: Relay) -> None:
        self._task = task
        self._recorder = recorder
        self._commands = commands
        self._agents = agents
        self._relay = relay
        self._choices = task.commands
        self._number = 0

    @property
    def command(self) -> list[str]:
        """The command of the latest cycle."""
        return self._choices[self._number]

    def warn_of_fallbacks(self) -> None:
        """Say now, while a person may be there, what could not be metered or gated under each fallback."""
        if len(self._choices) == 1:
            return
        for number in range(1, len(self._choices)):
            self._aim(number)
            for event in self._gaps():
                text = event.text.removeprefix("warning: ")
                self._recorder.record(events.Notice(f"warning: under fallback {number}, {text}", urgent=True))
        self._aim(0)

    def choose(self) -> events.CycleStarted:
        """Turn to the next cycle's command, and return the event that begins that cycle."""
        state = self._recorder.state
        number = state.fallback.choice(self._recorder.clock.at())
        if number != self._number:
            self._aim(number)
            self._commands.use(self.command)
            for event in self._gaps():
                self._recorder.record(event)
        elif state.cycle:  # a `.env` may have changed
            lost = relaying.aim_again(self._relay, self._task, self.command)
            for event in [] if self._agents.recognised else lost:
                self._recorder.record(event)
        program = self._agents.recognised or os.path.basename(self.command[0])
        return events.CycleStarted(state.cycles + 1, number, program if len(self._choices) > 1 else None)

    def note_missing_usage(self) -> None:
        """After a cycle: a program that reports nothing must not hide behind the other command's dollars."""
        state, cycle = self._recorder.state, self._recorder.state.cycle
        if cycle is None or cycle.program is None or cycle.agent or cycle.refusal or state.metered_by is None:
            return
        if cycle.usd is None and cycle.tokens is None:
            why = f"{cycle.worker} reported no usage, so the cost and token caps cannot act on it"
            self._recorder.record(events.Undercounted(why))

    def _aim(self, number: int) -> None:
        self._number = number
        relaying.aim(self._relay, self._task, self.command)
        self._agents.use(self.command, "auto" if number else self._task.settings.agent)

    def _gaps(self) -> list[events.Blind | events.Notice]:
        doubts = [] if self._agents.recognised else relaying.doubts(self._relay, urgent=True)
        return [*self._agents.foreseen, *doubts]
