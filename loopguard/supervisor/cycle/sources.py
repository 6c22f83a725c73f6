"""A run's two sources of events, the agents and the relay, kept turned to the command that is about to run."""

import os
import shutil
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path

from loopguard.agents.recognition import adapter_of, agent_at_port, is_behind_relay
from loopguard.agents.setup import Agents, RoutedCommand
from loopguard.contain.containers import parse_run_line
from loopguard.core import events, guards
from loopguard.core.calls import AGENTS
from loopguard.core.events import stop
from loopguard.core.guards import Cut
from loopguard.gate import load_rules
from loopguard.project.models import names_a_model, uses_a_model
from loopguard.relay.destinations import keys_and_urls, network_settings, survey
from loopguard.relay.relay import Relay
from loopguard.settings.environment import dotenv_files_of, loaded_dotenv
from loopguard.store.places import RunFolder
from loopguard.supervisor.commands import CommandRunner
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.bypass import Bypasses, with_node_shim
from loopguard.supervisor.task import Task

Gap = events.Blind | events.Notice | events.Undercounted


def in_flight_file(run: RunFolder) -> Path:
    """Where the relay notes its reserves."""
    return run.path / "in-flight.json"


def missing_program(task: Task) -> events.RunEnded | None:
    """Refuse now a program whose absence would otherwise show only when nobody is there."""
    for number, (program, *_) in enumerate(task.commands):
        if shutil.which(task.command_folder / program if os.sep in program else program):
            continue
        if number:
            cure = "Correct `fallback`, which runs through no shell, or pass --fallback off"
            return stop("error", f"the fallback {program} is not found, or cannot be run", cure)
        if task.is_detached:
            code = 126 if os.sep in program and (task.command_folder / program).exists() else 127
            cure = "Check its name, its permissions and PATH"
            return events.RunEnded("cannot_run", code, f"the command {program} is not found, or cannot be run", cure)
    return None


