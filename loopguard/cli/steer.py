"""`loopguard stop`, `approve`, `deny` and `answer`: steering a job from another terminal."""

from typing import Annotated

import typer

from loopguard.cli.options import Name, job_here
from loopguard.core.events import Replied
from loopguard.errors import UsageError
from loopguard.supervisor import steering
from loopguard.views.text import for_job, printable

Words = Annotated[list[str] | None, typer.Argument(metavar="TEXT", show_default=False, help="What the agent is told.")]


def stop(
    now: Annotated[bool, typer.Option("--now", help="End the cycle too, at once.")] = False, name: Name = "default"
) -> None:
    """End the run after this cycle. A later `run` goes on from there."""
    for line in steering.stop(job_here(name), now=now):
        print(printable(for_job(line, name)))


def approve(name: Name = "default") -> None:
    """Say yes to the open question. A held command may then run, exactly as shown and once."""
    _reply(name, Replied("approve"), "Approved")


def deny(text: Words = None, name: Name = "default") -> None:
    """Say no to the open question, and optionally why."""
    _reply(name, Replied("deny", " ".join(text or ())), "Denied")


def answer(text: Words = None, name: Name = "default") -> None:
    """Answer the open question, in words or with an option's number."""
    words = " ".join(text or ()).strip()
    if not words:
        raise UsageError("the answer is empty. Write it after the command: loopguard answer 'Use the staging database'")
    _reply(name, Replied("answer", words), "Answered")


def _reply(name: str, replied: Replied, verb: str) -> None:
    asked, is_live = steering.reply(job_here(name), replied)
    print(f"{verb}: {printable(asked.command or asked.text)}")
    print("The run goes on." if is_live else "Run the job again to go on.")
