"""The options that several commands share."""

from typing import Annotated

import typer

from loopguard.store.places import JobFolder, working_folder

Name = Annotated[
    str,
    typer.Option("--name", metavar="NAME", show_default=False, help="The job, where this folder has more than one."),
]


def job_here(name: str) -> JobFolder:
    """The job of that name in the working folder."""
    return JobFolder.of(working_folder(), name)