class Sources:
    """They start out turned to the run's own command."""

    def __init__(self, context: RunContext) -> None:
        task, settings = context.task, context.settings
        self._context = context
        context.run.exchange.mkdir(exist_ok=True)
        self._keys_and_urls = keys_and_urls(os.environ)
        self._aside: CommandRunner | None = None  # while it runs a check or the like
        self._uses_a_model: bool | None = None  # None: the project has yet to be looked at
        self.relay = Relay(
            context.run.exchange,
            in_flight_file(context.run),
            settings.prices,
            self._is_private,
            must_meter=task.caps.wants_usage,
        )
        self.bypasses = Bypasses()
        self.agents = Agents(
            context.run.exchange,
            self.relay,
            settings.prices,
            gate=task.caps.gate,
            is_generic=settings.agent == "generic",
        )
        self.command = self._route(task.command)
        self.disclosed: set[str] = set()  # the origins that the user has been told are read
        if task.caps.wants_dollars:  # now, so that no cap is passed while the table loads
            self.agents.meter.prices.warm()

    def load_ahead(self) -> None:
        """Load what an agent's launch and its first call would wait for. Safe in a thread."""
        with suppress(Exception):  # they meet the same fault, and report it
            self.agents.meter.prices.warm()
            import_module("h11")  # for its telemetry
            if self._context.task.caps.gate:
                load_rules()
            import_module("psutil")  # to put files back

    @property
    def is_in_container(self) -> bool:
        """Then it has a loopback of its own, where the relay is not."""
        return parse_run_line(self.command.given) is not None

    @property
    def is_relayed(self) -> bool:
        """Whether the command is given the relay's variables."""
        return self.command.is_relayed and not self.is_in_container

    @property
    def is_beside_the_command(self) -> bool:
        """Whether what runs aside does so in the middle of a cycle, under a keeper of its own."""
        return self._aside is not self._context.commands

    @property
    def origins(self) -> list[str]:
        """Whose requests the relay reads, if the command, its tools or the checks are led to it."""
        routes = [route for routes in self.relay.survey for route in routes.values()]
        return sorted({route.origin for route in routes}) if self.is_relayed or self.meters_aside() else []

    def meters_aside(self) -> bool:
        """Whether the checks and a recognised agent's tools are led to the relay."""
        if self._uses_a_model is None and any(self.relay.survey):
            self._uses_a_model = uses_a_model(self._context.task.folder, self._context.git)
        return bool(self._uses_a_model)

    def look_for_an_sdk(self) -> bool:
        """Look again after a cycle, and say if that has brought a model SDK into the project."""
        had_none = self._uses_a_model is False
        self._uses_a_model = self._uses_a_model or None
        return had_none and self.meters_aside()

    def cycle_variables(self) -> dict[str, str]:
        """What the command's environment gains. A recognised agent gets the relay's, if at all, at its launch."""
        is_led = self.is_relayed and not self.command.agent
        variables = self.agents.variables | (self.relay.variables(os.environ) if is_led else {})
        return with_node_shim(variables, self._context.run.exchange)

    def may_spend(self, check: str) -> bool:
        """Whether a check is led to the relay. Any other keeps its environment."""
        self._aim_relay([check])
        return any(self.relay.survey) and (self.meters_aside() or names_a_model(check))

    @contextmanager
    def running_aside(self, script: str, commands: CommandRunner) -> Iterator[dict[str, str]]:
        """Give the variables that have a shell command metered, for as long as `commands` runs it."""
        self._aim_relay([script])
        self._aside = commands
        self.bypasses.begin()
        try:
            # Not in `exchange`: what the agent leaves beside the shim there would be on the check's PATH.
            yield with_node_shim(self.relay.variables(os.environ, is_aside=True), self._context.run.path)
        finally:
            self._aside = None

    def gaps(self, *, urgent: bool = True) -> list[Gap]:
        """What cannot be metered or gated under the command."""
        gaps: list[Gap] = [*self.command.foreseen]
        if doubt := self.relay.doubt:
            if self.is_relayed:
                text = f"warning: requests to models are not relayed, so neither metered nor gated: {doubt}"
                gaps.append(events.Notice(text, urgent))
            if uses_a_model(self._context.task.folder, self._context.git):
                gaps.append(events.Undercounted(f"what checks and tools spend on models is not counted: {doubt}"))
        return gaps

    def warn_of_fallbacks(self) -> None:
        """Say now, while a person may be there, what could not be metered or gated under each fallback."""
        own, *fallbacks = self._context.task.commands
        for number, fallback in enumerate(fallbacks, 1):
            self.command = self._route(fallback)
            for gap in self.gaps():
                if not isinstance(gap, events.Undercounted):  # which holds under any command
                    self._context.warn(f"under fallback {number}, {gap.text.removeprefix('warning: ')}", urgent=True)
        if fallbacks:
            self.command = self._route(own)

    def program_of(self, command: list[str]) -> str:
        """The name of a command's agent, or else of its program."""
        return self.agents.route(command, self._agent_setting(command)).agent or os.path.basename(command[0])

    def turn_to(self, command: list[str]) -> None:
        """Make ready for a cycle of this command, and record the gaps that are new."""
        gaps: list[Gap] = []
        self.bypasses.begin()
        if command != self.command.given:
            self.command = self._route(command)
            self._context.commands.use(command)
            gaps = self.gaps()
        elif self._context.state.cycle:
            self._aim_relay(command)  # a `.env` may have changed
        for gap in gaps:
            self._context.record(gap)

    def admit_requests(self) -> Cut | None:
        """Let the relay send what fits under the caps. Return the cap that a request can never fit under."""
        self._disclose()
        recorder, traffic, cut = self._context.recorder, self.relay.traffic, None
        if traffic is None:
            return None
        with recorder.turn_to_reserve() if traffic.reservations.waiting else nullcontext(True) as may_reserve:
            if may_reserve:
                cut = traffic.admit(lambda: guards.headroom(recorder.state, recorder.moment("api"), is_billed=True))
            recorder.declare_in_flight(traffic.reservations.reserved("usd"))
        return cut

    def look_for_bypasses(self, *, is_last: bool = False) -> float:
        """Record the connections that pass the relay by. Return the seconds until the next look."""
        is_led = not is_last and (self._aside or self.is_relayed or self._uses_a_model)
        keeper = (self._aside or self._context.commands).keeper
        wait = self.bypasses.look(self.relay.survey.proxied if is_led else (), keeper.processes)
        for event in self.bypasses.take(is_last=is_last):
            self._context.record(event)
        return wait

    def close(self) -> None:
        self.agents.close()
        self.relay.close()

    def _route(self, command: list[str]) -> RoutedCommand:
        self._aim_relay(command)
        return self.agents.route(command, self._agent_setting(command), self._context.task.command_folder)

    def _agent_setting(self, command: list[str]) -> str:
        """The setting speaks only of the run's own command."""
        return self._context.settings.agent if command == self._context.task.command else "auto"

    def _disclose(self) -> None:
        """Once the relay is at work, name the hosts that no opening lines did, such as one that a cycle brought."""
        origins = {route.origin for route in self.relay.survey.proxied.values() if route.origin.startswith("https:")}
        if self.relay.traffic and (new := origins - self.disclosed):
            self.disclosed |= new
            hosts = ", ".join(sorted(origin.removeprefix("https://") for origin in new))
            text = f"the relay reads TLS to {hosts} on this machine; `--relay off` turns that off"
            self._context.record(events.Notice(text))

    def _aim_relay(self, command: list[str]) -> None:
        if self._context.settings.relay == "off":
            return
        task = self._context.task
        folders = dict.fromkeys([task.command_folder, task.folder, task.checkout])
        paths = [path for folder in folders for path in dotenv_files_of(command, folder)]
        files = [loaded_dotenv(path) for path in dict.fromkeys(paths)]
        found = survey(self._keys_and_urls, files, _has_login)
        if any(found):
            self.relay.aim(found, network_settings(ChainMap(os.environ, *files), str(task.folder)))

    def _is_private(self, port: int) -> bool:
        """Whether a connection is a recognised agent's own, and not for the relay. In a cycle its hooks meter it."""
        launch = agent_at_port(port, (self._aside or self._context.commands).keeper.processes())
        if launch is None:
            return False
        if not self._aside and self._context.settings.agent != "generic":
            return not is_behind_relay(launch, self.relay)
        if has_login := launch.login is not None:
            self._context.record(events.Undercounted(f"a {launch.agent} ran with a login, which the relay never reads"))
        return has_login


def _has_login(provider: str) -> bool:
    return any(adapter_of(agent).launch().login == provider for agent in AGENTS)
