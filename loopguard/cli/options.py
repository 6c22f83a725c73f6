"""The options that several commands share."""

import click

from loopguard.store.places import JobFolder, working_folder

name_option = click.option(
    "--name", default="default", metavar="NAME", help="The job, where this folder has more than one."
)
detach_option = click.option(
    "--detach", is_flag=True, help="Go on in the background. Returns once the run has begun or was refused."
)
run_option = click.option("--run", "run_id", metavar="ID", help="An earlier run, of any job: its id, or the end of it.")


def job_here(name: str) -> JobFolder:
    """The job of that name in the working folder."""
    return JobFolder.of(working_folder(), name)
