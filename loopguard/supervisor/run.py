"""Starts the parts of a run, says its caps, and hands it to the loop."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

from loopguard.contain.own_process import kept_awake
from loopguard.core import events, guards
from loopguard.core.events import RunEnded
from loopguard.settings import topic
from loopguard.settings.loading import FLAG
from loopguard.supervisor.cycle.prompt import Prompt
from loopguard.supervisor.notify import Notifier
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.runner import CommandRunner
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Wakeups
from loopguard.terminal.console import Console
from loopguard.views.narration import note
from loopguard.views.opening import opening
from loopguard.views.text import Screen


def run(
    task: Task,
    recorder: Recorder,
    commands: CommandRunner,
    notifier: Notifier,
    wakeups: Wakeups,
    console: Console,
    begun: Callable[[bytes], None],
) -> RunEnded:
    """Run until the next end, which is the caller's to record. `begun` gets a prompt that cannot be read again."""
    # Imported here, so that the keeper starts up meanwhile.
    from loopguard.agents.watch import Agents
    from loopguard.supervisor import relaying
    from loopguard.supervisor.asking import Asker
    from loopguard.supervisor.cycle.runner import CycleRunner
    from loopguard.supervisor.cycle.switching import CommandSwitch, missing_program
    from loopguard.supervisor.loop import Loop
    from loopguard.supervisor.workspace import Workspace

    settings, folder = task.settings, recorder.run
    recorder.clock.hold()
    branch = None
    if task.worktree:
        from loopguard.supervisor.branch import BranchWork

        branch = BranchWork(task, task.worktree, recorder)
        for words in branch.prepare(commands, wakeups):
            console.say([note(words)], urgent=words.startswith("warning"))
    if refusal := missing_program(task):
        return refusal
    prompt = Prompt(settings, task.folder, wakeups, passes_stdin=task.caps.once and not task.is_detached)
    if recorder.state.cycle is None:
        prompt.refresh()
    with ExitStack() as stack:
        folder.exchange.mkdir(exist_ok=True)
        relay = stack.enter_context(closing(relaying.relay_of(task, folder)))
        agents = Agents(
            folder.exchange,
            task.command,
            relay,
            agent=settings.agent,
            prices=settings.prices,
            gate=task.caps.gate,
        )
        stack.enter_context(closing(agents))
        if task.caps.wants_dollars:
            agents.load_prices()
        stack.enter_context(wakeups.listening(folder.control))
        if recorder.is_durable:
            recorder.reserve_space()
            with suppress(OSError):  # for people only
                (folder.path / "settings.toml").write_text(task.loaded.to_toml(), encoding="utf-8", errors="replace")
        enforcement = commands.ready()
        recorder.clock.release()
        backend = None if settings.memory is None or enforcement.memory_off else enforcement.backend
        started = events.RunStarted(
            folder.id, str(task.checkout), task.name, task.command, task.caps._asdict(), backend, agents.recognised
        )
        if task.worktree:
            started = started._replace(branch=task.worktree.branch, worktree=str(task.worktree.path))
        relayed = {each.provider.name: each.origin for each in relay.survey.destinations if agents.uses(each.variable)}
        in_doubt = {} if agents.recognised else relay.survey.doubts  # the card says if nothing of theirs is metered
        recorder.record(started._replace(relayed=tuple(relayed | in_doubt)))
        unseen = {event.what for event in agents.foreseen if isinstance(event, events.Blind)}
        console.say(
            opening(recorder.state, unseen, relayed, enforcement.notes, settings.protect, commands.disks.min_free)
        )
        doubts = [] if agents.recognised else relaying.doubts(relay, urgent=task.caps.wants_usage or not task.caps.once)
        for event in (*agents.foreseen, *doubts):
            recorder.record(event)
        for warning in filter(
            None, [prompt.warning, notifier.doubt(), _exposed_topic(task), *commands.disks.warnings()]
        ):
            console.say([note(f"warning: {warning}")])
        switch = CommandSwitch(task, recorder, commands, agents, relay)
        switch.warn_of_fallbacks()
        begun(prompt.piped)
        commands.upkeep = partial(_upkeep, recorder, commands, wakeups, console)
        stack.enter_context(commands.programs.within(partial(_time_left, recorder), commands.upkeep))
        stack.enter_context(kept_awake())
        if branch:
            stack.enter_context(branch.working())
        workspace = Workspace(task, recorder, commands.programs.run, wakeups, commands.upkeep)
        stack.callback(workspace.close)
        asker = stack.enter_context(closing(Asker(task, recorder, notifier, wakeups, console)))
        cycles = CycleRunner(
            task, recorder, commands, agents, relay, switch, prompt, workspace, asker, wakeups, console
        )
        return Loop(task, recorder, commands, cycles, workspace, branch, asker, wakeups).run()


def _exposed_topic(task: Task) -> str | None:
    if task.topic is None or task.loaded.sources["ask_via"] in (FLAG, topic.VARIABLE):
        return None
    return (
        "ask_via is in the caps file, which the agent can read, and whoever knows the topic can reply. "
        f"Move it to the variable {topic.VARIABLE}"
    )


def _time_left(recorder: Recorder) -> float:
    now = guards.Moment(recorder.clock.at(), recorder.clock.worked())
    return min((left for left, _ in guards.time_left(recorder.state, now)), default=float("inf"))


def _upkeep(recorder: Recorder, commands: CommandRunner, wakeups: Wakeups, console: Console) -> float:
    """Keep the journal and the live view up to date. Return the seconds until that is due again."""

    def render(screen: Screen) -> list[str]:
        from loopguard.views.gauges import Now
        from loopguard.views.live import live_view

        now = Now(recorder.clock.at(), recorder.clock.worked(), commands.keeper.memory())
        return live_view(recorder.state, now, screen)

    while wakeups.told:
        recorder.record(wakeups.told.pop(0))
    return min(recorder.upkeep(), console.draw_view(render))
