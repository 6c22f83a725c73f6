"""Runs the command once: prepares what it is given, and puts into words how it ended."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from loopguard.agents.cycle import Briefing
from loopguard.agents.recognition import adapter_of
from loopguard.agents.source import AgentSource
from loopguard.contain import Exit, Launch
from loopguard.core import events, guards, handover
from loopguard.core.calls import Polled
from loopguard.core.guards import Cut
from loopguard.core.handover import rules
from loopguard.core.registry import AGENTS
from loopguard.core.result import RESULT_REQUEST
from loopguard.core.text.words import shorten, size
from loopguard.store.logs import Log
from loopguard.supervisor.commands import Watcher, keeper_fault
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.calls import CallQueue
from loopguard.supervisor.cycle.guard import CycleGuard
from loopguard.supervisor.cycle.output import Output, ResultFinder
from loopguard.supervisor.cycle.prompt import Prompt, WrittenPrompt
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.cycle.watcher import CycleWatcher
from loopguard.supervisor.person.asking import Asker
from loopguard.supervisor.task import gate_of
from loopguard.supervisor.workspace import Workspace
from loopguard.terminal.console import AFTER_A_KILL

_UNMETERED = (
    "warning: unmetered: the command reported no usage, so the cost and token caps cannot act. "
    "Export its API key, so that the relay can meter it, or have it append usage lines to $LOOPGUARD_EVENTS"
)
_IGNORED_THE_RELAY = (
    "warning: unmetered: no request came through the relay, so the cost and token caps cannot act. "
    "Have the command take its base URL from the environment, or append usage lines to $LOOPGUARD_EVENTS"
)
_LINGERED = "ended an agent that stayed alive after its final result"
_LINGERED_WAITING = "ended an agent that was still waiting for a background task: stop servers before the turn ends"


class CycleRunner:
    def __init__(
        self, context: RunContext, sources: Sources, prompt: Prompt, workspace: Workspace, asker: Asker
    ) -> None:
        task = context.task
        self.prompt = prompt
        self._context = context
        self._settings = context.settings
        self._state = context.state
        self._sources = sources
        self._workspace = workspace
        self._asker = asker
        self._gate = cache(
            partial(gate_of, task.loaded, task.folder, task.root, task.worktree.user_top if task.worktree else None)
        )
        self._log = Log(context.run.logs)
        self._result_file = context.run.exchange / "result.json"
        self._context_file = context.run.exchange / "context.md"

    @property
    def rules(self) -> str:
        """What every cycle is told of the gate and the protected paths."""
        human, protect, gate = self._settings.human, self._settings.protect, self._settings.gate
        return rules(human, protect, gate=gate.enabled, ask=gate.ask, allow=gate.allow)

    def run(self) -> tuple[events.CycleEnded, Exit]:
        """Run the next cycle. Its end is left for the caller to record, once the protected paths are checked."""
        choices = self._context.task.commands
        number = self._state.fallback.choice(self._context.recorder.clock.at())
        program = self._sources.program_of(choices[number]) if len(choices) > 1 else None
        started = events.CycleStarted(self._state.cycles + 1, number, program)
        ended, outcome = self.run_command(choices[number], started, self._briefing, self.prompt)
        self._note_missing_usage(outcome)
        return ended, outcome

    def run_command(
        self,
        command: list[str],
        started: events.CycleStarted | events.ReviewStarted,
        brief: Callable[[], Briefing],
        prompt: Prompt | WrittenPrompt,
    ) -> tuple[events.CycleEnded, Exit]:
        """Run one cycle of any command, under the caps and the gate. `brief` is called once `started` is recorded."""
        context, settings = self._context, self._settings
        context.wakeups.raise_if_interrupted()
        self._sources.turn_to(command)
        self._sources.agents.forget_last_cycle()
        context.record(started)
        context.recorder.raise_if_faulty()
        briefing = brief()
        seconds, out_of_time = guards.deadline(self._state, context.recorder.moment()) or (None, None)
        launch = self._launch(briefing.handover, seconds)
        agents = self._sources.agents.begin_cycle(self._sources.command, briefing)
        guard = CycleGuard(context.recorder, settings, self._gate, lambda: self._workspace.copies)
        calls = CallQueue(context, self._asker, guard, agents)
        output, results = Output(context, self._log), self._result_finder(agents, briefing, prompt)
        watcher = CycleWatcher(context, self._sources, agents, guard, calls, output, results)
        stdin = prompt.open(context.run.path / "prompt")
        try:
            outcome = context.commands.run(launch, stdin, watcher)
        finally:
            os.close(stdin)
            self._log.close()
        outcome = watcher.finish(outcome)
        cut = self._first_cut(outcome, guard.cut, out_of_time)
        if not output.is_empty and not self._deliver_output(outcome, seconds) and cut is None and out_of_time:
            cut = Cut(out_of_time.cause, f"{out_of_time.detail}, waiting for its output to be read")
        return self._ending(outcome, cut, watcher), outcome

    def summarize(self, command: str, text: Path) -> str | None:
        """What the user's `context.summarize` prints for the text; None if it fails."""
        summary = _Summarizer(self._context, self._sources).summarize(command, text)
        self._context.wakeups.raise_if_interrupted()
        return summary

    def _launch(self, handover_text: str, seconds: float | None) -> Launch:
        agents, command, settings = self._sources.agents, self._sources.command, self._settings
        env = agents.variables(command) | self._lay_out_files(handover_text) | self._workspace.variables()
        writable = agents.writable(command) if settings.read_only else ()
        folder, exchange = self._context.task.folder, self._context.run.exchange
        return Launch(command.argv, env, str(folder), seconds, settings.grace, writable, str(exchange))

    def _lay_out_files(self, handover_text: str) -> dict[str, str]:
        """Write the hand-over, and return the variables that name the cycle's files."""
        state = self._state
        for path in (self._result_file, self._context_file):
            path.unlink(missing_ok=True)
        env = {
            "LOOPGUARD_CYCLE": str(state.cycles),
            "LOOPGUARD_RESULT": str(self._result_file),
            "LOOPGUARD_CONTEXT": "",
        }
        if state.caps.steps is not None:
            env["AGENT_MAX_STEPS"] = str(state.caps.steps)
        if state.caps.once:
            return env
        with open(self._context_file, "xb") as file:
            file.write(handover_text.encode(errors="replace"))
        return env | {"LOOPGUARD_CONTEXT": str(self._context_file)}

    def _handover(self) -> str:
        state, context = self._state, self._settings.context
        if state.caps.once:
            return ""
        if context.enabled:
            text = handover.compose(state, self._context.recorder.clock.worked(), context.max_size)
        else:
            text = handover.essentials(state)
        # The agent must repeat an approved call exactly, and a person may have meant to give it a secret.
        exact = [text for asked, replied in state.questions.undelivered for text in (asked.command or "", replied.text)]
        exact += [told.text for told in state.questions.being_told]
        return state.mask.text(text, sparing=exact)

    def _briefing(self) -> Briefing:
        return Briefing(self.rules, RESULT_REQUEST, self._handover())

    def _deliver_output(self, outcome: Exit, seconds: float | None) -> bool:
        """Give a slow reader the rest of the cycle's time. False if that ran out."""
        patience = AFTER_A_KILL if outcome.cause else (seconds or float("inf")) - outcome.seconds
        return self._context.console.deliver(max(patience, AFTER_A_KILL)) or bool(self._context.wakeups.interruptions)

    def _first_cut(self, outcome: Exit, own: Cut | None, out_of_time: Cut | None) -> Cut | None:
        """The keeper's reason to end the cycle, if it had one before the guard."""
        match outcome.cause:
            case "timeout":
                return out_of_time
            case "memory":
                return Cut("memory", f"it went over the {size(self._state.caps.memory or 0)} memory cap")
            case "pids":
                return Cut("pids", f"it hit the pids cap of {self._settings.pids} processes and threads")
            case "requested" if own is None:
                return Cut("interrupted", self._context.wakeups.interruptions[0].message)
        return own

    def _ending(self, outcome: Exit, cut: Cut | None, watcher: CycleWatcher) -> events.CycleEnded:
        cycle, code, leftovers = self._state.cycle, outcome.code, []
        # An agent's stream also holds its tools' output, which may look like a result.
        found = watcher.results.final("" if cycle and cycle.agent else watcher.output.stdout())
        if outcome.leftovers:
            leftovers.append(f"ended what it left running: {shorten(', '.join(outcome.leftovers), 400)}")
        if watcher.lingering:
            leftovers.append(_LINGERED_WAITING if watcher.lingering.was_waiting else _LINGERED)
            if code in (137, 143) and outcome.cause is None:  # that signal was loopguard's
                code = 0
        if outcome.detail and outcome.cause in (None, "timeout", "memory", "requested"):
            leftovers.append(outcome.detail)
        ended = events.CycleEnded(
            exit_code=code,
            seconds=round(outcome.seconds, 3),
            peak_memory=outcome.peak_memory,
            debris=tuple(leftovers),
            error=watcher.output.error() if code else "",
            result=found.result,
            result_fault=found.fault,
        )
        if outcome.cause == "keeper_died":
            ended = ended._replace(exit_code=None, detail=outcome.detail)
        return ended._replace(cut=cut.cause, detail=cut.detail) if cut else ended

    def _result_finder(self, agents: AgentSource, briefing: Briefing, prompt: Prompt | WrittenPrompt) -> ResultFinder:
        command = self._sources.command
        # A recognised agent's arguments hold its prompt. Another command's may hold its own result, as a script.
        told = [prompt.text, briefing.handover, *(command.given if command.agent else [])]
        return ResultFinder(str(self._result_file), agents, "\n".join(told), self._settings.done_marker)

    def _note_missing_usage(self, outcome: Exit) -> None:
        state, cycle = self._state, self._state.cycle
        if state.metered_by is None:
            if state.caps.wants_usage and outcome.cause != "cannot_run":
                is_relayed = state.started is not None and state.started.relayed
                self._context.record(events.Notice(_IGNORED_THE_RELAY if is_relayed else _UNMETERED, urgent=True))
            return
        # In a run with a fallback, a program that reports nothing must not hide behind the other command's dollars.
        if (
            cycle
            and cycle.program
            and not (cycle.agent or cycle.refusal)
            and cycle.usd is None
            and cycle.tokens is None
        ):
            why = f"{cycle.worker} reported no usage, so the cost and token caps cannot act on it"
            self._context.record(events.Undercounted(why))


class _Summarizer(Watcher):
    """One run of the user's `context.summarize`. Its requests count, and a cap ends it and not the run."""

    merges_streams = False

    def __init__(self, context: RunContext, sources: Sources) -> None:
        self._task = context.task
        self._recorder = context.recorder
        self._commands = context.commands
        self._sources = sources
        self._relay = sources.relay
        self._said = bytearray()
        self._is_ending = False

    def summarize(self, command: str, text: Path) -> str | None:
        """What the command prints for the text on its stdin; None if it fails."""
        cycles_survey = self._relay.survey
        self._sources.aim_relay(["/bin/sh", "-c", command])
        env = self._variables(command.split()) | {"LOOPGUARD_CYCLE": str(self._recorder.state.cycles)}
        outcome = self._commands.run_shell(command, env, self, text)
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
        return self._relay.readers()

    def poll(self) -> float:
        """Count its requests, and admit the next ones. It is the user's own command, so its calls are not gated."""
        polled = self._relay.poll(Polled())
        for event in polled.events:
            self._record(event)
        for call in polled.calls:
            call.allow()
        if not self._is_ending and (cut := self._sources.admit_requests()):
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
