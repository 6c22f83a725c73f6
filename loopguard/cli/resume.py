"""`loopguard resume`: the job's last `run` again."""

import os
from tempfile import TemporaryFile

import click

from loopguard.cli import detached
from loopguard.cli.flags import take_ask_via
from loopguard.cli.options import detach_option, job_here, name_option
from loopguard.cli.starting import supervise
from loopguard.store import last_start
from loopguard.supervisor.job import Invocation


@name_option
@detach_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout at the end.")
@click.option("--quiet", is_flag=True, help="Log the output, and speak only of a failure.")
def resume(name: str, detach: bool, as_json: bool, quiet: bool) -> int:
    """Run the job again, with the command, flags and prompt of its last start.

    The environment, the caps file and a prompt file are taken as they are now. --fresh and --detach are not repeated.
    """
    start = last_start.load(job_here(name))
    with TemporaryFile() if start.piped_prompt else open(os.devnull, "r+b") as prompt:
        prompt.write(os.fsencode(start.piped_prompt))
        prompt.seek(0)
        os.dup2(prompt.fileno(), 0)
    start = start._replace(as_json=as_json or start.as_json, quiet=quiet or start.quiet, piped_prompt="")
    invocation = Invocation(start, name, take_ask_via())
    return detached.detach(invocation) if detach else supervise(invocation)
