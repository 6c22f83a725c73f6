"""Runs the command once: prepares what it is given, and puts into words how it ended."""

import os
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from loopguard.agents.cycle import Briefing
from loopguard.agents.watch import Agents
from loopguard.contain import Exit, Launch
from loopguard.core import briefing, events, guards, handover
from loopguard.core.guards import Cut
from loopguard.core.result import RESULT_REQUEST
from loopguard.core.text.words import shorten, size
from loopguard.relay.relay import Relay
from loopguard.store.logs import Log
from loopguard.supervisor import relaying
from loopguard.supervisor.commands import CommandRunner
from loopguard.supervisor.cycle.calls import CallQueue
from loopguard.supervisor.cycle.guard import CycleGuard
from loopguard.supervisor.cycle.output import Output
from loopguard.supervisor.cycle.prompt import Prompt
from loopguard.supervisor.cycle.result import ResultFinder
from loopguard.supervisor.cycle.switching import CommandSwitch
from loopguard.supervisor.cycle.turns import Turns
from loopguard.supervisor.cycle.watcher import CycleWatcher
from loopguard.supervisor.person.asking import Asker
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.task import Task, gate_of
from loopguard.supervisor.wakeups import Wakeups
from loopguard.supervisor.workspace import Workspace
from loopguard.terminal.console import AFTER_A_KILL, Console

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
    """Runs the cycles of one run."""

    def __init__(
        self,
        task: Task,
        recorder: Recorder,
        commands: CommandRunner,
        agents: Agents,
        relay: Relay,
        switch: CommandSwitch,
        prompt: Prompt,
        workspace: Workspace,
        asker: Asker,
        wakeups: Wakeups,
        console: Console,
    ) -> None:
        self.prompt = prompt
        self._task = task
        self._settings = task.settings
        self._recorder = recorder
        self._state = recorder.state
        self._commands = commands
        self._agents = agents
        self._relay = relay
        self._switch = switch
        self._workspace = workspace
        self._asker = asker
        self._wakeups = wakeups
        self._console = console
        self._gate = cache(partial(gate_of, task.loaded, task.folder, task.root))
        self._log = Log(recorder.run.logs)
        self._exchange = str(recorder.run.exchange)
        self._result_file = f"{self._exchange}/result.json"
        self._context_file = f"{self._exchange}/context.md"
        self._prompt_copy = recorder.run.path / "prompt"
        self._handover = ""

    def run(self) -> tuple[events.CycleEnded, Exit]:
        """Run the next cycle. Its end is left for the caller to record, once the protected paths are checked."""
        recorder, state, settings = self._recorder, self._state, self._settings
        self._wakeups.raise_if_interrupted()
        started = self._switch.choose()
        argv, env = self._agents.begin_cycle(self._briefing)  # first: it clears what a recount would read
        recorder.record(started)
        recorder.raise_if_faulty()
        seconds, out_of_time = guards.deadline(state, recorder.moment()) or (None, None)
        writable = self._agents.writable if settings.read_only else ()
        env |= self._lay_out_files() | self._workspace.variables()
        launch = Launch(argv, env, str(self._task.folder), seconds, settings.grace, writable, self._exchange)
        output = Output(recorder, self._console, self._log)
        guard = CycleGuard(recorder, settings, self._gate, lambda: self._workspace.copies)
        calls = CallQueue(recorder, self._asker, self._commands, Turns(recorder, lambda: self._agents.conversations))
        results = self._result_finder()
        watcher = CycleWatcher(
            recorder, self._commands, self._agents, self._relay, guard, calls, output, results, settings.grace
        )
        stdin = self.prompt.open(self._prompt_copy)
        try:
            outcome = self._commands.run(launch, stdin, watcher)
        finally:
            os.close(stdin)
            self._log.close()
        watcher.finish(outcome)
        cut = self._first_cut(outcome, guard.cut, out_of_time)
        if not output.is_empty and not self._deliver_output(outcome, seconds) and cut is None and out_of_time:
            cut = Cut(out_of_time.cause, f"{out_of_time.detail}, waiting for its output to be read")
        if state.caps.wants_usage and state.metered_by is None and outcome.cause != "cannot_run":
            is_relayed = state.started is not None and state.started.relayed
            recorder.record(events.Notice(_IGNORED_THE_RELAY if is_relayed else _UNMETERED, urgent=True))
        self._switch.note_missing_usage()
        return self._ending(outcome, cut, output, watcher), outcome

    def summarize(self, command: str, text: Path) -> str | None:
        """What the user's `context.summarize` prints for the text; None if it fails."""
        summary = relaying.Summarizer(self._task, self._recorder, self._commands, self._relay).summarize(command, text)
        self._wakeups.raise_if_interrupted()
        return summary

    def _lay_out_files(self) -> dict[str, str]:
        """Write the hand-over, and return the variables that name the cycle's files."""
        state, context = self._state, self._settings.context
        for path in (self._result_file, self._context_file):
            with suppress(FileNotFoundError):
                os.unlink(path)
        env = {"LOOPGUARD_CYCLE": str(state.cycles), "LOOPGUARD_RESULT": self._result_file, "LOOPGUARD_CONTEXT": ""}
        if state.caps.steps is not None:
            env["AGENT_MAX_STEPS"] = str(state.caps.steps)
        if state.caps.once:
            return env
        if context.enabled:
            self._handover = handover.compose(state, self._recorder.clock.worked(), context.max_size)
        else:
            self._handover = handover.essentials(state)
        # The agent must repeat an approved call exactly, and a person may have meant to give it a secret.
        exact = [text for asked, replied in state.questions.undelivered for text in (asked.command or "", replied.text)]
        exact += [told.text for told in state.questions.being_told]
        self._handover = state.mask.text(self._handover, sparing=exact)
        with open(self._context_file, "xb", buffering=0) as file:
            file.write(self._handover.encode(errors="replace"))
        return env | {"LOOPGUARD_CONTEXT": self._context_file}

    def _briefing(self) -> Briefing:
        human, protect, gate = self._settings.human, self._settings.protect, self._settings.gate
        rules = briefing.rules(human, protect, gate=gate.enabled, ask=gate.ask, allow=gate.allow)
        return Briefing(rules, RESULT_REQUEST, self._handover)

    def _deliver_output(self, outcome: Exit, seconds: float | None) -> bool:
        """Give a slow reader the rest of the cycle's time. False if that ran out."""
        patience = AFTER_A_KILL if outcome.cause else (seconds or float("inf")) - outcome.seconds
        return self._console.deliver(max(patience, AFTER_A_KILL)) or bool(self._wakeups.interruptions)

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
                return Cut("interrupted", self._wakeups.interruptions[0].message)
        return own

    def _ending(self, outcome: Exit, cut: Cut | None, output: Output, watcher: CycleWatcher) -> events.CycleEnded:
        cycle, code, leftovers = self._state.cycle, outcome.code, []
        # An agent's stream also holds its tools' output, which may look like a result.
        found = watcher.results.final("" if cycle and cycle.agent else output.stdout())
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
            error=output.error() if code else "",
            result=found.result,
            result_fault=found.fault,
        )
        if outcome.cause == "keeper_died":
            ended = ended._replace(exit_code=None, detail=outcome.detail)
        return ended._replace(cut=cut.cause, detail=cut.detail) if cut else ended

    def _result_finder(self) -> ResultFinder:
        prompt = "\n".join([self.prompt.text, self._handover, *self._task_words()])
        return ResultFinder(self._result_file, self._agents, prompt, self._settings.done_marker)

    def _task_words(self) -> list[str]:
        """A recognised agent's arguments hold its prompt. Another command's may hold its own result, as a script."""
        return self._switch.command if self._agents.recognised else []
