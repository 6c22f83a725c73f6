"""Runs the command once: prepares what it is given, and puts into words how it ended."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from loopguard.agents.session import Briefing
from loopguard.agents.source import AgentSource
from loopguard.contain import Exit, Launch
from loopguard.core import events, guards, handover
from loopguard.core.guards import Cut
from loopguard.core.handover import rules
from loopguard.core.result import RESULT_REQUEST
from loopguard.core.words import shorten, size
from loopguard.store.logs import Log
from loopguard.supervisor.commands import Watcher
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.calls import CallQueue
from loopguard.supervisor.cycle.guard import CycleGuard
from loopguard.supervisor.cycle.output import Output, ResultFinder
from loopguard.supervisor.cycle.prompt import Prompt, WrittenPrompt
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.cycle.watcher import CycleWatcher
from loopguard.supervisor.metered import run_metered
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
    "Have the command obey HTTPS_PROXY, or append usage lines to $LOOPGUARD_EVENTS"
)
_NEW_SDK = "the project took up a model SDK in mid-cycle, so the agent's tools were not metered in that cycle"
_FINISH_THE_MERGE = (
    "\nA `git merge` is unfinished here, and the work cannot be done until it is. First resolve the conflicts that "
    "`git status` lists, keeping what both sides meant, and commit the merge.\n"
)
_LINGERED = "ended an agent that stayed alive after its final result"
_LINGERED_WAITING = "ended an agent that was still waiting for a background task or a Stop hook: leave none running"


class CycleRunner:
    def __init__(
        self, context: RunContext, sources: Sources, prompt: Prompt, workspace: Workspace, asker: Asker
    ) -> None:
        task = context.task
        self.prompt = prompt
        self._context = context
        self._settings = context.settings
        self._state = context.state
        self.sources = sources
        self._workspace = workspace
        self._asker = asker
        checkout = task.worktree.user_top if task.worktree else None
        self._gate = cache(partial(gate_of, task.loaded, task.folder, task.root, checkout, str(task.command_folder)))
        self._log = Log(context.run.logs)
        self._result_file = context.run.exchange / "result.json"
        self._context_file = context.run.exchange / "context.md"

    @property
    def rules(self) -> str:
        """What every cycle is told of the gate and the protected paths."""
        human, protect, gate = self._settings.human, self._settings.protect, self._settings.gate
        text, task = rules(human, protect, gate=gate.enabled, ask=gate.ask, allow=gate.allow), self._context.task
        if task.command_folder != task.folder:
            text += f"\nThe check runs in {task.folder}, and the paths that loopguard names start from there."
        return text

    def run(self) -> tuple[events.CycleEnded, Exit]:
        """Run the next cycle. Its end is left for the caller to record, once the protected paths are checked."""
        choices = self._context.task.commands
        number = self._state.fallback.choice(self._context.recorder.clock.at())
        program = self.sources.program_of(choices[number]) if len(choices) > 1 else None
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
        self.sources.turn_to(command)
        self.sources.agents.forget_last_cycle()
        meters_tools = not self.sources.is_in_container and self.sources.meters_aside()
        context.record(started)
        context.recorder.raise_if_faulty()
        briefing = brief()
        seconds, out_of_time = guards.deadline(self._state, context.recorder.moment()) or (None, None)
        launch = self._launch(briefing.handover, seconds)
        agents = self.sources.agents.begin_cycle(self.sources.command, briefing, meters_tools=meters_tools)
        guard = CycleGuard(context.recorder, settings, self._gate, lambda: self._workspace.copies)
        calls = CallQueue(context, self._asker, guard, agents)
        output, results = Output(context, self._log), self._result_finder(agents, briefing, prompt)
        watcher = CycleWatcher(context, self.sources, agents, guard, calls, output, results)
        stdin = prompt.open(context.run.path / "prompt")
        try:
            outcome = context.commands.run(launch, stdin, watcher)
        finally:
            os.close(stdin)
            self._log.close()
        outcome = watcher.finish(outcome)
        if self.sources.look_for_an_sdk() and agents.has_agents:
            context.record(events.Undercounted(_NEW_SDK))
        cut = self._first_cut(outcome, guard.cut, out_of_time)
        if not output.is_empty and not self._deliver_output(outcome, seconds) and cut is None and out_of_time:
            cut = Cut(out_of_time.cause, f"{out_of_time.detail}, waiting for its output to be read")
        return self._ending(outcome, cut, watcher), outcome

    def summarize(self, command: str, text: Path) -> str | None:
        """What the user's `context.summarize` prints for the text; None if it fails."""
        context, summary = self._context, _Summary(self._settings.context.max_size)
        env = {"LOOPGUARD_CYCLE": str(self._state.cycles)}
        outcome, cut = run_metered(context, self.sources, command, env, summary, text)
        if cut:  # a cap ends it, and not the run
            context.warn(f"context.summarize was ended: {cut.detail}")
        context.wakeups.raise_if_interrupted()
        return None if outcome.code or outcome.cause else summary.said.decode(errors="replace").strip() or None

    def _launch(self, handover_text: str, seconds: float | None) -> Launch:
        agents, command, settings = self.sources.agents, self.sources.command, self._settings
        env = self.sources.cycle_variables() | self._lay_out_files(handover_text) | self._workspace.variables()
        writable = agents.writable(command) if settings.read_only else ()
        task, exchange = self._context.task, self._context.run.exchange
        folder = task.review_folder if self._state.review else task.command_folder
        shared = (str(task.folder), *writable) if folder != task.folder else writable
        return Launch(command.argv, env, str(folder), seconds, settings.grace, shared, str(exchange))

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
        if (worktree := self._context.task.worktree) and worktree.staging.is_merging:
            text += _FINISH_THE_MERGE
        # The agent must repeat an approved call exactly, and a person may have meant to give it a secret.
        exact = [text for asked, replied in state.questions.due for text in (asked.command or "", replied.text)]
        exact += [said.text for said in state.questions.being_told]
        exact += [said.text for said in state.questions.decisions]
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
        command = self.sources.command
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


class _Summary(Watcher):
    """Keeps as much of a command's stdout as a hand-over can hold."""

    merges_streams = False

    def __init__(self, most: int) -> None:
        self.said = bytearray()
        self._most = most

    def take(self, stream: int, data: bytes) -> None:
        if stream == 1:
            self.said += data[: self._most - len(self.said)]
