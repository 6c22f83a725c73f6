"""The commands that speak to a job: `stop`, the replies, `tell` and `skip` from outside, and `ask` from inside it."""

import os
import signal
from typing import Annotated

import typer

from loopguard.agents.hooks import ask_the_gate
from loopguard.cli.common import DEFAULT_JOB, JobName, argument, job_here, say, switch
from loopguard.core.events import EXIT_CODES, Replied
from loopguard.core.words import plural
from loopguard.errors import UsageError
from loopguard.supervisor.person import steering
from loopguard.views.text import for_job, printable

_Text = Annotated[list[str] | None, argument("TEXT")]
_Number = Annotated[
    int | None, typer.Option("--to", metavar="N", min=1, help="The question's number, where several are open.")
]


def stop(
    now: Annotated[bool, switch("--now", help="End the cycle too, at once.")] = False, name: JobName = DEFAULT_JOB
) -> None:
    """End the run after this cycle. A later `run` goes on from there."""
    for line in steering.stop(job_here(name), now=now):
        print(printable(for_job(line, name)))


def approve(to: _Number = None, name: JobName = DEFAULT_JOB) -> None:
    """Say yes to the open question. A held command may then run, exactly as shown and once."""
    _reply(name, Replied("approve", number=to or 0), "Approved")


def deny(text: _Text = None, to: _Number = None, name: JobName = DEFAULT_JOB) -> None:
    """Say no to the open question, and optionally why."""
    _reply(name, Replied("deny", " ".join(text or ()), number=to or 0), "Denied")


def answer(text: _Text = None, to: _Number = None, name: JobName = DEFAULT_JOB) -> None:
    """Answer the open question, in words or with an option's number."""
    words = " ".join(text or ()).strip()
    if not words:
        raise UsageError("the answer is empty. Write it after the command: loopguard answer 'Use the staging database'")
    _reply(name, Replied("answer", words, number=to or 0), "Answered")


def tell(
    text: _Text = None,
    always: Annotated[bool, switch("--always", help="Tell every later cycle of the job, and its reviewer.")] = False,
    forget: Annotated[bool, switch("--forget", help="Take back every --always, and the earlier replies.")] = False,
    name: JobName = DEFAULT_JOB,
) -> None:
    """Leave a word for the next cycle of a live or stopped job. It changes no setting, and answers no question."""
    words = " ".join(text or ()).strip()
    if forget and words:
        raise UsageError("--forget takes back all that was decided, and takes no text. Tell the rest again afterwards")
    if forget:
        print(f"Taken back: {plural(steering.drop_decisions(job_here(name)), 'decision')}.")
        return
    if not words:
        raise UsageError("there is nothing to tell. Write it after the command: loopguard tell 'Leave the docs alone'")
    is_live = steering.tell(job_here(name), words, always=always)
    who = "Every later cycle" if always else "The next cycle"
    print(f"{who} is told." if is_live else for_job(f"{who} is told: `loopguard resume` starts it.", name))


def skip(
    item: Annotated[list[str] | None, argument("ITEM")] = None,
    undo: Annotated[bool, switch("--undo", help="Bring ITEM back, or the item that was skipped last.")] = False,
    name: JobName = DEFAULT_JOB,
) -> None:
    """Leave an item of the plan out of this job: the blocked or current one, or the one with this id or these words."""
    (title, *others), is_live = (steering.undo_skip if undo else steering.skip)(job_here(name), " ".join(item or ()))
    print(f"{'Brought back' if undo else 'Skipped'}: {printable(title)}")
    for other in others:
        print(f"With it: {printable(other)}")
    _say_what_follows(name, is_live=is_live)


def _reply(name: str, replied: Replied, verb: str) -> None:
    asked, is_live = steering.reply(job_here(name), replied)
    first_line = asked.text.partition("\n")[0].removesuffix(":")  # a check's output or a diff may follow
    print(f"{verb}: {printable(asked.command or first_line)}")
    _say_what_follows(name, is_live=is_live)


def _say_what_follows(name: str, *, is_live: bool) -> None:
    print("The run goes on." if is_live else for_job("`loopguard resume` goes on from here.", name))


def ask(command: Annotated[list[str] | None, argument("CMD")] = None) -> None:
    """For scripts inside a cycle: run CMD only if the gate lets it. Exits with CMD's code, or 3."""
    if not command:
        raise UsageError("no command was given. Put it after --, as in: loopguard ask -- git push")
    if (refusal := ask_the_gate(command)) is not None:
        say(refusal)
        raise typer.Exit(EXIT_CODES["human"])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvp(command[0], command)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
