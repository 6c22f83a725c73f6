"""Starts the parts of a run, says its caps, and hands it to the loop."""

import json
import os
from contextlib import ExitStack, closing, suppress
from functools import partial

from loopguard.agents.recognition import names_no_task
from loopguard.contain import Enforcement
from loopguard.contain.own_process import kept_awake
from loopguard.core import events, guards
from loopguard.core.events import RunEnded
from loopguard.errors import UsageError
from loopguard.settings import topic
from loopguard.settings.loading import FLAG
from loopguard.store.latest import save_start
from loopguard.supervisor.branch import BranchWork
from loopguard.supervisor.checking import set_up
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.prompt import Prompt
from loopguard.supervisor.cycle.runner import CycleRunner
from loopguard.supervisor.cycle.sources import Sources, missing_program
from loopguard.supervisor.loop import Loop
from loopguard.supervisor.person.asking import Asker
from loopguard.supervisor.reviewing import reviewer_commands
from loopguard.supervisor.task import Detachment, Task
from loopguard.supervisor.workspace import Workspace
from loopguard.views.card import summary
from loopguard.views.narration import OpeningFacts, line_of_a_cut_cycle, note, opening
from loopguard.views.text import for_job

_HOW_TO_FOLLOW = "`loopguard status --watch` and `loopguard logs -f` follow it, and `loopguard stop` ends it"


def start(context: RunContext) -> RunEnded:
    """Run until the next end, which is the caller's to record."""
    task, clock = context.task, context.recorder.clock
    clock.hold()  # getting ready does not count toward `total_time`
    branch = BranchWork(context, task.worktree) if task.worktree else None
    for words in branch.prepare(partial(_set_up, context)) if branch else ():
        context.console.say([note(words)], urgent=words.startswith("warning"))
    if branch:
        task.command_folder.mkdir(parents=True, exist_ok=True)  # git may track nothing in it
    if refusal := missing_program(task):
        return refusal
    reviewer_commands(task)  # refused now, while a person may be there
    prompt = Prompt(task, context.wakeups)
    if context.state.cycle is None:
        prompt.refresh()
        if not (prompt.text or task.caps.once) and names_no_task(task.command):
            raise UsageError(
                "the agent has nothing to work on: there is no task, prompt, plan or check. "
                "Say what to build, as in: loopguard run --task 'Add CSV export'"
            )
    with ExitStack() as stack:
        sources = stack.enter_context(closing(Sources(context)))
        stack.enter_context(context.wakeups.listening(context.run.control))
        if not task.caps.once:
            context.recorder.reserve_space()
            with suppress(OSError):  # only people read it
                (context.run.path / "settings.toml").write_text(task.loaded.to_toml(), "utf-8", errors="replace")
        enforcement = context.commands.ready()
        if sources.command.agent:
            context.commands.beside_next_command(sources.load_ahead)
        clock.release()

        context.record(_run_started(context, sources, enforcement))
        opening_lines = _opening(context, sources, enforcement)
        if not task.caps.once:
            context.console.say(opening_lines)
            sources.disclosed.update(sources.origins)
        elif enforcement.notes:  # the isolation that was asked for may hold only in part
            context.console.say([note("; ".join(enforcement.notes))])
        _say_gaps(context, sources, prompt)
        if not task.caps.once:
            _keep_for_resume(context, prompt.piped)
        if task.detachment and not guards.unenforceable(context.state):  # that is a refusal, which the user must see
            _go_to_background(context, task.detachment)

        stack.enter_context(context.wakeups.attending(context))
        stack.enter_context(kept_awake())
        if branch:
            stack.enter_context(branch.working())
        workspace = stack.enter_context(closing(Workspace(context)))
        asker = stack.enter_context(closing(Asker(context)))
        cycles = CycleRunner(context, sources, prompt, workspace, asker)
        ended = Loop(context, cycles, workspace, branch, asker).run()
        if task.caps.once and ended.reason != "exited":  # like `timeout`, it speaks of its caps only if one acts
            context.console.say([*opening_lines, *line_of_a_cut_cycle(context.state)])
        return ended


