"""The options that several commands share."""

import click

from loopguard.store.places import JobFolder, working_folder

name_option = click.option(
    "--name", default="default", metavar="NAME", help="The job, where this folder has more than one."
)


def job_here(name: str) -> JobFolder:
    """The job of that name in the working folder."""
    return JobFolder.of(working_folder(), name)
