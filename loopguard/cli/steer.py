"""`loopguard stop`, `approve`, `deny`, `answer` and `tell`: steering a job from another terminal."""

import click

from loopguard.cli.options import job_here, name_option
from loopguard.core.events import Replied
from loopguard.errors import UsageError
from loopguard.supervisor.person import steering
from loopguard.views.text import for_job, printable


@click.option("--now", is_flag=True, help="End the cycle too, at once.")
@name_option
def stop(now: bool, name: str) -> None:
    """End the run after this cycle. A later `run` goes on from there."""
    for line in steering.stop(job_here(name), now=now):
        print(printable(for_job(line, name)))


@name_option
def approve(name: str) -> None:
    """Say yes to the open question. A held command may then run, exactly as shown and once."""
    _reply(name, Replied("approve"), "Approved")


@click.argument("text", nargs=-1)
@name_option
def deny(text: tuple[str, ...], name: str) -> None:
    """Say no to the open question, and optionally why."""
    _reply(name, Replied("deny", " ".join(text)), "Denied")


@click.argument("text", nargs=-1)
@name_option
def answer(text: tuple[str, ...], name: str) -> None:
    """Answer the open question, in words or with an option's number."""
    words = " ".join(text).strip()
    if not words:
        raise UsageError("the answer is empty. Write it after the command: loopguard answer 'Use the staging database'")
    _reply(name, Replied("answer", words), "Answered")


@click.argument("text", nargs=-1)
@name_option
def tell(text: tuple[str, ...], name: str) -> None:
    """Leave a word for the next cycle of a live or stopped job. It changes no setting, and answers no question."""
    words = " ".join(text).strip()
    if not words:
        raise UsageError("there is nothing to tell. Write it after the command: loopguard tell 'Leave the docs alone'")
    is_live = steering.tell(job_here(name), words)
    print(
        "The next cycle is told." if is_live else for_job("The next cycle is told: `loopguard resume` starts it.", name)
    )


def _reply(name: str, replied: Replied, verb: str) -> None:
    asked, is_live = steering.reply(job_here(name), replied)
    first_line = asked.text.partition("\n")[0].removesuffix(":")  # a check's output or a diff may follow
    print(f"{verb}: {printable(asked.command or first_line)}")
    print("The run goes on." if is_live else for_job("`loopguard resume` goes on from here.", name))