def _set_up(context: RunContext, command: str) -> None:
    """Run a worktree's `setup`. One that may call a model needs the caps, so the run starts for it, and again after."""
    with closing(Sources(context)) as sources:
        if sources.may_spend(command):
            context.record(_run_started(context, sources, context.commands.ready()))
        set_up(context, command, sources)


def _run_started(context: RunContext, sources: Sources, enforcement: Enforcement) -> events.RunStarted:
    task, worktree = context.task, context.task.worktree
    return events.RunStarted(
        context.run.id,
        str(task.checkout),
        task.name,
        task.command,
        task.caps._asdict(),
        None if task.settings.memory is None or enforcement.memory_off else enforcement.backend,
        sources.command.agent,
        branch=worktree.branch if worktree else None,
        worktree=str(worktree.path) if worktree else None,
        task=task.invocation.start.task,
        relayed=tuple(sources.origins or filter(None, [sources.relay.doubt])) if sources.is_relayed else (),
    )


def _opening(context: RunContext, sources: Sources, enforcement: Enforcement) -> list[str]:
    task, file = context.task, context.task.loaded.file
    facts = OpeningFacts(
        caps_file=os.path.relpath(file, task.checkout / task.invocation.start.subfolder) if file else None,
        unseen={event.what for event in sources.command.foreseen if isinstance(event, events.Blind)},
        relayed=sources.origins,
        containment=list(filter(None, [enforcement.why_this_backend, *enforcement.notes])),
        protect=task.settings.protect,
        keep_passing=task.settings.keep_passing,
    )
    return opening(context.state, facts)


def _say_gaps(context: RunContext, sources: Sources, prompt: Prompt) -> None:
    task, console, disks = context.task, context.console, context.commands.disks
    for event in sources.gaps(urgent=task.caps.wants_usage or not task.caps.once):
        context.record(event)
    warnings = [prompt.warning, context.notifier.doubt(), _exposed_topic(task), *disks.warnings()]
    console.say(note(f"warning: {warning}") for warning in warnings if warning)
    sources.warn_of_fallbacks()


def _keep_for_resume(context: RunContext, piped_prompt: bytes) -> None:
    """Save the command line, with a prompt that came through a pipe and so cannot be read again."""
    start = context.task.invocation.start
    if piped_prompt and context.settings.prompt:
        sets = [text for text in start.sets if text.partition("=")[0].strip() != "prompt"]
        start = start._replace(flags=start.flags | {"prompt": "-"}, sets=sets)
    save_start(context.run.job, start._replace(piped_prompt=os.fsdecode(piped_prompt)))


def _go_to_background(context: RunContext, detachment: Detachment) -> None:
    """Say that the run has begun. From then on, only warnings and a bad end are written, into the run's folder."""
    console, run = context.console, context.run
    if detachment.danger:
        context.warn(detachment.danger, urgent=True)
    console.say([note(f"run {run.id} goes on in the background. {for_job(_HOW_TO_FOLLOW, context.task.name)}")])
    if console.as_json:
        console.print_json(json.dumps(summary(context.state, "running")))
    context.recorder.sync()
    console.silence()
    with open(os.devnull, "r+b") as null, open(run.path / "stderr.txt", "ab") as log:
        for descriptor, file in enumerate((null, null, log)):
            os.dup2(file.fileno(), descriptor)
    detachment.release()


def _exposed_topic(task: Task) -> str | None:
    if task.topic is None or task.loaded.sources["ask_via"] in (FLAG, topic.VARIABLE):
        return None
    return (
        "ask_via is in the caps file, which the agent can read, and whoever knows the topic can reply. "
        f"Move it to the variable {topic.VARIABLE}"
    )
