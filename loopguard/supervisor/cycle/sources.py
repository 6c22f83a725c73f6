"""A run's two sources of events, the agents and the relay, kept turned to the command that is about to run."""

import os
import shutil
from pathlib import Path

from loopguard.agents.setup import Agents, RoutedCommand
from loopguard.contain.containers import parse_run_line
from loopguard.core import events, guards
from loopguard.core.guards import Cut
from loopguard.core.reasons import stop
from loopguard.relay.relay import Relay
from loopguard.settings.environment import read_dotenv
from loopguard.store.places import RunFolder
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.task import Task


def in_flight_file(run: RunFolder) -> Path:
    """Where the relay notes its reserves."""
    return run.path / "in-flight.json"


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


class Sources:
    """They start out turned to the run's own command."""

    def __init__(self, context: RunContext) -> None:
        task, settings = context.task, context.settings
        self._context = context
        context.run.exchange.mkdir(exist_ok=True)
        self.relay = Relay(task.folder, in_flight_file(context.run), settings.prices, read_dotenv)
        self.agents = Agents(
            context.run.exchange,
            self.relay,
            settings.prices,
            gate=task.caps.gate,
            is_generic=settings.agent == "generic",
        )
        self.command = self._route(task.command)
        if task.caps.wants_dollars:  # now, so that no cap is passed while the table loads
            self.agents.meter.prices.warm()

    @property
    def relayed(self) -> dict[str, str]:
        """The origin of each provider whose requests the relay will get from the command."""
        destinations = self.relay.survey.destinations
        return {each.provider.name: each.origin for each in destinations if self.command.uses(each.variable)}

    @property
    def doubts(self) -> dict[str, str]:
        """For each provider that the command may use and the relay cannot serve: why not."""
        return {} if self.command.agent else self.relay.survey.doubts

    def gaps(self, *, urgent: bool = True) -> list[events.Blind | events.Notice]:
        """What cannot be metered or gated under the command."""
        doubts = (_not_relayed(provider, why, urgent=urgent) for provider, why in self.doubts.items())
        return [*self.command.foreseen, *doubts]

    def warn_of_fallbacks(self) -> None:
        """Say now, while a person may be there, what could not be metered or gated under each fallback."""
        own, *fallbacks = self._context.task.commands
        for number, fallback in enumerate(fallbacks, 1):
            self.command = self._route(fallback)
            for gap in self.gaps():
                self._context.warn(f"under fallback {number}, {gap.text.removeprefix('warning: ')}", urgent=True)
        if fallbacks:
            self.command = self._route(own)

    def program_of(self, command: list[str]) -> str:
        """The name of a command's agent, or else of its program."""
        return self.agents.route(command, self._agent_setting(command)).agent or os.path.basename(command[0])

    def turn_to(self, command: list[str]) -> None:
        """Make ready for a cycle of this command, and record the gaps that are new."""
        gaps: list[events.Blind | events.Notice] = []
        if command != self.command.given:
            self.command = self._route(command)
            self._context.commands.use(command)
            gaps = self.gaps()
        elif self._context.state.cycle:
            gaps = self._aim_relay_again()
        for gap in gaps:
            self._context.record(gap)

    def aim_relay(self, command: list[str]) -> None:
        """A container has a loopback of its own, where the relay is not."""
        self.relay.aim(None if self._context.settings.relay == "off" or parse_run_line(command) else command)

    def admit_requests(self) -> Cut | None:
        """Let the relay send what fits under the caps. Return the cap that a request can never fit under."""
        recorder = self._context.recorder
        cut = self.relay.admit(lambda: guards.headroom(recorder.state, recorder.moment()))
        if self.relay.traffic:
            recorder.declare_in_flight(self.relay.traffic.reservations.reserved("usd"))
        return cut

    def close(self) -> None:
        self.agents.close()
        self.relay.close()

    def _route(self, command: list[str]) -> RoutedCommand:
        self.aim_relay(command)
        return self.agents.route(command, self._agent_setting(command))

    def _agent_setting(self, command: list[str]) -> str:
        """The setting speaks only of the run's own command."""
        return self._context.settings.agent if command == self._context.task.command else "auto"

    def _aim_relay_again(self) -> list[events.Blind | events.Notice]:
        """A `.env` may have changed. Return a complaint for each provider that has fallen out of the relay's reach.

        One that was never relayed gets only a warning: the agent may have written a `.env` for the project's own use.
        """
        before = self.relay.survey
        self.aim_relay(self.command.given)
        was_relayed = {each.provider.name for each in before.destinations}
        return [
            events.Blind("usage", f"requests to {provider} can no longer be relayed, so they are unmetered: {why}")
            if provider in was_relayed
            else _not_relayed(provider, why, urgent=False)
            for provider, why in self.doubts.items()
            if provider not in before.doubts
        ]


def _not_relayed(provider: str, why: str, *, urgent: bool) -> events.Notice:
    text = f"warning: requests to {provider} are not relayed, so neither metered nor gated: {why}"
    return events.Notice(text, urgent)
