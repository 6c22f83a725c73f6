"""Sets a run's relay up, and runs the one command outside a cycle that it meters: `context.summarize`."""

import os
from pathlib import Path

from loopguard.agents.reader import normalise
from loopguard.agents.recognition import adapter_of
from loopguard.contain import Launch
from loopguard.contain.containers import parse_run_line
from loopguard.core import events, guards
from loopguard.core.guards import Cut
from loopguard.core.registry import AGENTS
from loopguard.relay.relay import Relay
from loopguard.settings.environment import read_dotenv
from loopguard.store.places import RunFolder
from loopguard.supervisor.commands import CommandRunner, Watcher, keeper_fault
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.task import Task


def in_flight_file(run: RunFolder) -> Path:
    """Where the relay notes its reserves."""
    return run.path / "in-flight.json"


def relay_of(task: Task, run: RunFolder) -> Relay:
    """A relay that is aimed at the task's command."""
    relay = Relay(task.folder, in_flight_file(run), task.settings.prices, read_dotenv, normalise)
    aim(relay, task, task.command)
    return relay


def aim(relay: Relay, task: Task, command: list[str]) -> None:
    """Aim the relay at a command, unless it is off. A container has a loopback of its own, where the relay is not."""
    relay.aim(None if task.settings.relay == "off" or parse_run_line(command) else command)


def aim_again(relay: Relay, task: Task, command: list[str]) -> list[events.Blind | events.Notice]:
    """Aim it for a later cycle. Return a complaint for each provider that has fallen out of its reach since.

    One that was never relayed gets only a warning: the agent may have written a `.env` for the project's own use.
    """
    before = relay.survey
    aim(relay, task, command)
    relayed = {each.provider.name for each in before.destinations}
    return [
        events.Blind("usage", f"requests to {provider} can no longer be relayed, so they are unmetered: {why}")
        if provider in relayed
        else _not_relayed(provider, why, urgent=False)
        for provider, why in relay.survey.doubts.items()
        if provider not in before.doubts
    ]


def doubts(relay: Relay, *, urgent: bool) -> list[events.Notice]:
    """A warning for each provider that is in use and cannot be relayed."""
    return [_not_relayed(provider, why, urgent=urgent) for provider, why in relay.survey.doubts.items()]


def _not_relayed(provider: str, why: str, *, urgent: bool) -> events.Notice:
    return events.Notice(
        f"warning: requests to {provider} are not relayed, so neither metered nor gated: {why}", urgent
    )


def admit(relay: Relay, recorder: Recorder) -> Cut | None:
    """Let the relay send what fits under the caps. Return the cap that a request can never fit under."""
    cut = relay.admit(lambda: guards.headroom(recorder.state, recorder.moment()))
    if relay.traffic:
        recorder.declare_in_flight(relay.traffic.reservations.reserved("usd"))
    return cut


class Summarizer(Watcher):
    """One run of the user's `context.summarize`. Its requests count, and a cap ends it and not the run."""

    merges_streams = False

    def __init__(self, task: Task, recorder: Recorder, commands: CommandRunner, relay: Relay) -> None:
        self._task = task
        self._recorder = recorder
        self._commands = commands
        self._relay = relay
        self._said = bytearray()
        self._is_ending = False

    def summarize(self, command: str, text: Path) -> str | None:
        """What the command prints for the text on its stdin; None if it fails."""
        settings, argv = self._task.settings, ["/bin/sh", "-c", command]
        cycles_survey = self._relay.survey
        aim(self._relay, self._task, argv)
        env = self._variables(command.split()) | {"LOOPGUARD_CYCLE": str(self._recorder.state.cycles)}
        launch = Launch(argv, env, str(self._task.folder), settings.check_timeout, settings.grace)
        with open(text, "rb", buffering=0) as file:
            outcome = self._commands.run(launch, file.fileno(), self)
        for event in self._relay.finish([], succeeded=outcome.code == 0):
            self._record(event)
        self._relay.survey = cycles_survey  # what the next cycle's is compared with
        if outcome.cause == "keeper_died":
            raise keeper_fault(outcome)
        return None if outcome.code or outcome.cause else self._said.decode(errors="replace").strip() or None

    def take(self, stream: int, data: bytes) -> None:
        """Keep as much of its stdout as a hand-over can hold."""
        if stream == 1:
            self._said += data[: self._task.settings.context.max_size - len(self._said)]

    def readers(self) -> list[int]:
        """The relay."""
        return self._relay.readers()

    def poll(self) -> float:
        """Count its requests, and admit the next ones. It is the user's own command, so its calls are not gated."""
        for item in self._relay.merge([]):
            if isinstance(item, tuple):
                self._record(item)
            else:
                for call in item.calls:
                    call.release()
        if not self._is_ending and (cut := admit(self._relay, self._recorder)):
            self._give_up(cut.detail)
        return self._relay.next_poll

    def _variables(self, words: list[str]) -> dict[str, str]:
        """A known agent gets the relay only where it works through one, which it does not on a login."""
        agent = next((name for word in words if (name := os.path.basename(word)) in AGENTS), None)
        if agent is None:
            return self._relay.variables
        env = dict(os.environ)
        if variable := adapter_of(agent).base_url_variable(words, env, str(self._task.folder)):
            self._relay.put_in(env, variable)
        return {name: value for name, value in env.items() if value != os.environ.get(name)}

    def _record(self, event: events.AgentEvent) -> None:
        if isinstance(event, events.Blind) and event.what == "relay":
            self._give_up(event.text)
        elif not isinstance(event, events.Action | events.Refused):
            self._recorder.record(event)

    def _give_up(self, why: str) -> None:
        self._recorder.record(events.Notice(f"warning: context.summarize was ended: {why}"))
        if not self._is_ending:
            self._is_ending = True
            self._commands.keeper.end(0)
