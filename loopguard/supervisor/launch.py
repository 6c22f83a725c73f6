"""Takes a run up: starts its keeper and its agents' side, says the caps, and hands it to the loop."""

import os
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from loopguard.contain import Limits
from loopguard.core import events
from loopguard.core.caps import Caps
from loopguard.core.events import RunEnded
from loopguard.settings import Loaded, Settings
from loopguard.store.control import Listener
from loopguard.supervisor.asking import has_terminal
from loopguard.supervisor.console import Console
from loopguard.supervisor.notify import Notifier
from loopguard.supervisor.prompt import Prompt
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.runner import Runner
from loopguard.supervisor.session import Session
from loopguard.supervisor.wakeups import Wakeups
from loopguard.views.narration import note
from loopguard.views.opening import opening

_SPARE_LIFE = 1800.0  # of a keeper's scope, beyond its longest command
_SPARE_LIFE_FOR_QUESTIONS = 86400.0


class Task(NamedTuple):
    """What the user asked of this process."""

    folder: Path
    root: Path
    name: str
    command: list[str]
    loaded: Loaded
    caps: Caps

    @property
    def failures_file(self) -> Path | None:
        """Where bad stops are recorded."""
        name = self.loaded.settings.failures_file
        return None if name is None or self.caps.once else self.folder / os.path.expanduser(name)

    @property
    def own_files(self) -> list[Path]:
        """What loopguard itself writes, which is nobody's work and no tampering."""
        return [path for path in (self.root, self.failures_file) if path]

    def limits(self) -> Limits:
        """The caps that the keeper holds."""
        settings = self.loaded.settings
        return Limits(
            memory=settings.memory,
            backend=settings.memory_backend,
            cpus=settings.cpus,
            pids=settings.pids,
            read_only=settings.read_only,
            tmpfs=settings.tmpfs,
            writable=settings.writable,
            lifetime=_keeper_life(settings),
            hidden=(str(self.root),),
            memory_is_default=not self.loaded.is_set("memory"),
        )


def carry_out(
    task: Task, recorder: Recorder, runner: Runner, notifier: Notifier, wakeups: Wakeups, console: Console
) -> RunEnded:
    """Run until the next end, which is the caller's to record. The keeper starts up while the rest is loaded."""
    from loopguard.agents import Agents
    from loopguard.supervisor.loop import Loop

    settings, run = task.loaded.settings, recorder.run
    out_of_bounds = [path for path in (task.root, task.loaded.file) if path and not path.is_char_device()]
    session = Session(task.folder, out_of_bounds, settings, wakeups, console, recorder, runner, notifier)
    recorder.clock.hold()
    prompt = Prompt(settings, task.folder, wakeups, once=run.once)
    if recorder.state.cycle is None:
        prompt.refresh()
    with ExitStack() as stack:
        run.exchange.mkdir(exist_ok=True)
        wait = settings.gate.wait or float("inf")
        agents = Agents(
            run.exchange,
            task.command,
            agent=settings.agent,
            prices=settings.prices,
            gate=task.caps.gate,
            hook_wait=wait,
        )
        stack.callback(agents.close)
        wakeups.control = stack.enter_context(closing(Listener(run.control)))
        stack.callback(setattr, wakeups, "control", None)
        if not run.once:
            recorder.lay_in_ballast()
            with suppress(OSError):  # for people only
                (run.path / "settings.toml").write_text(task.loaded.to_toml(), encoding="utf-8", errors="replace")
        enforcement = runner.ready()
        recorder.clock.release()
        backend = None if settings.memory is None or enforcement.memory_off else enforcement.backend
        started = events.RunStarted(
            run.id, str(task.folder), task.name, task.command, task.caps._asdict(), backend, agents.recognised
        )
        recorder.record(started)
        unseen = {event.what for event in agents.foreseen if isinstance(event, events.Blind)}
        console.say(opening(recorder.state, unseen, enforcement.notes, settings.protect))
        for event in agents.foreseen:
            recorder.record(event)
        for warning in filter(None, [prompt.warning, notifier.doubt()]):
            console.say([note(f"warning: {warning}")])
        return Loop(session, task.loaded, agents, prompt, task.own_files).run()


def _keeper_life(settings: Settings) -> float | None:
    if settings.timeout is None or settings.check_timeout is None:
        return None
    spare = _SPARE_LIFE_FOR_QUESTIONS if has_terminal() else _SPARE_LIFE
    return max(settings.timeout, settings.check_timeout) + spare
