"""Runs the command once: prepares what it is given, and puts into words how it ended."""

import os
from contextlib import suppress

from loopguard.agents import Agents, Briefing
from loopguard.contain import Exit, Launch
from loopguard.core import events, guards, handover
from loopguard.core.guards import Cut
from loopguard.core.result import LARGEST_RESULT, RESULT_REQUEST, Found, find_result, read_result
from loopguard.core.words import shorten, size
from loopguard.store.logs import Log
from loopguard.supervisor.console import AFTER_A_KILL
from loopguard.supervisor.cycle import CycleWatcher
from loopguard.supervisor.output import Output
from loopguard.supervisor.prompt import Prompt
from loopguard.supervisor.session import Session

_UNMETERED = (
    "warning: unmetered: the command reported no usage, so the cost and token caps cannot act. "
    "Have it append usage lines to $LOOPGUARD_EVENTS, or start claude or codex through PATH"
)


class Turns:
    """Runs the cycles of one session."""

    def __init__(self, session: Session, agents: Agents, prompt: Prompt) -> None:
        self._session = session
        self._agents = agents
        self._prompt = prompt
        self._run = session.recorder.run
        self._log = Log(self._run.logs)
        self._result = str(self._run.exchange / "result.json")
        self._context = str(self._run.exchange / "context.md")
        self._exchange = str(self._run.exchange)
        self._prompt_copy = self._run.path / "prompt"
        self._handover = ""

    def take(self) -> tuple[events.CycleEnded, Exit]:
        """Run the next cycle. Its end is left for the caller to record, once the protected paths are checked."""
        session, state = self._session, self._session.state
        session.wakeups.raise_if_interrupted()
        argv, env = self._agents.begin_cycle(self._briefing)  # first: it clears what a recount would read
        session.recorder.record(events.CycleStarted(state.cycles + 1))
        session.recorder.raise_if_faulty()
        seconds, on_time = guards.deadline(state, session.recorder.moment()) or (None, None)
        launch = Launch(
            argv,
            env | self._lay_out_files(),
            str(session.folder),
            seconds,
            session.settings.grace,
            self._agents.writable if session.settings.read_only else (),
            self._exchange,
        )
        output = Output(session, self._log)
        watcher = CycleWatcher(session, self._agents, output)
        stdin = self._prompt.open(self._prompt_copy)
        try:
            outcome = session.runner.run(launch, stdin, watcher)
        finally:
            os.close(stdin)
            self._log.close()
        watcher.finish(outcome)
        cut = self._cut(outcome, watcher.cut, on_time)
        if not output.is_empty:
            patience = AFTER_A_KILL if outcome.cause else (seconds or float("inf")) - outcome.seconds
            if not session.console.deliver(max(patience, AFTER_A_KILL)) and not session.wakeups.interruptions:
                cut = cut or (on_time and Cut(on_time.cause, f"{on_time.detail}, waiting for its output to be read"))
        if state.caps.wants_usage and state.metered_by is None and outcome.cause != "cannot_run":
            session.recorder.record(events.Notice(_UNMETERED, urgent=True))
        return self._ending(outcome, cut, output, watcher), outcome

    def _lay_out_files(self) -> dict[str, str]:
        state, context = self._session.state, self._session.settings.context
        for path in (self._result, self._context):
            with suppress(FileNotFoundError):
                os.unlink(path)
        if not state.caps.once:
            clock = self._session.recorder.clock.worked()
            text = handover.compose(state, clock, context.max_size) if context.enabled else handover.replies(state)
            self._handover = text
            with open(self._context, "xb", buffering=0) as file:
                file.write(text.encode(errors="replace"))
        env = {
            "LOOPGUARD_CYCLE": str(state.cycles),
            "LOOPGUARD_RESULT": self._result,
            "LOOPGUARD_CONTEXT": "" if state.caps.once else self._context,
        }
        return env if state.caps.steps is None else env | {"AGENT_MAX_STEPS": str(state.caps.steps)}

    def _briefing(self) -> Briefing:
        settings = self._session.settings
        return Briefing(handover.rules(settings.human, settings.protect), RESULT_REQUEST, self._handover)

    def _cut(self, outcome: Exit, own: Cut | None, on_time: Cut | None) -> Cut | None:
        """The first reason to end the cycle."""
        caps, interruptions = self._session.state.caps, self._session.wakeups.interruptions
        match outcome.cause:
            case "timeout":
                return on_time
            case "memory":
                return Cut("memory", f"it went over the {size(caps.memory or 0)} memory cap")
            case "pids":
                return Cut("pids", f"it hit the pids cap of {self._session.settings.pids} processes and threads")
            case "requested" if own is None:
                return Cut("interrupted", interruptions[0].message)
        return own

    def _ending(self, outcome: Exit, cut: Cut | None, output: Output, watcher: CycleWatcher) -> events.CycleEnded:
        found = self._find_result(output)
        debris = [f"ended what it left running: {shorten(', '.join(outcome.leftovers), 400)}"] * bool(outcome.leftovers)
        code = outcome.code
        if watcher.ended_lingerer:
            debris.append("ended an agent that stayed alive after its final result")
            code = 0 if code in (137, 143) and outcome.cause is None else code  # that signal was loopguard's
        if outcome.detail and outcome.cause in (None, "timeout", "memory", "requested"):
            debris.append(outcome.detail)
        crashed = outcome.cause == "keeper_died"
        return events.CycleEnded(
            exit_code=None if crashed else code,
            seconds=round(outcome.seconds, 3),
            cut=cut.cause if cut else None,
            detail=cut.detail if cut else outcome.detail if crashed else None,
            peak_memory=outcome.peak_memory,
            debris=tuple(debris),
            error=output.error() if code else "",
            result=found.result,
            result_fault=found.fault,
        )

    def _find_result(self, output: Output) -> Found:
        found = Found(None, None)
        if os.path.isfile(self._result):
            with suppress(OSError), open(self._result, "rb") as file:
                found = read_result(file.read(LARGEST_RESULT + 1))
        if found.result or found.fault:
            return found
        cycle = self._session.state.cycle
        # An agent's stream also holds its tools' output, which may look like a result.
        said = self._agents.final_message or ("" if cycle and cycle.agent else output.stdout())
        if "{" not in said:
            return found
        return find_result(said, "\n".join([self._prompt.text, self._handover, *self._task_words()]))

    def _task_words(self) -> list[str]:
        """A recognised agent's arguments hold its prompt. Another command's may hold its own result, as a script."""
        started = self._session.state.started
        return started.command if started and started.agent else []
